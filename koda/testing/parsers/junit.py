"""JUnit XML, as Gradle and PHPUnit write it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from koda.testing.parsers.common import build_failure
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# The match excludes any DOCTYPE, so no entity is expanded.
_TEST_CASE = compile_lazily(r"<testcase\b(?:[^<>\"]|\"[^\"]*\")*?(?:/>|>.*?</testcase>)", re.DOTALL)


def parse_junit_xml(output: str) -> Iterator[TestReport]:
    if not re.search(r"(?m)^ *<testsuite\b", output) or not re.search(r"(?m)^ *</testsuite>", output):
        return
    from xml.etree.ElementTree import ParseError, fromstring

    cases, results = _TEST_CASE.findall(output), []
    for case in cases:
        with suppress(ParseError):
            results.append(_build_result(fromstring(case)))
    if results:
        runner = "phpunit" if re.search(r'<testsuite [^>]*\bassertions="', output) else "junit"
        yield build_report(runner, results, is_complete=len(results) == len(cases))


def _build_result(case: "Element") -> CaseResult:
    name = f"{case.get('classname', '')}.{case.get('name', '')}".lstrip(".")
    for child in case:
        if child.tag in ("failure", "error"):
            details = re.sub(r"\A\S+::.*\n", "", child.text or "")  # PHPUnit repeats the test's name
            return build_failure(name, details, child.get("message", ""))
    return CaseResult(name, "passed" if case.find("skipped") is None else "skipped")
