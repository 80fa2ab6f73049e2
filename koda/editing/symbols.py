"""Resolves the `symbol` argument of the file tools."""

from collections.abc import Sequence
from itertools import pairwise

from koda.errors import ToolError
from koda.syntax.grammars import MAX_PARSED_BYTES
from koda.syntax.outline import Definition, encode_text, filter_by_symbol, find_definitions, has_outline
from koda.text import find_closest_match, format_list

MAX_LISTED = 12


def find_symbol(name: str, text: str, symbol: str) -> list[Definition]:
    """Return the definitions of `symbol` in `text`. Raise ToolError if there is none."""
    if not has_outline(name) or len(text) > MAX_PARSED_BYTES:
        raise ToolError(f"koda cannot find definitions in {name}, so leave out symbol. search finds a name in it.")
    all_definitions = find_definitions(name, text)
    if matches := filter_by_symbol(symbol, all_definitions):
        return [definition for definition in matches if definition.kind != "declaration"] or matches
    names = list(dict.fromkeys(definition.name for definition in all_definitions))
    by_own_name = {definition.own_name: definition.name for definition in all_definitions}
    if len(names) <= MAX_LISTED:
        advice = f"It defines {', '.join(names) or 'nothing'}."
    elif close := find_closest_match(symbol.rpartition(".")[2][:200], by_own_name):
        advice = f"Did you mean {by_own_name[close]}?"
    else:
        advice = "search finds where it is defined."
    raise ToolError(f"There is no definition of {symbol} in {name}. {advice}")


def are_adjacent(text: str, matches: Sequence[Definition]) -> bool:
    source = encode_text(text)
    return not any(source[above.span.end : below.span.comments].strip() for above, below in pairwise(matches))


def format_definitions(matches: Sequence[Definition]) -> str:
    return format_list([f"{definition.name} (lines {definition.lines})" for definition in matches], MAX_LISTED)
