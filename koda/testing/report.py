"""The outcome of a test run, independent of the runner."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from koda.text import format_count, truncate_to_line

# `load_error` is a file or package that could not be imported or compiled, so none of its tests ran.
Outcome = Literal["passed", "failed", "skipped", "load_error"]
MAX_MESSAGE_WIDTH = 200


class CaseResult(NamedTuple):
    name: str  # stable between runs of one command
    outcome: Outcome
    message: str = ""  # the assertion or the exception
    path: str = ""  # where it failed, as the runner printed it
    line: int = 0
    details: str = ""  # the runner's whole text about the failure

    def format_line(self) -> str:
        location = f" ({self.path}:{self.line})" if self.line else ""
        message = truncate_to_line(self.message, MAX_MESSAGE_WIDTH)
        return f"{self.name}{location}: {message}" if message else f"{self.name}{location}"


@dataclass(frozen=True)
class TestReport:
    """The counts come from the runner's summary, so they exceed `results` where the output omits names."""

    __test__ = False

    runner: str
    results: tuple[CaseResult, ...] = ()
    passed_count: int = 0
    failed_count: int = 0  # without load errors
    skipped_count: int = 0
    is_complete: bool = True  # false if the summary is missing, or the runner stopped early
    error: str = ""  # why the runner did not start

    @property
    def run_count(self) -> int:
        return self.passed_count + self.failed_count

    @property
    def failures(self) -> list[CaseResult]:
        return [result for result in self.results if result.outcome == "failed"]

    @property
    def load_errors(self) -> list[CaseResult]:
        return [result for result in self.results if result.outcome == "load_error"]

    @property
    def names_all_failures(self) -> bool:
        return len(self.failures) >= self.failed_count

    @property
    def no_test_reason(self) -> str:
        """Why no test ran, or an empty string if one did."""
        if self.run_count:
            return ""
        if self.load_errors:
            name, message = self.load_errors[0].name, truncate_to_line(self.load_errors[0].message, MAX_MESSAGE_WIDTH)
            return f"{name} could not be loaded{f': {message}' if message else ''}"
        return self.error or ("every test was skipped" if self.skipped_count else "no test was collected")

    def format_summary(self) -> str:
        if self.no_test_reason:
            return f"no test ran: {self.no_test_reason}"
        counts = {"passed": self.passed_count, "failed": self.failed_count, "skipped": self.skipped_count}
        parts = [f"{count:,} {outcome}" for outcome, count in counts.items() if count]
        if self.load_errors:
            parts.append(format_count(len(self.load_errors), "load error"))
        return ", ".join(parts)


def build_report(
    runner: str,
    results: Iterable[CaseResult],
    passed_count: int = 0,
    failed_count: int = 0,
    skipped_count: int = 0,
    is_complete: bool = True,
) -> TestReport:
    """Build a report whose counts are at least those of `results`."""
    results = tuple(results)
    counts = Counter(result.outcome for result in results)
    return TestReport(
        runner,
        results,
        max(passed_count, counts["passed"]),
        max(failed_count, counts["failed"]),
        max(skipped_count, counts["skipped"]),
        is_complete,
    )


def merge_reports(reports: Sequence[TestReport]) -> TestReport:
    """Combine `reports`, which must not be empty. A result that several of them name is counted once."""
    if len(reports) == 1:
        return reports[0]
    results: list[CaseResult] = []
    duplicates: Counter[str] = Counter()
    for report in reports:
        known = {(result.name, result.outcome) for result in results}
        duplicates.update(result.outcome for result in report.results if (result.name, result.outcome) in known)
        results += [result for result in report.results if (result.name, result.outcome) not in known]
    return TestReport(
        reports[-1].runner,
        tuple(results),
        sum(report.passed_count for report in reports) - duplicates["passed"],
        sum(report.failed_count for report in reports) - duplicates["failed"],
        sum(report.skipped_count for report in reports) - duplicates["skipped"],
        all(report.is_complete for report in reports),
        next((report.error for report in reports if report.error), ""),
    )
