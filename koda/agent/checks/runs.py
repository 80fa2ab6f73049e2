"""Executes check commands and records the model's own. No command runs twice on the same files."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from koda.agent.checks.turn_changes import FilesState, TurnChangeTracker
from koda.agent.session import Session
from koda.backends.wire import generate_call_id
from koda.errors import KodaError, format_error
from koda.events import Events, Notice, ToolFinished, ToolStarted
from koda.messages import CommandResult, ResultMetadata, ToolCall
from koda.testing.report import CaseResult, TestReport
from koda.tools.base import Result
from koda.tools.command.tool import build_result

if TYPE_CHECKING:  # the parsers are imported when a command has run
    from koda.testing.observed_runs import ObservedRun

FEEDBACK_TOKENS = 600
_CALL_ID_PREFIX = "koda"


@dataclass(frozen=True)
class CheckRun:
    command: str
    result: Result  # masked and shortened
    output: str  # complete
    report: TestReport
    skip_reason: str = ""  # why it shows neither a pass nor a failure
    observed: "ObservedRun | None" = None  # if the model ran it
    blocked: tuple[str, ...] = ()  # hosts and ports to which the sandbox refused a connection

    @property
    def command_result(self) -> CommandResult:
        """A check that could not start counts as stopped."""
        return self.result.metadata.command_result or CommandResult("stopped")

    @property
    def problems(self) -> list[CaseResult]:
        return [*self.report.load_errors, *self.report.failures]

    @property
    def failing(self) -> frozenset[str]:
        return frozenset(problem.name for problem in self.problems)

    @property
    def is_cut_short(self) -> bool:
        """Whether a refusal or a timeout limited the run, so that another command would fare no better."""
        return self.result.metadata.declined or bool(self.blocked) or self.command_result.is_timeout

    @property
    def is_success(self) -> bool:
        """Whether the exit code is 0, whatever the report says."""
        return self.command_result.is_success and not self.skip_reason

    @property
    def passed(self) -> bool:
        report = self.report
        is_clean = report.is_complete and not (self.problems or report.failed_count)
        return self.is_success and (is_clean or not report.runner)

    @property
    def failed(self) -> bool:
        return not (self.passed or self.skip_reason)


@dataclass(frozen=True)
class TimeLimit:
    seconds: float
    idle_seconds: float = 0  # without output; 0 disables it


def build_check_call(command: str) -> ToolCall:
    return ToolCall(f"{_CALL_ID_PREFIX}{generate_call_id()[4:]}", "run_command", json.dumps({"command": command}))


def _find_skip_reason(metadata: ResultMetadata) -> str:
    command_result = metadata.command_result
    if metadata.declined or (command_result and command_result.is_reverted):
        return "it was not allowed to finish its work"
    return "its program was not found" if command_result and command_result.is_program_missing else ""


class CheckRunner:
    def __init__(self, session: Session, turn_changes: TurnChangeTracker) -> None:
        self.session = session
        self._context = session.tool_context
        self.turn_changes = turn_changes
        self._runs: dict[tuple[str, FilesState], CheckRun] = {}
        self._model_runs: list[tuple[FilesState, CheckRun]] = []
        self._first_consecutive_index = 0  # in `_model_runs`: no other command has run since
        self.execution_count = 0  # of koda's own runs

    def record_model_run(self, result: Result, directory: str) -> None:
        """Record a command that the model ran in `directory`, which is relative to the workspace."""
        from koda.testing.observed_runs import recognize_test_run
        from koda.testing.parsing import read_test_report

        command, state = result.metadata.subject.strip(), self.turn_changes.get_state()
        self.turn_changes.record_command(command)
        root, output = self._context.workspace.root, self._read_output(result)
        observed = recognize_test_run(command, output, root, directory)
        if not (observed and observed.command):  # it may have installed or started what an earlier run lacked
            self._first_consecutive_index = len(self._model_runs)
            self._runs = {
                key: run for key, run in self._runs.items() if run.is_success or (run.report.run_count and not key[1])
            }
        report = (
            observed.report if observed else TestReport("") if result.metadata.ok else read_test_report(output, root)
        )
        run = CheckRun(command, result, output, report, _find_skip_reason(result.metadata))
        if run.skip_reason or run.command_result.termination != "exited":
            return
        if directory == ".":
            self._runs[command, state] = run
        if observed and observed.command:
            run = replace(run, command=observed.command, observed=observed)
            self._model_runs.append((state, run))
            if report.is_complete and report.names_all_failures and not state:
                self._runs[observed.command, state] = run

    def _read_output(self, result: Result) -> str:
        with suppress(OSError):
            if path := self._context.artifacts.get_output_path(result.metadata.saved):
                return path.read_text(errors="replace")
        return result.text

    def list_model_runs(self) -> list[CheckRun]:
        """Return the model's test runs that still describe the files, the latest last."""
        return [run for state, run in self._model_runs if self.turn_changes.is_state_current(state, run.command)]

    def list_consecutive_runs(self) -> list[CheckRun]:
        """Return the model's latest test runs, after which neither a file changed nor another command ran."""
        current_state = self.turn_changes.get_state()
        return [run for state, run in self._model_runs[self._first_consecutive_index :] if state == current_state]

    def list_observed_runs(self) -> list["ObservedRun"]:
        """Return the test runs of the model and the user in this conversation, the latest last."""
        from koda.testing.observed_runs import recognize_test_run

        root = self._context.workspace.root
        recorded = {run.result.metadata.subject: run.observed for _, run in self._model_runs}
        observed_runs = (
            recorded.get(metadata.subject) or recognize_test_run(metadata.subject, message.text, root)
            for message in self.session.conversation.messages
            if (metadata := message.metadata)
            and metadata.kind == "command"
            and not message.call_id.startswith(_CALL_ID_PREFIX)
        )
        return [observed for observed in observed_runs if observed and observed.command]

    def run_current(self, command: str, time_limit: TimeLimit, is_isolated: bool = False) -> Events[CheckRun]:
        """Run `command` on the files as they are now, unless that has been done."""
        for (known_command, state), run in reversed(self._runs.items()):
            if known_command == command and self.turn_changes.is_state_current(state, command):
                return run
        run = yield from self._execute_command(command, time_limit, is_isolated)
        self._runs[command, self.turn_changes.get_state()] = run  # the check may have written files itself
        return run

    def run_baseline(self, command: str, time_limit: TimeLimit) -> Events[CheckRun]:
        """Run `command` on the files as they were at the start of the turn, with no effect on the project."""
        if (command, ()) not in self._runs:
            yield Notice("Running it once without this turn's changes, to see what failed before.", level="info")
            self._runs[command, ()] = yield from self._execute_command(
                command, time_limit, True, self.turn_changes.start
            )
        return self._runs[command, ()]

    def repeat_run(self, command: str, time_limit: TimeLimit) -> Events[CheckRun]:
        yield Notice("Running it once more, to see whether the failure is flaky.", level="info")
        return (yield from self._execute_command(command, time_limit))

    def _execute_command(
        self, command: str, time_limit: TimeLimit, is_isolated: bool = False, change_index: int | None = None
    ) -> Events[CheckRun]:
        from koda.testing.parsing import read_test_report, render_test_output
        from koda.tools.command.runner import CommandRequest, run_request

        session, context = self.session, self._context
        request = CommandRequest(
            command,
            context.workspace.root,
            time_limit.seconds,
            quiet_seconds=time_limit.idle_seconds,
            is_isolated=is_isolated,
            change_index=change_index,
        )
        call_id = build_check_call(command).id
        self.execution_count += 1
        yield ToolStarted("check", command, call_id=call_id)
        try:
            outcome = yield from run_request(request, context)
        except (KodaError, OSError) as error:
            reason = format_error(error)
            result = Result(reason, ResultMetadata("other", command, ok=False, declined=True))
            run = CheckRun(command, result, "", TestReport(""), reason.rstrip("."))
        else:
            output_limit = session.get_output_limit(min(session.budget.output_tokens, FEEDBACK_TOKENS))
            rendered = replace(outcome, output=render_test_output(outcome.output, context.workspace.root))
            result = build_result(command, rendered, context, output_limit)
            report = read_test_report(outcome.output, context.workspace.root)
            is_blocked = outcome.blocked and not outcome.result.is_reverted
            skip_reason = "" if is_blocked else _find_skip_reason(result.metadata)
            run = CheckRun(command, result, outcome.output, report, skip_reason, blocked=tuple(outcome.blocked))
        summary = run.skip_reason or (run.report.format_summary() if run.report.runner else result.summary)
        yield ToolFinished(
            "check", command, run.passed, result.text, context.secrets.mask_text(summary), call_id=call_id
        )
        if result.interrupted:
            context.cancellation.raise_if_cancelled()
            raise KeyboardInterrupt
        return run


def get_working_directory(session: Session, call: ToolCall) -> str:
    """Return the directory in which the command `call` started, relative to the workspace."""
    workspace = session.tool_context.workspace
    raw_path = getattr(session.tool_registry.parse_call(call)[1], "cwd", "")
    return os.path.relpath(workspace.resolve_path(raw_path or "."), workspace.root)
