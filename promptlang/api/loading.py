"""Loads a prompt file, with the root for its included files that the settings give."""

import os

from promptlang.api.options import Options
from promptlang.api.settings import read_file, resolve
from promptlang.document import Prompt
from promptlang.document.includes import beside
from promptlang.document.parser import parse_with, read_prompt


def load_for(path: str | os.PathLike[str], options: Options) -> Prompt:
    """Only a prompt that includes a file pays for reading the settings here."""

    def read(included: str) -> str | bytes:
        saved = read_file(options.get("config"), os.environ)
        settings = resolve({"include_root": options.get("include_root")}, env={}, file=saved)
        return beside(path, settings.include_root)(included)

    file = os.fspath(path)
    return parse_with(read_prompt(file), read, file=file)
