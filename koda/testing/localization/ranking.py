"""Ranks the functions that failing tests executed. Each signal scores a function from 0 to 1."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from koda.index.ranking import compute_idf
from koda.index.terms import TermCache
from koda.testing.localization.sources import Function, SourceCache
from koda.testing.localization.traces import Trace
from koda.workspace.test_files import is_test_file

COVERAGE_WEIGHT = 1.0
TRACEBACK_WEIGHT = 0.6
RECENCY_WEIGHT = 0.2
WORDS_IN_CODE_WEIGHT = 0.5
NAME_IN_TEST_WEIGHT = 0.4
OTHER_FAILURES_WEIGHT = 0.3
LENGTH_EXPONENT = 0.25  # a long function shares more words by chance
MAX_FAILURES = 20  # further ones cost time and seldom change the order


class Suspect(NamedTuple):
    function: Function
    line: int  # where the traceback passes through it, or else its most suspicious line
    score: float


def find_test_function(failure: Trace, sources: SourceCache) -> Function | None:
    frames = (frame for frame in failure.frames if is_test_file(frame.path))
    return next(filter(None, (sources.find_function(frame.path, frame.line) for frame in frames)), None)


def rank_functions(
    failures: Sequence[Trace], traces: Sequence[Trace], sources: SourceCache, request: str
) -> list[Suspect]:
    """Rank the non-test functions that `failures` executed or name in a traceback, the most suspicious first.

    `traces` are of any tests, and may include further runs of `failures`.
    """
    names = {failure.name for failure in failures}
    failures = failures[:MAX_FAILURES]
    failing_counts = _count_executions(failures)
    functions: dict[Function, list[int]] = defaultdict(list)
    for path, line in sorted(failing_counts):
        if not is_test_file(path) and (function := sources.find_function(path, line)):
            functions[function].append(line)
    passing_counts = _count_executions(trace for trace in traces if trace.outcome == "passed")
    failed_traces = [trace for trace in traces if trace.outcome == "failed"]
    other_failures = list({trace.name: trace for trace in failed_traces if trace.name not in names}.values())
    # A test that runs first also executes lazy initialization. Only the lines of all its runs are its own.
    repeated_traces = [trace for trace in failed_traces if trace.name == failures[0].name]
    for location in _count_executions(failures[:1]).keys() - _find_common_lines([failures[0], *repeated_traces]):
        passing_counts[location] += len(traces)
    words = _WordScorer(functions, failures, sources, request)
    suspects = []
    for function, lines in functions.items():
        ochiai_scores = {
            line: (count := failing_counts[function.path, line])
            / math.sqrt(len(failures) * (count + passing_counts[function.path, line]))
            for line in lines
        }
        frames = [(frame.path, frame.line) for frame in failures[0].frames]
        score = (
            COVERAGE_WEIGHT * max(ochiai_scores.values())
            + TRACEBACK_WEIGHT * _score_position(function, frames, half_distance=2)
            + RECENCY_WEIGHT * _score_position(function, failures[0].calls, half_distance=3)
            + WORDS_IN_CODE_WEIGHT * words.score_code(function)
            + NAME_IN_TEST_WEIGHT * words.score_name(function)
            + OTHER_FAILURES_WEIGHT * _compute_executing_share(function, other_failures[:MAX_FAILURES])
        )
        frame_lines = (line for path, line in reversed(frames) if function.contains_line(path, line))
        suspects.append(Suspect(function, next(frame_lines, max(lines, key=ochiai_scores.__getitem__)), score))
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _count_executions(traces: Iterable[Trace]) -> Counter[tuple[str, int]]:
    """Count the `traces` that executed each line."""
    counts: Counter[tuple[str, int]] = Counter()
    for trace in traces:
        executed = {(path, line) for path, lines in trace.lines.items() for line in lines}
        counts.update(executed.union((frame.path, frame.line) for frame in trace.frames))
    return counts


def _find_common_lines(traces: Sequence[Trace]) -> set[tuple[str, int]]:
    return {location for location, count in _count_executions(traces).items() if count == len(traces)}


def _score_position(function: Function, locations: Sequence[tuple[str, int]], half_distance: int) -> float:
    """Score 1 if `function` contains the last non-test location, and 0.5 if that is `half_distance` from the end."""
    latest_first = (location for location in reversed(locations) if not is_test_file(location[0]))
    distances = (distance for distance, location in enumerate(latest_first) if function.contains_line(*location))
    return 1 / (1 + next(distances, math.inf) / half_distance)


def _compute_executing_share(function: Function, traces: Sequence[Trace]) -> float:
    path = function.path
    count = sum(any(function.contains_line(path, line) for line in trace.lines.get(path, ())) for trace in traces)
    return (count + 1) / (len(traces) + 1)


class _WordScorer:
    def __init__(
        self, functions: Iterable[Function], failures: Sequence[Trace], sources: SourceCache, request: str
    ) -> None:
        self._terms = TermCache()
        failure = failures[0]
        test = find_test_function(failure, sources)
        failing_lines = [sources.get_line(item.path, item.line) for item in failure.frames if is_test_file(item.path)]
        title = test.definition.own_name if test else failure.name
        self._name_contexts = [
            self._extract_terms(text)
            for text in (f"{request} {failure.name}", test.code if test else "", *failing_lines[:1])
        ]
        code_terms = {function: self._extract_terms(function.code) for function in functions}
        self._code_scores = dict.fromkeys(code_terms, 0.0)
        for text in (title, f"{test.code if test else ''} {failure.message}"):
            query = self._extract_terms(text)
            counts = Counter(term for terms in code_terms.values() for term in terms & query)
            scores = {
                function: sum(compute_idf(counts[term], len(code_terms)) for term in terms & query)
                / max(len(terms), 1) ** LENGTH_EXPONENT
                for function, terms in code_terms.items()
            }
            top_score = max(scores.values(), default=0) or 1
            for function, score in scores.items():
                self._code_scores[function] += score / top_score / 2

    def _extract_terms(self, text: str) -> set[int]:
        return set(self._terms.get_text_terms(text))

    def score_code(self, function: Function) -> float:
        """Score the rare words that the code of `function` shares with the test and its failure."""
        return self._code_scores[function]

    def score_name(self, function: Function) -> float:
        """Score how much of the name of `function` the request, the test and its failing line contain."""
        terms = self._extract_terms(function.definition.name)
        shares = [len(terms & context) / max(len(terms), 1) for context in self._name_contexts]
        return sum(shares) / len(shares)
