"""Walks sessions through the Python API, on a real journal."""

import asyncio
import json
import pickle
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import promptlang
from promptlang.dispatch import Dispatcher, DispatchError, Refused
from promptlang.journal import Journal, JournalError

FIVE = "local t = {} for i = 1, 5 do t[i] = models.infer('step ' .. i) end return table.concat(t)"
ARMS = "return table.concat(tasks.fanout('### Arm', {1, 2, 3, 4, 5, 6}), ',')"
LOOP = "tools.offer('crm/find') local c = messages.new():user('go') models.loop(c) return c[#c].content"
GATED = "return models.infer('one') .. input.ask('ok?') .. models.infer('two')"
ASKS = "plugins: [user-input]"


class Client:
    """Makes calls on the session `s`, and can stand for a server that restarts."""

    def __init__(self, runner, journal):
        self.run, self.journal, self.dispatcher = runner.run, journal, None

    def restart(self, **options):
        if self.dispatcher:
            self.run(self.dispatcher.aclose())
        self.dispatcher = Dispatcher(journal=self.journal, **options)

    def __call__(self, tool, session="s", **arguments):
        result = self.run(getattr(self.dispatcher, tool)(session=session, **arguments))
        assert json.loads(json.dumps(result)) == result
        return result

    def start(self, prompt, **more):
        return self("start_session", prompt=prompt, **{"agent_id": "owner"} | more)

    def get(self, agent="w", window=200_000, **more):
        return self("get_activity", agent_id=agent, context_tokens=window, **more)

    def done(self, reply=None, agent="w", **more):
        return self("complete_activity", agent_id=agent, reply=reply, **more)

    def do(self, reply, agent="w", window=200_000):
        self.get(agent, window)
        return self.done(reply, agent)

    def rows(self, kind):
        with Journal(self.journal) as journal:
            return [row.value for row in journal.find("last").entries(None) if row.kind == kind]


@pytest.fixture
def client(folder):
    with asyncio.Runner() as runner:
        client = Client(runner, folder / "j.db")
        client.restart()
        yield client
        runner.run(client.dispatcher.aclose())


def ids(listed):
    return [each["activity"] for each in listed]


def command(client, *words):
    line = [sys.executable, "-m", "promptlang", *words, "--journal", str(client.journal)]
    return subprocess.run(line, capture_output=True, text=True, timeout=30)


def test_the_cap_refuses_once_and_a_new_scope_goes_on(client, script):
    assert ids(client.start(script(FIVE))["ready"]) == ["a1"]
    assert [client.do(reply)["standing"]["may_continue"] for reply in "abc"] == [True, True, False]
    for _ in range(2):
        with pytest.raises(Refused, match="new `agent_id`") as refused:
            client.get()
        client.restart()
    details = pickle.loads(pickle.dumps(refused.value)).details
    assert (details["limit"], details["activity"], details["delivered_chars"]) == ("activity_cap", "a4", 18)
    assert client.rows("batch_refused") == [details]
    assert client.get(activity="a3")["answered"]
    status = client("session_status")
    assert (status["refusals"], ids(status["ready"])) == ({"activity_cap": 1}, ["a4"])
    client.do("d", "next")
    assert client.do("e", "next")["result"] == "abcde"


def test_the_budget_binds_a_worker_and_not_the_owner(client, script):
    client.start(script(FIVE))
    client.do("a", window=1)
    with pytest.raises(Refused, match="delivery_budget"):
        client.get(window=1)
    assert [client.do(reply, "owner", 1) for reply in "bcde"][-1]["result"] == "abcde"


def test_repeating_a_completion_changes_nothing(client, script):
    client.start(script(GATED, front=ASKS))
    first = client.do("a")
    assert client.done("b") == first | {"recorded": False}
    client("respond_gate", reply="-")
    client.do("c")
    client.restart()
    again = client.done("d")
    assert (again["recorded"], again["result"]) == (False, "a-c")


