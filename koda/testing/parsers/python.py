"""pytest, and unittest's text runner, which Django and most runner scripts use."""

import re
from collections.abc import Iterator

from koda.testing.parsers.common import build_failure, parse_counts, split_runs, split_sections
from koda.testing.report import CaseResult, Outcome, TestReport, build_report
from koda.text import compile_lazily

_PYTEST_SUMMARY = compile_lazily(
    r"^(?:=+ )?(no tests ran|\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?)"
    r"(?:, \d+ [a-z ]+)*) in [\d.]+(?:s| seconds)(?: \([\d:]+\))?(?: =+)?$",
    re.MULTILINE,
)
_PYTEST_RESULT = compile_lazily(
    r"""^(?:\[gw\d+\]\ \[\ *\d+%\]\ )?(?P<status>PASSED|FAILED|ERROR|XFAIL|XPASS|SUBFAIL(?:ED)?)
          (?:\ ?[(\[].*?[)\]])?\ (?P<name>[^\s:][^:\n]*?\.\w+(?:::[^\s\[]+(?:\[.*?\])?)?|[\w./-]+)
          (?:\ -\ (?P<message>.*))?\ ?$
      | ^(?P<verbose_name>\S+\.\w+::.+?)\ (?P<verbose_status>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b""",
    re.MULTILINE | re.VERBOSE,
)
_PYTEST_HEADING = compile_lazily(r"^_+ (?!_ )(.+?) _+$|^={3,} .* ={3,}$", re.MULTILINE)
_PYTEST_ERROR = compile_lazily(r"^E {2,}(\S.*)", re.MULTILINE)
_PYTEST_CONFTEST_ERROR = compile_lazily(r"^\w+ while loading conftest '(.+)'\.$", re.MULTILINE)
_PYTEST_STOPPED = compile_lazily(r"^!+ (stopping after|Interrupted|KeyboardInterrupt|xdist|_pytest)", re.MULTILINE)
_PYTEST_OUTCOMES: dict[str, Outcome] = {"PASSED": "passed", "XPASS": "passed", "XFAIL": "skipped", "SKIPPED": "skipped"}

_UNITTEST_SUMMARY = compile_lazily(
    r"^Ran (\d+) tests? in [\d.]+s$(?:\s+^(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?$)?"
    r"|^FAILED \(((?:failures|errors)=.*)\)$",
    re.MULTILINE,
)
_UNITTEST_HEADING = compile_lazily(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([\w.<>]+)\).*$", re.MULTILINE)
_UNITTEST_RESULT = compile_lazily(
    r"^(\w+) \(([\w.]+)\)(?:\n(?!\w+ \([\w.]+\)).*?)? \.\.\. (ok|skipped|expected failure)\b", re.MULTILINE
)
_UNITTEST_RULER = compile_lazily(r"^(?:-{70}|={70})$\n?", re.MULTILINE)
_EXCEPTION = compile_lazily(r"^ +.*\n([A-Za-z_][\w.]*(?::.*)?)$", re.MULTILINE)


def parse_pytest(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_PYTEST_SUMMARY, output):
        results = _parse_pytest_results(text)
        if summary:
            counts = parse_counts(summary[1])
            load_error_count = sum(result.outcome == "load_error" for result in results)
            failed_count = counts["failed"] + counts["error"] + counts["errors"] - load_error_count
            failures = [result for result in results if result.outcome == "failed"]
            if failures and "short test summary info" in text:  # subtests and teardown errors count a test again
                failed_count = len(failures)
            passed_count, skipped_count = counts["passed"] + counts["xpassed"], counts["skipped"] + counts["xfailed"]
            is_complete = not _PYTEST_STOPPED.search(text)
            yield build_report("pytest", results, passed_count, failed_count, skipped_count, is_complete)
        elif any("::" in result.name for result in results):
            yield build_report("pytest", results, is_complete=False)
        elif conftest := _PYTEST_CONFTEST_ERROR.search(text):
            yield build_report("pytest", [_build_pytest_failure(conftest[1], text[conftest.end() :], "load_error")])


