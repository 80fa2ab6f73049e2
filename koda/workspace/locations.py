"""A path with a line range or a symbol, as users, tracebacks and other tools write it."""

from typing import NamedTuple

from koda.text import compile_lazily

MAX_PATH_LENGTH = 1000
_PART = compile_lazily(
    r"(?P<path>.+?)(?:(?::L?|#L)(?P<first>\d{1,9})(?:[-–]L?(?P<last>\d{1,9})|:\d+)?:?|::?(?P<symbol>[^\W\d][\w.:]*))"
)


class Location(NamedTuple):
    path: str
    first: int = 0  # 0 where no line is given
    last: int = 0
    symbol: str = ""


def parse_location(text: str) -> Location:
    """Parse `a.py:12`, `a.py:12:4`, `a.py:12-30`, `a.py#L12-L30` or `a.py::Class.method`."""
    if len(text) > MAX_PATH_LENGTH or not (match := _PART.fullmatch(text)):
        return Location(text)
    return Location(match["path"], int(match["first"] or 0), int(match["last"] or 0), match["symbol"] or "")
