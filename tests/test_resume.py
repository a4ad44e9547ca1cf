"""Resuming and replaying a recorded run."""

import asyncio
import os
import shlex
import subprocess
import sys

import pytest

import promptlang
from promptlang import PromptlangError
from promptlang.engine import MemoryStore, ModelFailure, ModelInfo, ModelReply, Pending, Run, Usage
from promptlang.journal.database import Journal, RunRecord
from promptlang.journal.history import history
from promptlang.journal.recall import Recall

pytestmark = pytest.mark.usefixtures("folder")

CHAIN = "return models.infer('a') .. '|' .. models.infer('b')"
SHOP = "plugins: [shop]"
PAY = "tools.call('shop/pay', {})"


class Numbering:
    """Answers with the question and its own count of requests, so that a repeat shows in the result."""

    def __init__(self, fails=lambda text, number: False, *, name="m", structured=False, delays=None):
        self.info = ModelInfo(name, structured=structured)
        self.asked, self.fails, self.delays = [], fails, delays or {}

    async def complete(self, request, on_text=None):
        self.asked.append(text := request.messages[-1].content)
        number = len(self.asked)
        await asyncio.sleep(self.delays.get(text, 0))
        if self.fails(text, number):
            return ModelFailure("down", status=400)
        reply = f'{{"n": {number}}}' if request.schema else f"{text}{number}"
        return ModelReply(reply, usage=Usage(7, 3))

    async def aclose(self):
        pass


def failing(call, *args, **options):
    with pytest.raises(PromptlangError) as caught:
        call(*args, journal="j.db", **options)
    return caught.value


def resume(**options):
    return promptlang.resume("last", journal="j.db", **options)


def down_at(word, **options):
    return Numbering(lambda text, number: text == word, **options)


def command(*words, cwd=None):
    return subprocess.run(
        [sys.executable, "-m", "promptlang", *words], capture_output=True, text=True, timeout=30, cwd=cwd
    )


def test_only_the_failed_request_is_sent_again_even_to_another_model(script):
    error = failing(promptlang.run, script(CHAIN), model=down_at("b"))
    other = Numbering(name="other")
    result = asyncio.run(promptlang.aresume(error.run_id[:6], journal="j.db", model=other))
    assert (result.text, other.asked, result.run_id) == ("a1|b1", ["b"], error.run_id)
    assert (result.usage.requests, result.usage.total_tokens) == (3, 20)
    assert asyncio.run(promptlang.areplay("last", journal="j.db")).text == "a1|b1"


def test_a_schema_request_is_not_repeated_for_a_model_that_is_told_of_schemas_otherwise(script):
    ask = "models.infer('a', {schema = {type = 'object'}}) return models.infer('b')"
    failing(promptlang.run, script(ask), model=down_at("b", structured=True))
    other = Numbering(name="other")
    resume(model=other)
    assert other.asked == ["b"]


def test_three_equal_requests_keep_three_answers(script):
    prompt = script("local i = models.infer return i('v') .. i('v') .. i('v') .. i('end')")
    failing(promptlang.run, prompt, model=down_at("end"))
    assert resume(model=Numbering()).text == "v1v2v3end1"


def test_a_reply_that_the_prompts_own_retry_got_is_not_bought_again(script):
    prompt = script(
        "local ok, text repeat ok, text = pcall(models.infer, 'a') until ok return text .. models.infer('b')"
    )
    failing(promptlang.run, prompt, model=Numbering(lambda text, number: number != 2))
    failing(promptlang.resume, "last", model=(second := down_at("b")))
    assert resume(model=(third := Numbering())).text == "a2b1"
    assert second.asked == third.asked == ["b"]


def test_arms_end_in_their_recorded_order(script):
    prompt = script(
        "tasks.fanout('### Arm', {'slow', 'quick'}) return models.infer('end')", "log(models.infer(item))"
    )
    failing(promptlang.run, prompt, model=down_at("end", delays={"slow": 0.03}))
    heard = []
    resume(model=Numbering(), on_event=heard.append)
    assert [each.message for each in heard if isinstance(each, promptlang.events.Logged)] == [
        "quick2",
        "slow1",
    ]


@pytest.mark.parametrize("caught", [True, False])
def test_a_stop_is_kept_only_if_the_run_got_past_it(script, caught):
    ask = "pcall(models.infer, 'a')" if caught else "models.infer('a')"

    async def stopped():
        model = down_at("b", delays={"a": 30})
        handle = promptlang.start(script(f"{ask} return models.infer('b')"), model=model, journal="j.db")
        while not model.asked:
            await asyncio.sleep(0.001)
        handle.stop()
        await handle

    with pytest.raises(PromptlangError):
        asyncio.run(stopped())
    resume(model=(model := Numbering()))
    assert model.asked == (["b"] if caught else ["a", "b"])


def test_a_budget_counts_every_attempt(script):
    model = Numbering()
    assert failing(promptlang.run, script(CHAIN), model=model, max_total_tokens=10).kind == "Budget"
    assert failing(promptlang.resume, "last", model=model).kind == "Budget"
    assert failing(promptlang.replay, "last").kind == "Budget"
    assert resume(model=model, max_total_tokens=20).usage.total_tokens == 20
    assert model.asked == ["a", "b"]


@pytest.fixture
def cut_short(script):
    """Records a run that is cancelled inside a tool call, and gives the tools and that one's calls."""

    def record(lua, **marks):
        calls = []

        async def pay() -> str:
            calls.append(1)
            if len(calls) == 1:
                handles[0].cancel()
                await asyncio.sleep(30)
            return "paid"

        async def main():
            handles.append(promptlang.start(script(lua, front=SHOP), tools=tools, journal="j.db"))
            await handles[0]

        handles, tools = [], {"shop/pay": promptlang.tool(pay, trusted=True, **marks)}
        with pytest.raises(promptlang.RunCancelled):
            asyncio.run(main())
        return tools, calls

    return record


