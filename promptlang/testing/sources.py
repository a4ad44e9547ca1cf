"""The files that a run of case files reads."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from promptlang.document import yaml12
from promptlang.testing.casefile import find_case_files
from promptlang.watch import Stamp, stamp


def source_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the case files at these paths and the prompts that they name, existing or not."""
    for file in find_case_files(paths):
        yield file
        yield from _prompts(file, stamp(file))


@lru_cache(maxsize=4096)
def _prompts(file: Path, _version: Stamp) -> frozenset[Path]:
    """Cases are not validated here, as one whose prompt is missing is invalid until that file appears."""
    try:
        data = yaml12.read(file.read_text(encoding="utf-8-sig"), aliases=True).data
    except (OSError, UnicodeDecodeError, yaml12.YamlError):
        return frozenset()
    cases = data.get("cases") if isinstance(data, dict) else None
    owners = [data, *cases] if isinstance(cases, list) else []
    names = (owner.get("prompt") for owner in owners if isinstance(owner, dict))
    return frozenset(file.parent / name for name in names if isinstance(name, str))
