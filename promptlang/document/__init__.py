"""Markdown to an immutable `Prompt`."""

from promptlang.document.frontmatter import Arg, Frontmatter, Role, StoreFile
from promptlang.document.parser import load, parse
from promptlang.document.references import find, parse_reference, visible
from promptlang.document.tree import Block, Include, Prompt, Range, Section

__all__ = [
    "Arg",
    "Block",
    "Frontmatter",
    "Include",
    "Prompt",
    "Range",
    "Role",
    "Section",
    "StoreFile",
    "find",
    "load",
    "parse",
    "parse_reference",
    "visible",
]
