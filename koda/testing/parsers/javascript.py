"""Jest, Vitest, Mocha and the spec reporter of `node --test`."""

import re
from collections.abc import Iterator
from typing import Any

from koda.testing.parsers.common import build_failure, find_json_objects, parse_counts, split_runs, split_sections
from koda.testing.parsers.tap import NODE_SUMMARY, build_node_report, is_script_path
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily, strip_escapes

_JEST_JSON = compile_lazily(r'\{\s*"num(?:Failed|Total)TestSuites"')
_JEST_SUMMARY = compile_lazily(r"^Tests: +(.*\d+ total)$", re.MULTILINE)
_JEST_HEADING = compile_lazily(r"^ ?(?:FAIL|PASS) +(?:\S+ +)??(\S+\.\w+).*$|^  ● (.+)$|^Test Suites: ", re.MULTILINE)
_VITEST_SUMMARY = compile_lazily(r"^ +Tests {2}(no tests|\d.* \(\d+\))$(?:\n +Errors {2}(\d+) error)?", re.MULTILINE)
_VITEST_HEADING = compile_lazily(r"^ FAIL +(?:\|\S+\| +)?(.+?)( \[ .+ \])?$|^⎯{3}.*$", re.MULTILINE)
_MOCHA_JSON = compile_lazily(r'\{\s*"stats": \{\s*"suites"')
_MOCHA_SUMMARY = compile_lazily(r"^  \d+ passing \(\w+\)$(?:\n  \d+ (?:pending|failing)$)*", re.MULTILINE)
_MOCHA_HEADING = compile_lazily(r"^  \d+\) ((?:.+\n)*?.+):$", re.MULTILINE)
_NODE_HEADING = compile_lazily(r"^(?:test at .+\n)?✖ (.+) \([\d.]+ms\)$", re.MULTILINE)


def parse_jest_json(output: str) -> Iterator[TestReport]:
    """Vitest's JSON reporter has the same format."""
    for data in find_json_objects(_JEST_JSON, output):
        results = [result for suite in data.get("testResults", ()) for result in _list_jest_results(suite)]
        runner = "jest" if "numRuntimeErrorTestSuites" in data else "vitest"
        yield build_report(runner, results, is_complete=not data.get("wasInterrupted"))


def _list_jest_results(suite: dict[str, Any]) -> list[CaseResult]:
    results = []
    for case in suite["assertionResults"]:
        name = " > ".join(filter(None, [suite["name"], *case["ancestorTitles"], case["title"]]))
        if case["status"] == "failed":
            results.append(build_failure(name, strip_escapes("\n".join(case["failureMessages"] or ()))))
        else:
            results.append(CaseResult(name, "passed" if case["status"] == "passed" else "skipped"))
    if suite["status"] == "failed" and all(result.outcome != "failed" for result in results):
        details = strip_escapes(suite["message"]).replace("● Test suite failed to run", "")
        results.append(build_failure(suite["name"], details, outcome="load_error"))
    return results


def parse_jest(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_JEST_SUMMARY, output):
        if not summary:
            return
        path, results = "", {}  # a long run repeats its failures at the end
        for heading, body in split_sections(_JEST_HEADING, text):
            path, title = heading[1] or path, heading[2]
            if path and title == "Test suite failed to run":
                results[path] = build_failure(path, body, outcome="load_error")
            elif path and title and title != "Console":
                name = f"{path} > {title.replace(' › ', ' > ')}"
                results[name] = build_failure(name, body)
        counts = parse_counts(summary[1])
        suites = re.search(r"(?m)^Test Suites: (.*)", text)
        failed_paths = {name.partition(" > ")[0] for name in results}
        is_complete = bool(suites and parse_counts(suites[1])["failed"] <= len(failed_paths))
        skipped_count = counts["skipped"] + counts["todo"]
        yield build_report("jest", results.values(), counts["passed"], counts["failed"], skipped_count, is_complete)


def parse_vitest(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_VITEST_SUMMARY, output):
        if not summary:
            return
        results = [
            build_failure(heading[1], body, outcome="load_error" if heading[2] else "failed")
            for heading, body in split_sections(_VITEST_HEADING, text)
            if heading[1]
        ]
        counts = parse_counts(summary[1])
        files = re.search(r"(?m)^ Test Files {2}(.*)", text)
        failed_paths = {result.name.partition(" > ")[0] for result in results}
        is_complete = bool(files and parse_counts(files[1])["failed"] <= len(failed_paths)) and not summary[2]
        skipped_count = counts["skipped"] + counts["todo"]
        yield build_report("vitest", results, counts["passed"], counts["failed"], skipped_count, is_complete)


def parse_mocha_json(output: str) -> Iterator[TestReport]:
    for data in find_json_objects(_MOCHA_JSON, output):
        yield build_report(
            "mocha",
            [
                *(CaseResult(case["fullTitle"], "passed") for case in data["passes"]),
                *(CaseResult(case["fullTitle"], "skipped") for case in data["pending"]),
                *(
                    build_failure(case["fullTitle"], str(case["err"].get("stack") or case["err"].get("message", "")))
                    for case in data["failures"]
                ),
            ],
        )


def parse_mocha(output: str) -> Iterator[TestReport]:
    for summary, text in split_sections(_MOCHA_SUMMARY, output):
        counts = parse_counts(summary[0])
        sections = list(split_sections(_MOCHA_HEADING, text))[: counts["failing"]]
        failures = [build_failure(re.sub(r"\n +", " ", heading[1]), body) for heading, body in sections]
        yield build_report("mocha", failures, counts["passing"], counts["failing"], counts["pending"])


def parse_node_spec(output: str) -> Iterator[TestReport]:
    for summary, text in split_sections(NODE_SUMMARY, output):
        if summary[0].startswith("ℹ"):
            failures = [
                build_failure(heading[1], body, outcome="load_error" if is_script_path(heading[1]) else "failed")
                for heading, body in split_sections(_NODE_HEADING, text)
            ]
            yield build_node_report(failures, summary[0])
