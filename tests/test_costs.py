"""A representative subset of the cost ceilings. `python -m benchmarks.costs` enforces all of them."""

import pytest

from benchmarks.costs.ceilings import CEILINGS_APPLY, find_violations
from benchmarks.costs.costs import measure_job
from tests.support.small_model import needs_small_model


@needs_small_model
@pytest.mark.skipif(not CEILINGS_APPLY, reason="the ceilings are for Python 3.11's standard library")
@pytest.mark.parametrize(
    ("job", "window"), [("logs", 4096), ("logs", 32768), ("git-diff", 32768), ("short-turns", 8192), ("review", 4096)]
)
def test_job_stays_within_its_ceilings(job, window):
    assert find_violations([measure_job(job, window)[0]]) == []


def test_violations_name_the_case_and_the_figure():
    passing = {"job": "data", "window": 4096, "outcome": "done", "overflows": 0, "job_lost": 0, "work": 20_000}
    assert find_violations([passing]) == []
    assert find_violations([passing, passing | {"window": 8192, "work": 20_001, "overflows": 1}]) == [
        "data at 8192: overflows is 1, expected 0",
        "data at 8192: work is 20001, above the ceiling of 20000",
    ]
