"""Runs of the real engine with a scripted model, tools, operator and clock."""

from promptlang.testing.casefile import Invalid, Ready, find_case_files, read_cases
from promptlang.testing.cases import Case, Setup
from promptlang.testing.runner import run_case
from promptlang.testing.scripted import Transcript, run_scripted
from promptlang.testing.scripts import Unscripted
from promptlang.testing.seen import SeenCall, SeenRequest, SeenStub

__all__ = [
    "Case",
    "Invalid",
    "Ready",
    "SeenCall",
    "SeenRequest",
    "SeenStub",
    "Setup",
    "Transcript",
    "Unscripted",
    "find_case_files",
    "read_cases",
    "run_case",
    "run_scripted",
]