def test_a_take_over_and_the_first_answer_counts(client, script):
    client.start(script("return models.infer('one')"))
    client.get("slow")
    idle = client.get("new")
    assert (idle["activity"], idle["held"][0]["holder"], idle["standing"]["activities"]) == (None, "slow", 0)
    taken = client.get("new", activity="a1")
    assert (taken["messages"][0]["content"], taken["held"][0]["holder"]) == ("one", "new")
    assert client.done("first", "slow")["recorded"]
    late = client.done("second", "new")
    assert (late["recorded"], late["result"]) == (False, "first")


def test_ids_survive_restarts_whatever_the_order_of_answers(client, script):
    client.start(script(ARMS, "return models.infer(models.infer('q' .. item) .. '+')"))
    for id in ("a5", "a2"):
        client.done(client.get("owner", activity=id)["messages"][0]["content"] + "!", "owner")
        client.restart()
    assert client.get("x", activity="a7")["messages"][0]["content"] == "q5!+"
    assert client.get("y", activity="a8")["messages"][0]["content"] == "q2!+"


def test_workers_share_a_fanout(client, script):
    client.start(script(ARMS, "return models.infer(tostring(item))"))
    dispatcher, answered = client.dispatcher, []

    async def work(agent):
        while (got := await dispatcher.get_activity("s", agent_id=agent, context_tokens=999))["activity"]:
            await asyncio.sleep(0)
            await dispatcher.complete_activity("s", agent_id=agent, reply=got["messages"][0]["content"])
            answered.append(got["activity"])

    async def team():
        await asyncio.gather(*map(work, "wxyz"))

    client.run(team())
    status = client("session_status")
    assert (status["result"], status["completed_activities"], len(answered)) == ("1,2,3,4,5,6", 6, 6)


def test_calls_continue_an_activity_and_run_once(client, script):
    calls = []

    def find(id: int) -> str:
        """Find a customer."""
        calls.append(id)
        return "Ada"

    client.restart(tools={"crm/find": find})
    client.start(script(LOOP))
    name = client.get()["tools"][0]["name"]
    with pytest.raises(DispatchError, match="not on offer"):
        client.done(calls=[{"name": "other"}])
    asked = [{"name": name, "arguments": {"id": 7}}]
    assert client.done(calls=asked)["held"][0]["round"] == 2
    assert not client.done(calls=asked)["recorded"]

    client.restart()  # without the tool, which must not be the end of the session
    assert client("session_status")["status"] == "failed"
    client.restart(tools={"crm/find": find})
    second = client.get()
    assert (second["activity"], second["round"], second["standing"]["activities"]) == ("a1", 2, 1)
    assert second["messages"][0]["content"][0]["type"] == "held"
    assert "Ada" in second["messages"][-1]["content"]
    assert client.get(full=True)["messages"][0]["content"] == "go"
    assert (client.done("It is Ada")["result"], calls) == ("It is Ada", [7])


def test_a_slow_tool_is_reported_as_working(client, script):
    release = asyncio.Event()

    async def find() -> str:
        """Find a customer."""
        await release.wait()
        return "Ada"

    client.restart(tools={"crm/find": find}, patience=0.3)
    client.start(script(LOOP))
    waiting = client.done(calls=[{"name": client.get()["tools"][0]["name"]}])
    assert (waiting["working"], waiting["ready"], waiting["held"]) == (True, [], [])
    release.set()
    assert client.get()["round"] == 2


def test_a_typed_reply_is_corrected_in_the_same_activity(client, script):
    client.start(script("return models.infer('n?', {schema = {n = 'integer'}}).n + 1"))
    assert client.get()["schema"]["required"] == ["n"]
    client.done({"n": "many"})
    again = client.get()
    assert (again["activity"], again["round"]) == ("a1", 2)
    assert "cannot be used" in again["messages"][-1]["content"]
    assert client.done({"n": 2})["result"] == "3"


def test_gates_are_open_together_and_answered_once(client, script):
    started = client.start(script(ARMS, "return input.ask('q' .. item)", ASKS))
    gates = started["gates"]
    assert (started["status"], [each["question"] for each in gates]) == (
        "blocked",
        [f"q{n}" for n in "123456"],
    )
    client("respond_gate", gate=gates[2]["gate"], reply="c")
    client.restart()
    again = client("respond_gate", gate=gates[2]["gate"], reply="other")
    assert (again["recorded"], again["answer"], again["gates"]) == (False, "c", gates[:2] + gates[3:])
    assert [client("respond_gate", reply=reply) for reply in "abdef"][-1]["result"] == "a,b,c,d,e,f"


