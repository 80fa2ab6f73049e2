"""Text operations that the parsers share."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from textwrap import dedent
from typing import Any

from koda.testing.report import CaseResult, Outcome
from koda.text import compile_lazily

_COUNT = compile_lazily(r"(\d+) ([a-z]+)")
_LOCATION = compile_lazily(
    r"""File\ "([^"\n]+)",\ line\ (\d+)
      | (?:^|[\s(\['"])(?:file://)?([\w./@+~-]+\.[A-Za-z]{1,6})(?::line\ |:\[?|(?<=s)\((?=\d+,\d+\):))(\d+)""",
    re.MULTILINE | re.VERBOSE,
)
_DEPENDENCY_PATH = compile_lazily(r"(site|dist)-packages/|node_modules/|/lib/python\d|^<|^/usr/|/rustc/|vendor/|/gems/")

_DEPENDENCY_FRAME = compile_lazily(
    r"^[ \t]+at (?:.*(?:node_modules/|node:|<anonymous>\)$|/rustc/)"
    r"|(?:java\.base/|org\.(?:junit|gradle|apache\.maven)\.)).*\n?",
    re.MULTILINE,
)


def split_runs(summary: re.Pattern[str], output: str) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Yield the text before each match of `summary` with that match, then the remaining text with None."""
    start = 0
    for match in summary.finditer(output):
        yield output[start : match.start()], match
        start = match.end()
    yield output[start:], None


def split_sections(heading: re.Pattern[str], text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each match of `heading` with the text up to the next one."""
    matches = list(heading.finditer(text))
    ends = [*(match.start() for match in matches[1:]), len(text)]
    for match, end in zip(matches, ends, strict=False):
        yield match, text[match.end() : end].strip("\n")


def parse_counts(summary: str) -> Counter[str]:
    """Parse a `summary` such as "2 passed, 1 failed"."""
    counts: Counter[str] = Counter()
    for number, word in _COUNT.findall(summary):
        counts[word] += int(number)
    return counts


def get_first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def build_failure(
    name: str, details: str, message: str = "", outcome: Outcome = "failed", is_innermost_last: bool = False
) -> CaseResult:
    """Build a result located at the innermost frame of `details` that is outside the dependencies."""
    details = dedent(_DEPENDENCY_FRAME.sub("", details)).strip("\n")
    frames = [(match[1] or match[3], int(match[2] or match[4])) for match in _LOCATION.finditer(details)]
    own_frames = [frame for frame in frames if not _DEPENDENCY_PATH.search(frame[0])] or [("", 0)]
    path, line = own_frames[-1 if is_innermost_last else 0]
    return CaseResult(name, outcome, (message or get_first_line(details)).strip(), path, line, details.rstrip())


def find_json_objects(start: re.Pattern[str], output: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON object that begins at each match of `start`, unless it is truncated."""
    for match in start.finditer(output):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(output, match.start())[0]
