"""Merges a plain block of code into a file. Whatever the block omits stays unchanged."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from textwrap import dedent, indent
from typing import TYPE_CHECKING, NamedTuple

from koda.editing.definitions import edit_symbol
from koda.editing.indentation import get_indent
from koda.syntax.grammars import PYTHON, Grammar, get_grammar, parse_source
from koda.syntax.outline import Definition, encode_text, find_definitions
from koda.text import compile_lazily

if TYPE_CHECKING:
    from tree_sitter import Node

MIN_STATEMENT_SIMILARITY = 0.6  # above this, one statement is a rewrite of the other
_IMPORT = compile_lazily(r"import|include|using|use_declaration|package")
_WORD = compile_lazily(r"\w+|\S")


class MergeResult(NamedTuple):
    text: str
    left_out: tuple[str, ...]  # statements of the block that were not merged


class _Statement(NamedTuple):
    """Code at the top of a file that is no definition."""

    text: str
    is_import: bool
    start: int  # in bytes
    end: int


def merge_block(name: str, grammar: Grammar, text: str, block: str) -> MergeResult:
    block = dedent(block)
    original = text
    block_definitions = find_definitions(name, block)
    tops = [existing for existing in block_definitions if existing.depth == 0]
    for index, definition in enumerate(tops):
        text = _merge_definition(name, text, block, definition, block_definitions, tops[index + 1 :])
    has_changed_definitions = text != original
    restated = {_normalize_code(existing.text) for existing in list_statements(name, grammar, block)}
    left_out = []
    for statement in list_statements(name, grammar, block):
        present = list_statements(name, grammar, text)
        if any(_normalize_code(existing.text) == _normalize_code(statement.text) for existing in present):
            continue
        same_kind = [existing for existing in present if existing.is_import == statement.is_import]
        if old := _find_rewritten_statement(
            statement, [existing for existing in same_kind if _normalize_code(existing.text) not in restated], text
        ):
            text = _splice_bytes(text, old.start, old.end, statement.text)
        elif statement.is_import:
            text = _insert_import(name, text, statement, present)
        elif same_kind or not has_changed_definitions:
            text = f"{text.rstrip()}\n\n\n{statement.text}\n"
        else:
            left_out.append(statement.text)  # a module that runs nothing must not gain the model's usage examples
    return MergeResult(text, tuple(left_out))


def get_code(text: str, definition: Definition) -> str:
    source = encode_text(text)
    start = source.rfind(b"\n", 0, definition.span.comments) + 1
    if source[start : definition.span.comments].strip():
        start = definition.span.comments
    return source[start : definition.span.end].decode(errors="surrogateescape")


def _normalize_code(code: str) -> str:
    return " ".join(_WORD.findall(code))


def _splice_bytes(text: str, start: int, end: int, new: str) -> str:
    source = encode_text(text)
    return (source[:start] + encode_text(new) + source[end:]).decode(errors="surrogateescape")


def _list_members(parent: Definition, definitions: Sequence[Definition]) -> list[Definition]:
    return [
        definition
        for definition in definitions
        if definition.depth == parent.depth + 1 and definition.name.startswith(f"{parent.name}.")
    ]


def _merge_definition(
    name: str,
    text: str,
    block: str,
    new: Definition,
    block_definitions: Sequence[Definition],
    later: Sequence[Definition],
) -> str:
    present, code = find_definitions(name, text), get_code(block, new)
    old = _find_counterpart(text, present, code, new, {definition.own_name for definition in block_definitions})
    if old is None:
        return _insert_definition(text, present, code, new, later)
    members, old_members = _list_members(new, block_definitions), _list_members(old, present)
    leaves_members_out = {definition.own_name for definition in old_members} - {
        definition.own_name for definition in members
    }
    if old.kind != "function" and old.name == new.name and members and leaves_members_out:
        for member in members:
            text = _merge_definition(name, text, block, member, block_definitions, ())
        return text
    if get_code(text, old) == code:
        return text
    edited = edit_symbol(name, text, old.name, "", code, False).text
    return _restore_docstring(name, text, old, edited) if get_grammar(name) == PYTHON else edited


def _restore_docstring(name: str, before: str, old: Definition, after: str) -> str:
    new = next(
        (definition for definition in find_definitions(name, after) if definition.span.comments == old.span.comments),
        None,
    )
    old_first, new_first = _find_first_statement(before, old), new and _find_first_statement(after, new)
    if not (old_first and new_first and _is_docstring(old_first)) or _is_docstring(new_first):
        return after
    line_prefix = encode_text(after)[new_first.start_byte - new_first.start_point.column : new_first.start_byte].decode(
        errors="replace"
    )
    docstring = (old_first.text or b"").decode(errors="surrogateescape")
    if line_prefix.strip():  # the body shares the line of `def`
        return _splice_bytes(after, new_first.start_byte, new_first.start_byte, f"{docstring}; ")
    return _splice_bytes(after, new_first.start_byte, new_first.start_byte, f"{docstring}\n{line_prefix}")


def _find_first_statement(text: str, definition: Definition) -> "Node | None":
    node = parse_source(PYTHON, encode_text(text)).named_descendant_for_byte_range(
        definition.span.code, definition.span.code + 1
    )
    body = node and node.child_by_field_name("body")
    return next((child for child in body.named_children if child.type != "comment"), None) if body else None


def _is_docstring(node: "Node") -> bool:
    return node.type == "expression_statement" and [child.type for child in node.named_children] == ["string"]


def _find_counterpart(
    text: str, present: Sequence[Definition], code: str, new: Definition, restated: set[str]
) -> Definition | None:
    """Return the definition or only method with the name of `new`, else one that differs only in its name."""
    if same := next((definition for definition in present if definition.name == new.name), None):
        return same
    classes = [definition for definition in present if definition.kind != "function"]
    methods = [
        definition
        for parent in classes
        for definition in _list_members(parent, present)
        if definition.own_name == new.name
    ]
    if len(methods) == 1:
        return methods[0]
    missing = [
        definition for definition in present if definition.depth == new.depth and definition.own_name not in restated
    ]
    for definition in missing:
        renamed = re.sub(rf"\b{re.escape(definition.own_name)}\b", lambda _: new.own_name, get_code(text, definition))
        # Two constants may well have one value, so there the block must also restate all the rest.
        if _normalize_code(renamed) == _normalize_code(code) and (new.kind != "variable" or len(missing) == 1):
            return definition
    return None


def _insert_definition(
    text: str, present: Sequence[Definition], code: str, new: Definition, later: Sequence[Definition]
) -> str:
    """Insert `code` before the definition that follows it in the block, otherwise after the last of its kind."""
    parent = new.name.rpartition(".")[0] if new.depth else ""
    siblings = [
        definition for definition in present if definition.depth == new.depth and definition.name.startswith(parent)
    ]
    gap = "\n" if new.kind == "variable" else "\n\n" if new.depth or "\n\n\n" not in text else "\n\n\n"
    following = (
        definition for later_definition in later for definition in siblings if definition.name == later_definition.name
    )
    candidates = [definition for definition in siblings if (definition.kind == "variable") == (new.kind == "variable")]
    if anchor := next(following, None) or (siblings[0] if siblings and not candidates and gap == "\n" else None):
        gap = gap if anchor.kind == new.kind == "variable" else "\n\n\n"
        return _splice_bytes(text, anchor.span.comments, anchor.span.comments, code + gap)
    if not siblings:
        return f"{text.rstrip()}\n\n\n{code}\n".lstrip("\n")
    last = (candidates or siblings)[-1]
    code = indent(dedent(code), get_indent(get_code(text, last)))
    return _splice_bytes(text, last.span.end, last.span.end, gap + code)


def list_statements(name: str, grammar: Grammar, text: str) -> list[_Statement]:
    """Return the top-level statements of `text`, without definitions, comments and docstrings."""
    source = encode_text(text)
    taken = [
        (definition.span.comments, definition.span.end)
        for definition in find_definitions(name, text)
        if definition.depth == 0
    ]
    statements = []
    for node in parse_source(grammar, source).named_children:
        code = source[node.start_byte : node.end_byte].rstrip()
        is_prose = "comment" in node.type or [child.type for child in node.named_children] == ["string"]
        is_import = bool(_IMPORT.search(node.type))
        if (is_import or not is_prose) and not any(a < node.end_byte and node.start_byte < b for a, b in taken):
            end = node.start_byte + len(code)
            statements.append(_Statement(code.decode(errors="surrogateescape"), is_import, node.start_byte, end))
    return statements


def _find_rewritten_statement(new: _Statement, candidates: Sequence[_Statement], text: str) -> _Statement | None:
    def measure_similarity(old: _Statement) -> float:
        return SequenceMatcher(None, _WORD.findall(old.text), _WORD.findall(new.text)).ratio()

    old = max(candidates, key=measure_similarity, default=None)
    if not old or measure_similarity(old) < MIN_STATEMENT_SIMILARITY:
        return None
    if new.is_import:  # it may go only if nothing uses what it alone brings
        lost = set(re.findall(r"\w+", old.text)) - set(re.findall(r"\w+", new.text))
        return old if lost.isdisjoint(re.findall(r"\w+", _splice_bytes(text, old.start, old.end, ""))) else None
    return old


def _insert_import(name: str, text: str, new: _Statement, present: Sequence[_Statement]) -> str:
    if imports := [statement for statement in present if statement.is_import]:
        return _splice_bytes(text, imports[-1].end, imports[-1].end, f"\n{new.text}")
    starts = [definition.span.comments for definition in find_definitions(name, text)]
    start = min([*starts, *(statement.start for statement in present)], default=0)
    return _splice_bytes(text, start, start, f"{new.text}\n\n\n")
