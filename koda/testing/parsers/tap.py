"""The Test Anything Protocol, as `node --test`, tape, AVA and Bats print it."""

import re
from collections.abc import Iterator, Sequence
from textwrap import dedent

from koda.testing.parsers.common import build_failure, split_runs, split_sections
from koda.testing.report import CaseResult, TestReport, build_report
from koda.text import compile_lazily

NODE_SUMMARY = compile_lazily(
    r"^[#ℹ] tests \d+$(?:\n[#ℹ] (?:suites|pass|fail|cancelled|skip|skipped|todo) +\d+$)+", re.MULTILINE
)
_TEST_POINT = compile_lazily(r"^( *)(not )?ok \d+(?: -)? ?(.*?)( # (?i:skip|todo)\b.*| # time=.*)?$", re.MULTILINE)
_PLAN = compile_lazily(r"^1\.\.\d+$", re.MULTILINE)
_ERROR = compile_lazily(r"^ *(?:error|message): (?:[|>]-?\n *)?(.+)", re.MULTILINE)
_METADATA = compile_lazily(
    r"^ *(?:---|\.\.\.|(?:duration_ms|failureType|type|code): .*|# Subtest: .*|1\.\.\d+|.*\bnode:\w.*)$\n?",
    re.MULTILINE,
)


def is_script_path(name: str) -> bool:
    """`node --test` reports a file that fails outside its tests as one test, named by its path."""
    return bool(re.fullmatch(r"\S+\.[cm]?[jt]sx?", name))


def build_node_report(results: Sequence[CaseResult], summary: str) -> TestReport:
    counts = {word: int(number) for word, number in re.findall(r"(\w+) +(\d+)", summary)}
    failed_count = counts.get("fail", 0) + counts.get("cancelled", 0)
    failed_count -= sum(result.outcome == "load_error" for result in results)
    skipped_count = counts.get("skipped", 0) + counts.get("todo", 0)
    return build_report("node", results, counts.get("pass", 0), failed_count, skipped_count)


def parse_tap(output: str) -> Iterator[TestReport]:
    for text, summary in split_runs(NODE_SUMMARY, output):
        if summary and summary[0].startswith("#"):
            yield build_node_report(_parse_test_points(text), summary[0])
        elif (_PLAN.search(text) or "TAP version" in text) and (results := _parse_test_points(text)):
            yield build_report("tap", results, is_complete=bool(_PLAN.search(text)))


def _parse_test_points(text: str) -> list[CaseResult]:
    """A parent's test point follows those of its subtests, which are indented further."""
    results: list[tuple[int, CaseResult]] = []
    previous_end = 0
    for point, body in split_sections(_TEST_POINT, text):
        depth, name, first_child = len(point[1]), point[3], len(results)
        while first_child and results[first_child - 1][0] > depth:
            first_child -= 1
        children = [result._replace(name=f"{name} > {result.name}") for _, result in results[first_child:]]
        results[first_child:] = [(depth, child) for child in children]
        is_suite = "type: 'suite'" in body
        if point[4] and "time=" not in point[4]:
            results.append((depth, CaseResult(name, "skipped")))
        elif point[2] and not (is_suite and any(child.outcome == "failed" for child in children)):
            results.append((depth, _build_tap_failure(name, body, text[previous_end : point.start()])))
        elif not (point[2] or is_suite):
            results.append((depth, CaseResult(name, "passed")))
        previous_end = point.end()
    return [result for _, result in results]


def _build_tap_failure(name: str, body: str, preceding_text: str) -> CaseResult:
    if is_script_path(name) and "exitCode:" in body:  # the file's stderr precedes its test point, as comments
        details = "\n".join(re.findall(r"(?m)^# (?!Subtest: )(.*)", preceding_text))
        error = re.search(r"(?m)^(\w*Error)\b.*", details)
        is_assertion = error and error[1] == "AssertionError"  # a plain script with `assert` is one test
        return build_failure(name, details, error[0] if error else "", "failed" if is_assertion else "load_error")
    details = dedent(_METADATA.sub("", re.split(r"(?m)^ *\.\.\.$", body)[0]))
    error = _ERROR.search(details)
    return build_failure(name, details, error[1].strip("'\"") if error else "")
