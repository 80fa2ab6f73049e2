"""Compares a run with its baseline, test by test. Nothing here runs a command or reads a file."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import PurePosixPath

from koda.agent.checks.runs import CheckRun
from koda.events import Checks
from koda.testing.report import CaseResult
from koda.text import compile_lazily

_TEST_FUNCTION = compile_lazily(r"\b(?:test_\w+|[Tt]est[A-Z]\w+|\w+_test)\b")
_VOLATILE_NUMBER = compile_lazily(r"0x\w+|\d+")


class Cause(IntEnum):
    """How a problem relates to the turn. A greater value takes precedence."""

    NONE = 0  # there is no problem, or the baseline has it too
    UNKNOWN = 1  # worth feedback, but never a rollback
    NEW = 2
    NAMED = 3  # the request names it


@dataclass(frozen=True)
class Goal:
    """What the request names."""

    request: str = ""
    test_files: tuple[str, ...] = ()
    covers_run: bool = False  # it names the command, or every test file that the command runs

    def select_problems(self, run: CheckRun) -> list[CaseResult]:
        """Return the problems of `run` that are named. The name of one test excludes the rest of its file."""
        words = set(re.findall(r"\w+", self.request))

        def is_test_named(result: CaseResult) -> bool:
            title = re.split(r"::| [>›] ", result.name)[-1]
            if " " in title and "[" not in title:
                return any(f"{quote}{title}{quote}" in self.request for quote in "\"'`")
            function = re.split(r"[./#]", re.sub(r"[\[(].*", "", title))[-1]
            is_distinctive = bool(_TEST_FUNCTION.fullmatch(function)) or f"::{function}" in self.request
            return is_distinctive and function in words

        if any(is_test_named(result) for result in run.report.results if result.outcome != "load_error"):
            return list(filter(is_test_named, run.report.failures))
        stems = {PurePosixPath(name).stem for name in self.test_files}
        return [
            problem
            for problem in run.problems
            if self.covers_run
            or any(problem.path.endswith(name) or name in problem.name for name in self.test_files)
            or any(stem in problem.name.split(".") for stem in stems - {"test", "tests"})
        ]


@dataclass(frozen=True)
class Comparison:
    run: CheckRun
    status: Checks
    cause: Cause = Cause.NONE
    reason: str = ""  # a failure that names no test, or why the status is "none"
    failures: tuple[CaseResult, ...] = ()  # new, or named by the request
    regression_count: int = 0  # of `failures` that the baseline does not have
    old_failures: tuple[str, ...] = ()
    flaky_tests: tuple[str, ...] = ()
    has_failing_baseline: bool = False
    test_files: frozenset[str] = frozenset()  # that the run covered, if known


def is_same_test(name: str, other_name: str) -> bool:
    """Two commands may name one test from different directories."""
    shorter, longer = sorted((name, other_name), key=len)
    return longer == shorter or longer.endswith((f".{shorter}", f"/{shorter}"))


def judge_alone(run: CheckRun, has_report: bool = True) -> Comparison | None:
    """Return the result of `run`, or None if that depends on the baseline.

    `has_report` is false for a script whose output may hold no test report.
    """
    if run.skip_reason:
        return Comparison(run, "none", reason=run.skip_reason)
    if run.passed and (run.report.run_count or not (has_report or run.report.runner)):
        return Comparison(run, "passed")
    has_collected_nothing = run.report.runner and run.report.is_complete and not (run.report.run_count or run.problems)
    if run.passed or has_collected_nothing:
        return Comparison(run, "none", reason=run.report.format_summary())
    return None


def compare_runs(run: CheckRun, baseline: CheckRun | None, goal: Goal, has_report: bool = True) -> Comparison:
    """Judge the failed `run`. `baseline` is None if all of its test files are new."""
    if run.report.run_count and not run.command_result.is_timeout:
        comparison = _compare_reports(run, baseline, goal)
    else:
        comparison = _compare_aborted_runs(run, baseline, goal, has_report)
    blocked = run.blocked or (baseline.blocked if baseline else ())
    is_regression = comparison.cause is Cause.NEW and (not run.blocked or (baseline and baseline.blocked))
    if blocked and not is_regression:  # a test that cannot connect fails whatever the code does
        return Comparison(run, "none", reason=f"its connection to {blocked[0]} was refused")
    return replace(comparison, has_failing_baseline=bool(baseline and baseline.failed))


def _compare_reports(run: CheckRun, baseline: CheckRun | None, goal: Goal) -> Comparison:
    old_counts = Counter(problem.name for problem in baseline.problems) if baseline else Counter()
    surplus = Counter(problem.name for problem in run.problems) - old_counts
    named_problems = goal.select_problems(run)
    failures = tuple(problem for problem in run.problems if problem.name in surplus or problem in named_problems)
    old_failures = tuple(problem.name for problem in run.problems if problem not in failures)
    comparison = Comparison(run, "failed", Cause.NEW, "", failures, len(surplus), old_failures)
    if named_problems:
        return replace(comparison, cause=Cause.NAMED)
    if baseline and not baseline.passed and (baseline.command_result.is_timeout or not baseline.report.run_count):
        reason = "the baseline gave no result, so it may have failed before"
        return replace(comparison, cause=Cause.UNKNOWN, reason=reason, regression_count=0)
    if failures:
        return comparison
    if reason := _describe_unnamed_regression(run, baseline):
        return replace(comparison, reason=reason, regression_count=1)
    if not run.report.passed_count:
        return replace(comparison, status="none", cause=Cause.NONE, reason="no test passes, as before this turn")
    return replace(comparison, status="passed", cause=Cause.NONE)


def _describe_unnamed_regression(run: CheckRun, baseline: CheckRun | None) -> str:
    report = run.report
    if not baseline or baseline.passed or report.failed_count > baseline.report.failed_count:
        return report.format_summary() if report.failed_count else run.command_result.format_status()
    if not report.is_complete and report.passed_count < baseline.report.passed_count:
        return f"the run stopped early ({run.command_result.format_status()})"
    return ""


def _compare_aborted_runs(run: CheckRun, baseline: CheckRun | None, goal: Goal, has_report: bool) -> Comparison:
    """Judge a `run` that timed out, or in which no test ran."""
    is_timeout = run.command_result.is_timeout
    is_exit_code_only = not (has_report or run.report.runner or (baseline and baseline.report.runner))
    reason = run.command_result.format_status() if is_timeout or is_exit_code_only else run.report.format_summary()
    is_named = goal.covers_run or bool(goal.select_problems(run))
    if is_timeout:
        is_regression = bool(baseline and not baseline.skip_reason and not baseline.command_result.is_timeout)
    else:
        is_regression = bool(baseline and (baseline.report.run_count or (is_exit_code_only and baseline.passed)))
    has_new_load_error = bool(run.problems) and not (baseline and baseline.report.format_summary() == reason)
    if is_regression or (is_named and (is_timeout or is_exit_code_only or has_new_load_error)):
        cause = Cause.NAMED if is_named else Cause.NEW
        has_lost_passes = bool(is_regression and baseline and (baseline.passed or baseline.report.passed_count))
        return Comparison(run, "failed", cause, reason, regression_count=int(has_lost_passes))
    if is_exit_code_only:
        return Comparison(run, "none", reason=f"{reason}, and it fails without this turn's changes too")
    needs_feedback = bool(run.problems) and (is_named or has_new_load_error)
    return Comparison(run, "none", Cause.UNKNOWN if needs_feedback else Cause.NONE, reason)


def compare_exit_codes(run: CheckRun, baseline: CheckRun | None, goal: Goal) -> Comparison:
    """Judge the user's own check command, whose status is its exit code alone. `baseline` only decides the cause."""
    if run.skip_reason:
        return Comparison(run, "none", reason=run.skip_reason)
    if run.is_success:
        return Comparison(run, "passed")
    comparison = compare_runs(run, baseline, goal, has_report=False)
    if run.blocked and comparison.status == "none":
        return comparison
    comparison = replace(comparison, status="failed")
    reason = "" if comparison.failures else run.command_result.format_status()
    if goal.covers_run:
        return replace(comparison, cause=Cause.NAMED, reason=reason)
    if comparison.cause or not baseline:
        return replace(comparison, reason=reason)
    if not run.problems and _VOLATILE_NUMBER.sub("", run.output) != _VOLATILE_NUMBER.sub("", baseline.output):
        return replace(comparison, cause=Cause.UNKNOWN, reason=reason)
    return replace(comparison, reason=f"{reason}, and it failed before this turn too")


def mark_flaky_tests(comparison: Comparison, names: Collection[str]) -> Comparison:
    """Move the failures in `names`, which passed in another run on the same files, to `flaky_tests`."""
    failures = tuple(failure for failure in comparison.failures if failure.name not in names)
    flaky_tests = tuple(failure.name for failure in comparison.failures if failure.name in names)
    comparison = replace(comparison, failures=failures, flaky_tests=flaky_tests, regression_count=len(failures))
    return comparison if failures else replace(comparison, status="passed", cause=Cause.NONE)
