"""Selects the lines of a test run that a reader does not need. A line that is not recognized always stays."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from koda.text import compile_lazily, format_marker

MIN_REPEATED_LINES = 3  # fewer cost less than the annotation
MAX_PASSING_LINES = 8  # up to here, the model probably looks for one of the names

_PASSING = compile_lazily(
    r".* \.\.\. ok|\S+::.+ PASSED(?: +\[ *\d+%\])?|(?:\[gw\d+\] \[ *\d+%\] )?PASSED \S.*|\s*(?:[✓✔√]|--- PASS:|PASS) .*"
    r"|=== (?:RUN|PAUSE|CONT) .*|\S+\.py \.+ +\[ *\d+%\]|\s*ok \d+ (?!.*# (?:SKIP|TODO)).*"
)
_UNITTEST_NAME = compile_lazily(r"\w+ \([\w.]+\)")  # alone on its line if the test has a docstring
_TAP_DETAIL = compile_lazily(r"\s+(?:---|\.\.\.|duration_ms: .*|type: .*)|\s*# Subtest: .*")
_BOILERPLATE = compile_lazily(
    r"=+ (?:test session starts|FAILURES|ERRORS) =+|platform \w+ -- Python .*"
    r"|(?:cachedir|rootdir|configfile|plugins): .*|\s+(?:duration_ms|failureType|generatedMessage): .*"
    r"|-- Docs: https://docs\.pytest\.org.*|(?:_ )+_? ?|\s*[~^]{2,}\s*|={70}|-{70}"
)
_FAILURE_HEADING = compile_lazily(
    r"_+ (?!_ ).+ _+|(?:FAIL|ERROR): \S+ \(.*|\s*[●✖] .+| FAIL  .+|\s+\d+\) \S.*"
    r"|---- \S+ stdout ----|\s*--- FAIL: .*|\s*not ok \d+.*"
)
_SECTION_END = compile_lazily(
    r"={3,} .* ={3,}|Ran \d+ tests? in .*|Test Suites: .*| Test Files .*|failures:|FAIL(?:\s.*)?|Finished in .*"
    r"|ℹ .*|test at .*|\s*# Subtest: .*|\s*1\.\.\d+"
)
_CAPTURED_HEADING = compile_lazily(r"-+ Captured .*")
_PYTHON_FRAME = compile_lazily(r'\s*File "[^"]+", line \d+.*|\S+\.py:\d+: in \S+')  # its statement follows
_OTHER_FRAME = compile_lazily(r"\s+(?:at|❯|#) .*:(?:line )?\d+.*|\s+[\w.<> ]+ \(\S+:\d+:\d+\)")
_IMPORT_FRAME = compile_lazily(
    r'  File "(?:<frozen \S+>|.*/lib/python[\d.]+/(?:runpy|importlib/__init__)\.py)", line .*'
)
_DIFF_LINE = compile_lazily(r"E |\s*[-+?] ")
_PYTEST_LOCATION = compile_lazily(r"\S+\.py:\d+: ?\w*")  # ends a frame in the long format
_DEPENDENCY = compile_lazily(
    r"(?:site|dist)-packages/|/lib/python\d|<frozen |node_modules/|\bnode:|/rustc/|/gems/"
    r"|at (?:java\.base/|jdk\.|org\.(?:junit|gradle|apache\.maven)\.)"
)


class _Frame(NamedTuple):
    shown: list[int]  # its location and statement
    hidden: list[int]  # the source around the statement
    is_dependency: bool


def find_passing_lines(lines: Sequence[str]) -> list[int]:
    """Return the indices of the lines that report a passing test, if they are many, except for the first one."""
    indices = [index for index, line in enumerate(lines) if _PASSING.fullmatch(line[:400])]
    if len(indices) <= MAX_PASSING_LINES:
        return []
    passing = set(indices[1:])
    passing.update(index - 1 for index in indices[1:] if _UNITTEST_NAME.fullmatch(lines[index - 1]))
    for index in range(indices[1], len(lines)):
        if index - 1 in passing and _TAP_DETAIL.fullmatch(lines[index]):
            passing.add(index)
    return sorted(passing)


def find_redundant_lines(lines: Sequence[str]) -> tuple[set[int], dict[int, str]]:
    """Return the indices of the lines to omit, and the annotations that follow the headings of repeated failures."""
    omitted = {index for index, line in enumerate(lines) if _BOILERPLATE.fullmatch(line)}
    annotations = {}
    first_failures: dict[str, tuple[str, set[str]]] = {}  # by innermost location: the heading and the lines shown
    for body in iter_failure_bodies(lines):
        omitted.update(index for index in body if not lines[index].strip())
        frames = list(_iter_frames(lines, body))
        innermost = _omit_frame_lines(lines, frames, omitted)
        shown = [index for index in body if index not in omitted]
        texts = {lines[index] for index in shown}
        heading, first_texts = first_failures.setdefault(innermost, (lines[body.start - 1].strip("_ "), texts))
        repeated = [index for index in shown if lines[index] in first_texts and texts is not first_texts]
        is_same = len(repeated) == len(shown)
        if not is_same:
            repeated = [index for index in repeated if not _CAPTURED_HEADING.fullmatch(lines[index])]
        if any(_DIFF_LINE.match(line) for line in texts - first_texts):  # a part of a diff would mislead
            repeated = [index for index in repeated if not _DIFF_LINE.match(lines[index])]
        if len(repeated) >= MIN_REPEATED_LINES and (innermost or is_same):
            omitted.update(repeated)
            difference = "" if is_same else ", except for these lines"
            annotations[body.start - 1] = format_marker(f"the same failure as in {heading[:80]}{difference}")
    return omitted, annotations


def find_import_frames(lines: Sequence[str]) -> set[int]:
    """Return the indices of the frames of Python's import system, in any traceback."""
    indices = set()
    for index, line in enumerate(lines[:-1]):
        if _IMPORT_FRAME.fullmatch(line):
            indices.add(index)
            if lines[index + 1].startswith("    "):
                indices.add(index + 1)
    return indices


