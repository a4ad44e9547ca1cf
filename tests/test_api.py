"""`run` and `arun`: what goes in, what comes out, and runs side by side."""

import asyncio
import contextvars
import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

import promptlang
from promptlang import MemoryStore, ParseError, PromptlangError
from promptlang.engine import ModelInfo, ModelReply, events
from promptlang.providers import connect

pytestmark = pytest.mark.usefixtures("folder")

FILES = "input: {path: in.txt, description: d}\noutput: {path: out.txt, description: d}"


class Shouter:
    info = ModelInfo("shouter")
    closed = False

    async def complete(self, request, on_text):
        await asyncio.sleep(0)
        return ModelReply(request.messages[-1].content.upper())

    async def aclose(self):
        self.closed = True


def failure(*args, **options):
    with pytest.raises(PromptlangError) as caught:
        promptlang.run(*args, **options)
    return caught.value


def test_every_public_name_loads():
    assert all(getattr(promptlang, name).__name__.endswith(name) for name in promptlang.__all__)
    assert not hasattr(promptlang, "runn")


def test_a_file_runs_against_a_server(script, folder, echo_server):
    lua = "var.n = 1; store.write('a/b', args); return models.infer(models.infer(args))"
    (folder / "p.md").write_text(script(lua).source)
    result = promptlang.run(folder / "p.md", "hi")
    assert (str(result), result.var, result.store.read("a/b")) == ("echo: echo: hi", {"n": 1}, "hi")
    assert result.usage == promptlang.RunUsage(input_tokens=14, output_tokens=6, requests=2)
    assert result.usage.total_tokens == 20


def test_a_mapping_is_sent_as_json(script):
    prompt = script("return args .. argv.n + 1", front="args: {n: {type: integer}}")
    assert promptlang.run(prompt, {"n": 1, "é": date(2020, 1, 2)}).text == '{"n":1,"é":"2020-01-02"}2'


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"args": [1]}, "text or a mapping, not list"),
        ({"args": {"a": object()}}, "not JSON data"),
        ({"args": {"a": float("inf")}}, "not JSON data"),
        ({"args": "\udc80"}, "not valid UTF-8"),
        ({"input": b"x"}, "input should be text"),
        ({"store": "folder"}, "store should be"),
        ({"store": {"a": 1}}, "store['a'] should be text"),
        ({"tools": [len]}, "tools should be a mapping"),
        ({"on_event": asyncio.sleep}, "not an async one"),
        ({"model": "gpt"}, "'gpt' is not a model name"),
    ],
)
def test_bad_input_is_refused(script, options, words):
    error = failure(script(""), **options)
    assert error.kind == "Configuration" and words in error.message


def test_text_in_place_of_a_path_is_explained(script):
    assert "parse()" in failure(script("").source).message


def test_declared_files(script):
    result = promptlang.run(
        script("store.write('out.txt', store.read('in.txt') .. '!')", front=FILES), input=""
    )
    assert (result.output, result.missing_output) == ("!", None)
    result = promptlang.run(script("", front=FILES), store={"in.txt": "seeded"})
    assert (result.output, result.missing_output) == (None, "out.txt")
    assert failure(script("", front=FILES)).kind == "RequirementsUnmet"


def test_a_store_is_used_and_a_mapping_is_copied(script):
    prompt, store, seed = script("store.append('log', 'x')"), MemoryStore(), {"log": "a"}
    promptlang.run(prompt, store=store)
    assert promptlang.run(prompt, store=store).store is store and store["log"] == "xx"
    assert promptlang.run(prompt, store=seed).store["log"] == "ax" and seed == {"log": "a"}


@pytest.mark.parametrize("options", [{"store": {"../a": "x"}}, {"store": {"a": "xxx"}, "max_store_bytes": 2}])
def test_a_seed_that_the_store_cannot_take_is_refused(script, options):
    assert failure(script(""), **options).kind == "Vfs"


