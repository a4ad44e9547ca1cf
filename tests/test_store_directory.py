"""A store on a real directory behaves as the one in memory does, and nothing leads out of it."""

import os
import random

import pytest

import promptlang
from promptlang.host.directory import DirectoryStore

WHY = "local function why(...) local ok, e = pcall(...) return ok and tostring(e) or e.reason end\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "secret").write_text("secret")
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
def answers(script, root):
    def run(*calls, **options):
        main = WHY + "return table.concat({" + ", ".join(f"why({call})" for call in calls) + "}, ' ')"
        return promptlang.run(script(main), store=DirectoryStore(root, **options)).text.split(" ")

    return run


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_the_store_in_memory(script, root, seed):
    rng = random.Random(seed)
    paths = ["a", "b", "a/a", "a/b", "a/a/é", "b/c.txt"]
    forms = ["write, P, 'x\\r\\n'", "append, P, 'y'", "read, P", "delete, P", "delete, P", "exists, P"]
    forms += ["str_replace, P, 'x', 'z'", "read_numbered, P"]
    calls = [rng.choice(forms).replace("P", repr(rng.choice(paths))) for _ in range(80)]
    listing = "table.concat(store.glob('**'), ',') .. '|' .. table.concat(store.glob('**/'), ',')"
    prompt = script(
        WHY + "return table.concat({" + "".join(f"why(store.{c}), {listing}, " for c in calls) + "}, ' ')"
    )
    assert promptlang.run(prompt, store=DirectoryStore(root)).text == promptlang.run(prompt).text


def test_no_link_leads_out(answers, root):
    outside = root.parent / "outside"
    (root / "dir").symlink_to(outside)
    (root / "file").symlink_to(outside / "secret")
    (root / "dangling").symlink_to(outside / "new")
    (root.parent / "store2").mkdir()
    (root / "neighbour").symlink_to(root.parent / "store2")
    calls = [
        f"store.{operation}, '{path}', {'nil' if operation == 'read' else repr('x')}"
        for operation in ("read", "write", "append", "delete")
        for path in ("dir/secret", "dir/sub/new", "file", "dangling", "neighbour/new")
    ]
    assert set(answers(*calls)) == {"permission_denied"}
    globs = [
        f"function() return #store.glob('{p}') end" for p in ("**", "**/", "dir/*", "../*", "dir/secret")
    ]
    assert answers("store.exists, 'dir/secret'", *globs) == ["false", "0", "0", "0", "0", "0"]
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"secret": "secret"}


def test_a_link_that_stays_inside_is_followed_but_a_circle_is_not(answers, root):
    (root / "real").write_text("text")
    (root / "link").symlink_to("real")
    (root / "circle").symlink_to(".")
    listed = "function() return table.concat(store.glob('**'), ',') end"
    assert answers("store.read, 'link'", listed, "store.delete, 'link'", listed) == [
        "text",
        "link,real",
        "nil",
        "real",
    ]


def test_what_is_not_a_text_file_is_refused(answers, root):
    (root / "binary").write_bytes(b"\xff")
    (root / "large").write_text("12345")
    os.mkfifo(root / "pipe")
    calls = ["store.read, 'binary'", "store.read, 'pipe'", "store.append, 'pipe', 'x'", "store.read, 'large'"]
    assert answers(*calls, max_file_bytes=4) == ["not_utf8", "unsupported", "unsupported", "backend"]


def test_a_failed_write_leaves_nothing(answers, root):
    assert answers(f"store.write, 'a/b/{'x' * 300}', 'text'") == ["backend"]
    assert list(root.iterdir()) == []


def test_a_write_keeps_the_mode_and_a_read_only_store_refuses_it(answers, root):
    (root / "f").write_text("old")
    (root / "f").chmod(0o600)
    assert answers("store.write, 'f', 'x'", "store.delete, 'f'", read_only=True) == ["permission_denied"] * 2
    assert answers("store.write, 'f', 'new'", "store.read, 'f'") == ["nil", "new"]
    assert (root / "f").stat().st_mode & 0o777 == 0o600


def test_a_file_is_no_store(root):
    with pytest.raises(promptlang.PromptlangError, match="Not a directory") as caught:
        DirectoryStore(root.parent / "outside" / "secret")
    assert caught.value.kind == "Vfs"
