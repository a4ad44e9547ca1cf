"""The folder of downloaded models. A model appears there whole or not at all."""

import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

_unfinished: set[Path] = set()


def cached_model(source: str) -> Path:
    """The GGUF file of `OWNER/REPO` or `OWNER/REPO:QUANT`. Only the first call uses the network."""
    root = Path(os.environ.get("PROMPTLANG_CACHE") or user_cache_path("promptlang", appauthor=False))
    folder = root / "models" / source.replace("/", "--").replace(":", "--")
    if not _parts(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _parts(folder):  # another process may have held the lock to fetch it
                _fill(folder, source)
    return _parts(folder)[0]


def discard_unfinished() -> None:
    """Remove the files of a download that is under way."""
    for work in list(_unfinished):
        shutil.rmtree(work, ignore_errors=True)


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.gguf"))


def _fill(folder: Path, source: str) -> None:
    from promptlang.providers.local.hub import fetch

    work = Path(f"{folder}.partial")
    _unfinished.add(work)
    discard_unfinished()  # what a killed process left
    try:
        print(f"Downloading {source}, this once, to {folder}", file=sys.stderr)
        (ready := work / "ready").mkdir(parents=True)
        for part in fetch(source, work / "download"):
            part.rename(ready / part.name)
        shutil.rmtree(folder, ignore_errors=True)
        ready.rename(folder)
    finally:
        discard_unfinished()
        _unfinished.clear()