def test_a_failure_keeps_its_place_store_and_usage(script, echo_server):
    error = pickle.loads(pickle.dumps(failure(script("store.write('paid', models.infer('x'))\nerror('no')"))))
    assert (error.kind, error.file, error.line) == ("Lua", "p.md", 12)
    assert (error.store["paid"], error.usage.requests, error.usage.input_tokens) == ("echo: x", 1, 7)


def test_a_missing_version_is_a_parse_error(script):
    error = failure(promptlang.parse(script("").source.replace("promptlang: 0", "")))
    assert isinstance(error, ParseError) and error.parse_kind == "Structure"


def test_seeds_differ_unless_fixed(script):
    prompt = script("return math.random(0) .. untrusted('')")
    assert promptlang.run(prompt).text != promptlang.run(prompt).text
    assert promptlang.run(prompt, seed=0).text == promptlang.run(prompt, seed=0).text


def test_a_model_object_is_used_and_left_open(script):
    model = Shouter()
    prompt = script("return models.get('a'):infer('x')", front="models: {a: {}}")
    assert promptlang.run(prompt, model=model).text == promptlang.run(prompt, models={"a": model}).text == "X"
    assert not model.closed


def test_a_model_that_raises_is_a_failed_request(script, caplog):
    model = Shouter()
    model.complete = lambda request, on_text: 1 / 0
    error = failure(script("models.infer('x')"), model=model)
    assert error.kind == "Completion" and "ZeroDivisionError" in error.message
    assert "division by zero" in caplog.text


def test_events_arrive_in_order_in_the_callers_context(script, echo_server):
    caller, seen = contextvars.ContextVar("caller"), []
    caller.set("me")
    promptlang.run(
        script("log(models.infer('x'))"), on_event=lambda event: seen.append((event, caller.get()))
    )
    wanted = [events.RunStarted, events.RoundSent, events.TextStreamed, events.RoundEnded, events.Logged]
    assert [type(event) for event, _ in seen if type(event) in wanted] == wanted
    assert isinstance(seen[-1][0], events.RunEnded) and {who for _, who in seen} == {"me"}


def test_a_broken_listener_is_logged_once_and_harms_nothing(script, echo_server, caplog):
    assert promptlang.run(script("return models.infer('x')"), on_event=lambda event: 1 / 0).text == "echo: x"
    assert len(caplog.records) == 1


def test_run_works_inside_a_running_loop(script, echo_server):
    async def notebook():
        assert failure(script("error('no')")).kind == "Lua"
        return promptlang.run(script("return models.infer('x')")).text

    assert asyncio.run(notebook()) == "echo: x"


def test_many_runs_share_a_prompt_across_tasks_and_threads(script):
    prompt = script("var.me = args; for i = 1, 3e5 do end; return models.infer(args) .. var.me")

    async def batch(name):
        runs = (promptlang.arun(prompt, f"{name}{n}", model=Shouter()) for n in range(20))
        return [result.text for result in await asyncio.gather(*runs)]

    with ThreadPoolExecutor(3) as pool:
        texts = list(pool.map(lambda name: asyncio.run(batch(name)), "abc"))
    assert texts == [[f"{name.upper()}{n}{name}{n}" for n in range(20)] for name in "abc"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"term": "x"}, "args={'term': ...}"),
        ({"tool": {}}, "did you mean tools?"),
        ({"modle": None}, "did you mean model?"),
        ({"config": True}, "a path or False"),
    ],
)
def test_a_mistaken_keyword_is_explained(script, options, words):
    assert words in failure(script("", front="args: {term: {type: string}}"), **options).message


def test_a_prompt_of_the_wrong_type_is_refused():
    assert "a Prompt or a path, not bytes" in failure(b"p.md").message


def test_a_shared_model_keeps_no_connection_of_a_finished_run(script, echo_server, caplog):
    model, prompt = connect("openai:m", env=os.environ), script("return models.infer('a')")
    assert [promptlang.run(prompt, model=model).text for _ in range(3)] == ["echo: a"] * 3
    del model
    gc.collect()
    assert "Unclosed" not in caplog.text
