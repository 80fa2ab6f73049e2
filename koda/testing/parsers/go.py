"""`go test`, with and without `-json`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from koda.testing.parsers.common import build_failure, find_json_objects, split_runs, split_sections
from koda.testing.report import CaseResult, Outcome, TestReport, build_report
from koda.text import compile_lazily

_EVENT = compile_lazily(r'^\{"(?:Time|ImportPath)":', re.MULTILINE)
_PACKAGE_RESULT = compile_lazily(
    r"^(ok  |FAIL|\?   )\t(\S+)\s+((?:[\d.]+s|\(cached\)|\[(?:build failed|setup failed|no test files)\]).*)$",
    re.MULTILINE,
)
_TEST_RESULT = compile_lazily(
    r"^ *--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$|^=== (?:RUN|CONT|NAME) +(\S+)$", re.MULTILINE
)
_STATUS_LINE = compile_lazily(r"^ *(?:--- [A-Z]+: |=== [A-Z]+ |# |FAIL\b|PASS$).*\n?", re.MULTILINE)
_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def parse_go_json(output: str) -> Iterator[TestReport]:
    outputs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    outcomes: dict[tuple[str, str], Outcome] = {}
    for event in find_json_objects(_EVENT, output):
        key = (event.get("Package") or event.get("ImportPath", "").partition(" ")[0], event.get("Test", ""))
        outputs[key].append(event.get("Output", ""))
        if outcome := _OUTCOMES.get(event.get("Action", "")):
            outcomes[key] = outcome
            outputs[key] += outputs.get((event.get("FailedBuild", "").partition(" ")[0], ""), [])[:]
        elif event.get("Action") == "run":
            outcomes[key] = "failed"  # unless a result follows: a timeout or a fatal error reports none
    results = [
        _build_result(package, test, outcome, "".join(dict.fromkeys(outputs[package, test])))
        for (package, test), outcome in outcomes.items()
        if test
    ]
    results = _remove_parents(results)
    failed_packages = {package for (package, test), outcome in outcomes.items() if test and outcome == "failed"}
    plain_text = re.sub(r"(?m)^\{.*\n?", "", output)  # before Go 1.24, build errors are not events
    unbuilt_packages = [match[2] for match in _PACKAGE_RESULT.finditer(plain_text) if match[1] == "FAIL"]
    for package in [*(key[0] for key, outcome in outcomes.items() if outcome == "failed"), *unbuilt_packages]:
        if outcomes and package not in failed_packages:
            failed_packages.add(package)
            details = _STATUS_LINE.sub("", "".join(dict.fromkeys(outputs[package, ""])))
            results.append(build_failure(package, details or _STATUS_LINE.sub("", plain_text), outcome="load_error"))
    if outcomes:
        yield build_report("go", results)


def parse_go(output: str) -> Iterator[TestReport]:
    """Without `-v`, a passing package names no test and counts as one."""
    results: list[CaseResult] = []
    has_package = False
    for text, summary in split_runs(_PACKAGE_RESULT, output):
        if not summary:
            break
        has_package, package = True, summary[2]
        bodies: defaultdict[str, str] = defaultdict(str)
        outcomes = {}
        for heading, body in split_sections(_TEST_RESULT, text):
            bodies[heading[2] or heading[3]] += f"{body}\n"
            if heading[1]:
                outcomes[heading[2]] = _OUTCOMES[heading[1].lower()]
        results += _remove_parents([_build_result(package, test, outcomes[test], bodies[test]) for test in outcomes])
        if summary[1] == "FAIL" and "failed" not in outcomes.values():
            outcome: Outcome = "load_error" if "failed]" in summary[3] else "failed"
            results.append(build_failure(package, _STATUS_LINE.sub("", text), outcome=outcome))
        elif summary[1].startswith("ok") and not outcomes and "[no tests to run]" not in summary[3]:
            results.append(CaseResult(package, "passed"))
    if has_package:  # a final FAIL without a failure means that the failing package was cut off
        has_failure = any(result.outcome in ("failed", "load_error") for result in results)
        yield build_report("go", results, is_complete=has_failure or not re.search(r"(?m)^FAIL$", output))


def _build_result(package: str, test: str, outcome: Outcome, text: str) -> CaseResult:
    name = f"{package}.{test}"
    return build_failure(name, _STATUS_LINE.sub("", text)) if outcome == "failed" else CaseResult(name, outcome)


def _remove_parents(results: Sequence[CaseResult]) -> list[CaseResult]:
    """Remove each test whose outcome only repeats that of a subtest."""
    repeated = {(result.name.rpartition("/")[0], result.outcome) for result in results}
    return [result for result in results if (result.name, result.outcome) not in repeated or result.details]
