"""Saves the files that a docs page shows."""

from pathlib import Path

from markdown_it import MarkdownIt

DOCS = Path(__file__).parents[1] / "docs"


def save_examples(page, folder):
    """Write each fence that has a title to the file of that name."""
    for fence in MarkdownIt().parse((DOCS / page).read_text(encoding="utf-8")):
        if name := fence.info.partition("title=")[2].strip('"'):
            (folder / name).write_text(fence.content, encoding="utf-8")
