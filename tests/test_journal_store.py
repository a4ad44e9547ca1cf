"""Resuming, replaying and exporting runs that use a store."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import promptlang
from promptlang import ToolContext
from promptlang.host.directory import DirectoryStore
from promptlang.journal.database import Journal
from promptlang.journal.storelog import starting_files

pytestmark = pytest.mark.usefixtures("folder")

TOOLS = "plugins: [t]"
BUSY = """
store.append('log', store.read('notes/a'))
tools.call('t/note', {text = 'one'})
store.str_replace('log', 'old', 'old and new')
store.write('out/deep/b', table.concat(store.glob('**'), ' '))
local _, failure = pcall(store.delete, 'out')
store.delete('notes/a')
tools.call('t/note', {text = 'two'})
store.append('log', failure.reason)
return store.read('log') .. store.read('out/deep/b')
"""
START = {"log": "old\n", "notes/a": "é\r\n", "unread": ""}


@pytest.fixture
def files():
    store = DirectoryStore("files")
    for path, text in START.items():
        store.write(path, text)
    return Path("files")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def noting(during=lambda: None):
    async def note(text: str, context: ToolContext) -> str:
        """Add to the log."""
        context.store.append("log", text)
        during()
        context.store.append("log", "\n")
        return "noted"

    return {"t/note": promptlang.tool(note, repeatable=True)}


def interrupted(prompt, store):
    """Leave a run cancelled in its first call of `t/note`, which has written."""

    async def note(text: str, context: ToolContext) -> str:
        """Add to the log."""
        context.store.append("log", text)
        running.cancel()
        await asyncio.Event().wait()

    async def main():
        nonlocal running
        tools = {"t/note": promptlang.tool(note, repeatable=True)}
        running = asyncio.create_task(promptlang.arun(prompt, store=store, tools=tools, journal="j.db"))
        await asyncio.wait([running])

    running = None
    asyncio.run(main())


def resume(**options):
    return promptlang.resume("last", **{"journal": "j.db", "tools": noting(), **options})


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_resume_from_any_moment_ends_as_the_run_did(script, files, in_memory):
    images = []

    def image(*_):
        """What a kill would leave on the disk now."""
        images.append(Path(f"image{len(images)}"))
        shutil.copytree(files, images[-1] / "files")
        for name in ("j.db", "j.db-wal"):
            shutil.copy(name, images[-1])

    prompt, store = script(BUSY, front=TOOLS), START if in_memory else files
    whole = promptlang.run(prompt, store=store, tools=noting(image), journal="j.db", on_event=image)
    assert whole.text == "old and new\né\r\none\ntwo\ndirectory_not_emptylog notes/a unread"
    assert len(images) > 12
    for each in images:
        given = {} if in_memory else {"store": each / "files"}
        assert resume(journal=each / "j.db", **given).text == whole.text, each
        assert contents(each / "files") == contents(files), each
        assert promptlang.replay("last", journal=each / "j.db").text == whole.text, each


def test_a_replay_needs_no_directory_and_makes_none(script, files):
    whole = promptlang.run(script(BUSY, front=TOOLS), store=files, tools=noting(), journal="j.db")
    shutil.rmtree(files)
    again = promptlang.replay("last", journal="j.db")
    assert (again.text, again.store.read("log")) == (whole.text, whole.text.partition("log notes")[0])
    assert not files.exists()


def test_the_starting_files_are_those_before_any_change(script, files):
    promptlang.run(script(BUSY, front=TOOLS), store=files, tools=noting(), journal="j.db")
    with Journal("j.db") as journal:
        assert starting_files(journal.find("last")) == START


def test_failures_of_the_real_store_replay(script, files):
    (files / "binary").write_bytes(b"\xff")
    lua = """return select(2, pcall(store.read, 'binary')).reason
    .. select(2, pcall(store.write, 'x', '')).reason"""
    promptlang.run(script(lua), store=DirectoryStore(files, read_only=True), journal="j.db")
    assert promptlang.replay("last", journal="j.db").text == "not_utf8permission_denied"


def test_a_store_failure_that_ended_the_run_is_tried_again(script, files):
    with pytest.raises(promptlang.PromptlangError, match="no such file"):
        promptlang.run(
            script("store.append('log', 'x') return store.read('late')"), store=files, journal="j.db"
        )
    (files / "late").write_text("here")
    assert (promptlang.resume("last", journal="j.db").text, (files / "log").read_text()) == ("here", "old\nx")


def test_what_a_tool_does_to_the_directory_itself_is_seen_and_replayed(script, files):
    tools = noting(lambda: (files / "notes/a").write_text("changed"))
    lua = (
        "local a = store.read('notes/a') tools.call('t/note', {text = ''}) return a .. store.read('notes/a')"
    )
    whole = promptlang.run(script(lua, front=TOOLS), store=files, tools=tools, journal="j.db")
    assert whole.text == promptlang.replay("last", journal="j.db").text == "é\r\nchanged"


def test_a_dropped_call_keeps_what_it_wrote(script, files):
    async def hang(context: ToolContext) -> str:
        """Write, and never return."""
        context.store.append("side", "once")
        await asyncio.Event().wait()

    lua = """local task = tasks.spawn('### Arm') tasks.join({task}, {timeout = 0.05}) tasks.cancel(task)
    store.append('log', tostring(store.exists('notes/a'))) return store.read('late')"""
    prompt, tools = script(lua, "return tools.call('t/hang', {})", TOOLS), {"t/hang": hang}
    with pytest.raises(promptlang.PromptlangError, match="no such file"):
        promptlang.run(prompt, store=files, tools=tools, journal="j.db")
    (files / "late").write_text("here")
    assert (resume(tools=tools).text, (files / "side").read_text()) == ("here", "once")
    assert promptlang.replay("last", journal="j.db").store.read("side") == "once"


def test_a_call_dropped_by_a_failure_that_is_tried_again_writes_once(script, files):
    async def slow(context: ToolContext) -> str:
        """Write, and return only if `late` is there."""
        context.store.append("side", "once")
        await asyncio.sleep(0 if (files / "late").exists() else 60)
        return ""

    arm = """if item == 1 then return tools.call('t/slow', {}) end
    tools.call('t/note', {text = ''}) store.read('late')"""
    prompt = script("tasks.fanout('### Arm', {1, 2})", arm, TOOLS)
    tools = {"t/slow": promptlang.tool(slow, repeatable=True), **noting()}
    with pytest.raises(promptlang.PromptlangError, match="no such file"):
        promptlang.run(prompt, store=files, tools=tools, journal="j.db")
    (files / "late").write_text("here")
    resume(tools=tools)
    assert ((files / "side").read_text(), (files / "log").read_text()) == ("once", "old\n\n")


def test_a_conflict_between_tool_calls_replays(script, files):
    prompt = script("tasks.fanout('### Arm', {1, 2})", "tools.call('t/note', {text = ''})", TOOLS)
    with pytest.raises(promptlang.PromptlangError, match="store conflict") as first:
        promptlang.run(prompt, store=files, tools=noting(), journal="j.db")
    with pytest.raises(promptlang.PromptlangError) as again:
        promptlang.replay("last", journal="j.db")
    assert str(again.value) == str(first.value)


def test_a_store_object_must_be_given_again(script, files):
    interrupted(script("tools.call('t/note', {text = 'one'})", front=TOOLS), DirectoryStore(files))
    with pytest.raises(promptlang.PromptlangError, match="resume it with store="):
        resume()
    resume(store=DirectoryStore(files))
    assert (files / "log").read_text() == "old\none\n"


def test_a_resume_clears_up_after_a_write_that_was_killed(script, files):
    code = """import os, pathlib, sys, promptlang
