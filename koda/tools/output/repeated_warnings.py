"""Finds compiler or linter warnings that repeat one message for different locations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from koda.text import compile_lazily, format_marker

MIN_REPEATS = 4
MAX_LOCATION_CHARACTERS = 300  # characters
MAX_DETAIL_LINES = 30  # lines
_LOCATION = compile_lazily(r"^\s*(?:--> )?([^\s:(]+)[:(](\d+)(?:[:,]\d+)?\)?(?::|$)")
_WARNING = compile_lazily(r"\s*(\w*[Ww]arning\b|[A-Z]{1,4}\d{3,4}\b)")
_DETAIL = compile_lazily(r"\s+\S|\d+ +\||\S+: note: |(note|help): |$")  # the source line, the caret and advice
_VARIABLE_PARTS = compile_lazily(r"""\b\d+|[`'"‘][^`'"’]*[`'"’]""")


class Block(NamedTuple):
    file: str
    line: str
    rows: range


class Repeats(NamedTuple):
    first: Block
    others: list[Block]

    def format_summary(self) -> str:
        locations: list[str] = []
        remaining_characters = MAX_LOCATION_CHARACTERS
        for block in self.others:
            is_same_file = bool(locations) and block.file == self.others[len(locations) - 1].file
            location = block.line if is_same_file else f"{block.file}:{block.line}"
            remaining_characters -= len(location) + 1
            if remaining_characters < 0:
                locations.append("…")
                break
            locations.append(location)
        return format_marker(f"{len(self.others)} more warnings like this, at {','.join(locations)}")


def find_repeated_warnings(lines: Sequence[str]) -> list[Repeats]:
    kinds: dict[str, list[Block]] = defaultdict(list)
    for kind, block in _iter_warnings(lines):
        kinds[kind].append(block)
    return [Repeats(blocks[0], blocks[1:]) for blocks in kinds.values() if len(blocks) >= MIN_REPEATS]


def _iter_warnings(lines: Sequence[str]) -> Iterator[tuple[str, Block]]:
    """Yield each warning. Its location precedes the message, or is alone on the next line."""
    for index, line in enumerate(lines):
        location = _LOCATION.match(line[:400])
        message = line[location.end() :] if location else line
        if not _WARNING.match(message):
            continue
        if not location and index + 1 < len(lines):
            location = _LOCATION.fullmatch(lines[index + 1])
        if not location:
            continue
        has_heading = index > 0 and lines[index - 1].startswith(f"{location[1]}: ") and lines[index - 1].endswith(":")
        rows = range(index - 1 if has_heading else index, _find_detail_end(lines, index))
        yield _VARIABLE_PARTS.sub("", message), Block(location[1], location[2], rows)


def _find_detail_end(lines: Sequence[str], index: int) -> int:
    end = index + 1
    while end < min(len(lines), index + MAX_DETAIL_LINES) and _DETAIL.match(lines[end]):
        is_another_message = _LOCATION.match(lines[end]) and lines[end][0].isspace() and "-->" not in lines[end]
        if is_another_message:
            break
        end += 1
        if not lines[end - 1]:
            break
    return end
