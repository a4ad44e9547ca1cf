"""Worlds for the command to run in, and what an uninterrupted run leaves in one."""

import itertools
from types import SimpleNamespace

import pytest
from crash_rig import TOKEN, World, shape
from wire_server import WireServer


@pytest.fixture
def make_world(tmp_path):
    """Each world that is made takes the server over from the one before."""
    numbers = itertools.count()
    with WireServer() as server:
        yield lambda *prompt: World(tmp_path / str(next(numbers)), server, *prompt)


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture(scope="session")
def uninterrupted(tmp_path_factory):
    """A run with no journal, which is the measure of all others."""
    with WireServer() as server:
        world = World(tmp_path_factory.mktemp("whole"), server)
        ended = world.do(*world.running()[:-2], "--no-journal")
    assert ended.status == 0, ended.err
    assert set(TOKEN.findall(ended.out)) == set(world.given)
    return SimpleNamespace(out=ended.out, files=world.files())


@pytest.fixture
def check_whole(uninterrupted):
    """Asserts that a run ended as an uninterrupted one does, and returns the answers that it did not use."""

    def check(world, ended):
        assert ended.status == 0, ended.err
        assert shape(ended.out) == shape(uninterrupted.out)
        files = world.files()
        assert {path: shape(text) for path, text in files.items()} == {
            path: shape(text) for path, text in uninterrupted.files.items()
        }
        kept = set(TOKEN.findall(ended.out))
        assert len(kept) == len(set(TOKEN.findall(uninterrupted.out))), "one answer stands for two"
        assert set(TOKEN.findall("".join(files.values()))) == kept
        assert ended.out.startswith(files["log"])
        assert not world.used - kept, "an answer that had been acted on was asked for again"
        return set(world.given) - kept

    return check
