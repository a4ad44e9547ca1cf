"""A journalled store over a real directory ends as an uninterrupted one does, wherever the process dies."""

import random

import pytest

from promptlang.engine import StoreError
from promptlang.host.directory import DirectoryStore
from promptlang.journal.store import JournalledStore
from promptlang.journal.storetape import Tape, latest

PATHS = ["a", "b", "d", "d/x", "d/e", "d/e/y", "f/z", "empty"]
OPERATIONS = ["read", "kind", "children", "write", "append", "append", "append", "delete"]


class Died(BaseException):
    pass


class Machine:
    """A journal that keeps only what was committed, and a directory, in a process with `life` steps left."""

    def __init__(self, folder, life, rng):
        self.real, self.life, self.rng = DirectoryStore(folder), life, rng
        self.kept, self.waiting = [], []

    def tick(self):
        self.life -= 1
        if self.life < 0:
            raise Died

    def commit(self):
        self.tick()
        self.kept += self.waiting
        self.waiting.clear()
        self.tick()

    def __getattr__(self, name):
        def operation(path, *text):
            if name == "append" and self.life == 0 and self.real.kind(path) == "file":
                self.real.append(path, text[0][: self.rng.randrange(len(text[0]))])
            self.tick()
            result = getattr(self.real, name)(path, *text)
            self.tick()
            return result

        return operation


def script(seed, length):
    rng = random.Random(seed)
    for step in range(length):
        name = rng.choice(OPERATIONS)
        path = rng.choice([*PATHS, ""] if name == "children" else PATHS)
        yield name, path, *([f"é{seed}.{step}\r\n"] if name in ("write", "append") else [])


def play(store, steps, between=lambda: None):
    seen = []
    for name, *arguments in steps:
        try:
            result = getattr(store, name)(*arguments)
            seen.append(dict(result) if name == "children" else result)
        except StoreError as error:
            seen.append((error.reason, str(error)))
        between()
    return seen


def furnished(folder):
    (folder / "d").mkdir(parents=True)
    (folder / "empty").mkdir()
    (folder / "a").write_text("first\n")
    (folder / "d/x").write_text("second\n")
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def attempt(folder, attempts, steps, life, rng):
    machine = Machine(folder, life, rng)
    store = JournalledStore(machine, latest(reversed(attempts)), machine.waiting.append, machine.commit)
    attempts.append(machine.kept)

    def commit():
        store.mark()
        machine.commit()

    try:
        seen = play(store, steps, lambda: rng.random() < 0.3 and commit())
        store.go_live()
        commit()
    except Died:
        return None
    return seen


@pytest.mark.parametrize("diverging", [False, True])
def test_any_crashes_leave_what_no_crash_would(tmp_path, diverging):
    crashes = 0
    for seed in range(60):
        rng = random.Random(seed)
        steps = list(script(seed, 30))
        plain, folder = furnished(tmp_path / f"plain{seed}"), furnished(tmp_path / f"crashed{seed}")
        expected, attempts = play(DirectoryStore(plain), steps), []
        for _ in range(4):
            # As after a failure that a resume asks again, an attempt may take another way from some point.
            way = [*steps[: rng.randrange(30)], *script(rng.random(), 15)] if diverging else steps
            crashes += attempt(folder, attempts, way, rng.randrange(150), rng) is None
        assert attempt(folder, attempts, steps, 10**9, rng) == expected, seed
        assert contents(folder) == contents(plain), seed
        assert play(JournalledStore(None, Tape(attempts[-1])), steps) == expected, seed
    assert crashes > 100
