"""Finds the spans that an edit targets, and changes nothing else. Text may contain surrogate-escaped bytes."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

from koda.editing.indentation import TOKEN, includes_indent, reindent_replacement, restore_missing_indent
from koda.editing.mismatches import (
    MATCHES_COUNTED,
    MATCHES_SHOWN,
    AlreadyAppliedError,
    Mask,
    format_ambiguous_match,
    make_no_match_error,
)
from koda.errors import ToolError
from koda.syntax.diffs import split_lines
from koda.text import compile_lazily, format_count, replace_surrogates, truncate_to_line

_INVALID_BYTE = compile_lazily("[\udc80-\udcff\ufffd]")
_WORD_END = compile_lazily(r"\w{1,80}\Z")
_WORD_START = compile_lazily(r"\w{1,80}")
Span = tuple[int, int]


class EditResult(NamedTuple):
    text: str
    annotations: tuple[str, ...] = ()  # sentences for the model


class MatchOptions(NamedTuple):
    marker_spans: Sequence[Span] = ()  # in order; a match can neither start nor end inside one
    mask: Mask = str  # for the lines that an error quotes


PLAIN_MATCHING = MatchOptions()


def apply_edit(
    text: str,
    old: str,
    new: str,
    everywhere: bool = False,
    within: Span | None = None,
    options: MatchOptions = PLAIN_MATCHING,
) -> EditResult:
    shown = replace_surrogates(text)
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    low, high = within or (0, len(text))

    def find_in_scope(find_spans: Callable[[str, str, bool], list[Span]], needle: str) -> list[Span]:
        spans = ((low + start, low + end) for start, end in find_spans(shown[low:high], needle, everywhere))
        return [span for span in spans if not _splits_marker(span, options.marker_spans)]

    exact_spans = find_in_scope(find_exact_spans, old)
    if not (spans := exact_spans or find_in_scope(_find_loose_spans, old)):
        new_offset = next((start for start, _ in find_in_scope(_find_loose_spans, new)), None)
        raise make_no_match_error(shown, old, new, (low, high), new_offset, options.mask)
    if len(spans) > 1 and not everywhere:
        advice = "Give more of the text, so that it matches one, or all=true to change them all"
        raise ToolError(format_ambiguous_match(shown, [start for start, _ in spans], advice, options.mask))
    if exact_spans and all(_is_inserted(shown, span, old, new) for span in spans):
        raise AlreadyAppliedError(shown, spans[0][0])
    fit_match = _fit_exact_match if exact_spans else _fit_loose_match
    after = splice_text(text, (fit_match(shown, span, old, new) for span in spans))
    return EditResult(after, _summarize_replacements(shown, spans, options.mask) if everywhere else ())


def find_first_offset(text: str, needle: str) -> int | None:
    """Return where `needle` first occurs in `text`, apart from whitespace."""
    return next((start for start, _ in _find_loose_spans(text, needle, everywhere=False)), None)


def insert_lines(text: str, line_number: int, new: str) -> EditResult:
    """Insert `new` as whole lines after line `line_number`, which is 0 for the start of `text`."""
    lines = split_lines(text)
    if line_number > len(lines):
        raise ToolError(f"insert_line is {line_number}, but the file has only {format_count(len(lines), 'line')}.")
    offset = sum(map(len, lines[:line_number]))
    block = new.replace("\r\n", "\n").removesuffix("\n")
    block = f"{block}\n" if text[offset - 1 : offset] in ("", "\n") or not offset else f"\n{block}"
    return EditResult(splice_text(text, [(offset, offset, block)]))


def _splits_marker(span: Span, marker_spans: Sequence[Span]) -> bool:
    indices = (bisect_left(marker_spans, (offset, 0)) - 1 for offset in span)
    return any(index >= 0 and offset < marker_spans[index][1] for index, offset in zip(indices, span, strict=True))


def _is_inserted(text: str, span: Span, old: str, new: str) -> bool:
    """Return whether `new` adds lines around `old` that already surround `span`, as when a call is repeated."""
    prefix, separator, suffix = new.partition(old)
    if not separator or "\n" not in prefix + suffix or not _WORD_START.search(prefix + suffix):
        return False
    start, end = span
    before = text[max(start - 2 * len(prefix) - 1, 0) : start].replace("\r\n", "\n")
    after = text[end : end + 2 * len(suffix) + 2].replace("\r\n", "\n")
    starts_line = not prefix or before.removesuffix(prefix).rstrip(" \t")[-1:] in ("", "\n")
    ends_line = suffix[-1:] in ("", "\n") or after.removeprefix(suffix)[:1] in ("", "\n")
    return before.endswith(prefix) and after.startswith(suffix) and starts_line and ends_line


def find_exact_spans(text: str, old: str, everywhere: bool = False) -> list[Span]:
    lines = old.replace("\r\n", "\n").split("\n")
    return _find_spans(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, lines)), text, everywhere)


def _find_spans(pattern: str, text: str, everywhere: bool) -> list[Span]:
    if everywhere:
        return [match.span() for match in re.finditer(pattern, text)]
    overlapping = re.finditer(f"(?=({pattern}))", text)
    return [match.span(1) for match in islice(overlapping, MATCHES_COUNTED)]


def splice_text(text: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """Return `text` with each (start, end, replacement) of `changes` applied, in order."""
    parts, done = [], 0
    for start, end, new in changes:
        line_ending = _detect_line_ending(text, start) if "\n" in new else "\n"
        parts += [text[done:start], _preserve_original_bytes(text[start:end], new, line_ending)]
        done = end
    return "".join([*parts, text[done:]])


def _detect_line_ending(text: str, offset: int) -> str:
    near = text.find("\n", offset)
    if near < 0:
        near = text.rfind("\n")
    return "\r\n" if near > 0 and text[near - 1] == "\r" else "\n"


def _get_indent_before(text: str, offset: int) -> str:
    """Return the indentation before `offset`, or an empty string if other text precedes it on the line."""
    start = offset
    while start and text[start - 1] in " \t":
        start -= 1
    return text[start:offset] if not start or text[start - 1] == "\n" else ""


def _fit_exact_match(text: str, span: Span, old: str, new: str) -> tuple[int, int, str]:
    missing = _get_indent_before(text, span[0])
    if missing and includes_indent(missing, old, new):
        return span[0] - len(missing), span[1], new
    return *span, restore_missing_indent(missing, old, new) if missing and not old.startswith("\n") else new


def _fit_loose_match(text: str, span: Span, old: str, new: str) -> tuple[int, int, str]:
    start, end = span[0] - len(_get_indent_before(text, span[0])), span[1]
    new = reindent_replacement(text[start:end].replace("\r\n", "\n"), old, new)
    removes_lines = not new and old.endswith("\n") and text[start - 1 : start] in ("", "\n")
    if removes_lines and (rest := re.compile(r"[ \t]*\r?\n").match(text, end)):
        end += rest.end() - rest.start()
    return start, end, new


def _summarize_replacements(text: str, spans: list[Span], mask: Mask) -> tuple[str, ...]:
    """Report the number of replacements, and those inside longer names, which the model may not have intended."""
    longer = []
    for start, end in spans:
        left = _WORD_END.search(text[max(start - 30, 0) : start]) if _WORD_START.match(text[start]) else None
        right = _WORD_START.match(text, end) if _WORD_START.match(text[end - 1]) else None
        if left or right:
            longer.append(text[start - len(left[0]) if left else start : right.end() if right else end])
    summary = f"Replaced {format_count(len(spans), 'match', 'matches')}"
    if not longer:
        return (f"{summary}.",)
    masked = mask(text)  # a word may be part of a secret
    words = islice((word for word in list(dict.fromkeys(longer))[:MATCHES_COUNTED] if word in masked), MATCHES_SHOWN)
    examples = ", ".join(truncate_to_line(word, 40) for word in words)
    return (f"{summary}, {len(longer):,} of them inside longer names: {examples}".removesuffix(": ") + ".",)


def _find_loose_spans(text: str, old: str, everywhere: bool) -> list[Span]:
    """Return the spans that differ from `old` only in the whitespace between tokens."""
    if not (tokens := TOKEN.findall(old)):
        return []
    parts = [rf"\b{token}\b" if _WORD_START.match(token) else re.escape(token) for token in tokens]
    return _find_spans(r"\s*+".join(parts), text, everywhere)


def _preserve_original_bytes(original: str, new: str, line_ending: str) -> str:
    """Keep the line endings and invalid bytes of unchanged lines. New lines get their neighbors' line ending."""
    if "\n" not in original and "\n" not in new:
        return _restore_invalid_bytes(new, _INVALID_BYTE.findall(original), original)
    before, after = split_lines(original), split_lines(new)
    matcher = SequenceMatcher(None, [replace_surrogates(line).replace("\r\n", "\n") for line in before], after)
    parts = []
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind == "equal":
            parts += before[start:end]
            continue
        block = ""
        for step, line in enumerate(after[new_start:new_end]):
            neighbour = before[max(min(start + step, end - 1), 0)] if before else ""
            own = "\r\n" if neighbour.endswith("\r\n") else "\n" if neighbour.endswith("\n") else line_ending
            block += line.replace("\n", own)
        parts.append(_restore_invalid_bytes(block, _INVALID_BYTE.findall("".join(before[start:end])), original))
    return "".join(parts)


def _restore_invalid_bytes(block: str, invalid_bytes: list[str], original: str) -> str:
    if "\ufffd" not in block or replace_surrogates(original) == original:
        return block
    if block.count("\ufffd") != len(invalid_bytes):
        raise ToolError("The file has bytes that are not UTF-8, shown as \ufffd. Leave them out of old and new.")
    remaining = iter(invalid_bytes)
    return re.sub("\ufffd", lambda _: next(remaining), block)
