"""The functions that traces and tracebacks point into."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from koda.syntax.grammars import PYTHON, get_grammar, parse_source
from koda.syntax.outline import Definition, encode_text, find_definitions

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_OUTER_FUNCTION_LINES = 200  # a longer function is often a wrapper around the real definitions


class Function(NamedTuple):
    path: str
    definition: Definition
    code: str  # its lines, with comments and decorators

    def contains_line(self, path: str, line: int) -> bool:
        return path == self.path and self.definition.first <= line <= self.definition.last

    def find_docstring(self) -> range:
        """Return the indices of the docstring's lines in `code`."""
        return find_docstring_lines(self.code) if get_grammar(self.path) == PYTHON else range(0)

    def strip_docstring(self) -> str:
        docstring = self.find_docstring()
        return "\n".join(line for index, line in enumerate(self.code.split("\n")) if index not in docstring)


class SourceCache:
    """Parses each file once. `read_text` returns an empty string for a path that must not be shown."""

    def __init__(self, read_text: Callable[[str], str]) -> None:
        self._read_text = read_text
        self._files: dict[str, tuple[list[str], list[Function]]] = {}

    def _load_file(self, path: str) -> tuple[list[str], list[Function]]:
        if path not in self._files:
            text = self._read_text(path)
            lines, functions, covered_line = text.split("\n"), [], 0
            for definition in find_definitions(path, text):
                if definition.kind == "function" and definition.last > covered_line:
                    functions.append(
                        Function(path, definition, "\n".join(lines[definition.first - 1 : definition.last]))
                    )
                    if definition.last - definition.first < MAX_OUTER_FUNCTION_LINES:
                        covered_line = definition.last
            self._files[path] = lines, functions
        return self._files[path]

    def list_functions(self, path: str) -> list[Function]:
        """Return the functions of `path`. A local helper counts as part of the function around it."""
        return self._load_file(path)[1]

    def find_function(self, path: str, line: int) -> Function | None:
        return next((item for item in reversed(self.list_functions(path)) if item.contains_line(path, line)), None)

    def get_line(self, path: str, line: int) -> str:
        return "".join(self._load_file(path)[0][line - 1 : line]).strip()


def find_docstring_lines(code: str) -> range:
    """Return the indices of the lines of the docstring in `code`, a Python function, if it has lines of its own."""
    source = encode_text(code)
    node: Node | None = parse_source(PYTHON, source)
    while node and node.type != "function_definition":
        node = next((child for child in node.named_children if child.type.endswith("_definition")), None)
    body = node and node.child_by_field_name("body")
    first = next((child for child in body.named_children if child.type != "comment"), None) if body else None
    if not (first and [child.type for child in first.named_children] == ["string"]):
        return range(0)
    lines = source.split(b"\n")
    before, after = (
        lines[first.start_point.row][: first.start_point.column],
        lines[first.end_point.row][first.end_point.column :],
    )
    is_alone = first.type == "expression_statement" and not (before.strip() or after.strip())
    return range(first.start_point.row, first.end_point.row + 1) if is_alone else range(0)
