"""Decides which checks a turn needs, and keeps their result for each state of the files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from koda.agent.checks.assessment import Assessment
from koda.agent.checks.comparison import (
    Goal,
)
from koda.agent.checks.observer import CheckObserver
from koda.agent.checks.runs import CheckRun, CheckRunner
from koda.agent.checks.static_checks import StaticChecker
from koda.agent.checks.turn_changes import FilesState, TurnChangeTracker
from koda.agent.session import Session
from koda.checkpoints.change_log import ChangeIndex
from koda.context.truncation import truncate_middle
from koda.events import Events
from koda.testing.report import CaseResult
from koda.text import compile_lazily, format_marker
from koda.tools.base import Result
from koda.workspace.test_files import is_prose, is_runnable_test

if TYPE_CHECKING:
    from koda.agent.checks.suite_judge import SuiteJudge

MAX_FILES = 200_000
EXCERPT_TOKENS = 120
# Progress dots, carets, rulers, pytest's diffs and frame headers.
_DECORATION = compile_lazily(r"[.FEsx]+( +\[ *\d+%\])?|\s*[~^]*|[=_!-]{3}.*|E( {5}.*)?\s*|\S+:\d+: in \w+")


class Checker:
    def __init__(self, session: Session, request: str, start: ChangeIndex) -> None:
        self.session = session
        self.request = request
        self.turn_changes = TurnChangeTracker(session.tool_context, start)
        self.runner = CheckRunner(session, self.turn_changes)
        self.static_checker = StaticChecker(self.runner)
        self.observers: list[CheckObserver] = []
        self.named_failure: CheckRun | None = None  # of the named tests, before the turn's first change
        self._assessments: dict[FilesState, Assessment] = {}

    @cached_property
    def _initial_files(self) -> list[str]:
        return self.session.tool_context.workspace.list_files(MAX_FILES)

    def list_files(self) -> list[str]:
        root = self.session.tool_context.workspace.root
        touched = self.turn_changes.list_touched_files()
        deleted = {name for name in touched if not (root / name).is_file()}
        return [name for name in dict.fromkeys([*self._initial_files, *touched]) if name not in deleted]

    @cached_property
    def named_tests(self) -> list[str]:
        locations = self.session.tool_context.workspace.find_named_files(self.request)
        return list(dict.fromkeys(location.path for location in locations if is_runnable_test(location.path)))

    @cached_property
    def _judge(self) -> "SuiteJudge":
        from koda.agent.checks.suite_judge import SuiteJudge

        return SuiteJudge(self.runner, Goal(self.request, tuple(self.named_tests)), self.list_files)

    def record_model_run(self, result: Result, directory: str) -> None:
        self.runner.record_model_run(result, directory)
        self._assessments.clear()

    def get_known_assessment(self) -> Assessment:
        """Return the assessment of the files as they are now, or an empty one. This runs nothing."""
        return self._assessments.get(self.turn_changes.get_state(), Assessment())

    def assess_changes(self, must_pass: bool = False, is_exhaustive: bool = False) -> Events[Assessment]:
        """Run the tests for the turn's changes, up to the first failure unless `is_exhaustive`."""
        if not is_exhaustive and (known := self._assessments.get(self.turn_changes.get_state())):
            return known
        changed_files = self.turn_changes.list_changed_files()
        if command := self.session.config.check_command:
            assessment = Assessment(((yield from self._judge.judge_check_command(command, must_pass)),))
        elif all(map(is_prose, changed_files)) and not must_pass:
            assessment = Assessment()
        elif changed_files:
            assessment = yield from self._judge.judge_selection(self._judge.select_tests(changed_files), is_exhaustive)
            if not assessment.cause and assessment.status == "none":
                assessment = yield from self._judge.judge_last_test_command(assessment)
            if assessment.status != "failed":
                assessment = yield from self._judge.judge_additional_runs(assessment)
        else:
            assessment = yield from self.assess_project()
        self._assessments[self.turn_changes.get_state()] = assessment
        return assessment

    def assess_finished_changes(self, must_pass: bool = False) -> Events[Assessment]:
        """Run the tests and then, unless they fail or the user has named the check, the static checks."""
        assessment = yield from self.assess_changes(must_pass)
        if assessment.status != "failed" and not assessment.is_final and not self.session.config.check_command:
            static = yield from self.static_checker.run_checks(self.list_files)
            assessment = replace(assessment, static=static, is_final=True)
            self._assessments[self.turn_changes.get_state()] = assessment
        return assessment

    def assess_project(self) -> Events[Assessment]:
        """Run `check_command`, the named tests or else every suite. Any failure counts, however old."""
        if command := self.session.config.check_command:
            return Assessment(((yield from self._judge.judge_check_command(command, must_pass=True)),))
        assessment = yield from self._judge.judge_selection(
            self._judge.select_tests([]), is_exhaustive=True, is_strict=True
        )
        return (
            (yield from self._judge.judge_last_test_command(assessment)) if assessment.status == "none" else assessment
        )

    def assess_named_tests(self) -> Events[Assessment]:
        """Run only the tests that the request names, or `check_command`."""
        if command := self.session.config.check_command:
            return Assessment(((yield from self._judge.judge_check_command(command, must_pass=False)),))
        stages = self._judge.select_tests([]).stages if self.named_tests else ()
        return Assessment(tuple((yield from self._judge.judge_stage(stages[0])))) if stages else Assessment()

    def run_named_check(self) -> Events[CheckRun | None]:
        """Return the run of the named tests or of `check_command`, if it has a failure that the request names."""
        assessment = yield from self.assess_named_tests()
        run = assessment.failed_run if assessment.cause else None
        if not self.turn_changes.get_state():
            self.named_failure = run
        return run

    def format_excerpt(self, run: CheckRun, problems: Sequence[CaseResult] = ()) -> str:
        """Return a short excerpt of `problems`, or else of `run`, for a weak model, which long text misleads."""
        details = "\n".join(problem.details or problem.format_line() for problem in problems or run.problems)
        text = "\n".join(line for line in (details or run.output).split("\n") if not _DECORATION.fullmatch(line))
        if run.report.run_count:
            text += f"\n{run.report.format_summary()}"
        if run.command_result.termination != "exited" or not text:
            text = f"{text}\n{format_marker(run.command_result.format_status())}".lstrip()
        text = self.session.tool_context.secrets.mask_text(text)
        return truncate_middle(text, EXCERPT_TOKENS, self.session.counter.count_text, lambda _: "no room")
