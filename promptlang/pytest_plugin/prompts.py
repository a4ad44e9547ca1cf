"""Loads prompt files for tests, with one parse for all the tests of a file."""

from functools import lru_cache
from pathlib import Path

from promptlang.document import Prompt, load, parse
from promptlang.document.parser import MAX_FILE_BYTES

_parse = lru_cache(maxsize=64)(parse)


def load_shared(path: Path) -> Prompt:
    """The bytes are the key, since a test may rewrite a file within one tick of its timestamp."""
    try:
        if path.stat().st_size <= MAX_FILE_BYTES:
            return _parse(path.read_bytes(), file=str(path))
    except OSError:
        pass
    return load(path)  # says what is wrong