def _omit_frame_lines(lines: Sequence[str], frames: list[_Frame], omitted: set[int]) -> str:
    """Add source context and library frames to `omitted`. Return the line of the innermost frame that stays."""
    locations: list[str] = []
    for frame in frames:
        omitted.update(frame.hidden)
        location = lines[frame.shown[0]]
        is_python = not _OTHER_FRAME.fullmatch(location[:400])
        if frame.is_dependency:  # the location where Python raised the exception stays
            omitted.update(frame.shown[is_python and frame is frames[-1] :])
        if frame.shown[0] not in omitted:
            locations.insert(0 if is_python else len(locations), location)  # Python prints the innermost frame last
    return locations[0] if locations else ""


def iter_failure_bodies(lines: Sequence[str]) -> Iterator[range]:
    headings = {index for index, line in enumerate(lines) if _FAILURE_HEADING.fullmatch(line[:400])}
    ends = {index for index, line in enumerate(lines) if _SECTION_END.fullmatch(line[:400])}
    for start, end in pairwise(sorted({*headings, *ends, len(lines)})):
        if start in headings:
            yield range(start + 1, end)


def _iter_frames(lines: Sequence[str], body: range) -> Iterator[_Frame]:
    start = body.start  # of the lines that belong to no frame yet
    for index in body:
        line = lines[index]
        if _CAPTURED_HEADING.fullmatch(line):
            return
        if _OTHER_FRAME.fullmatch(line[:400]):
            yield _Frame([index], [], bool(_DEPENDENCY.search(line)))
        elif _PYTHON_FRAME.fullmatch(line):
            start = index + 1
            source_indentation = line[: len(line) - len(line.lstrip())] + "  "
            while start < body.stop and lines[start].startswith(source_indentation):
                start += 1
            yield _Frame(list(range(index, start)), [], bool(_DEPENDENCY.search(line)))
        elif _PYTEST_LOCATION.fullmatch(line):
            if frame := _parse_long_frame(lines, range(start, index + 1)):
                yield frame
            start = index + 1


def _parse_long_frame(lines: Sequence[str], indices: range) -> _Frame | None:
    """Parse pytest's long format: the arguments, the function up to the line marked `>`, errors, and the location."""
    if (marked := next((index for index in indices if lines[index].startswith(">")), None)) is None:
        return None
    is_dependency = bool(_DEPENDENCY.search(lines[indices[-1]]))
    before = range(indices.start, marked)
    hidden = [
        index
        for index in before
        if lines[index].startswith(("    ", "self = <")) or (is_dependency and " = " in lines[index][:80])
    ]
    return _Frame([indices[-1], marked], hidden, is_dependency)
