"""Grouping of consecutive indices."""

from collections.abc import Iterable, Iterator
from itertools import groupby


def group_consecutive(indices: Iterable[int]) -> Iterator[list[int]]:
    for _, pairs in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        yield [index for _, index in pairs]
