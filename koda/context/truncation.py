"""Shortening a text to a number of tokens."""

from collections.abc import Callable

from koda.context.budget import TokenCountFunction
from koda.text import format_marker

CHARACTERS_PER_TOKEN = 8  # more than real text has: a longer text need not be counted to know that it is too long


def fits_token_limit(text: str, limit: int, count: TokenCountFunction) -> bool:
    return count_tokens_up_to(text, limit, count) <= limit


def count_tokens_up_to(text: str, limit: int, count: TokenCountFunction) -> int:
    """Return the token count of `text`, or `limit + 1` without counting if it is clearly longer."""
    return count(text) if len(text) <= limit * CHARACTERS_PER_TOKEN else limit + 1


def find_max_fitting_length(
    render: Callable[[int], str], characters: int, limit: int, count: TokenCountFunction
) -> int:
    """Return about the most characters that `render` fits in `limit`, in few steps: `count` may be a request."""
    characters = max(0, min(characters, limit * CHARACTERS_PER_TOKEN))
    while characters and (tokens := count(render(characters))) > limit:
        characters = max(0, int(characters * limit / tokens * 0.97))
    return characters


def take_head(text: str, characters: int) -> str:
    """Return the first `characters` of `text`, in whole lines unless that would lose most of them."""
    if len(text) <= characters:
        return text
    end = text.rfind("\n", 0, characters + 1)
    return text[: end if end > characters // 2 else characters]


def take_tail(text: str, characters: int) -> str:
    part = text[max(0, len(text) - characters) :]
    start = part.find("\n")
    return part[start + 1 :] if 0 <= start < characters // 2 else part


def truncate_middle(text: str, limit: int, count: TokenCountFunction, format_hint: Callable[[int], str]) -> str:
    """`format_hint` gets the number of the first truncated line, and says how to read it."""
    return text if fits_token_limit(text, limit, count) else keep_head_and_tail(text, limit, count, format_hint)[0]


def keep_head_and_tail(
    text: str, limit: int, count: TokenCountFunction, format_hint: Callable[[int], str]
) -> tuple[str, int, int]:
    """Truncate a `text` over `limit`. Return it with the numbers of the first and last truncated line."""
    lines = text.count("\n") + 1

    def truncate_to(characters: int) -> tuple[str, int, int]:
        start = take_head(text, characters * 3 // 5)
        end = take_tail(text, characters * 2 // 5)
        first = count_complete_lines(start, text) + 1
        last = max(first, lines - len(end.splitlines()))
        shown = "\n".join(
            filter(None, (start, format_marker(f"{last - first + 1} lines cut; {format_hint(first)}"), end))
        )
        return shown, first, last

    return truncate_to(find_max_fitting_length(lambda characters: truncate_to(characters)[0], len(text), limit, count))


def count_complete_lines(start: str, text: str) -> int:
    """Return how many complete lines of `text` its prefix `start` contains."""
    return (text[: len(start) + 1] if start else "").count("\n")
