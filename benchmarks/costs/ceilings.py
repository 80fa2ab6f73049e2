"""Ceilings on what the jobs cost the server. Token counts repeat closely; times have no ceiling."""

import sys

from benchmarks.costs.costs import WINDOWS
from benchmarks.costs.review import FLAWS

CEILINGS_APPLY = sys.version_info[:2] == (3, 11)  # the jobs read the standard library's source
MAIN_JOB_CEILINGS = dict(zip(WINDOWS, (44_000, 37_000, 34_000, 31_600), strict=True))
WORK_CEILINGS = {  # by job, then by window
    "logs": MAIN_JOB_CEILINGS,
    "quiet": MAIN_JOB_CEILINGS,
    "look-back": {8192: 43_000},
    "no-tokenizer": {8192: 38_000},
    "hybrid": {8192: 39_000},
    "pytest": {8192: 24_000},
    "npm": {8192: 25_000},
    "git-diff": {8192: 16_000},
    "cjk": {8192: 58_000},
    "short-turns": {8192: 84_000},
    "compiler": dict.fromkeys(WINDOWS, 30_000),
    "data": dict.fromkeys(WINDOWS, 27_000),
}
FIRST_PROMPT_CEILINGS = {("git-diff", 32768): 700, ("logs", 32768): 950}  # `logs` names a file, which is attached
REVIEW_CASES = {(job, window) for job in ("review", "review-silent", "review-piped") for window in (4096, 8192)}


def find_violations(results):
    """Return one message for each violated limit. `results` holds the figures that `measure_job` returned."""
    data_work = {figures["window"]: figures["work"] for figures in results if figures["job"] == "data"}
    violations = []
    for figures in results:
        case = job, window = figures["job"], figures["window"]
        expected = {"outcome": "done", "overflows": 0, "job_lost": 0}
        ceilings = {}
        if window in WORK_CEILINGS.get(job, {}):
            ceilings["work"] = WORK_CEILINGS[job][window]
        if job == "data" and "work" in ceilings and WINDOWS[0] in data_work:  # a larger window must not cost more
            ceilings["work"] = min(ceilings["work"], data_work[WINDOWS[0]])
        if case in FIRST_PROMPT_CEILINGS:
            ceilings["first_prompt"] = FIRST_PROMPT_CEILINGS[case]
        if case in REVIEW_CASES:
            expected["flaws_named"] = FLAWS
            ceilings["prefill"] = 1.3 * figures["needed"]
        violations += [
            f"{job} at {window}: {name} is {figures[name]}, expected {value}"
            for name, value in expected.items()
            if figures[name] != value
        ]
        violations += [
            f"{job} at {window}: {name} is {figures[name]}, above the ceiling of {ceiling}"
            for name, ceiling in ceilings.items()
            if figures[name] > ceiling
        ]
    return violations
