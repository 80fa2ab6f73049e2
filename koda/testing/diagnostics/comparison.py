"""Compares the diagnostics from before and after a change."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from koda.text import format_list, truncate_to_line

MAX_LISTED_DIAGNOSTICS = 6
MAX_MESSAGE_LENGTH = 200


class Diagnostic(NamedTuple):
    path: str
    line: int
    message: str


def find_new_diagnostics(baseline: Iterable[Diagnostic], current: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Return the diagnostics of `current` that `baseline` lacks. Line numbers are ignored, since edits shift them."""
    baseline = list(baseline)
    surplus = Counter((item.path, item.message) for item in current)
    surplus.subtract((item.path, item.message) for item in baseline)
    unmoved = set(baseline)
    new_diagnostics = []
    for item in sorted(current, key=unmoved.__contains__):  # of equal messages, one on another line is the new one
        if surplus[item.path, item.message] > 0:
            surplus[item.path, item.message] -= 1
            new_diagnostics.append(item)
    return sorted(new_diagnostics)


def format_diagnostics(
    diagnostics: Sequence[Diagnostic], max_count: int = MAX_LISTED_DIAGNOSTICS, separator: str = "; "
) -> str:
    entries = [
        f"{item.path}{f':{item.line}' if item.line else ''}: {truncate_to_line(item.message, MAX_MESSAGE_LENGTH)}"
        for item in diagnostics
    ]
    return format_list(entries, max_count, separator)