os.replace = lambda *paths: os._exit(9)
promptlang.run(promptlang.parse(sys.argv[1]), store=pathlib.Path('files'), journal='j.db')"""
    before = contents(files)
    killed = subprocess.run([sys.executable, "-c", code, script("store.write('log', 'new')").source])
    assert (killed.returncode, len(contents(files))) == (9, len(before) + 1)
    promptlang.resume("last", journal="j.db")
    assert contents(files) == before | {"log": b"new"}


def test_an_edit_to_a_file_that_must_be_wound_back_stops_the_resume(script, files):
    interrupted(script("tools.call('t/note', {text = 'one'})", front=TOOLS), files)
    (files / "log").write_text("mine")
    with pytest.raises(promptlang.PromptlangError, match="'log' has changed since the run stopped"):
        resume()
    assert (files / "log").read_text() == "mine"
    (files / "log").rename("mine")
    resume()
    assert (files / "log").read_text() == "old\none\n"


@pytest.mark.parametrize("change", ["store.write, 'notes/a', a .. '!'", "store.delete, 'notes/a'"])
def test_an_edit_that_the_run_has_not_read_is_not_overwritten(script, files, change):
    lua = f"local a = store.read('notes/a') tools.call('t/note', {{text = 'one'}}) pcall({change})"
    interrupted(script(lua, front=TOOLS), files)
    (files / "notes/a").write_text("mine")
    for _ in range(2):
        with pytest.raises(promptlang.PromptlangError, match="'notes/a' has changed since the run stopped"):
            resume()
    assert ((files / "notes/a").read_text(), (files / "log").read_text()) == ("mine", "old\none\n")


def test_an_append_goes_after_an_edit(script, files, caplog):
    lua = "store.write('b', 'run ') tools.call('t/note', {text = 'one'}) store.append('b', ' run')"
    interrupted(script(lua, front=TOOLS), files)
    (files / "b").write_text("mine")
    resume()
    assert (files / "b").read_text() == "mine run"
    assert "'b' has changed since the run stopped" in caplog.text


def test_an_empty_store_gets_back_what_the_run_wrote(script, files):
    interrupted(script("store.write('a/b', 'kept') tools.call('t/note', {text = 'one'})", front=TOOLS), files)
    shutil.rmtree(files)
    resume()
    assert contents(files) == {"a": False, "a/b": b"kept", "log": b"old\none\n"}


def test_the_journal_grows_linearly(script):
    def size(count):
        lua = f"""for n = 1, {count} do
            store.append('log', ('x'):rep(100)) store.read('log') store.write('f' .. n, '') store.glob('*')
        end"""
        promptlang.run(script(lua), store=Path(f"files{count}"), journal=f"{count}.db")
        with Journal(f"{count}.db") as journal:
            return sum(len(str(entry.value)) for entry in journal.find("last").entries())

    assert size(100) < 2.1 * size(50)
