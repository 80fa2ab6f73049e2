"""Finds the callers, overrides and declarations of a definition.

Names are not resolved to types. Where a name has several definitions, a use is likely only in a file that mentions
the definition's class or module.
"""

import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from koda.editing.definition_changes import InterfaceChange
from koda.syntax.grammars import Grammar
from koda.syntax.outline import Definition, encode_text, find_definitions, find_enclosing_definition
from koda.syntax.references import Reference, iter_references
from koda.text import compile_lazily

MIN_FILES_PARSED = 10  # even after the deadline
_LANGUAGE_FAMILIES = {"typescript": "javascript", "cpp": "c"}
_EXPLICIT_IMPORTS = ("python", "javascript")
_EXPLICIT_RECEIVERS = ("python", "javascript", "go", "php", "rust")
_CONSTRUCTORS = ("__init__", "__new__", "constructor", "initialize", "__construct")
_TYPE_KEYWORDS = ("class", "interface", "struct", "trait", "record")
_INDEX_MODULES = ("__init__", "index", "mod", "lib")
_LIBRARY_METHODS = frozenset(name for kind in (str, list, dict, set) for name in dir(kind)).union(
    ("close", "filter", "find", "length", "map", "new", "open", "push", "read", "set", "size", "toString", "write")
)
# Patterns spare most files a parse. Each starts with a literal, which `re` finds faster than alternatives.
_TYPE_HEADERS = (
    *(compile_lazily(rf"{keyword} (?P<name>\w+)(?P<bases>\([^)]*\)|[^{{\n]*)") for keyword in _TYPE_KEYWORDS),
    compile_lazily(r"impl\b(?P<bases>[^{\n]*) for (?P<name>\w+)"),
)
_MODIFIERS = compile_lazily(r"[ \t]*(?:[a-z]+ )*")
_TYPE_NAME = compile_lazily(r"\b[A-Z_]\w*")
_IMPORT = compile_lazily(r"(?m)^.*\b(?:import|require|export)\b(?:[^\n({]*(?:\([^)]*\)|\{[^}]*\}))?.*")


def get_language_family(grammar: Grammar) -> str:
    return _LANGUAGE_FAMILIES.get(grammar.module, grammar.module)


class SourceFile:
    def __init__(self, name: str, text: str, grammar: Grammar) -> None:
        self.name = name
        self.text = text
        self.grammar = grammar

    @cached_property
    def definitions(self) -> list[Definition]:
        return find_definitions(self.name, self.text)

    @cached_property
    def imports(self) -> list[set[str]]:
        """The words of each import statement, with `*` for a wildcard."""
        return [set(re.findall(r"\w+|\*", statement)) for statement in _IMPORT.findall(self.text)]

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    def mentions_any(self, words: set[str]) -> bool:
        return not words.isdisjoint(self._words)


class Usage(NamedTuple):
    source: SourceFile
    line: int
    label: str  # follows the line number, as in `a.py:3 in total`
    is_likely: bool = True