def test_a_repeatable_call_is_repeated_unasked(cut_short):
    tools, calls = cut_short(f"return {PAY}", repeatable=True)
    assert (resume(tools=tools).text, len(calls)) == ("paid", 2)


def test_any_other_call_needs_a_choice_until_it_is_repeated(cut_short):
    tools, calls = cut_short(f"return {PAY}")
    assert [call.tool for call in failing(promptlang.resume, "last", tools=tools).calls] == ["shop/pay"]
    assert "cut short" in failing(promptlang.resume, "last", tools=tools, unfinished="fail").message
    assert isinstance(failing(promptlang.resume, "last", tools=tools), promptlang.UnfinishedCalls)
    assert len(calls) == 1
    assert (resume(tools=tools, unfinished="repeat").text, len(calls)) == ("paid", 2)
    assert (resume(tools=tools).text, len(calls)) == ("paid", 2)


def test_a_prompt_can_catch_a_call_that_was_given_up(cut_short):
    tools, calls = cut_short(f"return tostring(pcall(function() {PAY} end))")
    assert (resume(tools=tools, unfinished="fail").text, len(calls)) == ("false", 1)


def test_a_tool_failure_that_ended_the_run_is_tried_again(script):
    def broken() -> str:
        raise promptlang.ToolError("the bank is closed")

    failing(promptlang.run, script(f"return {PAY}", front=SHOP), tools={"shop/pay": broken})
    assert "paid" in resume(tools={"shop/pay": lambda: "paid"}).text


def test_settings_hold_from_another_folder(script, echo_server, folder, monkeypatch):
    prompt = script(f"store.append('log', 'x') models.infer('a') return {PAY}", front=SHOP)
    tools = {"shop/pay": lambda: "paid"}
    echo_server.status = 404
    failing(
        promptlang.run, prompt, model="openai:first", tools=tools, approve="shop/*", store=folder / "kept"
    )
    echo_server.status = 200
    (folder / "other").mkdir()
    (folder / "other" / "promptlang.toml").write_text("max_requests = 0")
    monkeypatch.chdir("other")
    with pytest.raises(PromptlangError, match="needs approval"):
        promptlang.resume("last", journal="../j.db", tools=tools)
    assert echo_server.requests[-1]["model"] == "first"
    assert (folder / "kept" / "log").read_text() == "x"
    assert os.listdir() == ["promptlang.toml"]


def test_what_the_journal_withheld_is_asked_for(script, echo_server):
    failing(promptlang.run, script(CHAIN), base_url=f"{echo_server.url}?token=abcdef", max_requests=0)
    assert "base_url" in failing(promptlang.resume, "last", max_requests=5).message
    failing(promptlang.run, script(CHAIN), model=down_at("a"))
    assert "setting model" in failing(promptlang.resume, "last").message
    assert not echo_server.requests


def test_the_printed_command_goes_on_and_a_replay_sends_nothing(script, echo_server, folder):
    (folder / "p.md").write_text(script(CHAIN).source)
    echo_server.on_request = lambda text: setattr(echo_server, "status", 404 if text == "b" else 200)
    failed = command("run", "p.md", "--journal", "my runs.db", "--output", "out.txt")
    echo_server.on_request = lambda text: setattr(echo_server, "status", 200)
    (folder / "p.md").unlink()
    resumed = command(*shlex.split(failed.stderr.partition("To go on: promptlang ")[2].splitlines()[0]))
    replayed = command("replay", "last", "--journal", "my runs.db")
    assert resumed.stdout == replayed.stdout == "echo: a|echo: b\n"
    assert (folder / "out.txt").read_text().strip() == "echo: a|echo: b"
    assert len(echo_server.requests) == 3


@pytest.mark.parametrize(
    ("lua", "words"),
    [
        (CHAIN.replace("'b'", "'c'"), "p.md:11: the replay diverged in task 0, section `Main`: message 1"),
        ("return models.infer('a')", "does not make round 1"),
        (CHAIN + " .. models.infer('c')", "had no answer"),
        (CHAIN + " .. '!'", "at its end"),
    ],
)
def test_a_replay_names_where_it_diverges(script, monkeypatch, lua, words):
    promptlang.run(script(CHAIN), model=Numbering(), journal="j.db")
    # An edited prompt stands in for an interpreter that has changed.
    monkeypatch.setattr(RunRecord, "prompt", lambda record: script(lua))
    error = failing(promptlang.replay, "last")
    assert error.kind == "Diverged" and words in str(error)


def test_a_replay_of_a_run_that_timed_out_in_a_loop_ends(script):
    failing(promptlang.run, script("models.infer('a') while true do end"), model=Numbering(), timeout=0.2)
    assert isinstance(failing(promptlang.replay, "last"), promptlang.RunCancelled)


def test_recall_rebuilds_a_run_with_no_event_loop(script):
    failing(promptlang.run, script(CHAIN), model=down_at("b"))
    with Journal("j.db") as journal:
        record = journal.find("last")
        recall = Recall(history(record.entries(None), {1: record.outcome}))
        run = Run(record.prompt(), record.inputs, store=MemoryStore())
    step = run.step()
    while isinstance(step, Pending) and (given := recall(step)):
        step = run.step(given)
    assert run.step([(step.effects[0].id, ModelReply("mine"))]).text == "a1|mine"
