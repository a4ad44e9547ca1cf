"""Frontmatter `include`, from loading to errors, checks and coverage."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import promptlang
from promptlang.check import check_paths, fix_source
from promptlang.engine.events import Logged
from promptlang.errors import ParseError, PromptlangError
from promptlang.testing.sources import source_files

ROOT = Path(__file__).parent.parent
CASES = "prompt: p.md\ncases: [{name: one, expect: {result: ok}}]\n"


def text(lua, *paths, rest=""):
    """The last path is on line 5, and the Lua starts on line 10."""
    front = f"name: p\ndescription: d\npromptlang: 0\ninclude: {json.dumps(paths)}"
    return f"---\n{front}\n---\n# P\n## Main\n```lua\n{lua}\n```\n{rest}"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def command(*words, module="promptlang"):
    done = subprocess.run([sys.executable, "-m", module, *words], capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


def refusal(path="p.md", **options):
    with pytest.raises(ParseError) as caught:
        promptlang.load(path, **options)
    return caught.value


def failure(lua, library):
    with pytest.raises(PromptlangError) as caught:
        promptlang.run(promptlang.parse(text(lua, "l/a.lua"), file="d/p.md", includes={"l/a.lua": library}))
    return caught.value


def test_files_run_in_order_before_the_library_in_each_entry():
    source = text(
        "return order .. call('## B') .. tostring(own)",
        "a.lua",
        "b.lua",
        rest="## B\n```lua\nreturn order\n```",
    )
    source = source.replace("# P\n", "# P\n```lua shared\norder = order .. 's'\n```\n")
    includes = {
        "b.lua": "order = order .. 'b' -- no line end",
        "a.lua": "local own = 1\norder = (order or '') .. 'a'\nreturn 1",
    }
    assert promptlang.run(promptlang.parse(source, includes=includes)).text == "absabsnil"


def test_a_prompt_saved_with_bom_and_crlf_is_restored_with_no_file(folder):
    write({"p.md": text("return s", "a.lua"), "a.lua": b"\xef\xbb\xbfs = [[x\r\ny]]\r\n"})
    prompt = promptlang.load("p.md")
    os.remove("a.lua")
    assert prompt.includes == {"a.lua": "s = [[x\ny]]\n"}
    assert promptlang.run(promptlang.parse(prompt.source, includes=prompt.includes)).text == "x\ny"


def test_parse_reads_no_file(folder):
    write({"a.lua": ""})
    with pytest.raises(ParseError, match="its text was not given"):
        promptlang.parse(text("", "a.lua"), file="p.md")


@pytest.mark.parametrize(
    ("paths", "why"),
    [
        (["no.lua"], "No such file"),
        (["a.txt"], "only a .lua file"),
        (["../in-side/a.lua"], "leads out of the prompt's folder"),
        (["out.lua"], "leads out of the prompt's folder"),
        (["text.lua"], "not a .lua file"),
        (["/a.lua"], "must be relative"),
        (["a\0.lua"], "cannot be printed"),
        (["a.lua", "./a.lua"], "listed twice"),
        (["pipe.lua"], "not a regular file"),
        (["a.lua", "big.lua"], "limit of 8 MiB"),
    ],
)
def test_a_file_that_cannot_be_included_is_refused_at_its_entry(folder, paths, why):
    write(
        {"in/p.md": text("", *paths), "in/a.lua": " ", "in/a.txt": "", "in-side/a.lua": "", "in/big.lua": ""}
    )
    os.truncate("in/big.lua", 8 << 20)
    os.symlink("../in-side/a.lua", "in/out.lua")
    os.symlink("a.txt", "in/text.lua")
    os.mkfifo("in/pipe.lua")
    error = refusal("in/p.md")
    assert (error.parse_kind, error.file, error.line) == ("Frontmatter", "in/p.md", 5)
    assert error.excerpt[error.column - 1 :] == json.dumps(paths[-1]) + "]"
    assert why in error.message


@pytest.mark.parametrize(("content", "kind"), [(b"\nx = = 1", "Lua"), (b"\nx = '\xff'", "Structure")])
def test_bad_text_is_reported_in_its_own_file(folder, content, kind):
    write({"p.md": text("", "a.lua"), "a.lua": content})
    error = refusal()
    assert (error.parse_kind, error.file, error.line, error.excerpt[:4]) == (kind, "a.lua", 2, "x = ")
    assert [(each.file, each.line) for each in check_paths("p.md")[Path("p.md")]] == [("a.lua", 2)]


def test_only_the_host_widens_the_root(folder):
    write({"in/p.md": text("return s", "../a.lua"), "a.lua": "s = 'ok'", "in/p.cases.yaml": CASES})
    assert promptlang.run(promptlang.load("in/p.md", root=".")).text == "ok"
    assert promptlang.run("in/p.md", include_root=".").text == "ok"
    assert "out of the include root" in refusal("in/p.md", root="in").message
    for name in ("run", "check", "test"):
        status, output = command(name, "in/p.md" if name == "run" else "in", "--include-root", ".")
        assert status == 0, output
    status, output = command("in", "-o", "promptlang_include_root=.", "--rootdir=.", module="pytest")
    assert status == 0, output
    write({"promptlang.toml": "include_root = '.'"})
    with pytest.raises(PromptlangError, match="this file sets include_root"):
        promptlang.run("in/p.md")
    assert promptlang.run("in/p.md", config="promptlang.toml").text == "ok"


@pytest.mark.parametrize(
    ("library", "line", "cause"),
    [
        ("function f()\n  error('boom')\nend", 2, "boom (in `## Main`)"),
        ("function f()\n\n  store.read('no')\nend", 3, ""),
        ("function f()\n  local _, e = pcall(store.read, 'no')\n  error(e)\nend", 2, ""),
        ("function f()\n  jump('## No')\nend", 2, ""),
        ("\ncall('## Main')", 2, "call cannot be used while the shared library file 'l/a.lua' loads"),
        ("pcall(jump, '## Main')", 1, "jump cannot be used while"),
        ("return {}", 1, "a block may return only"),
    ],
)
def test_a_failure_has_the_included_file_and_line(library, line, cause):
    error = failure("f()", library)
    assert str(error).startswith(f"d/l/a.lua:{line}: {cause}")


def test_an_error_in_the_prompts_own_callback_stays_in_the_prompt():
    assert str(failure("f(function()\nerror('x') end)", "function f(g) g() end")).startswith("d/p.md:11: x")


def test_lua_counts_the_files_own_lines_and_events_the_prompts():
    library = "log('load')\nfunction f()\n  log('call')\n  error('x')\nend"
    prompt = promptlang.parse(text("\nreturn select(2, pcall(f))", "l/a.lua"), includes={"l/a.lua": library})
    events = []
    assert promptlang.run(prompt, on_event=events.append).text == "l/a.lua:4: x"
    assert [(e.message, e.origin.line) for e in events if isinstance(e, Logged)] == [
        ("load", 8),
        ("call", 11),
    ]


def test_commands_quote_the_included_line(folder):
    write(
        {"p.md": text("f()", "a.lua"), "a.lua": "function f()\n  error('boom')\nend", "p.cases.yaml": CASES}
    )
    assert "a.lua:2: Lua error: boom (in `## Main`)\n  2 |   error('boom')" in command("run", "p.md")[1]
    assert "at a.lua:2: error('boom')" in command("test")[1]


def test_coverage_adds_up_over_prompts(folder):
    library = "function f(n)\nif n == 1 then\nreturn 'ok'\nelseif n == 2 then\nreturn 'ok'\nend\nreturn\nend"
    write({"p.md": text("return f(1)", "a.lua"), "q.md": text("return f(2)", "a.lua"), "a.lua": library})
    write({"p.cases.yaml": CASES, "q.cases.yaml": CASES.replace("p.md", "q.md")})
    rows = [line.split() for line in command("test", "--cov")[1].splitlines()]
    assert ["a.lua", "6", "1", "83.3%", "7"] in rows
    assert ["p.md", "1", "0", "100.0%"] in rows


def test_check_knows_what_included_files_define_and_name(folder):
    library = (
        "function f()\n  call('### Used')\n  call('### Usde')\n  fanout('### Used', {})\nend\n"
        "function for_others() models.use('judge') call('## Elsewhere') end"
    )
    rest = "### Used\n```lua\nreturn 1\n```\n"
    write({"p.md": text("f()\nnowhere()", "a.lua", rest=rest), "a.lua": library})
    found = [(each.file, each.line, each.rule) for each in check_paths("p.md")[Path("p.md")]]
    assert found == [(None, 11, "unknown-global"), ("a.lua", 3, "unknown-heading"), ("a.lua", 4, "old-name")]
    assert "a.lua:3:8: error:" in command("check", "--fix")[1]
    assert Path("a.lua").read_text() == library
    assert b"tasks.fanout" in fix_source(
        text("fanout('### Used', {})", "a.lua", rest=rest).encode(), Path("p.md")
    )


def test_included_files_are_watched_even_when_missing(folder):
    inline = {"name": "two", "source": text("return s", "b.lua"), "expect": {"result": "ok"}}
    write({"p.md": text("", "a.lua"), "p.cases.yaml": CASES, "q.cases.yaml": json.dumps({"cases": [inline]})})
    assert {"a.lua", "b.lua"} <= {path.name for path in source_files([folder])}
    write({"b.lua": "s = 'ok'"})
    assert command("test", "q.cases.yaml")[0] == 0


def test_the_page_shows_the_example_that_is_tested():
    page = (ROOT / "docs/includes.md").read_text()
    for name in ("agenda.md", "lib/text.lua"):
        assert (ROOT / "fixtures/examples" / name).read_text() in page
