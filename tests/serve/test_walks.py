"""Workers walk dispatched sessions through a real server, with the SDK's client, over both transports."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from walk_rig import RULES, TRANSPORTS, Session, markers, serving, text


@pytest.fixture(scope="module", params=TRANSPORTS)
def server(request, tmp_path_factory):
    with serving(request.param, tmp_path_factory.mktemp("walks")) as server:
        yield server


def test_a_scope_gets_three_activities_and_is_refused_the_fourth(server):
    session = server.start("steps")
    worker = session.worker("w1")

    first = worker.get()
    assert [first["activity"]] == [each["activity"] for each in session.started["ready"]]
    assert text(first) == f"{RULES}\n\nDo step 1."
    assert first["standing"] == {
        "activities": 1,
        "max_activities": 3,
        "delivered_chars": len(text(first)),
        "budget_chars": 280_000,
        "may_continue": True,
    }
    done, charged = worker.complete("a"), len(text(first))
    for number, reply in [(2, "b"), (3, "c")]:
        assert done["standing"]["may_continue"]
        later = worker.get()
        assert text(later) == f"\n\nDo step {number}."
        (marker,) = markers(later)
        assert "## Rules" in marker
        charged += len(text(later))
        done = worker.complete(reply)
    spent = {**first["standing"], "activities": 3, "delivered_chars": charged, "may_continue": False}
    assert done["standing"] == spent

    (fourth,) = done["ready"]
    for refusal in (worker.refused(), worker.refused(activity=fourth["activity"])):
        assert "new `agent_id`" in refusal.pop("message")
        figures = {"limit": "activity_cap", "agent_id": "w1", "activity": fourth["activity"], **spent}
        assert refusal == {"error": "batch_refused", **figures}
    status = session.status()
    assert (status["ready"], status["held"], status["refusals"]["activity_cap"]) == ([fourth], [], 1)

    replacement = session.worker("w2")
    assert text(replacement.get()) == f"{RULES}\n\nDo step 4."
    assert replacement.do("d", "e")["result"] == "a b c d e"


def test_the_held_activity_is_still_served_after_a_refusal(server):
    session = server.start("fanned")
    worker = session.worker("w1")
    worker.do("a", "b")
    third = worker.get()
    assert worker.refused(activity=third["ready"][0]["activity"])["limit"] == "activity_cap"

    for again in (worker.get(), worker.get(activity=third["activity"])):
        assert (again["activity"], text(again), len(markers(again))) == (third["activity"], "", 1)
        assert again["standing"] == third["standing"]

    whole = worker.get(full=True)
    assert text(whole) == f"{RULES}\n\nDo part 3."
    assert whole["standing"]["delivered_chars"] == third["standing"]["delivered_chars"] + len(text(whole))
    assert whole["standing"]["activities"] == 3
    assert worker.complete("c")["recorded"]


def test_a_batch_survives_a_gate(server):
    session = server.start("gated")
    worker = session.worker("w1")
    blocked = worker.do("plan")
    (gate,) = blocked["gates"]
    assert (blocked["status"], gate["question"]) == ("blocked", "Go ahead with plan?")
    nothing = worker.get()
    assert (nothing["activity"], nothing["gates"], nothing["standing"]) == (None, [gate], blocked["standing"])

    assert session.call("respond_gate", gate=gate["gate"], reply="yes")["status"] == "active"
    second = worker.get()
    assert (text(second), second["standing"]["activities"]) == ("\n\nBuild it.", 2)
    worker.do("built", "tested")
    assert worker.refused()["limit"] == "activity_cap"
    assert session.worker("w2").do("shipped")["result"] == "plan yes built tested shipped"


def test_a_loop_is_one_activity_and_a_full_scope_keeps_it_across_a_gate(server):
    session = server.start("looped")
    worker = session.worker("w1")
    worker.do("a", "b")
    first = worker.get()
    assert not first["standing"]["may_continue"]
    (ask,) = {tool["name"] for tool in first["tools"]} - {"count"}

    calls = [{"name": "count"}, {"name": ask, "arguments": {"question": "Which colour?"}}]
    (gate,) = worker.call("complete_activity", calls=calls)["gates"]
    assert not worker.call("complete_activity", calls=calls)["recorded"]
    session.call("respond_gate", gate=gate["gate"], reply="teal")

    second = worker.get()
    assert (second["activity"], second["round"]) == (first["activity"], first["round"] + 1)
    assert second["standing"]["activities"] == 3
    assert text(second) == "call 1teal"
    assert [tool["description"]["type"] for tool in second["tools"]] == ["held", "held"]
    assert not worker.complete("late", round=first["round"])["recorded"]
    assert worker.complete("painted")["result"] == "painted after 1"


def test_a_resource_is_charged_once_and_takes_no_slot(server):
    worker = server.start("looped").worker("w1")
    worker.do("a", "b")
    delivery = worker.get()
    assert {"## Glossary", "store:notes.txt"} <= set(delivery["resources"])

    expected = dict(delivery["standing"])
    for name, content in [
        ("## Glossary", "A gate is a question to the operator."),
        ("store:notes.txt", "Mind the gap."),
    ]:
        expected["delivered_chars"] += len(content)
        first, again = (worker.call("get_resource", resource=name) for _ in range(2))
        assert (first["content"], again["content"]["type"]) == (content, "held")
        assert first["standing"] == again["standing"] == expected


def test_a_dead_worker_costs_one_activity_and_no_gate(server):
    session = server.start("gated")
    dead = session.worker("w1")
    (gate,) = dead.do("plan")["gates"]
    session.call("respond_gate", gate=gate["gate"], reply="yes")
    lost = dead.get()
    assert [(each["activity"], each["holder"]) for each in session.status()["held"]] == [
        (lost["activity"], "w1")
    ]

    replacement = session.worker("w2")
    (held,) = replacement.get()["held"]
    redone = replacement.get(activity=held["activity"])
    assert (text(redone), redone["gates"]) == (f"{RULES}\n\nBuild it.", [])
    assert [each["holder"] for each in session.status()["held"]] == ["w2"]
    assert replacement.complete("built")["recorded"]

    assert not dead.complete("from beyond")["recorded"]
    again = session.call("respond_gate", gate=gate["gate"], reply="no")
    assert (again["recorded"], again["answer"]) == (False, "yes")
    assert replacement.do("tested", "shipped")["result"] == "plan yes built tested shipped"
    assert session.status()["completed_activities"] == 4


def test_in_a_small_window_the_budget_binds_first(server):
    session = server.start("steps")
    worker = session.worker("w1", context_tokens=1000)
    assert worker.call("get_resource", resource="## Rules", context_tokens=1000)["standing"]["may_continue"]

    standing = worker.do("a")["standing"]
    assert standing["delivered_chars"] > standing["budget_chars"] == 1400
    assert (standing["activities"], standing["may_continue"]) == (1, False)
    refusal = worker.refused()
    assert refusal["limit"] == "delivery_budget"
    assert standing.items() <= refusal.items()
    assert "1400" in refusal["message"]
    assert "Do step 2" not in str(refusal)
    assert {limit: n for limit, n in session.status()["refusals"].items() if n} == {"delivery_budget": 1}


def test_the_owner_passes_both_limits(server):
    session = server.start("steps")
    resumed = session.call("start_session", prompt="steps", agent_id="usurper")
    assert (resumed["resumed"], resumed["owner"]) == (True, "owner")
    usurper = session.worker("usurper", context_tokens=1000)
    usurper.do("a")
    assert usurper.refused()["limit"] == "delivery_budget"

    done = session.worker("owner", context_tokens=1000).do("b", "c", "d", "e")
    standing = done["standing"]
    assert standing["activities"] > standing["max_activities"]
    assert standing["delivered_chars"] > standing["budget_chars"]
    assert standing["may_continue"]
    assert done["result"] == "a b c d e"


def test_four_workers_share_a_fanout(server):
    session = server.start("fanned")
    together = threading.Barrier(4, timeout=30)

    def work(agent_id, connection):
        worker, taken = Session(connection, session.name).worker(agent_id), []
        while True:
            together.wait()
            delivery = worker.get()
            part = int(re.search(r"Do part (\d+)", text(delivery))[1])
            together.wait()
            done = worker.complete(f"r{part}")
            assert done["recorded"]
            assert not worker.complete("twice")["recorded"]
            worker.call("record_usage", activity=delivery["activity"], input_tokens=part, output_tokens=1)
            taken.append((delivery["activity"], agent_id, part))
            if not done["standing"]["may_continue"]:
                return taken

    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(work, ["w1", "w2", "w3", "w4"], [server.connect() for _ in range(4)]))

    taken = [each for batch in batches for each in batch]
    assert sorted(part for _, _, part in taken) == list(range(1, 13))
    status = session.status()
    assert (status["status"], status["completed_activities"]) == ("completed", 12)
    assert status["result"] == " ".join(f"r{part}" for part in range(1, 13))
    assert sorted((u["activity"], u["agent_id"], u["input_tokens"]) for u in status["usage"]) == sorted(taken)


def test_a_failed_session_says_why_and_its_parent_lists_it(server):
    parent = server.start("quick")
    assert (parent.started["status"], parent.started["result"]) == ("completed", "done")
    child = server.start("failing", parent=parent.name)
    failed = child.worker("w1").do("this")
    assert failed["status"] == "failed"
    assert "cannot use this" in failed["error"]["message"]
    assert [each["session"] for each in parent.status()["children"]] == [child.name]


def test_a_session_takes_an_input_file_and_gives_an_output_file(server):
    worker = server.start("filed", input="A drfat.").worker("w1")
    assert text(worker.get()) == "A drfat."
    done = worker.complete("A draft.")
    assert (done["result"], done["output"]) == ("saved", "A draft.")


def test_a_mistaken_call_is_explained_and_changes_nothing(server):
    session = server.start("steps")
    before = session.status()
    window = {"agent_id": "w1", "context_tokens": 1000}
    for error, word in [
        (server.error("start_session", prompt="steps"), "agent_id"),
        (server.error("start_session", prompt="absent", agent_id="owner"), "absent"),
        (server.error("start_session", prompt="absent", agent_id="owner", session="new"), "absent"),
        (server.error("cancel_run", run=before["run_id"]), "not cancelled"),
        (server.error("session_status", session="absent"), "absent"),
        (session.error("get_activity", context_tokens=1000), "agent_id"),
        (session.error("get_activity", agent_id="w1", context_tokens=-1), "context_tokens"),
        (session.error("get_activity", activity="absent", **window), "absent"),
        (session.error("get_resource", resource="## Absent", **window), "Absent"),
        (session.error("complete_activity", agent_id="w1", reply="unasked"), "activity"),
        (session.error("respond_gate", reply="yes"), "gate"),
    ]:
        assert word in error["message"]
    assert session.status() == before


def test_a_worker_walks_the_example(server):
    session = server.start("bugfix", args={"bug": "An empty cart crashes."})
    worker = session.worker("w1")
    first = worker.get()
    assert "Do not commit" in text(first)
    assert set(first["schema"]["required"]) == {"command", "fails"}
    worker.complete({"command": "pytest -k empty", "fails": True})
    (gate,) = worker.do("Start the sum at 0.")["gates"]
    session.call("respond_gate", gate=gate["gate"], reply="yes")

    last = worker.get()
    assert "Start the sum at 0." in text(last)
    assert "Do not commit" not in text(last)
    assert (
        worker.complete({"summary": "It starts at 0.", "passes": True})["result"] == "Fixed: It starts at 0."
    )
