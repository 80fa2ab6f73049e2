"""Splits a text that exceeds the context window at natural boundaries."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from koda.context.budget import TokenCountFunction
from koda.context.truncation import find_max_fitting_length, fits_token_limit
from koda.text import compile_lazily

MIN_CHUNK_FILL = 0.6  # a chunk is not shortened below this fraction to reach a better boundary
_FILE = compile_lazily(r"^diff --git .*|^(?:Index: |==> ).*|^--- .*\n(?=\+\+\+ )", re.MULTILINE)
_FILE_NAME = compile_lazily(r"^\+\+\+ (?:b/)?([^\t\n]+)", re.MULTILINE)
_HUNK = compile_lazily(r"^@@ ", re.MULTILINE)
_AFTER_BLANK = compile_lazily(r"^[+ -]?[ \t]*\n(?=([+-]?[ \t]*)[^\s+-])", re.MULTILINE)


class Chunk(NamedTuple):
    text: str
    first: int  # lines
    last: int
    diff_file: str  # the file of a diff in which the chunk starts


def split_into_chunks(text: str, tokens: int, count: TokenCountFunction, first_line: int = 1) -> Iterator[Chunk]:
    """Yield chunks of at most `tokens` tokens whose concatenation is `text`."""
    start = 0
    diff_file = ""
    while start < len(text):
        chunk = _take_chunk(text, start, tokens, count)
        last = first_line + chunk.count("\n", 0, len(chunk) - 1)
        yield Chunk(chunk, first_line, last, "" if _FILE.match(chunk) else diff_file)
        if names := _FILE_NAME.findall(chunk):
            diff_file = names[-1]
        first_line += chunk.count("\n")
        start += len(chunk)


def _take_chunk(text: str, start: int, tokens: int, count: TokenCountFunction) -> str:
    rest = len(text) - start
    characters = find_max_fitting_length(lambda length: text[start : start + length], rest, tokens, count) or 1
    chunk = text[start : start + characters]
    if characters == rest:
        return chunk
    shorter = chunk[: _find_split_offset(chunk)]
    return shorter if fits_token_limit(shorter, tokens, count) else chunk


def _find_split_offset(chunk: str) -> int:
    """End `chunk` before a file, else a hunk, else the outermost definition or paragraph, else a line."""
    earliest = int(len(chunk) * MIN_CHUNK_FILL)
    if files := [match.start() for match in _FILE.finditer(chunk, earliest)]:
        with_header = [start for start in files if not chunk.startswith("--- ", start)]
        return (with_header or files)[-1]
    if hunks := [match.start() for match in _HUNK.finditer(chunk, earliest)]:
        return hunks[-1]
    if blanks := list(_AFTER_BLANK.finditer(chunk, earliest)):
        return min(reversed(blanks), key=lambda match: len(match[1])).end()
    return chunk.rfind("\n", earliest) + 1 or len(chunk)
