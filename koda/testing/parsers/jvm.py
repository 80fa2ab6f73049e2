"""The console output of Maven Surefire and of Gradle."""

import re
from collections.abc import Iterator

from koda.testing.parsers.common import build_failure, parse_counts, split_runs, split_sections
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily

_LOG_LEVEL = compile_lazily(r"^\[(?:INFO|WARNING|ERROR)\] ?", re.MULTILINE)
_MAVEN_SUMMARY = compile_lazily(
    r"^Tests run: (\d+), Failures: (\d+), Errors: (\d+), Skipped: (\d+)(?:, Flakes: \d+)?$", re.MULTILINE
)
_MAVEN_HEADING = compile_lazily(
    r"""^Tests\ run:\ .*?(?:\ in\ (?P<suite>\S+))?$ | ^Running\ \S+$ | ^Results\ ?:$
      | ^(?P<test>\S.*?)(?:\ --|\ )\ Time\ elapsed:\ [\d.,]+\ s(?:ec)?\ *(?P<failure><<<\ \w+!)?$""",
    re.MULTILINE | re.VERBOSE,
)
_MAVEN_RESULT = compile_lazily(r"^  (?!Run \d)([\w$]+\.[\w$\[\]]+)\S*(?: » | )?(.*)$", re.MULTILINE)
_GRADLE_SUMMARY = compile_lazily(r"^(\d+) tests? completed((?:, \d+ \w+)+)$", re.MULTILINE)
_GRADLE_FAILURE = compile_lazily(r"^(\S.* > .+) FAILED$((?:\n {4}.*)*)", re.MULTILINE)


def parse_maven(output: str) -> Iterator[TestReport]:
    if "Tests run: " not in output:
        return
    for text, summary in split_runs(_MAVEN_SUMMARY, _LOG_LEVEL.sub("", output)):
        if not summary:
            return
        total, failure_count, error_count, skipped_count = map(int, summary.groups())
        failed_count = failure_count + error_count
        suite, results = "", {}
        for heading, body in split_sections(_MAVEN_HEADING, text):
            suite = heading["suite"] or suite
            if heading["test"]:
                name = _format_maven_name(heading["test"], suite)
                results[name] = build_failure(name, body) if heading["failure"] else CaseResult(name, "passed")
        if sum(result.outcome == "failed" for result in results.values()) < failed_count:
            for name, message in _MAVEN_RESULT.findall(text.rpartition("Results:")[2]):
                results.setdefault(name, CaseResult(name, "failed", message))
        yield build_report("maven", results.values(), total - failed_count - skipped_count, failed_count, skipped_count)


def _format_maven_name(test: str, suite: str) -> str:
    """Return CLASS.METHOD, as in the final list. Surefire prints METHOD(CLASS), PACKAGE.CLASS.METHOD or METHOD."""
    if match := re.fullmatch(r"(.+)\(((?:\w+\.)*[A-Z][\w$]*)\)", test):
        test, suite = (match[1], match[2]) if match[2].startswith(suite) else (test, suite)
    return f"{suite.rpartition('.')[2]}.{test.removeprefix(f'{suite}.')}".lstrip(".")


def parse_gradle(output: str) -> Iterator[TestReport]:
    """Gradle prints nothing about a run without failures."""
    for text, summary in split_runs(_GRADLE_SUMMARY, output):
        if summary:
            counts = parse_counts(summary[2])
            failures = [build_failure(name.replace(" > ", "."), body) for name, body in _GRADLE_FAILURE.findall(text)]
            passed_count = int(summary[1]) - counts["failed"] - counts["skipped"]
            yield build_report("gradle", failures, passed_count, counts["failed"], counts["skipped"])
