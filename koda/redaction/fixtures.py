"""Tells the made-up passwords inside tests from secrets. The model needs them to write similar tests."""

import re
from bisect import bisect_right
from functools import lru_cache

from koda.text import compile_lazily

MIN_STRONG_LENGTH = 10

_TEST_HEADER = compile_lazily(
    r"""(?:.*\s)?(?:def|func|fn|function|void|class|mod|module|Task)\s+\w*(?:[Tt]est|TEST|Spec)\w*.*"""
    r"""|(?:RSpec\.)?(?:it|test|describe|context|TEST(?:_[FP])?)(?:\.\w+)?(?:\(| ["'A-Z]).*"""
)


def is_test_fixture(text: str, start: int, value: str) -> bool:
    """Return whether the password `value` at offset `start` of `text` is weak, and inside a test definition."""
    is_strong = len(value) >= MIN_STRONG_LENGTH and all(re.search(kind, value) for kind in ("[A-Z]", "[a-z]", r"\d"))
    is_token = bool(re.fullmatch(r"[\da-f]{20,}", value))
    if is_token or (is_strong and not re.search(r"(?i)pass|secret|%[\dA-F]{2}", value)):
        return False
    return is_inside_test(text, start)


def is_inside_test(text: str, start: int) -> bool:
    """Return whether a line that encloses offset `start` by indentation defines a test."""
    return bisect_right(_find_test_boundaries(text), start) % 2 == 1


@lru_cache(maxsize=1)  # one text may have thousands of candidates
def _find_test_boundaries(text: str) -> list[int]:
    """Return the offsets at which the bodies of the outermost test definitions start and end, alternately."""
    boundaries = []
    test_indentation = None
    offset = 0
    for line in text.split("\n"):
        code = line.lstrip()
        if code[:1] not in ("", "{", ")"):  # these may continue a header
            indentation = len(line) - len(code)
            if test_indentation is not None and indentation <= test_indentation:
                boundaries.append(offset)
                test_indentation = None
            if test_indentation is None and _TEST_HEADER.fullmatch(code[:200].rstrip()):
                boundaries.append(offset + len(line))
                test_indentation = indentation
        offset += len(line) + 1
    return boundaries
