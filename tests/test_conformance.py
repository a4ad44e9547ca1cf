"""The language's conformance cases, one test each."""

from pathlib import Path

import pytest

from promptlang.testing import find_case_files, read_cases, run_case

FOLDER = Path(__file__).parents[1] / "fixtures" / "conformance"
CASES = [case for file in find_case_files([FOLDER]) for case in read_cases(file)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.file.name.partition('.')[0]}: {case.name}")
def test_conformance(case):
    if reasons := run_case(case):
        pytest.fail("\n".join([f"{case.file}:{case.line}", *reasons]), pytrace=False)
