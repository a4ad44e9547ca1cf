"""What the `run_prompt` fixture gives a test."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from promptlang.cli.terminal import printable
from promptlang.document import Prompt
from promptlang.pytest_plugin.prompts import include_root, load_shared
from promptlang.pytest_plugin.reporting import COVERAGE
from promptlang.testing import Transcript
from promptlang.testing.cases import Expect
from promptlang.testing.functions import read_setup
from promptlang.testing.runner import run_checked

__tracebackhide__ = True  # pytest shows the test's own frames

_SUCCESS = Expect.model_construct()


@dataclass(frozen=True, slots=True)
class RunPrompt:
    """Runs prompts for one test. A relative path starts at `folder`."""

    folder: Path
    config: pytest.Config

    def __call__(
        self,
        prompt: Prompt | str | os.PathLike[str],
        args: object = None,
        *,
        error: str | None = None,
        **setup: Any,
    ) -> Transcript:
        """Run a prompt. `setup` has a case's keys, and any script in it may be a function.

        The test fails on an unscripted request, and unless the run succeeds, or fails with the kind `error`.
        """
        if isinstance(prompt, str) and "\n" in prompt:
            raise TypeError("the prompt should be a path; for a prompt's text, pass promptlang.parse(text)")
        if not isinstance(error, str | None):
            raise TypeError('`error` should be the kind of failure as text, such as "Lua"')
        if "expect" in setup:
            raise TypeError("`expect` is for case files: assert on the run that is returned, as in run.text")
        given = {key: value for key, value in {"args": args, **setup}.items() if value is not None}
        if "item" in setup:  # the one key for which null is a value
            given["item"] = setup["item"]
        checked, functions = read_setup(given)
        run, reasons = run_checked(
            lambda: prompt if isinstance(prompt, Prompt) else _load(self.folder / prompt, self.config),
            checked,
            _SUCCESS if error is None else Expect(error=error),
            functions,
            self.config.stash.get(COVERAGE, None),
        )
        if reasons:
            pytest.fail(printable("\n".join(reasons)))
        return run


def _load(path: Path, config: pytest.Config) -> Prompt:
    # Otherwise a mistyped path would pass a test that expects a `Parse` error.
    if not path.is_file():
        pytest.fail(printable(f"there is no prompt file {path}"))
    return load_shared(path, root=include_root(config))
