"""A full disk or a damaged journal is a clear error that harms no other run, and a journal grows linearly."""

import random
import sqlite3
from contextlib import closing

import pytest
from wire_server import Reply

CHAT = """\
---
{name: chat, description: Holds one long conversation., promptlang: 0}
---
# Chat

```lua
local chat = messages.new()
for turn = 1, tonumber(args) do
  models.loop(chat:user('turn ' .. turn))
  store.append('log', chat[#chat].content)
end
return #chat
```
"""


def assert_clear(ended):
    assert ended.status == 1 and "runs.db" in ended.err, ended.err


@pytest.fixture
def earlier(world):
    """The id and result of a run that is already in the world's journal."""
    ended = world.do(*world.running(store="other"))
    assert ended.status == 0, ended.err
    world.forget()
    return world.run_ids()[0], ended.out


@pytest.mark.parametrize("room", [100_000, 200_000, 350_000])
def test_a_disk_that_fills_during_a_run(world, earlier, check_whole, room):
    failed = world.do(*world.running(), file_limit=room)
    assert_clear(failed)
    assert world.given and not failed.out
    assert world.on("replay", earlier[0]).out == earlier[1]
    assert len(check_whole(world, world.do(*failed.advice))) <= 4


@pytest.mark.parametrize("room", [100, 5_000])
def test_a_disk_that_is_full_from_the_start_costs_no_request(world, check_whole, room):
    assert_clear(world.do(*world.running(), file_limit=room))
    assert not world.server.seen
    assert not check_whole(world, world.do(*world.running()))


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"My notes, saved over the journal.\n" * 40, id="another file"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: data[:100] + bytes(len(data) - 100), id="zeroed"),
    ],
)
def test_a_ruined_file_is_refused_untouched(world, earlier, damage):
    world.journal.write_bytes(ruined := damage(world.journal.read_bytes()))
    for command in (["runs"], ["runs", "show", "last"], ["resume", "last"], ["replay", "last"]):
        assert_clear(world.on(*command))
    assert_clear(world.do(*world.running()))
    assert not world.given and world.journal.read_bytes() == ruined


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET data = replace(data, '<plan#', '<plot#') WHERE kind = 'answer' AND id >> 32 = 2",
        "DELETE FROM entries WHERE id = (2 << 32) + 9",
        "DELETE FROM entries WHERE id > (2 << 32) + 30",
        "UPDATE attempts SET start = substr(start, 1, 50) WHERE run = 2",
        "DELETE FROM attempts WHERE run = 2",
    ],
    ids=["an answer altered", "a row lost", "the end lost", "the inputs cut short", "the attempt lost"],
)
def test_damage_to_one_run_harms_no_other(world, earlier, check_whole, damage):
    failed = world.do(*world.running("--max-requests", "6", store="damaged"))
    damaged, asked = world.run_ids()[0], len(world.server.seen)
    with closing(sqlite3.connect(world.journal)) as database, database:
        assert database.execute(damage).rowcount
    for ended in (world.do(*failed.advice), world.on("replay", damaged), world.on("runs", "show", damaged)):
        assert_clear(ended)
        assert "damaged" in ended.err and damaged in ended.err
    assert len(world.server.seen) == asked

    assert earlier[0][:8] in world.on("runs").out
    assert world.on("replay", earlier[0]).out == earlier[1]
    world.forget()
    assert not check_whole(world, world.do(*world.running()))


def test_a_newer_format_is_refused_untouched(world, earlier):
    with closing(sqlite3.connect(world.journal)) as database:
        database.execute("PRAGMA user_version = 99")
    before = world.journal.read_bytes()
    for ended in (world.on("runs"), world.on("resume", "last"), world.do(*world.running())):
        assert_clear(ended)
        assert "newer" in ended.err
    assert not world.given and world.journal.read_bytes() == before


def test_a_journal_grows_in_step_with_a_conversation(make_world):
    def size(turns):
        world, chance = make_world(CHAT), random.Random(0)
        world.before = lambda label: Reply(chance.randbytes(1000).hex())
        ended = world.do(*world.running(str(turns)))
        assert ended.out == f"{2 * turns}\n", ended.err
        return sum(path.stat().st_size for path in world.folder.glob("runs.db*"))

    empty, short, long = size(0), size(25), size(100)
    assert long - empty < 5 * (short - empty)  # by the square, it would be 16 times
    assert long - empty < 8 * 100 * 2000  # a reply is there as an answer, a message and an append