def _parse_pytest_results(text: str) -> list[CaseResult]:
    sections: dict[str, list[str]] = {}
    for heading, body in split_sections(_PYTEST_HEADING, text):
        title = re.sub(r"^ERROR (collecting|at \w+ of) ", "", heading[1] or "")
        sections.setdefault(title, []).append(body)
    results: dict[str, CaseResult] = {}
    for match in _PYTEST_RESULT.finditer(text):
        name, status = match["name"] or match["verbose_name"], match["status"] or match["verbose_status"]
        path, _, title = name.partition("::")
        if name in results and results[name].outcome == "failed":
            continue
        if status in _PYTEST_OUTCOMES:
            results[name] = CaseResult(name, _PYTEST_OUTCOMES[status])
        elif title or path in sections or (status == "ERROR" and path.endswith(".py")):
            bodies = sections.get(title.replace("::", ".") or path, [""])
            details = bodies.pop(0) if len(bodies) > 1 else bodies[0]  # tests of several files may share a title
            outcome: Outcome = "failed" if title else "load_error"
            results[name] = _build_pytest_failure(name, details, outcome, match["message"] or "")
    return list(results.values())


def _build_pytest_failure(name: str, details: str, outcome: Outcome, summary_message: str = "") -> CaseResult:
    traceback = re.split(r"(?m)^-+ Captured ", details)[0]
    errors = _PYTEST_ERROR.findall(traceback) or [summary_message]
    message = errors[-1] if outcome == "load_error" else errors[0]
    return build_failure(name, traceback, message, outcome, is_innermost_last=True)._replace(details=details)


def parse_unittest(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(_UNITTEST_SUMMARY, output):
        headings = list(split_sections(_UNITTEST_HEADING, text))
        failures = [_build_unittest_failure(heading[1], heading[2], body) for heading, body in headings]
        results = {
            (name := _format_unittest_name(method, owner)): CaseResult(name, "passed" if status == "ok" else "skipped")
            for method, owner, status in _UNITTEST_RESULT.findall(text)
        } | {failure.name: failure for failure in reversed(failures)}
        if not summary:
            if failures:
                yield build_report("unittest", results.values(), is_complete=False)
            continue
        counts = {word: int(number) for word, number in re.findall(r"(\w[\w ]*)=(\d+)", summary[2] or summary[3] or "")}
        problem_count = sum(counts.get(word, 0) for word in ("failures", "errors", "unexpected successes"))
        unnamed_count = max(problem_count - len(failures), 0)
        names = {failure.name for failure in failures}  # each failing subtest has a heading of its own
        failed_count = unnamed_count + sum(results[name].outcome == "failed" for name in names)
        skipped_count = counts.get("skipped", 0) + counts.get("expected failures", 0)
        # The total excludes the tests of a class or module whose fixture failed.
        counted_names = [name for name in names if not re.search(r"\.(setUp|tearDown)(Class|Module)$", name)]
        passed_count = int(summary[1] or 0) - len(counted_names) - unnamed_count - skipped_count
        is_complete = bool(summary[1]) and "\n" in summary[0]
        yield build_report("unittest", results.values(), passed_count, failed_count, skipped_count, is_complete)


def _format_unittest_name(method: str, owner: str) -> str:
    """Python 3.11 and later repeat `method` at the end of `owner`."""
    return owner if owner.endswith(f".{method}") else f"{owner}.{method}"


def _build_unittest_failure(method: str, owner: str, body: str) -> CaseResult:
    details = _UNITTEST_RULER.sub("", body).strip("\n")
    message = find_exception(details)
    if owner.startswith("unittest.loader."):
        return build_failure(method, details, message, "load_error", is_innermost_last=True)
    return build_failure(_format_unittest_name(method, owner), details, message, is_innermost_last=True)


def find_exception(text: str) -> str:
    """Return the exception line of the last Python traceback in `text`, or an empty string."""
    _, heading, traceback = text.rpartition("Traceback (most recent call last):")
    match = _EXCEPTION.search(traceback) if heading else None
    return match[1] if match else ""
