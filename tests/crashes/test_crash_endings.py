"""Ctrl-C, an outage and a spent budget print a command that goes on, and a run has one driver at a time."""

import os
import signal
import threading

import pytest
from crash_rig import KEY, TOKEN
from wire_server import Refuse, Reply

STALL = Reply(fault="stall")
PAYMENT = """\
---
{name: payment, description: Pays once., promptlang: 0, plugins: [desk]}
---
# Payment

```lua
return tools.call('desk/pay', {label = 'pay ' .. models.infer('amount')})
```
"""


def held_at(world, label, *arguments):
    """Start the command, and return once it waits for the request with this label, which gets no answer."""
    reached = threading.Event()
    world.before = lambda asked: reached.set() or STALL if asked == label else None
    process = world.start(*arguments)
    assert reached.wait(20), process.wait().err
    world.before = lambda asked: None
    return process


def ended_by(number, process):
    os.kill(process.pid, number)
    return process.wait()


@pytest.mark.parametrize("label", ["plan", "loop.b1", "look.loop.a2", "verdict"])
def test_ctrl_c(world, check_whole, label):
    stopped = ended_by(signal.SIGINT, held_at(world, label, *world.running()))
    assert (stopped.status, stopped.out) == (130, "")
    lost = check_whole(world, world.do(*stopped.advice))
    assert len(lost) <= (3 if "loop" in label else 0)


def test_ctrl_c_that_the_system_gives_to_another_thread(make_world):
    world = make_world(PAYMENT.replace("return ", "tools.call('desk/interrupt') return "))
    stopped = world.do(*world.running())
    assert stopped.status == 130 and stopped.advice


def test_ctrl_c_of_a_resume(world, check_whole):
    first = ended_by(signal.SIGINT, held_at(world, "vote", *world.running()))
    second = ended_by(signal.SIGINT, held_at(world, "verdict", *first.advice))
    assert second.status == 130
    assert not check_whole(world, world.do(*second.advice))


@pytest.mark.parametrize("label", ["plan", "loop.b1", "verdict"])
def test_an_outage(world, check_whole, label):
    world.before = lambda asked: Refuse(503, "down for repairs") if asked == label else None
    failed = world.do(*world.running("--max-retries", "0"))
    assert failed.status == 1 and "down for repairs" in failed.err
    again = world.do(*failed.advice)
    assert again.status == 1 and "down for repairs" in again.err
    world.before = lambda asked: None
    lost = check_whole(world, world.do(*again.advice))
    assert len(lost) <= (6 if "loop" in label else 0)  # a failed arm cancels the three others, twice


@pytest.mark.parametrize("budget", [1, 8, 18])
def test_a_spent_budget(world, check_whole, budget):
    failed = world.do(*world.running("--max-requests", str(budget)))
    assert failed.status == 1 and "Budget" in failed.err
    lost = check_whole(world, world.do(*failed.advice, "--max-requests", "100"))
    assert not [token for token in lost if not token.startswith(("<look", "<check"))]


def test_the_default_journal_is_private_and_needs_no_flag(world, check_whole):
    stopped = ended_by(signal.SIGINT, held_at(world, "verdict", *world.running()[:-2]))
    assert "--journal" not in stopped.advice
    kept = [path for path in (world.folder / "state").rglob("*") if path.is_file()]
    assert kept and not [path for path in kept if path.stat().st_mode & 0o077]
    assert not check_whole(world, world.do(*stopped.advice))


def test_a_live_run_cannot_be_resumed_until_its_process_dies(world, check_whole):
    process = held_at(world, "verdict", *world.running())
    asked = len(world.server.seen)
    refused = world.on("resume", "last")
    assert refused.status == 1 and "running" in refused.err
    assert len(world.server.seen) == asked
    assert "running" in world.on("runs").out
    ended_by(signal.SIGKILL, process)
    assert "interrupted" in world.on("runs").out
    assert not check_whole(world, world.on("resume", "last"))


def test_of_processes_that_race_to_resume_only_one_drives(world, check_whole):
    ended_by(signal.SIGKILL, held_at(world, "vote", *world.running()))
    racers = [world.start("resume", "last", "--journal", "runs.db") for _ in range(3)]
    endings = [racer.wait() for racer in racers]
    assert any(ended.status == 0 for ended in endings)
    for ended in endings:
        if ended.status == 0:  # the winner, or one that came after it had finished
            assert not check_whole(world, ended)
        else:
            assert ended.status == 1 and "running" in ended.err


def test_processes_that_share_a_new_journal_each_keep_their_run(world):
    processes = [world.start(*world.running(store=f"store{number}")) for number in range(3)]
    endings = [process.wait() for process in processes]
    assert [ended.status for ended in endings] == [0, 0, 0], [ended.err for ended in endings]
    replayed = {world.on("replay", run).out for run in world.run_ids()}
    assert replayed == {ended.out for ended in endings} and len(replayed) == 3


def test_a_call_that_is_not_safe_to_repeat_waits_for_a_choice(make_world):
    world = make_world(PAYMENT)
    ended_by(signal.SIGKILL, held_at(world, "pay", *world.running()))
    asked = len(world.server.seen)
    refused = world.on("resume", "last")
    assert refused.status == 1 and "desk/pay" in refused.err
    assert len(world.server.seen) == asked


def test_no_key_reaches_the_journal(world):
    secret = "hunter2-9d41c6"
    (world.folder / "settings.toml").write_text(
        f'plugins.desk = {{package = "test/desk", config = {{token = "{secret}"}}}}\napi_key = "{KEY}-file"\n'
    )
    world.before = lambda asked: Refuse(401, f"bad key {KEY}-file") if asked == "verdict" else None
    failed = world.do(*world.running())
    assert failed.status == 1 and world.server.seen[0].headers["authorization"] == f"Bearer {KEY}-file"
    ended_by(signal.SIGKILL, held_at(world, "verdict", *failed.advice))  # which leaves the write-ahead log
    stored = b"".join(path.read_bytes() for path in world.folder.glob("runs.db*") if path.is_file())
    assert TOKEN.search(stored.decode("latin-1")), "the journal's text cannot be searched"
    assert not [word for word in (KEY, secret, "Bearer") if word.encode() in stored]
