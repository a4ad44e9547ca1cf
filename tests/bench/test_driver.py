"""The promptlang driver gives the right result on every workload. Nothing here is timed."""

from dataclasses import replace

import pytest
from run import CASES, OURS, measure

SMALL = list(dict.fromkeys(replace(case, n=min(case.n, 3)) for case in CASES.values()))


@pytest.mark.parametrize("case", SMALL, ids=lambda case: f"{case.workload}-{case.latency}")
def test_the_driver_passes_the_checks_of_the_harness(case):
    results = measure(case, list(OURS), runs=1, budget=0)
    assert {(series.failure, len(series.samples)) for series in results.values()} == {(None, 1)}
