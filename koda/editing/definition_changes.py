"""Compares the definitions of a file before and after a change."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple

from koda.syntax.outline import Definition, encode_text, find_definitions

ChangeKind = Literal["signature", "removed", "renamed"]


class InterfaceChange(NamedTuple):
    """A change that other code may have to follow."""

    definition: Definition  # as it was
    kind: ChangeKind
    owner_kind: str  # of the definition that encloses it, if any
    new_name: str = ""


class DefinitionChanges(NamedTuple):
    names: tuple[str, ...]  # of the innermost definitions that were added, changed or removed
    interfaces: tuple[InterfaceChange, ...]


class _Version(NamedTuple):
    definition: Definition
    own_code: bytes  # without blank lines and nested definitions
    signature: bytes
    body: bytes


def compare_definitions(name: str, before: str, after: str) -> DefinitionChanges:
    old, new = _collect_versions(name, before), _collect_versions(name, after)
    added, removed = _list_outermost_missing(new, old), _list_outermost_missing(old, new)
    interfaces = []

    def add_interface(definition: Definition, kind: ChangeKind, new_name: str = "") -> None:
        owners = old.get(definition.name.rpartition(".")[0])
        if definition.kind not in ("heading", "impl"):
            interfaces.append(InterfaceChange(definition, kind, owners[0].definition.kind if owners else "", new_name))

    for removed_name in removed:
        version = old[removed_name][0]
        if successor := _find_successor(version, [new[added_name][0] for added_name in added], len(removed) == 1):
            add_interface(version.definition, "renamed", successor.definition.own_name)
        else:
            add_interface(version.definition, "removed")
    changed = []
    for key in (key for key in new if key in old):
        if [version.own_code for version in old[key]] != [version.own_code for version in new[key]]:
            changed.append(key)
        lost = {version.signature for version in old[key]} - {version.signature for version in new[key]}
        if lost and old[key][0].definition.kind in ("function", "declaration"):
            add_interface(old[key][0].definition, "signature")
    return DefinitionChanges((*changed, *added, *removed), tuple(interfaces))


def _collect_versions(name: str, text: str) -> dict[str, list[_Version]]:
    source, definitions = encode_text(text), find_definitions(name, text)
    versions = defaultdict(list)
    for index, definition in enumerate(definitions):
        span = definition.span
        parts, offset = [], span.comments
        for inner in map(definitions.__getitem__, range(index + 1, len(definitions))):
            if inner.depth <= definition.depth:
                break
            parts.append(source[offset : inner.span.comments])
            offset = max(offset, inner.span.end)
        own_code = b"".join([*parts, source[offset : span.end]])
        header = re.sub(rb"(?:#|//)\s.*|/\*(?s:.*?)\*/", b"", source[span.code : definition.body_offset])
        signature = b"".join(header.split()).replace(b",)", b")")
        body = b"".join(source[definition.body_offset : span.end].split())
        versions[definition.name].append(_Version(definition, re.sub(rb"\s*\n", b"\n", own_code), signature, body))
    return dict(versions)


def _list_outermost_missing(present: dict[str, list[_Version]], other: dict[str, list[_Version]]) -> list[str]:
    """Return the names in `present` that `other` lacks, without the members of those."""
    missing = present.keys() - other.keys()
    return [name for name in present if name in missing and name.rpartition(".")[0] not in missing]


def _find_successor(old: _Version, candidates: list[_Version], is_only_removal: bool) -> _Version | None:
    """Return the added definition that is `old` under another name."""
    peers = [version for version in candidates if version.definition.kind == old.definition.kind]
    same_body = [version for version in peers if old.body and version.body == old.body]
    same_line = [version for version in peers if is_only_removal and version.definition.line == old.definition.line]
    return next(iter(same_body or same_line), None)
