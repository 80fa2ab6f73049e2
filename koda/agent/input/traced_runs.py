"""Runs tests with coverage and with no effect on the project, and ranks the functions that may cause a failure."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from koda.agent.session import Session
from koda.context.truncation import fits_token_limit
from koda.errors import KodaError, ToolError
from koda.events import Events, OutputDelta, Waiting, filter_events
from koda.testing.localization.coverage import TestFilter, instrument_command, read_python_traces, read_run_coverage
from koda.testing.localization.ranking import Suspect, rank_functions
from koda.testing.localization.sources import SourceCache
from koda.testing.localization.traces import Trace, build_trace
from koda.testing.parsing import read_test_report
from koda.testing.report import CaseResult, TestReport
from koda.text import truncate_to_line
from koda.tools.command.runner import CommandOutcome, CommandRequest, run_request
from koda.tools.files.read import read_parsable_text
from koda.workspace.mentions import FileSuffixIndex

MAX_RESORTED = 10  # suspects whose size is measured
MAX_UNRANKED_FUNCTIONS = 2  # all are shown in any order, so the passing tests need not run


class TracePlan(NamedTuple):
    commands: Sequence[str]  # alternatives that run the failing tests; the first that runs a test is used
    test_filter: TestFilter
    timeout_seconds: float
    wider_commands: Sequence[str] = ()  # for each of `commands`, what runs more tests to compare with
    wider_timeout_seconds: float = 0  # 0 disables the second run


class Localization(NamedTuple):
    failures: list[Trace]  # empty if the tests pass
    suspects: list[Suspect]
    sources: SourceCache


def _read_source(session: Session, name: str) -> str:
    """Return the masked text of `name`, unless reading it needs approval. A test run can report any path."""
    context = session.tool_context
    with suppress(KodaError, OSError):
        path = context.workspace.resolve_path(name)
        if path.is_file() and not context.workspace.get_approval_reason(name, path, writing=False):
            context.secrets.scan_file(path)
            return context.secrets.mask_text(read_parsable_text(path, name))
    return ""


def localize_from_report(
    session: Session, failures: Sequence[CaseResult], files: Sequence[str], request: str
) -> Localization:
    """Rank the functions in the tracebacks of `failures`. This runs nothing."""
    sources, suffix_index = SourceCache(partial(_read_source, session)), FileSuffixIndex(files)
    traces = [build_trace(failure, suffix_index, {}) for failure in failures]
    return Localization(traces, rank_functions(traces, [], sources, request) if traces else [], sources)


def localize_by_coverage(session: Session, plan: TracePlan, files: Sequence[str], request: str) -> Events[Localization]:
    """Run `plan`. Raise ToolError, with the reason, if it shows neither a pass nor a failure."""
    sources = SourceCache(partial(_read_source, session))
    with tempfile.TemporaryDirectory(prefix="koda-trace-", ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name).resolve()
        index, traces = yield from _trace_first_working_command(session, plan, directory, files)
        failures = [trace for trace in traces if trace.outcome == "failed"]
        failures = [trace for trace in failures if _is_named_exactly(trace, request)] or failures
        if not failures:
            return Localization([], [], sources)
        suspects = rank_functions(failures, traces, sources, request)
        has_test_coverage = bool(failures[0].calls)
        if plan.wider_timeout_seconds and has_test_coverage and len(suspects) > MAX_UNRANKED_FUNCTIONS:
            commands = filter(None, (plan.commands[index], *plan.wider_commands[index : index + 1]))
            command = "; ".join(f"({command})" for command in commands)
            yield Waiting("preparing", label="comparing with the tests that pass")
            yield from _run_traced(session, command, directory, (), plan.wider_timeout_seconds)
            suspects = rank_functions(failures, read_python_traces(directory), sources, request)
    if max_tokens := session.model.coaching.max_suspect_tokens:
        count = session.counter.count_text
        suspects[:MAX_RESORTED] = sorted(
            suspects[:MAX_RESORTED],
            key=lambda item: not fits_token_limit(item.function.strip_docstring(), max_tokens, count),
        )
    return Localization(failures, suspects, sources)


def _is_named_exactly(trace: Trace, request: str) -> bool:
    return bool(re.search(rf"{re.escape(trace.name.rpartition('::')[2])}(?![\w[])", request))


def _trace_first_working_command(
    session: Session, plan: TracePlan, directory: Path, files: Sequence[str]
) -> Events[tuple[int, list[Trace]]]:
    """Return the index of the first command that runs a test or fails to load one, and its traces."""
    reasons = []
    for index, command in enumerate(plan.commands):
        yield Waiting("preparing", label=f"locating the fault: {truncate_to_line(command, 100)}")
        outcome = yield from _run_traced(session, command, directory, plan.test_filter, plan.timeout_seconds)
        if outcome.blocked:
            raise ToolError(f"the tests need a connection to {outcome.blocked[0]}")
        report = read_test_report(outcome.output, session.tool_context.workspace.root)
        traces = read_python_traces(directory)
        if not any(trace.outcome == "failed" for trace in traces):
            if outcome.result.termination != "exited":
                raise ToolError(f"the tests were {outcome.result.format_status()}")
            traces += _convert_report(session, report, directory, files, has_traces=bool(traces))
        if any(trace.outcome != "skipped" for trace in traces):
            return index, traces
        reasons.append(report.no_test_reason or "no selected test ran")
    raise ToolError(reasons[0] if reasons else "no command is known to run the tests")


def _convert_report(
    session: Session, report: TestReport, directory: Path, files: Sequence[str], has_traces: bool
) -> list[Trace]:
    """Return traces for the failures that the tracer did not see, or one passing trace if there are none."""
    suffix_index = FileSuffixIndex(files)
    if problems := [*report.failures, *([] if has_traces else report.load_errors)]:
        lines = read_run_coverage(directory, session.tool_context.workspace.root, suffix_index)
        return [build_trace(problem, suffix_index, lines) for problem in problems]
    return [Trace("", "passed")] if report.passed_count and not report.failed_count else []


def _run_traced(
    session: Session, command: str, directory: Path, test_filter: TestFilter, timeout_seconds: float
) -> Events[CommandOutcome]:
    context = session.tool_context
    root = context.workspace.root
    request = CommandRequest(
        instrument_command(command, root, directory, test_filter),
        root,
        min(timeout_seconds, session.config.command_timeout),
        output_directory=directory,
        is_isolated=True,
        may_ask_to_connect=False,
    )
    outcome = yield from filter_events(run_request(request, context), lambda event: not isinstance(event, OutputDelta))
    if outcome.result.termination == "interrupted":
        context.cancellation.raise_if_cancelled()
        raise KeyboardInterrupt
    return outcome
