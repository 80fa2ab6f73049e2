"""Reads a `TestReport` from the output of any command."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from koda.testing.parsers import build_errors, dotnet, go, javascript, junit, jvm, native, php, python, ruby, tap
from koda.testing.report import MAX_MESSAGE_WIDTH, TestReport, merge_reports
from koda.text import compile_lazily, strip_escapes, truncate_to_line

Parser = Callable[[str], Iterator[TestReport]]

# A runner may print both its structured and its console format, so only the first match of each group counts.
_PARSER_GROUPS: tuple[tuple[Parser, ...], ...] = (
    (python.parse_pytest,),
    (python.parse_unittest,),
    (javascript.parse_jest_json, javascript.parse_jest, javascript.parse_vitest),
    (javascript.parse_mocha_json, javascript.parse_mocha),
    (tap.parse_tap, javascript.parse_node_spec),
    (go.parse_go_json, go.parse_go),
    (native.parse_cargo,),
    (native.parse_ctest,),
    (junit.parse_junit_xml, jvm.parse_maven, jvm.parse_gradle, php.parse_phpunit),
    (ruby.parse_rspec_json, ruby.parse_rspec),
    (ruby.parse_minitest,),
    (dotnet.parse_dotnet,),
)
_MULTI_MODULE_RUNNERS = ("maven", "gradle", "junit", "dotnet")  # one module may pass while another does not compile
_ERROR_LINE = compile_lazily(r"(?im)^.*(?:error\b|not found|no such|no module|cannot|could not).*")
_PASSING_LINE = compile_lazily(r"^(?:PASSED \S.*|.* \.\.\. ok)$\n?", re.MULTILINE)


def _parse_group(parsers: tuple[Parser, ...], text: str) -> list[TestReport]:
    for parse in parsers:
        try:
            if reports := list(parse(text)):
                return reports
        except (KeyError, TypeError, AttributeError):  # JSON that only starts like a runner's
            continue
    return []


def _normalize_output(output: str, root: Path | None) -> str:
    """Make paths relative to `root`, so that a test has the same name in a copy of the project."""
    text = strip_escapes(output).replace("\r\n", "\n")
    return text.replace(f"file://{root}/", "").replace(f"{root}/", "") if root and root.name else text


def parse_test_report(output: str, root: Path | None = None) -> TestReport | None:
    """Return the combined report of every test run in `output`, or None if it holds none."""
    text = _normalize_output(output, root)
    if not (reports := [report for parsers in _PARSER_GROUPS for report in _parse_group(parsers, text)]):
        return None
    report = merge_reports(reports)
    if report.runner in _MULTI_MODULE_RUNNERS:
        return replace(report, results=(*report.results, *build_errors.parse_compiler_errors(text)))
    return report


def read_test_report(output: str, root: Path | None = None) -> TestReport:
    """Return the report of a command that should have run tests. If `output` holds none, `runner` is empty."""
    if report := parse_test_report(output, root):
        return report
    text = _normalize_output(output, root).strip()
    error_line = _ERROR_LINE.search(text)
    cause = truncate_to_line(error_line[0] if error_line else text.rpartition("\n")[2], MAX_MESSAGE_WIDTH)
    return TestReport(
        "",
        tuple(build_errors.parse_compiler_errors(text) or build_errors.parse_uncaught_error(text)),
        is_complete=False,
        error=f"the output holds no test report{f' ({cause})' if cause else ''}",
    )


def render_test_output(output: str, root: Path | None = None) -> str:
    """Return `output` for a reader: the failures and the summary, without structured data or passing tests."""
    report = parse_test_report(output, root)
    problems = [*report.load_errors, *report.failures] if report else []
    if not report or not (problems or report.run_count) or not (report.is_complete and report.names_all_failures):
        return _PASSING_LINE.sub("", output)
    blocks = [
        f"{'FAILED' if problem.outcome == 'failed' else 'ERROR'} {problem.name}\n{problem.details or problem.message}"
        for problem in problems
    ]
    return "\n\n".join([*map(str.rstrip, blocks), report.format_summary()])
