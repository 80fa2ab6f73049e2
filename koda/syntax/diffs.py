"""Unified diffs whose cost follows the size of the change, not of the file."""

import re
from collections.abc import Iterable
from itertools import takewhile

from koda.syntax.file_text import decode_file
from koda.text import replace_surrogates

CONTEXT_LINES = 2
MAX_LINES_COMPARED = 4000  # difflib is quadratic at worst


def split_lines(text: str) -> list[str]:
    """Split `text`, keeping the line endings. Unlike in `splitlines`, a form feed or U+2028 does not end a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def count_common_lines(old: Iterable[str], new: Iterable[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def format_unified_diff(name: str, before: bytes | None, after: bytes | None) -> str:
    """Compare the files as the model sees them, or as plain UTF-8 if the change lies in what that leaves out."""
    if before == after:
        return ""
    old, new = (None if data is None else decode_file(name, data) or "" for data in (before, after))
    if old == new:
        old, new = (None if data is None else data.decode("utf-8-sig", "replace") for data in (before, after))
    return format_text_diff(name, old, new)


def format_text_diff(name: str, before: str | None, after: str | None) -> str:
    from difflib import unified_diff

    old, new = (split_lines(replace_surrogates(text or "")) for text in (before, after))
    start = max(count_common_lines(old, new) - CONTEXT_LINES, 0)
    end = max(count_common_lines(reversed(old[start:]), reversed(new[start:])) - CONTEXT_LINES, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > MAX_LINES_COMPARED:
        body = [f"@@ -1,{len(old)} +1,{len(new)} @@\n", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        body = list(unified_diff(old, new, n=CONTEXT_LINES))[2:]
    lines = [f"--- {'/dev/null' if before is None else name}", f"+++ {'/dev/null' if after is None else name}"]
    for line in body:
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        lines.append(line.removesuffix("\n").removesuffix("\r"))
    return "\n".join(lines)
