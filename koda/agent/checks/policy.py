"""Checks a turn's changes before the turn ends, and carries out what `decide_next_action` returns."""

from dataclasses import dataclass, replace

from koda.agent.checks.assessment import Assessment
from koda.agent.checks.attempts import Attempts
from koda.agent.checks.checker import Checker
from koda.agent.checks.comparison import Cause
from koda.agent.checks.decision import Action, CheckState, decide_next_action
from koda.agent.checks.feedback import build_progress_note, build_result_note, send_feedback
from koda.agent.checks.runs import get_working_directory
from koda.agent.checks.turn_changes import FilesState
from koda.agent.checks.verdict import add_verdict
from koda.agent.policy import Policy, ResultAnnotation, TurnState
from koda.backends.streaming.reader import Reply
from koda.backends.wire import Request
from koda.events import Events, Finished
from koda.messages import ToolCall
from koda.permissions.approvals import NoApproverError
from koda.testing.diagnostics.comparison import format_diagnostics
from koda.text import format_marker
from koda.tools.base import Result
from koda.workspace.test_files import is_test_file


@dataclass
class _AttemptProgress:
    """What the model has been told in the current attempt."""

    feedback_count: int = 0
    failure_state: FilesState | None = None  # the files of the last feedback
    success_state: FilesState | None = None  # the files of the last note that the tests pass
    diagnostics: frozenset[tuple[str, str]] = frozenset()  # each a path and a message


