"""`cargo test` and CTest."""

import re
from collections.abc import Iterator

from koda.testing.parsers.common import build_failure, parse_counts, split_runs, split_sections
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily

_CARGO_SUMMARY = compile_lazily(r"^test result: (?:ok|FAILED)\. (\d+ passed; .*)$", re.MULTILINE)
_CARGO_RESULT = compile_lazily(r"^test (.+?)(?: - should panic)? \.\.\. (ok|ignored)\b", re.MULTILINE)
_CARGO_FAILURES = compile_lazily(r"^failures:\n((?:    .+\n)+)", re.MULTILINE)
_CARGO_HEADING = compile_lazily(
    r"^---- (.+) stdout ----$|^(?:failures:|stack backtrace:|note: run with .*)$", re.MULTILINE
)
_CARGO_PANIC = compile_lazily(r"panicked at (?:.*:\n)?(.+)")
_CARGO_CRASH = compile_lazily(
    r"^ *process didn't exit successfully: `\S*?([\w]+)-\w+\b[^`]*` \((signal: .*)\)", re.MULTILINE
)

_CTEST_SUMMARY = compile_lazily(r"^\d+% tests passed(?:, (\d+) tests failed)? out of (\d+)$", re.MULTILINE)
_CTEST_HEADING = compile_lazily(
    r"^ *\d+/\d+ Test +#\d+: (.+?) \.*(?:\*{3}| +)(\S.*?) +[\d.]+ sec$|^ +Start +\d+: .*$|^\d+% tests passed.*",
    re.MULTILINE,
)
_CTEST_FAILURE = compile_lazily(r"^\t *\d+ - (.+) \((?!Disabled|Skipped)([^()]+)\)", re.MULTILINE)


def parse_cargo(output: str) -> Iterator[TestReport]:
    """Yield one report for all test binaries, since they may use the same test names."""
    results = []
    for text, _ in split_runs(_CARGO_SUMMARY, output):
        details = {heading[1]: body for heading, body in split_sections(_CARGO_HEADING, text)}
        for name, status in _CARGO_RESULT.findall(text):
            results.append(CaseResult(_remove_line_number(name), "passed" if status == "ok" else "skipped"))
        for name in map(str.strip, "".join(_CARGO_FAILURES.findall(text)).splitlines()):
            panic = _CARGO_PANIC.search(details.get(name, ""))
            results.append(build_failure(_remove_line_number(name), details.get(name, ""), panic[1] if panic else ""))
    summaries = _CARGO_SUMMARY.findall(output)
    if summaries or re.search(r"(?m)^running \d+ tests?$", output):
        results += [CaseResult(name, "failed", signal) for name, signal in _CARGO_CRASH.findall(output)]
        counts = parse_counts(" ".join(summaries))
        # Only --no-fail-fast goes on after a failing binary, and counts those at the end.
        failed_targets = re.search(r"(?m)^error: (\d+) targets? failed", output)
        visible_count = output.count("test result: FAILED") + len(_CARGO_CRASH.findall(output))
        shows_all = visible_count >= int(failed_targets[1]) if failed_targets else "error: test failed" not in output
        is_complete = bool(summaries) and shows_all
        yield build_report("cargo", results, counts["passed"], counts["failed"], counts["ignored"], is_complete)


def _remove_line_number(name: str) -> str:
    """A doctest is named by its line, which any edit above it changes."""
    return re.sub(r" \(line \d+\).*", "", name)


def parse_ctest(output: str) -> Iterator[TestReport]:
    summaries = _CTEST_SUMMARY.findall(output)
    if not summaries and "No tests were found!!!" not in output:
        return
    results = {name: CaseResult(name, "failed", status) for name, status in _CTEST_FAILURE.findall(output)}
    for heading, body in split_sections(_CTEST_HEADING, output):
        name, status = heading[1], heading[2]
        if name and (status == "Passed" or re.search("Disabled|Skipped", status)):
            results[name] = CaseResult(name, "passed" if status == "Passed" else "skipped")
        elif name:
            results[name] = build_failure(name, body or status)
    failed_count = sum(int(failed or 0) for failed, _ in summaries)
    passed_count = sum(int(total) for _, total in summaries) - failed_count - output.count(" (Skipped)\n")
    yield build_report("ctest", results.values(), passed_count, failed_count)
