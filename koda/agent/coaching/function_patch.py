"""Takes one function from a weak model's block of code, and keeps all else in the file as it is."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from textwrap import dedent
from typing import NamedTuple

from koda.agent.coaching.merging import get_code, list_statements, merge_block
from koda.editing.indentation import get_indent, reindent_code
from koda.syntax.grammars import PYTHON, get_grammar
from koda.syntax.outline import Definition, encode_text, find_definitions
from koda.testing.localization.sources import Function, find_docstring_lines
from koda.text import compile_lazily

_TRAILING_COMMENT = compile_lazily(r"""\s+#[^"']*$""")


class _CodeLine(NamedTuple):
    key: str  # the code without its comment
    text: str  # with the comments and blank lines before it


def patch_function(text: str, function: Function, block: str) -> str | None:
    """Return `text` with the version of `function` in `block`, or None if it has none.

    Of the rest of `block`, only new helpers and imports that the function uses are merged.
    """
    path, old, block = function.path, function.definition, dedent(block)
    block_definitions = find_definitions(path, block)
    versions = [item for item in block_definitions if item.kind == "function" and item.own_name == old.own_name]
    versions = [item for item in versions if item.name == old.name] or [item for item in versions if not item.depth]
    lines = text.split("\n")
    is_unchanged = "\n".join(lines[old.first - 1 : old.last]) == function.code  # since it was located
    if not (versions and is_unchanged and (grammar := get_grammar(path))):
        return None
    start = _find_code_start(text, old)
    old_code = "\n".join(lines[start : old.last])
    new_code = "\n".join(block.split("\n")[_find_code_start(block, versions[-1]) : versions[-1].last])
    new_code = reindent_code(new_code, get_indent(lines[start]), old_code)
    if grammar == PYTHON:
        new_code = _restore_documentation(old_code, new_code)
    patched = "\n".join([*lines[:start], new_code, *lines[old.last :]])
    new_names = set(re.findall(r"\w+", new_code)) - set(re.findall(r"\w+", text))
    helpers = [get_code(block, item) for item in block_definitions if not item.depth and item.own_name in new_names]
    new_names = set(re.findall(r"\w+", "\n".join([new_code, *helpers]))) - _list_bound_words(path, text)
    imports = [
        statement.text
        for statement in list_statements(path, grammar, block)
        if statement.is_import and not new_names.isdisjoint(re.findall(r"\w+", statement.text.rpartition("import")[2]))
    ]
    return (
        merge_block(path, grammar, patched, "\n".join([*imports, *helpers]) + "\n").text
        if imports or helpers
        else patched
    )


def _find_code_start(text: str, definition: Definition) -> int:
    """Return the index of the line where `definition` starts, after its comments and decorators."""
    return encode_text(text)[: definition.span.code].count(b"\n")


def _list_bound_words(path: str, text: str) -> set[str]:
    """Return the names that `text` defines or imports at its top level."""
    grammar = get_grammar(path)
    imports = [item.text for item in list_statements(path, grammar, text) if item.is_import] if grammar else []
    names = [definition.name for definition in find_definitions(path, text) if not definition.depth]
    return {*names, *re.findall(r"\w+", " ".join(statement.rpartition("import")[2] for statement in imports))}


def _restore_documentation(old_code: str, new_code: str) -> str:
    """Return `new_code` with the docstring of `old_code`, and with its comments on each line that is unchanged."""
    old_lines, new_lines = old_code.split("\n"), new_code.split("\n")
    old_range, new_range = find_docstring_lines(old_code), find_docstring_lines(new_code)
    docstring = old_lines[old_range.start : old_range.stop]
    del old_lines[old_range.start : old_range.stop], new_lines[new_range.start : new_range.stop]
    old, new = _group_lines(old_lines), _group_lines(new_lines)
    matcher = SequenceMatcher(None, [line.key for line in old], [line.key for line in new], autojunk=False)
    for old_index, new_index, size in matcher.get_matching_blocks():
        new[new_index : new_index + size] = old[old_index : old_index + size]
    texts = [line.text for line in new]
    # The signature ends at the first line that ends with a colon.
    if (
        docstring
        and (end := next((index for index, line in enumerate(new) if line.key.endswith(":")), None)) is not None
    ):
        texts[end + 1 : end + 1] = docstring
    elif docstring:
        return new_code
    return "\n".join(texts)


def _group_lines(lines: Sequence[str]) -> list[_CodeLine]:
    groups, pending = [], []
    for line in lines:
        pending.append(line)
        if line.strip() and not line.lstrip().startswith("#"):
            groups.append(_CodeLine(_TRAILING_COMMENT.sub("", line).rstrip(), "\n".join(pending)))
            pending = []
    return groups