class CheckPolicy(Policy):
    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.attempts = Attempts(checker)
        self._progress = _AttemptProgress()
        self._max_file_count = 0  # that any failed attempt has changed
        self._edit_count = 0  # calls, also those that failed
        self._checked_edit_count = 0
        self._is_aborted = False

    def shape_request(self, turn: TurnState, request: Request) -> Request:
        return request._replace(temperature=self.attempts.get_temperature()) if self.attempts.is_open else request

    def handle_reply(self, turn: TurnState, reply: Reply) -> Events[Reply]:
        self.attempts.update_branch_point()
        yield from ()
        return reply

    def handle_result(self, turn: TurnState, call: ToolCall, result: Result) -> ResultAnnotation:
        self._edit_count += turn.session.tool_registry.get_category(call.name) == "edit"
        metadata = result.metadata
        if metadata.kind == "command":
            self.checker.record_model_run(result, get_working_directory(turn.session, call))
        names = metadata.files or ((metadata.subject,) if metadata.kind == "change" else ())
        return ResultAnnotation(self._report_diagnostics(turn, names) if names else "")

    def _report_diagnostics(self, turn: TurnState, names: tuple[str, ...]) -> str:
        """Return the diagnostics in the files `names` that the model has not been told of."""
        progress = self._progress
        diagnostics = self.checker.static_checker.find_edit_diagnostics(names)
        unreported = [item for item in diagnostics if (item.path, item.message) not in progress.diagnostics]
        in_other_files = frozenset(key for key in progress.diagnostics if key[0] not in names)
        progress.diagnostics = in_other_files | {(item.path, item.message) for item in diagnostics}
        text = turn.session.tool_context.secrets.mask_text(format_diagnostics(unreported))
        return format_marker(text) if unreported else ""

    def begin_step(self, turn: TurnState) -> Events[Finished | None]:
        """Check after each edit if the model would not do so itself, and end the attempts when their time is up."""
        has_edited = self._edit_count > self._checked_edit_count
        self._checked_edit_count = self._edit_count
        is_due = has_edited and turn.session.model.coaching.checks_after_each_edit and self._is_enabled(turn)
        if is_due and (end := (yield from self._review_changes(turn, None))):
            return end
        if self.attempts.is_open and self.attempts.is_out_of_time():
            assessment = yield from self._assess_changes(turn, is_final=False)
            if assessment.status != "passed":
                return (yield from self.attempts.finish_with_best(assessment, None))
            self.attempts.record_success()
        return None

    def review_finish(self, turn: TurnState, end: Finished) -> Events[Finished | None]:
        if self.attempts.is_open or (end.outcome == "answered" and self._is_enabled(turn)):
            return (yield from self._review_changes(turn, end))
        return end

    def _is_enabled(self, turn: TurnState) -> bool:
        return turn.session.config.checks or turn.must_pass

    def _assess_changes(self, turn: TurnState, is_final: bool) -> Events[Assessment]:
        has_changes = bool(self.checker.turn_changes.get_state())
        if not (has_changes or (turn.must_pass and is_final and not self.attempts.is_open)):
            return Assessment()
        assess = self.checker.assess_finished_changes if is_final else self.checker.assess_changes
        return (yield from assess(turn.must_pass))

    def _review_changes(self, turn: TurnState, end: Finished | None) -> Events[Finished | None]:
        """`end` is None while the model is still working. Return None if the turn continues."""
        assessment = yield from self._assess_changes(turn, is_final=end is not None)
        state = self._build_state(turn, assessment, end)
        files_state = self.checker.turn_changes.get_state()
        if state.cause:
            self._max_file_count = max(self._max_file_count, len(files_state))
        match decide_next_action(state):
            case Action.SEND_FEEDBACK:
                self._progress.feedback_count += 1
                self._progress.failure_state = files_state
                yield from send_feedback(turn, self.checker, assessment, has_answered=end is not None)
                return None
            case Action.START_ATTEMPT:
                return (yield from self._start_attempt(turn, assessment, end))
            case Action.RESTORE_BEST_ATTEMPT:
                return (yield from self.attempts.finish_with_best(assessment, end))
        if assessment.status == "passed":
            self.attempts.record_success()
            if not end and self._progress.success_state != files_state:
                self._progress.success_state = files_state
                turn.session.conversation.append_message(build_progress_note(assessment))
        return end

    def _build_state(self, turn: TurnState, assessment: Assessment, end: Finished | None) -> CheckState:
        changed_files = self.checker.turn_changes.list_changed_files()
        has_missed_goal = not (changed_files or end) and self.checker.named_failure is not None
        has_unedited_files = any(
            name not in changed_files and not is_test_file(name)
            for name in turn.session.tool_context.reads.list_files_in_context()
        )
        return CheckState(
            profile=turn.session.model.coaching,
            status="failed" if has_missed_goal else assessment.status,
            cause=Cause.NAMED if has_missed_goal else assessment.cause,
            outcome=end.outcome if end else None,
            has_changes=bool(changed_files),
            is_reported=self._progress.failure_state == self.checker.turn_changes.get_state(),
            feedback_count=self._progress.feedback_count,
            may_be_incomplete=has_unedited_files and len(changed_files) != self._max_file_count,
            is_later_attempt=self.attempts.is_open,
            can_start_attempt=self.attempts.can_start_attempt(),
        )

    def _start_attempt(self, turn: TurnState, assessment: Assessment, end: Finished | None) -> Events[Finished | None]:
        if not (yield from self.attempts.start_new_attempt(assessment, end)):
            return end or Finished("stopped", reason="Stopped: the check fails, and no new attempt can start.")
        self._progress = _AttemptProgress()
        causes = [attempt.assessment.cause for attempt in self.attempts.failed if attempt.assessment]
        is_goal = Cause.NAMED in causes or self.checker.named_failure is not None
        for observer in self.checker.observers:
            yield from observer.begin_attempt(turn, len(self.attempts.failed) + 1, assessment.failed_run, is_goal)
        return None

    def end_turn(self, turn: TurnState, end: Finished) -> Events[Finished]:
        checker = self.checker
        assessment = checker.get_known_assessment()
        if self._is_enabled(turn) and not self._is_aborted and end.outcome != "refused":
            assessment = yield from self._assess_changes(turn, is_final=True)
            if assessment.status == "passed":
                self.attempts.record_success()
            elif self.attempts.is_open:  # at max_steps
                yield from self.attempts.finish_with_best(assessment, None)
                assessment = yield from self._assess_changes(turn, is_final=True)
        has_changes = bool(checker.turn_changes.get_state())
        if self.attempts.failed and not (has_changes or assessment.comparisons or self._is_aborted):
            assessment = yield from checker.assess_named_tests()
        has_result = bool(assessment.comparisons or assessment.static.errors)
        if has_result and (checker.runner.execution_count or assessment.status == "failed") and not self._is_aborted:
            turn.session.conversation.append_message(build_result_note(checker, assessment))
        if end.outcome == "answered" and (destination := _find_unapproved_destination(assessment)):
            reason = f"The check needs to connect to {destination}, and there is no terminal to ask on."
            end = replace(end, outcome="refused", reason=f"{reason} List it in sandbox_hosts or sandbox_ports.")
        if self._edit_count or has_changes or has_result or self.attempts.summary:
            return add_verdict(end, checker, assessment, self.attempts.summary)
        return end

    def abort_turn(self, turn: TurnState) -> None:
        self._is_aborted = True
        self.attempts.abort_attempt()


def _find_unapproved_destination(assessment: Assessment) -> str:
    """Return the host or port that left `assessment` undecided because nobody could be asked, or an empty string."""
    runs = (item.run for item in assessment.comparisons if item.status == "none" == assessment.status)
    return next((run.blocked[0] for run in runs if run.blocked and isinstance(run.result.error, NoApproverError)), "")
