"""Small text rules that several layers share."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, cast


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)
        return value


def compile_lazily(source: str, flags: int = 0) -> re.Pattern[str]:
    """Compile `source` on first use, which saves a sixth of the start-up time. `re`'s functions reject the result."""
    return cast(re.Pattern[str], _LazyPattern(source, flags))


MARKER = compile_lazily(r"\[koda: [^\n]*")
_ESCAPES = compile_lazily(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# C0 and C1 controls, line separators, direction overrides and lone surrogates.
_CONTROLS = compile_lazily("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATES = compile_lazily("[\ud800-\udfff]")


def format_marker(text: str) -> str:
    """koda's annotations inside other text have this one form, so that a copy can be recognized."""
    return f"[koda: {text}]"


def printable(text: str) -> str:
    """Spell out control codes, so that they can neither act on a terminal nor hide anything."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def strip_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def replace_surrogates(text: str) -> str:
    """No encoder or tokenizer accepts lone surrogates, which come from invalid bytes in a name or a reply."""
    return _SURROGATES.sub("\ufffd", text)


def truncate_to_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def format_count(number: int, noun: str, plural_noun: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural_noun or noun + 's'}"


def format_list(items: Sequence[str], max_count: int = 12, separator: str = ", ") -> str:
    """Join the first `max_count` items and count the rest, as in "a, b and 3 more"."""
    text = replace_surrogates(separator.join(items[:max_count]))
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"


def find_closest_match(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(known), 1, cutoff)), None)


def format_suggestion(word: str, known: Iterable[str]) -> str:
    return f" Did you mean {close}?" if (close := find_closest_match(word, known)) else ""


def extract_words(text: str) -> set[str]:
    """Return the words by which two texts are judged to share a topic."""
    return set(re.findall(r"\w{4,}", text.casefold()))
