"""The file watcher, and `promptlang test --watch` as a real process."""

import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from promptlang.watch import changes

pytestmark = pytest.mark.usefixtures("folder")

PROMPT = "---\n{name: t, description: d, promptlang: 0}\n---\n# T\n## Main\n```lua\n%s\n```\n"
CASES = "cases: [{name: one, prompt: %s, expect: {result: a}}]"


def save(name, text):
    """Save as many editors do, by renaming a new file over the old."""
    Path(name).parent.mkdir(exist_ok=True)
    Path(f"{name}~").write_text(text)
    Path(f"{name}~").replace(name)


@pytest.fixture
def stop():
    """Ends a watcher that would otherwise wait for ever."""
    event = threading.Event()
    timer = threading.Timer(20, event.set)
    timer.start()
    yield event
    timer.cancel()


def test_each_way_to_change_a_file_is_seen_and_other_files_are_not(stop):
    save("real/a.md", "1")
    link, late = Path("link.md"), Path("late.md")
    link.symlink_to("real/a.md")
    watcher = changes(lambda: [link, late], stop)
    assert next(watcher) == []
    for change, file in [
        (lambda: save("real/a.md", "2"), link),
        (lambda: save("real/a.md", "3"), link),
        (lambda: link.write_text("four"), link),
        (late.touch, late),
        (late.unlink, late),
    ]:
        save("other.md", "x")
        change()
        assert next(watcher) == [file]
    save("other.md", "y")
    threading.Timer(0.3, stop.set).start()
    assert list(watcher) == []


def test_a_watch_may_begin_with_no_files(stop):
    watcher = changes(lambda: Path().glob("*/*.md"), stop)
    next(watcher)
    save("new/a.md", "1")
    assert next(watcher) == [Path("new/a.md")]


def test_the_command_reruns_and_outlives_broken_files():
    save("prompts/p.md", PROMPT % "return 'a'")
    save("cases/p.cases.yaml", CASES % "../prompts/p.md")
    command = [sys.executable, "-m", "promptlang", "test", "--watch", "--cov", "cases"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    lines = queue.Queue()
    threading.Thread(target=lambda: [lines.put(line) for line in process.stdout], daemon=True).start()

    def until(text):
        seen = ""
        while text not in seen:
            seen += lines.get(timeout=30)
        assert "Traceback" not in seen
        return seen

    try:
        assert "100.0%" in until("1 passed, 0 failed")
        save("prompts/p.md", PROMPT % "return (")
        assert "p.md changed" in until("0 passed, 1 failed")
        save("cases/p.cases.yaml", "]")
        assert "p.cases.yaml:1" in until("0 passed, 1 failed")
        save("cases/p.cases.yaml", CASES % "../prompts/q.md")
        assert "there is no prompt file" in until("0 passed, 1 failed")
        save("prompts/q.md", PROMPT % "while true do end")
        until("q.md changed")
        save("prompts/q.md", PROMPT % "return 'a'")
        until("1 passed, 0 failed")
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    finally:
        process.terminate()
        process.wait(10)