@pytest.mark.parametrize(("reply", "result"), [(True, "true"), (False, "false")])
def test_an_approval_is_a_gate(client, script, reply, result):
    calls = []

    def find() -> str:
        """Find a customer."""
        calls.append(1)
        return "Ada"

    client.restart(tools={"crm/find": find}, approve="crm/*")
    [gate] = client.start(script("return tostring((pcall(tools.call, 'crm/find', {})))"))["gates"]
    client.restart(tools={"crm/find": find})
    with pytest.raises(DispatchError, match="must be named"):
        client("respond_gate", reply=True)
    assert (gate["approval"], calls) == (True, [])
    assert client("respond_gate", gate=gate["gate"], reply=reply)["result"] == result
    assert len(calls) == reply


def test_resources_are_charged_and_take_no_slot(client, script):
    client.start(script("store.write('notes/a.txt', 'hello') return models.infer('one')"))
    fetched = client("get_resource", agent_id="w", resource="store:notes/a.txt")
    assert (fetched["content"], fetched["standing"]["activities"]) == ("hello", 0)
    got = client.get()
    assert (got["resources"], got["standing"]["delivered_chars"]) == (["### Arm", "store:notes/a.txt"], 8)
    assert client("get_resource", agent_id="w", resource="store:notes/a.txt")["chars"] == 0
    assert "return item" in client("get_resource", agent_id="w", resource="### Arm")["content"]
    for name in ("## Main", "store:../j.db", "store:notes"):
        with pytest.raises(DispatchError, match="no resource"):
            client("get_resource", agent_id="w", resource=name)


def test_usage_is_one_row_even_after_the_end(client, script):
    client.start(script("return models.infer('one')"))
    client.do("a")
    for tokens in (5, 9, 9):
        client("record_usage", agent_id="w", input_tokens=tokens, output_tokens=2)
        client.restart()
    row = {"activity": "a1", "agent_id": "w", "input_tokens": 9, "output_tokens": 2}
    assert client("session_status")["usage"] == [row]


def test_names_owners_and_parents(client, script):
    client.start(script(FIVE))
    client.do("a")
    child = client.start(script("return 'x'"), session=None, parent="s")
    client.restart()
    again = client.start(script("return 'other'"), agent_id="another")
    assert (again["resumed"], again["owner"], ids(again["ready"])) == (True, "owner", ["a2"])
    assert [each["session"] for each in client("session_status")["children"]] == [child["session"]]
    assert client("session_status", child["session"])["parent"] == "s"
    with pytest.raises(DispatchError, match="parent"):
        client.start(script(FIVE), session="orphan", parent="nobody")


def test_a_failed_session_stays_failed(client, script):
    client.start(script("error(models.infer('one'))"))
    error = client.do("boom")["error"]
    client.restart()
    assert "boom" in error["message"]
    assert client.start(script(FIVE))["error"] == error


def test_a_damaged_session_is_an_error(client, script):
    client.start(script(FIVE))
    client.restart()
    with closing(sqlite3.connect(client.journal)) as db, db:
        db.execute("UPDATE entries SET data = '{}' WHERE kind = 'effect'")
    with pytest.raises(JournalError, match="damaged"):
        client.start(script(FIVE))


