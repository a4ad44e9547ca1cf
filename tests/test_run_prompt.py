"""What a test can give to the `run_prompt` fixture, and read from it."""

import pytest

import promptlang

LIBRARY = """\
---
{name: t, description: t, promptlang: 0}
---
# Title
```lua shared
text = {}
function text.ask(a, b) return models.infer(a .. var.x .. item), b end
```
## Main
```lua
return 'VERSION'
```
"""


def test_state_goes_in_and_comes_out(run_prompt, script):
    prompt = script("", "log(args) var.n = var.n + item.n store.write('b', store.read('a')) return 'ok'")
    run = run_prompt(prompt, "hi", section="### Arm", item={"n": 2}, var={"n": 1}, store={"a": "x"})
    assert (run.text, run.var, run.log, run.store) == ("ok", {"n": 3}, ["hi"], {"a": "x", "b": "x"})
    assert run_prompt(script("return store.read('b')"), store=run.store, section=None).text == "x"


def test_a_tool_function_sees_its_caller_and_the_clock(run_prompt, script):
    prompt = script(
        "return table.concat(tasks.fanout('### Arm', {{n = 1}, {n = 2}}), ' ')",
        "return tostring(tools.call('crm/get', {id = item.n}).twice)",
    )
    run = run_prompt(
        prompt,
        tools={"crm/get": lambda call: {"reply": {"twice": call.arguments["id"] * 2}, "delay": 60}},
        limits={"max_tool_calls": 1},
    )
    assert (run.text, run.elapsed) == ("2 4", 120)
    seen = [(call.section, call.item, call.time) for call in run.calls]
    assert seen == [("Arm", {"n": 1}, 0), ("Arm", {"n": 2}, 60)]


def test_a_model_function_drives_a_loop_whose_tool_fails(run_prompt, script):
    def model(request):
        return {"calls": [{"name": request.tools[0].name}]} if request.round == 1 else request.text

    def tool(call):
        raise promptlang.ToolError("no such customer")

    lua = "tools.offer('crm/get') local m = messages.new():user('hi') models.loop(m) return m[#m].content"
    run = run_prompt(script(lua, front="plugins: [crm]"), model=model, tools={"crm/get": tool})
    assert "no such customer" in run.text
    assert [len(request.messages) for request in run.requests] == [1, 3]


def test_the_operator_and_stubs_may_be_functions(run_prompt, script):
    prompt = script("return call('### Arm', (input.ask()))", front="plugins: [user-input]")
    run = run_prompt(
        prompt, operator=lambda call: call.section, stubs={"###  Arm": lambda stub: stub.text * 2}
    )
    assert run.text == "MainMain"
    assert [stub.heading for stub in run.stubbed] == ["### Arm"]


def test_a_library_function_has_the_engine(run_prompt):
    keys = {"function": "text.ask", "arguments": ("a", {"k": 1}), "var": {"x": "b"}, "item": "c"}
    run = run_prompt(promptlang.parse(LIBRARY), model=[{"echo": True}], **keys)
    assert run.data == ["abc", {"k": 1}]


def test_a_rewritten_file_is_parsed_again(run_prompt, tmp_path):
    file = tmp_path / "p.md"
    for version in "12":
        file.write_text(LIBRARY.replace("VERSION", version))
        assert run_prompt(file).text == version
    file.write_text(LIBRARY.replace("'VERSION'", "'"))
    assert run_prompt(file, error="Parse").error.line == 11
    file.unlink()
    with pytest.raises(pytest.fail.Exception, match=r"p\.md"):
        run_prompt(file, error="Parse")


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"model": "hi"}, r"`model` should be a list: put \[ \] around it"),
        ({"error": True}, "kind of failure as text"),
        ({"expect": {"result": "x"}}, "assert on the run"),
        ({"section": "### Arm", "item": {"a": {1}}}, "`item.a` should be JSON data, not set"),
    ],
)
def test_a_bad_keyword_says_what_to_change(run_prompt, script, keys, advice):
    with pytest.raises(TypeError, match=advice):
        run_prompt(script("return 'x'"), **keys)


@pytest.mark.parametrize(
    ("front", "keys", "advice"),
    [
        ("plugins: [crm]", {}, "in `tools`, or name it in `plugins`"),
        ("", {"section": "## Arm"}, "did you mean `### Arm`"),
        ("", {"stubs": {"### Amr": "x"}}, "did you mean `### Arm`"),
    ],
)
def test_a_set_up_that_does_not_fit_the_prompt_gets_a_hint(run_prompt, script, front, keys, advice):
    with pytest.raises(pytest.fail.Exception, match=advice):
        run_prompt(script("return 'x'", front=front), **keys)


def test_tuples_are_lists_at_any_depth(run_prompt, script):
    prompt = script("", "return models.infer(item.pairs[1][2])")
    run = run_prompt(
        prompt, section="### Arm", item={"pairs": [("a", "b")]}, model=lambda seen: {"reply": (seen.text,)}
    )
    assert run.data == ["b"]


def test_data_shows_a_result_that_is_not_json(run_prompt, script):
    with pytest.raises(ValueError, match=r"not JSON .*'plain words'"):
        _ = run_prompt(script("return 'plain words'")).data
