"""Applies the exact edits of findings to a file's bytes, as they were saved."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from promptlang.check.findings import Edit, Finding
from promptlang.check.rules import check_source
from promptlang.document.includes import Reader, Root, beside
from promptlang.document.parser import parse_with
from promptlang.errors import ParseError

# A fix that overlaps another, as in nested calls, waits for the next pass.
_MAX_PASSES = 10


def fix_source(data: bytes, path: Path, ignore: Collection[str] = (), root: Root = None) -> bytes:
    """The bytes with every exact fix made. A pass is kept only if it leaves a prompt with less to fix."""

    def fixable(source: bytes) -> list[Finding]:
        return [found for found in check_source(source, path, root) if found.fix and found.rule not in ignore]

    read = beside(path, root)
    findings = fixable(data) if _parses(data, read) else []
    for _ in range(_MAX_PASSES):
        if not findings:
            break
        edited = _apply(data.decode(), findings).encode()
        left = fixable(edited) if _parses(edited, read) else findings
        if len(left) >= len(findings):
            break
        data, findings = edited, left
    return data


def _parses(data: bytes, read: Reader) -> bool:
    try:
        parse_with(data, read)
    except ParseError:
        return False
    return True


def _apply(text: str, findings: Iterable[Finding]) -> str:
    breaks = list(re.finditer(r"\r\n?|\n", text))
    starts = [int(text.startswith("\ufeff")), *(found.end() for found in breaks)]

    def span(edit: Edit) -> tuple[int, int]:
        return starts[edit.line - 1] + edit.column - 1, starts[edit.end_line - 1] + edit.end_column - 1

    edits: list[Edit] = []
    taken = bytearray(len(text) + 1)
    for finding in findings:
        spans = [(start, max(end, start + 1)) for start, end in map(span, finding.fix)]
        if all(taken.find(1, start, end) < 0 for start, end in spans):
            edits += finding.fix
            for start, end in spans:
                taken[start:end] = b"\1" * (end - start)
    pieces, passed = [], 0
    for edit in sorted(edits):
        start, end = span(edit)
        line_end = breaks[min(edit.line, len(breaks)) - 1][0]
        pieces += [text[passed:start], edit.text.replace("\n", line_end)]
        passed = end
    return "".join([*pieces, text[passed:]])
