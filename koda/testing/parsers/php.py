"""PHPUnit's console output."""

import re
from collections.abc import Iterator

from koda.testing.parsers.common import build_failure, split_runs, split_sections
from koda.testing.report import TestReport, build_report
from koda.text import compile_lazily

_SUMMARY = compile_lazily(
    r"^OK \((\d+) tests?, \d+ assertions?\)$|^Tests: \d+, Assertions: \d+.*\.$|^No tests executed!$", re.MULTILINE
)
_HEADING = compile_lazily(
    r"^There w(?:as|ere) \d+ (.+):$|^\d+\) (\S+::\w+(?: with data set (?:#\d+|\".*?\"))?).*$|^(?:--|[A-Z]+!)$",
    re.MULTILINE,
)


def parse_phpunit(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_SUMMARY, output):
        if not summary:
            return
        category, failures = "failure", []
        for heading, body in split_sections(_HEADING, text):
            category = heading[1] or category
            if heading[2] and category.startswith(("failure", "error")):
                failures.append(build_failure(re.sub(r"::|\\", ".", heading[2]), body))
        counts = {word: int(number) for word, number in re.findall(r"(\w+): (\d+)", summary[0])}
        failed_count = counts.get("Errors", 0) + counts.get("Failures", 0)
        skipped_count = counts.get("Skipped", 0) + counts.get("Incomplete", 0)
        passed_count = int(summary[1] or counts.get("Tests", 0)) - failed_count - skipped_count
        yield build_report("phpunit", failures, passed_count, failed_count, skipped_count)
