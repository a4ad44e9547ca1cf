"""Reads which lines have instructions from a Lua 5.5 binary chunk.

`debug.getinfo` gives a function's lines, but cannot reach the functions inside it without running it.
The layout is that of Lua's `ldump.c`.
"""

import struct
from io import BytesIO

_SIGNATURE = b"\x1bLua\x55\x00"
# After the signature: six check bytes, then a size and a sample of int, instruction, integer and float,
# then the main function's number of upvalues.
_HEADER_SIZE = len(_SIGNATURE) + 6 + 5 + 5 + 9 + 9 + 1
_VARARG = 0b11
_INTEGER, _FLOAT, _STRINGS = 3, 19, (4, 20)
_ABSOLUTE = -128


def inner_lines(chunk: bytes) -> set[int]:
    """Return the lines on which a function that the chunk defines, at any depth, has an instruction."""
    if not chunk.startswith(_SIGNATURE):
        raise ValueError("this is not Lua 5.5 bytecode")
    reader = _Reader(chunk)
    reader.seek(_HEADER_SIZE)
    lines: set[int] = set()
    _function(reader, lines)
    if reader.read():
        raise ValueError("this Lua's bytecode has an unknown layout")
    return lines


class _Reader(BytesIO):
    def number(self) -> int:
        value = 0
        while (byte := self.read(1)[0]) & 0x80:
            value = (value | byte & 0x7F) << 7
        return value | byte

    def words(self, count: int) -> bytes:
        self.read(-self.tell() % 4)
        return self.read(4 * count)

    def skip_string(self) -> None:
        if size := self.number():
            self.read(size)
        else:
            self.number()  # The index of an earlier string.


def _function(reader: _Reader, inner: set[int]) -> list[int]:
    """Read one function and return its lines. Those of the functions within it are added to `inner`."""
    line = reader.number()
    reader.number()
    _, flags, _ = reader.read(3)
    reader.words(reader.number())
    for _ in range(reader.number()):
        tag = reader.read(1)[0]
        if tag == _INTEGER:
            reader.number()
        elif tag == _FLOAT:
            reader.read(8)
        elif tag in _STRINGS:
            reader.skip_string()
    reader.read(3 * reader.number())  # Upvalues.
    for _ in range(reader.number()):
        inner.update(_function(reader, inner))
    reader.skip_string()  # The chunk's name.
    steps = memoryview(reader.read(reader.number())).cast("b")
    count = reader.number()
    absolute = dict(struct.iter_unpack("ii", reader.words(2 * count))) if count else {}
    for _ in range(reader.number()):  # Locals, each with its range.
        reader.skip_string()
        reader.number()
        reader.number()
    for _ in range(reader.number()):  # The upvalues' names.
        reader.skip_string()
    lines = []
    for place, step in enumerate(steps):
        line = absolute[place] if step == _ABSOLUTE else line + step
        lines.append(line)
    # The instruction that sets up `...` raises no line event.
    return lines[1:] if flags & _VARARG else lines
