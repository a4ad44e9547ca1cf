"""Finds mistakes in prompt files without running them."""

from promptlang.check.files import check_paths
from promptlang.check.findings import Edit, Finding
from promptlang.check.fixes import fix_source
from promptlang.check.rules import check_source

__all__ = ["Edit", "Finding", "check_paths", "check_source", "fix_source"]
