"""Parking a run from a callback, and resuming it with the answers."""

import asyncio
import pickle
import subprocess
import sys
import threading

import pytest

import promptlang
from promptlang.journal.database import Journal

pytestmark = pytest.mark.usefixtures("folder")

ARMS = "local s = '' for _, a in ipairs(tasks.fanout('### Arm', {%s})) do s = s .. a.text end return s"
ASKS = "plugins: [user-input]"
PAYS = "plugins: [shop]"
PAY = "tools.call('shop/pay', {amount = 5})"


def later(*_):
    raise promptlang.Park


def parked(call, *args, **options):
    with pytest.raises(promptlang.RunParked) as caught:
        call(*args, journal="j.db", **options)
    return caught.value


def resume(run, answers, **options):
    return promptlang.resume(run.run_id, journal="j.db", answers=answers, **options)


@pytest.fixture
def shop():
    def pay(amount: int) -> str:
        """Pay."""
        pay.calls.append(amount)
        return "paid"

    pay.calls = []
    return pay


def test_another_process_resumes_with_the_answer(script, echo_server):
    prompt = script("local a = models.infer('a') return a .. select(2, pcall(input.ask, 'Who?'))", front=ASKS)
    run = pickle.loads(pickle.dumps(parked(promptlang.run, prompt, operator=later)))
    (question,) = run.questions
    assert (run.kind, question.text, run.usage.requests) == ("Parked", "Who?", 1)
    assert run.run_id in str(run)
    answers = {question.id: "Ada"}
    code = f"import promptlang; print(promptlang.resume({run.run_id!r}, journal='j.db', answers={answers}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=30)
    assert (done.stdout, done.stderr) == ("echo: aAda\n", "")
    assert len(echo_server.requests) == 1


def test_what_is_in_flight_lands_and_nothing_new_starts(script, echo_server):
    asked = threading.Event()
    echo_server.on_request = lambda text: asked.wait(10)

    async def operator(question):
        asyncio.get_running_loop().call_later(0.05, asked.set)
        raise promptlang.Park

    arm = "if item == 1 then return input.ask('?') end return models.infer(models.infer('a'))"
    prompt = script(ARMS % "1, 2", arm, ASKS)
    run = parked(promptlang.run, prompt, operator=operator)
    assert (len(echo_server.requests), run.usage.output_tokens) == (1, 3)
    assert resume(run, {run.questions[0].id: "x"}).text == "xecho: echo: a"
    assert len(echo_server.requests) == 2


def test_questions_may_be_answered_a_few_at_a_time(script):
    prompt = script(ARMS % "1, 2, 3", "return input.ask('?')", ASKS)
    run = parked(promptlang.run, prompt, operator=later)
    a, b, c = (question.id for question in run.questions)
    again = parked(promptlang.resume, run.run_id, answers={b: "B"})
    assert [question.id for question in again.questions] == [a, c]
    assert resume(run, {c: "C"}, operator=lambda question: "A").text == "ABC"


def test_a_run_goes_on_if_its_parked_question_is_withdrawn(script, echo_server):
    main = "local t = tasks.spawn('### Arm') models.infer('a') tasks.cancel(t) return models.infer('b')"

    async def operator(question):
        raise promptlang.Park

    result = promptlang.run(script(main, "return input.ask()", ASKS), operator=operator, journal="j.db")
    assert result.text == "echo: b"


@pytest.mark.parametrize("who", ["operator", "approver"])
def test_a_yes_allows_one_call_once(script, shop, who):
    tools = {"shop/pay": shop}
    prompt = script(f"{PAY} return select(2, pcall(function() return {PAY} end)).message", front=PAYS)
    run = parked(promptlang.run, prompt, tools=tools, approve="shop", **{who: later})
    (first,) = run.questions
    assert (first.approval.arguments, shop.calls) == ({"amount": 5}, [])
    (second,) = parked(promptlang.resume, run.run_id, answers={first.id: True}, tools=tools).questions
    with pytest.raises(promptlang.PromptlangError, match=f"no open question.*{second.id}"):
        resume(run, {first.id: True}, tools=tools)
    assert "refused" in resume(run, {second.id: False}, tools=tools).text
    assert shop.calls == [5]


def test_an_approved_call_is_repeated_without_asking(script):
    calls = []

    async def pay(amount: int) -> str:
        """Pay."""
        calls.append(amount)
        await asyncio.sleep(30 if len(calls) == 1 else 0)
        return "paid"

    options = {"tools": {"shop/pay": promptlang.tool(pay, trusted=True, repeatable=True)}, "journal": "j.db"}
    with pytest.raises(promptlang.RunCancelled):
        prompt = script(f"return {PAY}", front=PAYS)
        promptlang.run(prompt, approve="shop", approver=lambda *_: True, timeout=0.5, **options)
    assert promptlang.resume("last", approver=later, timeout=30, **options).text == "paid"
    assert calls == [5, 5]


def test_an_answer_of_the_wrong_type_is_refused(script):
    run = parked(promptlang.run, script("return input.ask()", front=ASKS), operator=later)
    with pytest.raises(promptlang.PromptlangError, match="should be text"):
        resume(run, {run.questions[0].id: True})
    assert resume(run, {run.questions[0].id: ""}).text == ""


def test_parking_needs_a_journal(script):
    with pytest.raises(promptlang.PromptlangError, match="journal=") as caught:
        promptlang.run(script("return pcall(input.ask)", front=ASKS), operator=later)
    assert caught.value.kind == "Configuration"


def test_the_command_asks_a_parked_runs_question(script):
    parked(promptlang.run, script("return input.ask('Who?')", front=ASKS), operator=later)
    with Journal("j.db") as journal:
        assert journal.find("last").status == "parked"
    command = [sys.executable, "-m", "promptlang", "resume", "last", "--journal", "j.db"]
    done = subprocess.run(command, input="Ada\n", capture_output=True, text=True, timeout=30)
    assert done.stdout == "Ada\n"
    assert "Who?" in done.stderr


def test_a_timer_does_not_keep_a_run_from_parking(script):
    main = "return tasks.join({tasks.spawn('### Arm')}, {timeout = 600})[1].result"
    run = parked(promptlang.run, script(main, "return input.ask()", ASKS), operator=later, timeout=10)
    assert resume(run, {run.questions[0].id: "x"}).text == "x"
