"""Explains why `old` matches no span, or several."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest

from koda.errors import ToolError
from koda.text import find_closest_match, format_count, truncate_to_line

MATCHES_SHOWN = 5
MATCHES_COUNTED = 1000
MAX_DIFFERENCES_SHOWN = 3
MAX_LINE_CHARACTERS = 200
MAX_LINES_ALIGNED = 300  # of `old`
MAX_CANDIDATES = 20
MIN_SIMILARITY = 0.5
Mask = Callable[[str], str]  # redacts secrets, which must precede any truncation


class AlreadyAppliedError(ToolError):
    def __init__(self, text: str, offset: int) -> None:
        self.line = text.count("\n", 0, offset) + 1
        super().__init__(f"This edit is already applied: new is at line {self.line}. Nothing changed.")


def format_ambiguous_match(text: str, starts: Sequence[int], advice: str, mask: Mask) -> str:
    shown = []
    for start in starts[:MATCHES_SHOWN]:
        line_start = text.rfind("\n", 0, start) + 1
        line = mask(text[line_start:].partition("\n")[0])
        excerpt = truncate_to_line(line[max(min(start - line_start, len(line)) - 60, 0) :], 100)
        shown.append(f"line {text.count(chr(10), 0, start) + 1}: {excerpt}")
    count = f"{len(starts)} or more" if len(starts) == MATCHES_COUNTED else len(starts)
    return "\n".join([f"old matches {count} places. {advice}:", *shown])


def make_no_match_error(
    text: str, old: str, new: str, scope: tuple[int, int], new_offset: int | None, mask: Mask
) -> ToolError:
    """`new_offset` is where `new` occurs in `text`, if it does."""
    low, high = scope
    where = "the file" if high - low == len(text) else "that definition"
    lines = _number_lines(text[low:high], text.count("\n", 0, low) + 1)
    old_lines = [line for _, line in _number_lines(old, 1)][:MAX_LINES_ALIGNED]
    keys, old_keys = [_remove_whitespace(line) for _, line in lines], list(map(_remove_whitespace, old_lines))
    similarity, start = _find_best_alignment(keys, old_keys)
    if new_offset is not None:
        new_keys = [_remove_whitespace(line) for _, line in _number_lines(new, 1)]
        if _is_applied(old_keys, new_keys, keys[start : start + len(old_keys)] if similarity else [], similarity):
            return AlreadyAppliedError(text, new_offset)
    differences = _list_differences(lines, keys, old_lines, old_keys, start, mask) if similarity else []
    if not differences:
        return ToolError(f"old is not in {where}. Read the file, and copy old from it exactly.")
    if (omitted_count := len(differences) - MAX_DIFFERENCES_SHOWN) > 0:
        differences[MAX_DIFFERENCES_SHOWN:] = [f"That leaves {format_count(omitted_count, 'difference')}."]
    title = f"old is not in {where}. The closest text starts at line {lines[start][0]}."
    return ToolError("\n".join([title, *differences]))


def _is_applied(old_keys: list[str], new_keys: list[str], closest_keys: list[str], best_similarity: float) -> bool:
    """A short `new` may occur by chance, so it must resemble `old` as closely as any other text does."""
    leftovers = [key for key in closest_keys if not any(new_key in key for new_key in new_keys if len(new_key) > 3)]
    if any(find_closest_match(key, leftovers, 0.8) for key in old_keys if key not in new_keys and len(key) > 3):
        return False  # a line that the edit removes is still there, in a slightly different form
    added = "".join(key for key in new_keys if key not in old_keys)
    return len(added) > MAX_LINE_CHARACTERS // 2 or _measure_similarity(old_keys, new_keys) >= best_similarity * 0.9


def _number_lines(text: str, first_number: int) -> list[tuple[int, str]]:
    numbered = enumerate(text.split("\n"), first_number)
    return [(number, line.removesuffix("\r")) for number, line in numbered if line.strip()]


def _remove_whitespace(line: str) -> str:
    return "".join(line.split())


def _measure_similarity(left: list[str], right: list[str]) -> float:
    left, right = (re.findall(r"\w{1,3}|\W", "\n".join(keys)[:1500]) for keys in (left, right))
    return SequenceMatcher(None, left, right, autojunk=False).ratio()


def _find_best_alignment(keys: list[str], old_keys: list[str]) -> tuple[float, int]:
    """Return the similarity of the window of `keys` that is most like `old_keys`, or 0, and the window's start."""
    if not old_keys:
        return 0, 0
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    votes: dict[int, float] = defaultdict(float)
    for old_index, key in enumerate(old_keys):
        for index in (occurrences := indices.get(key, []))[:1000]:
            votes[max(index - old_index, 0)] += len(key) / len(occurrences)  # a long, rare line is better evidence
    starts = sorted(votes, key=lambda start: -votes[start])[: MAX_CANDIDATES // 4]
    probe_index, probe = max(enumerate(old_keys), key=lambda pair: (pair[1] not in indices, len(pair[1])))
    terms = set(re.findall(r"\w+", probe))
    likely = sorted(indices, key=lambda key: (-len(terms.intersection(re.findall(r"\w+", key[:1000]))), key))[:200]
    by_prefix = {key[:MAX_LINE_CHARACTERS]: key for key in likely}
    if close := find_closest_match(probe[:MAX_LINE_CHARACTERS], by_prefix, 0.4):
        starts += (max(index - probe_index, 0) for index in indices[by_prefix[close]][:MAX_CANDIDATES])
    scores = {start: _measure_similarity(old_keys, keys[start : start + len(old_keys)]) for start in set(starts)}
    best = max(sorted(scores), key=scores.__getitem__, default=0)
    return (scores[best], best) if scores and scores[best] >= MIN_SIMILARITY else (0, 0)


def _list_differences(
    lines: list[tuple[int, str]], keys: list[str], old_lines: list[str], old_keys: list[str], start: int, mask: Mask
) -> list[str]:
    low = max(start - MAX_DIFFERENCES_SHOWN, 0)  # `start` is off by the lines that `old` omits
    window = keys[low : start + 2 * len(old_keys) + MAX_DIFFERENCES_SHOWN]
    if len(old_keys) == 1 or not set(old_keys) & set(window):
        low, window = start, keys[start : start + len(old_keys)]
    opcodes = SequenceMatcher(None, old_keys, window, autojunk=False).get_opcodes()
    differences = []
    for kind, old_start, old_end, file_start, file_end in opcodes:
        if old_start == 0:  # the window's margins are not differences
            file_start = max(file_start, file_end - old_end)
        if old_end == len(old_keys):
            file_end = min(file_end, file_start + old_end - old_start)
        pairs = zip_longest(range(old_start, old_end), range(low + file_start, low + file_end))
        for old_index, index in pairs if kind != "equal" else ():
            if index is None:
                differences.append(f"The file lacks this line of old: {_clip_line(mask(old_lines[old_index]))}")
                continue
            number, line = lines[index]
            if old_index is None:
                differences.append(f"old lacks line {number}: {_clip_line(mask(line))}")
            elif not _is_partial_line(old_keys, old_index, keys[index]):
                line, old_line = mask(line).strip(), mask(old_lines[old_index]).strip()
                column = sum(takewhile(bool, map(str.__eq__, line, old_line)))
                differences.append(
                    f"Line {number} is: {_clip_line(line, column)}\nbut old has: {_clip_line(old_line, column)}"
                )
    return differences


def _is_partial_line(old_keys: list[str], old_index: int, key: str) -> bool:
    """`old` may start and end inside a line."""
    old_key = old_keys[old_index]
    is_first, is_last = old_index == 0, old_index == len(old_keys) - 1
    return (is_first and key.endswith(old_key)) or (is_last and key.startswith(old_key))


def _clip_line(line: str, column: int = 0) -> str:
    """Return the part of `line` around `column`."""
    line = line.strip()
    start = max(column - MAX_LINE_CHARACTERS // 2, 0) if len(line) > MAX_LINE_CHARACTERS else 0
    end = start + MAX_LINE_CHARACTERS
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
