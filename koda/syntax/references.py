"""Finds the uses of a name in a parse tree, which excludes comments and strings."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from koda.syntax.grammars import Grammar, parse_source

if TYPE_CHECKING:
    from tree_sitter import Node

_NAME_TYPES = ("identifier", "name", "constant")  # suffixes of node types, such as `field_identifier`
_QUALIFIER = re.compile(rb"(?:(\w+)|[^\s.?&])\s*(?:[?&]?\.|\??->|::)\s*\Z")


class Reference(NamedTuple):
    line: int
    offset: int  # as UTF-8
    qualifier: str | None  # `a` in `a.name`; empty after another expression; None for a bare name
    is_import: bool
    is_call: bool


def iter_references(grammar: Grammar, source: bytes, name: str) -> Iterator[Reference]:
    """Yield each identifier that is `name`, including the names of its definitions."""
    root = parse_source(grammar, source)
    for match in re.finditer(rb"(?<![\w$])%b(?!\w)" % re.escape(name.encode(errors="surrogateescape")), source):
        start, end = match.span()
        node = root.descendant_for_byte_range(start, end)
        if not node or (node.start_byte, node.end_byte) != (start, end) or not node.type.endswith(_NAME_TYPES):
            continue
        if _is_label(node):
            continue
        qualified = _QUALIFIER.search(source[max(start - 120, 0) : start])
        qualifier = (qualified[1] or b"").decode() if qualified else None
        is_call = bool(re.match(rb"\s*(?:(?:::)?<[^()\n]*>)?\(", source[end : end + 120]))
        yield Reference(node.start_point[0] + 1, start, qualifier, _is_in_import(node), is_call)


def _is_label(node: "Node") -> bool:
    """Return whether `node` is the keyword of an argument or the key of an object literal."""
    parent = node.parent
    return bool(parent and parent.type in ("keyword_argument", "pair") and parent.start_byte == node.start_byte)


def _is_in_import(node: "Node") -> bool:
    ancestor = node.parent
    while ancestor and not ancestor.type.startswith(("import_", "export_clause", "use_", "namespace_use", "using_")):
        ancestor = ancestor.parent
    return ancestor is not None
