"""Turns a prompt file into a `Prompt`, through stages that each raise one kind of parse error."""

import os

from promptlang.document.body import Body
from promptlang.document.markdown import outline
from promptlang.document.parts import split
from promptlang.document.preamble import read_preamble
from promptlang.document.sections import build_tree
from promptlang.document.syntax import check_lua
from promptlang.document.text import trim
from promptlang.document.tree import Prompt, text_of
from promptlang.errors import ParseError

MAX_FILE_BYTES = 32 << 20


def load(path: str | os.PathLike[str]) -> Prompt:
    """Read and parse a prompt file. Raises ParseError, also for a file that cannot be read."""
    file = os.fspath(path)
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ParseError("Structure", f"cannot read the prompt file: {error.strerror}", file=file) from error
    return parse(data, file=file)


def parse(text: str | bytes, *, file: str | None = None) -> Prompt:
    """Parse the text of a prompt file, which `file` names in errors. Raises ParseError."""
    # A lone surrogate is let through here, to be refused with its place like any other bad byte.
    source = _decode(text.encode(errors="surrogatepass") if isinstance(text, str) else text, file)
    name = None
    try:
        frontmatter, preamble = read_preamble(source)
        name = frontmatter.name
        markdown = source[len(preamble) :]
        body = Body(markdown.encode(), first_line=preamble.count("\n") + 1)
        parts = split(body, outline(markdown))
        head = build_tree(body, parts)
        has_pass = bool(head.blocks or trim(text_of(body.data, head.trailing_prose)))
        prompt = Prompt(
            frontmatter=frontmatter,
            file=file,
            body=body.data,
            head=head,
            library=parts[0].library,
            has_pass=has_pass,
            _preamble=preamble,
            _first_line=body.first_line,
            _line_starts=body.line_starts[:-1],
        )
        check_lua(prompt)
    except ParseError as error:
        error.file, error.prompt_name = file, name
        if error.line is not None:
            error.excerpt = source.split("\n", error.line)[error.line - 1]
        raise
    return prompt


def _decode(data: bytes, file: str | None) -> str:
    if len(data) > MAX_FILE_BYTES:
        message = f"the prompt file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise ParseError("Structure", message, file=file)
    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line_start = data.rfind(b"\n", 0, error.start) + 1
        raise ParseError(
            "Structure",
            f"the prompt file is not UTF-8 text (byte 0x{data[error.start]:02X}): save it as UTF-8",
            file=file,
            line=data.count(b"\n", 0, line_start) + 1,
            column=len(data[line_start : error.start].decode()) + 1,
            excerpt=data[line_start:].partition(b"\n")[0].decode(errors="replace"),
        ) from None
