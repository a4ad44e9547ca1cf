"""Journals that earlier versions wrote still open, show, replay and resume."""

import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import promptlang
from promptlang import MemoryStore, PromptlangError
from promptlang.cli import main
from promptlang.journal.database import Journal
from promptlang.journal.file import VERSION

KEPT = Path(__file__).parents[2] / "fixtures" / "journals"
WRITER = runpy.run_path(str(KEPT / "write.py"))
LOG = "Earlier.\nDone: Plan a report.\nFound.\nNot found.\n"
LAST_REQUEST = "Sum up log notes/tea title"
RESULT = f"Tea: {LOG}Done: {LAST_REQUEST}"


@pytest.fixture(params=range(1, VERSION + 1), ids="format-{}".format)
def path(request, tmp_path):
    return shutil.copy(KEPT / f"format-{request.param}.db", tmp_path)


@pytest.fixture
def runs(path):
    with Journal(path) as journal:
        yield {run.name: run for run in journal.runs()}


def command(path, *arguments):
    ended = CliRunner().invoke(main, [*arguments, "--journal", path], catch_exceptions=False)
    assert ended.exit_code == 0, ended.output
    return ended.stdout


def test_it_has_every_ending_and_every_kind_of_row(runs):
    assert {name: run.status for name, run in runs.items()} == {
        "finished": "completed",
        "failed": "failed",
        "interrupted": "interrupted",
        "reusing": "completed",
    }
    assert [attempt.status for attempt in runs["finished"].attempts] == ["parked", "completed"]
    entries = [entry for run in runs.values() for entry in run.entries(None)]
    kinds = "effect answer stop event parked tariffs store store_seed tool_store"
    assert {entry.kind for entry in entries} == set(kinds.split())
    types = "ModelRequest ToolRequest Timer ModelReply ModelFailure ToolOutput ToolFailure Elapsed Dropped"
    assert {type(entry.value).__name__ for entry in entries} >= set(types.split())
    assert any(entry.recalled for entry in entries) and any(entry.reused for entry in entries)


def test_it_is_listed_and_shown(path, runs):
    listing = command(path, "runs")
    for run in runs.values():
        assert run.id[:8] in listing
        shown = command(path, "runs", "show", run.id)
        assert not [
            word for word in (run.status, "Gather", "desk/look", "no such topic") if word not in shown
        ]


def test_it_replays(path, runs):
    for name in ("finished", "reusing"):
        assert command(path, "replay", runs[name].id) == f"{RESULT}\n"
    with pytest.raises(PromptlangError, match="the provider is down"):
        promptlang.replay(runs["failed"].id, journal=path)


@pytest.mark.parametrize("name", ["failed", "interrupted"])
def test_it_resumes_with_the_one_request_that_had_no_answer(path, runs, name):
    model = WRITER["Scribe"]()
    options = WRITER["objects"](model, operator=lambda question: "asked again")
    if name == "interrupted":  # its store was the host's, which is as the kill left it
        options["store"] = MemoryStore({"log": LOG, "notes/tea": "hot", "title": "Tea"})
    assert promptlang.resume(runs[name].id, journal=path, **options).text == RESULT
    assert model.asked == [LAST_REQUEST]
    assert promptlang.replay(runs[name].id, journal=path).text == RESULT
