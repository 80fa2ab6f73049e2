"""Groups similar lines of an output by their columns, not by the meaning of their words."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from koda.context.index_runs import group_consecutive
from koda.text import compile_lazily

MIN_SIMILAR_LINES = 16  # lines; fewer are not worth a second call to see them
MIN_RUN = 8  # of a kind that is rare in the output as a whole
SAMPLE_SIZE = 300  # lines of a family, to find what its columns are like
COLUMNS = (*range(8), -1, -2, -3)
USUAL_VALUES = 4
NEARLY_ALL = 0.9
_DIGITS = compile_lazily(r"\d+")
_PADDING = compile_lazily(r"(?<=[\[(]) +")  # as in [  5%], where it would shift the columns
_MEASURE = compile_lazily(r"\d\.\d|\dm?s\b|^\(\d")  # a time or a size, unlike a status code, is expected to vary

Fields = list[str]


def mask_numbers(text: str) -> str:
    return _DIGITS.sub("0", text)


def group_similar_lines(lines: Sequence[str]) -> list[list[int]]:
    """Return the indices of each group of similar lines. A line that is unlike its neighbors is in no group."""
    rows = [_PADDING.sub("", line[:400]).split() for line in lines]
    kinds = [
        kind
        for family in _group_by_affix(rows)
        for kind in _group_by_columns(rows, family)
        if len(kind) >= MIN_SIMILAR_LINES
    ]
    commonest = max(map(len, kinds), default=0)
    clustered = (kind if 2 * len(kind) >= commonest else _filter_long_runs(kind) for kind in kinds)
    return [kind for kind in clustered if kind]


def _group_by_affix(rows: Sequence[Fields]) -> list[list[int]]:
    """Group `rows` by first field or last word, whichever is more common, and the rest by column count."""
    starts = [mask_numbers(row[0]) if row else "" for row in rows]
    ends = list(map(_get_last_word, rows))
    with_start = Counter(starts)
    with_end = Counter(filter(None, ends))
    families: dict[Hashable, list[int]] = defaultdict(list)
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if with_end[end] >= max(with_start[start] + 1, MIN_SIMILAR_LINES):
            families["end", end].append(index)
        elif start:
            families[start if with_start[start] >= MIN_SIMILAR_LINES else len(rows[index])].append(index)
    return [indices for indices in families.values() if len(indices) >= MIN_SIMILAR_LINES]


def _get_last_word(row: Fields) -> str:
    return next((field for field in reversed(row) if field.isalpha()), "")


def _group_by_columns(rows: Sequence[Fields], family: list[int]) -> list[list[int]]:
    """Split `family` by the columns in which most lines agree. A column in which all differ is ignored."""
    # Not every nth line: output often repeats in rounds of n.
    sample = [rows[index] for index in random.Random(0).sample(family, min(len(family), SAMPLE_SIZE))]
    length, agreeing = Counter(map(len, sample)).most_common(1)[0]
    is_regular = agreeing >= 0.8 * len(sample)
    exact, loose = [], []
    for column in range(min(length, 2 * len(COLUMNS))) if is_regular else COLUMNS:
        values = [_get_field(row, column) for row in sample]
        if _are_mostly_equal(values):
            exact.append(column)
        elif _are_mostly_equal([mask_numbers(value) for value in values]):
            loose.append(column)
    kinds: dict[Hashable, list[int]] = defaultdict(list)
    for index in family:
        row = rows[index]
        as_written = tuple([_get_field(row, column) for column in exact])
        shapes = mask_numbers(" ".join([_get_field(row, column) for column in loose]))
        kinds[len(row) if is_regular else 0, as_written, shapes].append(index)
    return list(kinds.values())


def _get_field(row: Fields, column: int) -> str:
    return row[column] if -len(row) <= column < len(row) else ""


def _are_mostly_equal(values: list[str]) -> bool:
    counts = Counter(values)
    usual = counts.most_common(USUAL_VALUES)
    if _MEASURE.search(usual[0][0]):
        return usual[0][1] >= NEARLY_ALL * len(values)
    has_few_values = len(counts) <= min(2 * USUAL_VALUES, len(values) // 4)
    return has_few_values or sum(times for _, times in usual) >= NEARLY_ALL * len(values)


def _filter_long_runs(indices: list[int]) -> list[int]:
    return [index for run in group_consecutive(indices) if len(run) >= MIN_RUN for index in run]
