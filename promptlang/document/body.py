"""The text after the frontmatter, addressed by line while it is being parsed."""

from array import array
from io import BytesIO
from itertools import accumulate

from promptlang.document.tree import Range
from promptlang.errors import ParseError, ParseKind


class Body:
    """Lines have an index from 0, as in the Markdown outline. Index 0 is file line `first_line`."""

    def __init__(self, data: bytes, first_line: int) -> None:
        self.data = data
        self.first_line = first_line
        self.line_starts = array("I", accumulate(map(len, BytesIO(data)), initial=0))
        self.line_count = len(self.line_starts) - 1

    def range(self, start: int, end: int) -> Range:
        """The bytes of lines `start` up to `end`."""
        return self.line_starts[start], self.line_starts[min(end, self.line_count)]

    def line(self, index: int) -> str:
        return self.data[self.line_starts[index] : self.line_starts[index + 1]].decode().removesuffix("\n")

    def fault(self, kind: ParseKind, message: str, index: int) -> ParseError:
        """An error that points at the first visible character of a line."""
        line = self.line(index)
        column = len(line) - len(line.lstrip()) + 1
        return ParseError(kind, message, line=self.first_line + index, column=column)
