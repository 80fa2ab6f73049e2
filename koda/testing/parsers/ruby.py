"""RSpec, and Minitest and test-unit, which `rake test` runs."""

import re
from collections.abc import Iterator
from typing import Any

from koda.testing.parsers.common import build_failure, find_json_objects, parse_counts, split_runs, split_sections
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily

_RSPEC_JSON = compile_lazily(r'\{"version":"[^"]*","(?:messages|examples|seed)"')
_RSPEC_SUMMARY = compile_lazily(r"^\d+ examples?, \d+ failures?(?:, .*)?$", re.MULTILINE)
_RSPEC_FAILURE = compile_lazily(r"^rspec \S+ # (.*)$", re.MULTILINE)
_RSPEC_HEADING = compile_lazily(r"^  \d+\) (.+)$|^Finished in .*", re.MULTILINE)
_RSPEC_LOAD_ERROR = compile_lazily(
    r"^(?:An error occurred (?:while loading|in an?)|While loading) (\S+?)\.?(?: .*)?$|^Finished in .*", re.MULTILINE
)
_UNIT_SUMMARY = compile_lazily(r"^\d+ (runs|tests), \d+ assertions, \d+ failures, \d+ errors, .*$", re.MULTILINE)
_UNIT_HEADING = compile_lazily(
    r"""^\ *(?:\d+\)\ )?(?P<kind>Failure|Error|Skipped):\n(?P<name>\S+\#.*?)(?:\ \[(?P<location>.+)\])?:?$
      | ^(?:Failure|Error):\ (?P<method>.+?)\((?P<class>[\w:]+)\)(?::\ )?
      | ^={40,}$ | ^Finished\ in\ .*""",
    re.MULTILINE | re.VERBOSE,
)
_MINITEST_RESULT = compile_lazily(r"^(\S+#.+?) = [\d.]+ s = ([.S])$", re.MULTILINE)


def parse_rspec_json(output: str) -> Iterator[TestReport]:
    for data in find_json_objects(_RSPEC_JSON, output):
        load_errors = _parse_load_errors("\n".join(data.get("messages", ())))
        yield build_report("rspec", [*load_errors, *map(_build_example_result, data["examples"])])


def _build_example_result(example: dict[str, Any]) -> CaseResult:
    name = example["full_description"]
    if example["status"] != "failed":
        return CaseResult(name, "passed" if example["status"] == "passed" else "skipped")
    message = example["exception"]["message"].strip()
    frames = [frame for frame in example["exception"]["backtrace"] or () if not re.search(r"/gems/|bin/\w+:", frame)]
    return build_failure(name, "\n".join([message, *frames]), message)


def _parse_load_errors(text: str) -> list[CaseResult]:
    return [
        build_failure(heading[1], body, " ".join(re.findall(r"(?m)^\w+Error:\n.*", body)[:1]), "load_error")
        for heading, body in split_sections(_RSPEC_LOAD_ERROR, text)
        if heading[1]
    ]


def parse_rspec(output: str) -> Iterator[TestReport]:
    details = {heading[1]: body for heading, body in split_sections(_RSPEC_HEADING, output)}
    for summary, text in split_sections(_RSPEC_SUMMARY, output):
        counts = parse_counts(summary[0].replace("examples", "example").replace("failures", "failure"))
        failures = [build_failure(name, details.get(name, "")) for name in _RSPEC_FAILURE.findall(text)]
        load_errors = _parse_load_errors(output[: summary.start()])
        passed_count = counts["example"] - counts["failure"] - counts["pending"]
        is_complete = bool(load_errors) or "outside of examples" not in summary[0]
        yield build_report(
            "rspec", [*load_errors, *failures], passed_count, counts["failure"], counts["pending"], is_complete
        )


def parse_minitest(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_UNIT_SUMMARY, output):
        if not summary:
            return
        results = [
            CaseResult(name, "passed" if status == "." else "skipped")
            for name, status in _MINITEST_RESULT.findall(text)
        ]
        for heading, body in split_sections(_UNIT_HEADING, text):
            if heading["method"]:
                results.append(build_failure(f"{heading['class']}#{heading['method']}", body))
            elif heading["name"] and heading["kind"] != "Skipped":
                results.append(build_failure(heading["name"], f"{body}\n{heading['location'] or ''}"))
        counts = parse_counts(summary[0])
        failed_count = counts["failures"] + counts["errors"]
        skipped_count = counts["skips"] + counts["pendings"] + counts["omissions"]
        yield build_report(
            "minitest", results, counts[summary[1]] - failed_count - skipped_count, failed_count, skipped_count
        )
