"""The rules of `promptlang check` for links, fences, headings and older forms, through the command."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import promptlang
from promptlang.cli import main

RULES = {
    *("accidental-heading", "open-fence", "missing-file", "missing-anchor"),
    *("old-key", "old-version", "old-name", "old-tool-alias", "handle-first"),
}
pytestmark = pytest.mark.usefixtures("folder")


def prompt(body, front="promptlang: 0"):
    """The body starts on line 10."""
    return f"---\nname: t\ndescription: t\n{front}\n---\n# Title\n\n## Main\n\n{body}\n"


def lua(code):
    return prompt(f"```lua\n{code}\n```")


def check(source, *flags):
    Path("p.md").write_bytes(source.encode())
    result = CliRunner().invoke(main, ["check", "--json", *flags, "p.md"], catch_exceptions=False)
    return [finding for finding in json.loads(result.stdout) if finding["rule"] in RULES]


def places(source):
    return [(finding["rule"], finding["line"], finding["column"]) for finding in check(source)]


def fixed(source):
    check(source, "--fix")
    return Path("p.md").read_bytes().decode()


@pytest.mark.parametrize(
    ("body", "rule", "line", "column"),
    [
        ("Be brief.\n---\nMore", "accidental-heading", 10, 1),
        ("One line\nand another\n------------", "accidental-heading", 10, 1),
        ("```json\n{}\n\n## Next", "open-fence", 10, 1),
        ("  ~~~~\n~~~", "open-fence", 10, 3),
        ("```", "open-fence", 10, 1),
        ("```json\n{}\n\n```lua\nreturn 1\n```", "open-fence", 10, 1),
        ("> ```\n> text\n\nafter", "open-fence", 10, 3),
        ("é [a](no.md)", "missing-file", 10, 3),
        ("[a](no.md 'title')", "missing-file", 10, 1),
        ('a\n   b ![a](<no such.png> "t")', "missing-file", 11, 6),
        ("[![a](no.png)](#main)", "missing-file", 10, 2),
        ("[a][r] [r]\n\n [r]:\n  <no.md> (t)", "missing-file", 12, 2),
        ("> - a\n>\tb [a\n> b](no(1).md)", "missing-file", 11, 5),
        ("`[a](no.md)` [a](no.md)", "missing-file", 10, 14),
        ("### A [a](no.md) ##", "missing-file", 10, 7),
        ("a <A class=x\nHREF='no.md'>b</a>", "missing-file", 10, 3),
        ("<div>\n  <img src=no.png>\n</div>", "missing-file", 11, 3),
        ("[a](a%00b)", "missing-file", 10, 1),
        ("[a](#mian)", "missing-anchor", 10, 1),
        ("[a](p.md#main-1)", "missing-anchor", 10, 1),
        ("[a](#shown)\n~~~\n# Shown\n~~~", "missing-anchor", 10, 1),
        ('[a](#x) <!-- <a id="x"> -->', "missing-anchor", 10, 1),
    ],
)
def test_a_markdown_mistake_is_found_at_its_place(body, rule, line, column):
    assert places(prompt(body)) == [(rule, line, column)]
    assert places("\ufeff" + prompt(body).replace("\n", "\r\n")) == [(rule, line, column)]


@pytest.mark.parametrize(
    "body",
    [
        "Be brief.\n\n---\nMore",
        "Next step\n---------",
        "```lua\njump('## Next')\n```\nNext\n---",
        "```\n```\n> ~~~\n> a\n> ~~~",
        "````md\n```lua\n[a](no.md)\n```\n[a](no.md)\n````",
        "- ~~~\n  [a](no.md)\n  ~~~",
        "    [a](no.md)",
        "``a ` [a](no.md)`` \\[a](no.md) a <!-- [a](no.md) -->",
        '<!--\n[a](no.md)\n\n<img src="no.png">\n-->',
        "[a](https://example.com/x#y) [a](mailto:a@example.com) [a](//example.com) <https://example.com>",
        "[a]({{args.url}}) [a](<{{ var.x }}.md>) <a href='#{{ item }}'>",
        '<document src="no.md">\n\n[^1]: Footnote',
        "[a](#main) [a](#) [a](#top) [a]() [a](.) [a](p.md?plain=1#L3) [a](p\\.md) [a](p&#46;md)",
        "### Main\n[a](#main-1)",
        "### Étape *2*: `a_b` & c!\n[a](#%C3%A9tape-2-a_b--c)",
        '<a name="x"></a> <b id="Y">\n[a](#x) [a](#Y)',
    ],
)
def test_sound_markdown_is_silent(body):
    assert places(prompt(body)) == []
    assert promptlang.load("p.md").title == "Title"


def test_anchors_in_another_file(folder):
    (folder / "the guide.md").write_bytes(b"\xef\xbb\xbf# Set up\r\n\r\nUsage\r\n===\r\n")
    (folder / "code.py").touch()
    assert places(prompt("[a](the%20guide.md#set-up) [a](<./the guide.md#usage>) [a](code.py#L1)")) == []
    anchor, file = check(prompt("[a](the%20guide.md#setup)\n[a](cod.py)"))
    assert "`#set-up`" in anchor["suggestion"]
    assert "`code.py`" in file["suggestion"]


def test_a_leading_slash_is_the_root_of_the_repository(folder):
    (folder / ".git").mkdir()
    assert places(prompt("[a](/p.md#main)\n[a](/no.md)")) == [("missing-file", 11, 1)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('s = "é" fanout ("### A", {1}) -- fanout(', 's = "é" tasks.fanout ("### A", {1}) -- fanout('),
        ('fanout("### A", list_from_section"### B")', 'tasks.fanout("### A", prompt.list"### B")'),
        ('local tasks = fanout("### A", {1})', 'local tasks = tasks.fanout("### A", {1})'),
        ('pcall(_G.fanout, "### A", {1})', 'pcall(_G.tasks.fanout, "### A", {1})'),
        ('tools . add("a/b") tools["always"]{"a/b"}', 'tools . offer("a/b") tools["always_offer"]{"a/b"}'),
        ("local add = tools.add_local", "local add = tools.offer_local"),
        ('models.infer(models.get("w"), prose)', 'models.get("w"):infer(prose)'),
        ('local h = models.use("w") models.loop(h,\n  m)', 'local h = models.use("w") h:loop(\n  m)'),
        ('h = models.get("w") pcall(models.infer, h, "a")', 'h = models.get("w") pcall(h.infer, h, "a")'),
    ],
)
def test_an_old_form_is_rewritten(old, new):
    assert places(lua(old))
    assert fixed("\ufeff" + lua(old).replace("\n", "\r\n")) == "\ufeff" + lua(new).replace("\n", "\r\n")
    assert places(lua(new)) == []


@pytest.mark.parametrize(
    ("code", "rule", "column"),
    [
        ('local tasks = {1} fanout("### A", tasks)', "old-name", 19),
        ('prompt = "a" list_from_section("### A")', "old-name", 14),
        ('fanout("### A", "### B")', "old-name", 1),
        ('pcall(list_from_section, "### A")', "old-name", 7),
        ('tools.add("a/b", "a/c")', "old-name", 1),
        ('tools:add("a/b")', "old-name", 1),
        ("if fanout then return 1 end", "old-name", 4),
        ("function ask(h) return models.infer(h, prose) end", "handle-first", 24),
        ('models.infer(--[[why]] models.get("w"), "a")', "handle-first", 1),
    ],
)
def test_an_old_form_with_no_exact_replacement_is_only_reported(code, rule, column):
    assert places(lua(code)) == [(rule, 11, column)]
    assert fixed(lua(code)) == lua(code)


@pytest.mark.parametrize(
    "code",
    [
        '-- fanout(1)\nreturn "tools.add(1)"',
        "local function fanout() end fanout()",
        "fanout = tasks.fanout\n```\n```lua\nfanout()",
        "function tools.add() end tools.add()",
        "local tools = {} tools.add('a')",
        "local models = {} models.infer(h, 'a')",
        "local options = {} models.infer(prose, options) models.loop(list, options)",
        "local h = models.get('w') function ask(h, options) return models.infer(h, options) end",
    ],
)
def test_the_prompts_own_names_and_current_forms_are_silent(code):
    assert places(lua(code)) == []
    assert fixed(lua(code)) == lua(code)


def test_a_definition_counts_in_the_library_but_not_in_another_section():
    source = lua("fanout()")
    assert places(source.replace("# Title", "# Title\n```lua shared\nfunction fanout() end\n```")) == []
    assert places(source + "## Other\n```lua\nfunction fanout() end\n```\n") == [("old-name", 11, 1)]


def test_a_tool_alias_needs_an_id():
    assert places(lua('tools.add{"a/b", "search"}')) == [("old-name", 11, 1), ("old-tool-alias", 11, 18)]
    assert places(fixed(lua('tools.add("search")'))) == [("old-tool-alias", 11, 13)]


@pytest.mark.parametrize(
    ("front", "rule", "advice"),
    [
        ("tools: {search: web/search}\npromptlang: 0", "old-key", "`plugins:`"),
        ("runvil: 0", "old-key", "`promptlang: 0`"),
        ("promptforge: 1", "old-version", "`promptlang: 0`"),
    ],
)
def test_old_frontmatter_gets_the_same_advice_from_a_check_and_a_run(front, rule, advice, echo_server):
    (finding,) = check(prompt("", front))
    assert (finding["rule"], finding["line"], finding["column"]) == (rule, 4, 1)
    assert advice in finding["suggestion"]
    with pytest.raises(promptlang.PromptlangError) as failure:
        promptlang.run("p.md")
    assert finding["suggestion"] in str(failure.value)


def test_current_frontmatter_is_silent():
    assert places(prompt("tools: a", "promptforge: 0\nargs: {tools: {type: string}}")) == []