def test_a_session_has_one_driver(client, script):
    client.start(script(FIVE))
    other = Dispatcher(journal=client.journal)
    with pytest.raises(JournalError, match="one driver"):
        client.run(other.session_status("s"))
    client.restart()
    assert ids(client.run(other.session_status("s"))["ready"]) == ["a1"]
    client.run(other.aclose())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reply": " "}, "not empty"),
        ({"calls": [{"name": "x"}]}, "no tool calls"),
        ({"reply": float("nan")}, "not JSON"),
        ({"reply": "a", "round": 2}, "no round 2"),
        ({"reply": "a", "activity": "a9"}, "no activity"),
        ({"reply": "a", "agent": ""}, "agent_id should be"),
        ({"reply": "a", "agent": "stranger", "activity": "a1"}, "not been delivered"),
        ({"reply": "a", "session": "other"}, "no session"),
    ],
)
def test_a_slip_changes_nothing(client, script, arguments, message):
    client.start(script("return models.infer('one')"))
    client.get()
    with pytest.raises(DispatchError, match=message):
        client.done(**arguments)
    assert client.done("fine")["result"] == "fine"


def test_no_model_is_reached(client, script, folder, echo_server, monkeypatch):
    asked = []
    echo_server.reply = lambda text: asked.append(text) or "real"
    monkeypatch.setenv("PROMPTLANG_MODEL", "openai:real")
    options = {"models": {"writer": "openai:real"}, "base_url": echo_server.url, "api_key": "secret-key"}
    client.restart(**options)
    client.start(script("models.use('writer') return models.infer('one')", front="models: {writer: {}}"))
    client.restart()
    with pytest.raises(promptlang.PromptlangError, match="dispatch session 's'"):
        promptlang.resume("last", journal=client.journal, **options)
    assert (client.do("mine")["result"], asked) == ("mine", [])


def test_a_kill_loses_nothing_that_was_answered(client, script, folder):
    (folder / "p.md").write_text(script(GATED, front=ASKS).source)
    code = """
import asyncio, os, signal
from promptlang.dispatch import Dispatcher
async def main():
    d = Dispatcher(journal="j.db")
    await d.start_session("p.md", agent_id="owner", session="s")
    await d.get_activity("s", agent_id="w", context_tokens=1000)
    await d.complete_activity("s", agent_id="w", reply="a")
    await d.respond_gate("s", reply="b")
    await d.get_activity("s", agent_id="w", context_tokens=1000)
    os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=30).returncode == -signal.SIGKILL
    status = client("session_status")
    assert (status["gates"], ids(status["held"])) == ([], ["a2"])
    last = client.done("c")
    assert (last["result"], last["standing"]["activities"], last["standing"]["delivered_chars"]) == (
        "abc",
        2,
        6,
    )


def test_the_commands_read_a_session(client, script):
    client.start(script(GATED, front=ASKS))
    client.do("a")
    client("respond_gate", reply="b")
    client.restart()
    client.do("c")
    client("record_usage", agent_id="w", input_tokens=1)
    [run] = json.loads(command(client, "runs", "--json").stdout)
    assert (run["status"], run["requests"]) == ("completed", 2)
    assert "user-input/ask" in command(client, "runs", "show", "last").stdout
    assert command(client, "replay", "last").stdout == "abc\n"


def test_a_failure_after_a_restart_is_final_too(client, script):
    client.start(script("error(models.infer('one'))"))
    client.restart()
    client.do("boom")
    client.restart()
    assert client("session_status")["status"] == "failed"
    with Journal(client.journal) as journal:
        assert journal.find("last").attempt == 2


def test_a_withdrawn_activity_takes_no_answer(client, script):
    main = "local t = tasks.spawn('### Arm') models.infer('mine') tasks.cancel(t) return models.infer('last')"
    client.start(script(main, "return models.infer('theirs')"))
    got = {client.get(agent)["messages"][0]["content"]: agent for agent in "xy"}
    assert ids(client.done("a", got["mine"])["held"]) == []
    with pytest.raises(DispatchError, match="no longer waits"):
        client.done("b", got["theirs"])
    assert client.do("c", got["theirs"])["result"] == "c"


def test_a_folder_store_is_not_written_twice(client, script, folder):
    (folder / "files").mkdir()
    client.restart(store=folder / "files")
    client.start(
        script("store.append('log', models.infer('one')) models.infer('two') return store.read('log')")
    )
    client.do("a")
    client.restart(store=folder / "files")
    assert client("get_resource", agent_id="w", resource="store:log")["content"] == "a"
    assert client.do("b")["result"] == command(client, "replay", "last").stdout.strip() == "a"
