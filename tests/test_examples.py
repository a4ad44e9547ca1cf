"""The examples have cases, and the commands that the README and the tutorial show work as written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "fixtures" / "examples"


def fences(page):
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def python(*args, cwd):
    done = subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_example_has_cases():
    prompts = list(EXAMPLES.glob("*.md"))
    assert prompts
    assert [path.name for path in prompts if not path.with_suffix(".cases.yaml").is_file()] == []


def test_the_readme_command_runs_the_prompt_that_it_shows(echo_server):
    (_, commands), (_, shown), *_ = fences("README.md")
    command = shlex.split(commands.splitlines()[0], comments=True)
    assert command[:2] == ["python3", "dev.py"]
    assert (ROOT / command[-1]).read_text(encoding="utf-8") == shown
    assert python("-m", *command[2:], cwd=ROOT).count("echo: ") == len(echo_server.requests) == 3


def test_the_tutorial_can_be_followed(tmp_path, echo_server):
    outputs = []
    for info, code in fences("docs/tutorial.md"):
        if title := re.search(r'title="(.+)"', info):
            (tmp_path / title[1]).write_text(code, encoding="utf-8")
        elif info == "python":
            outputs.append((python("-c", code, cwd=tmp_path), ""))
        elif info == "console":
            command, shown = code.removeprefix("$ ").split("\n", 1)
            outputs.append((python("-m", *shlex.split(command), cwd=tmp_path), shown))
    assert outputs
    for output, shown in outputs:
        # The page shows no output where it would be a model's wording.
        assert output == shown if shown else "echo: " in output