class UsageFinder:
    """`sources` are the project's files in the language of `origin`, which is the changed file as it is now."""

    def __init__(self, change: InterfaceChange, origin: SourceFile, sources: Sequence[SourceFile]) -> None:
        self._change = change
        self._origin = origin
        self._family = get_language_family(origin.grammar)
        self._owner = _get_owner_name(change.definition)
        self._is_constructor = bool(self._owner) and change.definition.own_name in (*_CONSTRUCTORS, self._owner)
        self._name = self._owner if self._is_constructor else change.definition.own_name
        self._is_method = (
            bool(self._owner) and change.owner_kind not in ("function", "module") and not self._is_constructor
        )
        self._sources = [origin] if change.owner_kind == "function" else sources
        self._bases, self._subtypes = _find_related_types(self._owner, sources) if self._is_method else (set(), set())
        path = PurePosixPath(origin.name)
        self._module_words = set(re.findall(r"\w+", path.parent.name if path.stem in _INDEX_MODULES else path.stem))

    def find_usages(self, deadline: float) -> list[Usage]:
        """Return overrides and declarations first. `deadline` is a value of `time.monotonic`."""
        is_gone = self._change.kind != "signature"
        if (
            is_gone
            and not self._is_method
            and any(self._name in words for words in self._origin.imports if "export" not in words or "from" in words)
        ):
            return []  # it has moved, and its old module imports it
        hints = (self._bases | self._subtypes) or self._module_words
        name_pattern = re.compile(rf"{re.escape(self._name)}(?!\w)")
        sources = [source for source in self._sources if name_pattern.search(source.text)]
        sources.sort(key=lambda source: (source is not self._origin, not self._is_near(source, hints)))
        overrides: list[Usage] = []
        references: list[tuple[SourceFile, Reference]] = []
        is_ambiguous = self._is_method and (self._name in _LIBRARY_METHODS or self._name.startswith("__"))
        for index, source in enumerate(sources):
            if index >= MIN_FILES_PARSED and time.monotonic() > deadline:
                is_ambiguous = True
                break
            for other in self._iter_namesakes(source):
                if is_gone and _get_owner_name(other) in self._bases:
                    return []  # an override was removed, so calls reach the inherited method
                if other.kind == "declaration" and other.name == self._change.definition.name:
                    overrides.append(Usage(source, other.line, ", declaration"))
                elif _get_owner_name(other) in self._bases | self._subtypes:
                    overrides.append(Usage(source, other.line, f", {other.name}"))
                else:
                    is_ambiguous |= bool(other.depth or _get_owner_name(other)) == self._is_method
            references += ((source, reference) for reference in self._iter_candidate_references(source, hints))
        callers = (
            Usage(source, reference.line, _format_enclosing_label(source, reference.line), is_likely)
            for source, reference in references
            if (is_likely := not is_ambiguous or self._is_near(source, hints)) or self._is_method
        )
        return list(dict.fromkeys([*overrides, *callers]))

    def _is_near(self, source: SourceFile, hints: set[str]) -> bool:
        if source is self._origin:
            return True
        if self._family in _EXPLICIT_IMPORTS and not self._is_method:
            return any(words & hints for words in source.imports)
        is_sibling = (
            not self._is_method and PurePosixPath(source.name).parent == PurePosixPath(self._origin.name).parent
        )
        return is_sibling or source.mentions_any(hints)

    def _iter_namesakes(self, source: SourceFile) -> Iterator[Definition]:
        own_name = self._change.definition.name
        for other in source.definitions:
            is_itself = source is self._origin and other.name in (own_name, own_name.rpartition(".")[0])
            if other.own_name == self._name and not is_itself:
                yield other

    def _iter_candidate_references(self, source: SourceFile, hints: set[str]) -> Iterator[Reference]:
        namesakes = [other for other in source.definitions if other.own_name == self._name]
        is_shadowed = source is not self._origin and any(
            not other.depth and other.kind != "declaration" for other in namesakes
        )
        for reference in iter_references(source.grammar, encode_text(source.text), self._name):
            if any(other.span.code <= reference.offset < other.body_offset for other in namesakes):
                continue
            if self._change.kind == "signature":
                needs_call = self._is_constructor and self._family != "ruby"
                if reference.is_import or (needs_call and not reference.is_call):
                    continue
            if self._is_method:
                is_implicit = self._family not in _EXPLICIT_RECEIVERS and source.mentions_any(hints)
                is_candidate = reference.qualifier is not None or (is_implicit and not is_shadowed)
            elif reference.qualifier is None:
                is_candidate = not is_shadowed and self._is_visible(source, {self._name, "*"})
            else:
                is_candidate = self._is_module_alias(source, reference.qualifier)
            if is_candidate:
                yield reference

    def _is_visible(self, source: SourceFile, names: set[str]) -> bool:
        if source is self._origin or self._family not in _EXPLICIT_IMPORTS or not source.imports:
            return True
        return any(words & names for words in source.imports)

    def _is_module_alias(self, source: SourceFile, qualifier: str) -> bool:
        if self._family not in _EXPLICIT_IMPORTS or qualifier == self._owner:
            return bool(qualifier)
        if source is self._origin:
            return False
        packages = self._module_words | set(PurePosixPath(self._origin.name).parent.parts)
        return any(
            qualifier in words and (words & self._module_words or qualifier in packages) for words in source.imports
        )


def _get_owner_name(definition: Definition) -> str:
    return definition.name.rpartition(".")[0].rpartition(".")[2]


def _format_enclosing_label(source: SourceFile, line: int) -> str:
    enclosing = find_enclosing_definition(line, source.definitions)
    return f" in {enclosing.name}" if enclosing and enclosing.kind != "variable" else ""


def _find_related_types(owner: str, sources: Sequence[SourceFile]) -> tuple[set[str], set[str]]:
    """Return the ancestors of `owner`, and its descendants together with itself."""
    parents: dict[str, set[str]] = {}
    for source in sources:
        for header in (header for pattern in _TYPE_HEADERS for header in pattern.finditer(source.text)):
            if _MODIFIERS.fullmatch(source.text, source.text.rfind("\n", 0, header.start()) + 1, header.start()):
                parents.setdefault(header["name"], set()).update(_TYPE_NAME.findall(header["bases"]))
    ancestors, descendants = {owner}, {owner}
    while added := {base for name in ancestors for base in parents.get(name, ())} - ancestors:
        ancestors |= added
    while added := {name for name, bases in parents.items() if bases & descendants} - descendants:
        descendants |= added
    return (ancestors & parents.keys()) - {owner}, descendants
