"""The console logger of `dotnet test`."""

import re
from collections.abc import Iterator

from koda.testing.parsers.common import build_failure, split_runs, split_sections
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily

_SUMMARY = compile_lazily(
    r"^(?:Passed|Failed|Skipped)! +- Failed: .*$|^Total tests: \d+(?:\n +(?:Passed|Failed|Skipped): \d+)*"
    r"|^Test summary: total: .*$",
    re.MULTILINE,
)
_HEADING = compile_lazily(
    r"^  (Passed|Failed|Skipped) (\S.*?)(?: \[[^\[\]]*\d ?m?s?\])?$|^Test Run \w+\.$", re.MULTILINE
)


def parse_dotnet(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_SUMMARY, output):
        if not summary:
            return
        results = [
            build_failure(heading[2], body.replace("  Error Message:\n", "", 1))
            if heading[1] == "Failed"
            else CaseResult(heading[2], "passed" if heading[1] == "Passed" else "skipped")
            for heading, body in split_sections(_HEADING, text)
            if heading[1]
        ]
        counts = {word.lower(): int(number) for word, number in re.findall(r"(\w+): +(\d+)", summary[0])}
        passed_count = counts.get("passed", counts.get("succeeded", 0))
        is_complete = "Test Run Aborted" not in output
        yield build_report(
            "dotnet", results, passed_count, counts.get("failed", 0), counts.get("skipped", 0), is_complete
        )
