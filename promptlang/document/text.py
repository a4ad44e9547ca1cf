"""What counts as whitespace in a prompt, and how an author's text is shown in a message."""

import re

from promptlang.errors import ParseError

# Unicode's White_Space property. A bare `str.strip()` would also remove U+001C to U+001F.
WHITESPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)

_MAX_SHOWN = 200


def trim(text: str) -> str:
    return text.strip(WHITESPACE)


def shown(text: str) -> str:
    """Cut the text to a readable length and escape its control characters."""
    cut = text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "..."
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], cut)


def decode(data: bytes, file: str | None, what: str) -> str:
    """The text of a file, without a BOM and with LF line ends. Raises ParseError."""
    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line_start = data.rfind(b"\n", 0, error.start) + 1
        raise ParseError(
            "Structure",
            f"{what} is not UTF-8 text (byte 0x{data[error.start]:02X}): save it as UTF-8",
            file=file,
            line=data.count(b"\n", 0, line_start) + 1,
            column=len(data[line_start : error.start].decode()) + 1,
            excerpt=data[line_start:].partition(b"\n")[0].decode(errors="replace"),
        ) from None
