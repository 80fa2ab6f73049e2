"""Lists the callers and overrides of a changed definition that the turn has not changed."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from koda.editing.definition_changes import InterfaceChange
from koda.editing.usages import SourceFile, Usage, UsageFinder, get_language_family
from koda.syntax.file_text import decode_file
from koda.syntax.grammars import get_grammar
from koda.text import format_count, format_list, format_marker, truncate_to_line
from koda.tools.base import PendingChange
from koda.tools.context import ToolContext
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import walk_files

MAX_DEFINITIONS = 8
MAX_LOCATIONS = 8  # for one result
MAX_STATEMENT_LINES = 30
MAX_SOURCE_BYTES = 2**20
SEARCH_TIMEOUT_SECONDS = 3


def format_affected_code(
    change: PendingChange, interfaces: Sequence[InterfaceChange], context: ToolContext
) -> list[str]:
    grammar = get_grammar(change.name)
    if not (grammar and interfaces and change.path.is_relative_to(context.workspace.root)):
        return []
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    origin = SourceFile(change.name, change.after_text, grammar)
    sources = [origin, *_iter_other_sources(origin, deadline, context)]

    @cache
    def read_original_text(name: str) -> str | None:
        try:
            data = context.changes.read_content_at(context.changes.get_turn_start_index(), name)
        except OSError:
            return None
        return decode_file(context.workspace.root / name, data or b"")

    def is_unchanged(usage: Usage) -> bool:
        original = read_original_text(usage.source.name)
        return original is None or _get_statement(usage) in original

    pending = {}
    for interface in interfaces[:MAX_DEFINITIONS]:
        usages = UsageFinder(interface, origin, sources).find_usages(deadline)
        # A use of a name that is gone is always wrong. After a new signature, a call that the turn wrote may be right.
        if usages := list(filter(is_unchanged, usages)) if interface.kind == "signature" else usages:
            pending[interface] = usages
    lines = []
    removed = [interface.definition.name for interface in interfaces if interface.kind == "removed"]
    if removed and change.after is not None and f"Removed {removed[0]}." not in change.annotations:
        lines.append(f"This removed {format_list(removed, MAX_LOCATIONS)}.")
    for interface, usages in pending.items():
        lines += _format_usages(interface, usages, max(MAX_LOCATIONS // len(pending), 2), context)
    if time.monotonic() > deadline or len(interfaces) > MAX_DEFINITIONS:
        lines.append(format_marker("not all uses were checked; search finds the rest"))
    return lines


def _iter_other_sources(origin: SourceFile, deadline: float, context: ToolContext) -> Iterator[SourceFile]:
    family = get_language_family(origin.grammar)
    for path in walk_files(context.workspace.root):
        if time.monotonic() > deadline:
            return
        name = context.workspace.get_display_name(path)
        if (grammar := get_grammar(path)) and get_language_family(grammar) == family and name != origin.name:
            with suppress(OSError):
                if os.path.getsize(path) <= MAX_SOURCE_BYTES and not is_secret(name):
                    yield SourceFile(name, decode_file(path, Path(path).read_bytes()) or "", grammar)


def _get_statement(usage: Usage) -> str:
    """Return the line of `usage`, and the following ones while its parentheses are open."""
    lines = []
    for line in usage.source.text.split("\n", usage.line + MAX_STATEMENT_LINES)[usage.line - 1 :][:MAX_STATEMENT_LINES]:
        lines.append(line.removesuffix("\r"))
        if sum(text.count("(") - text.count(")") for text in lines) <= 0:
            break
    return "\n".join(lines).strip()


def _format_usages(interface: InterfaceChange, usages: list[Usage], max_count: int, context: ToolContext) -> list[str]:
    name = interface.definition.name
    title = {
        "signature": f"{name} has a new signature. Not yet changed:",
        "removed": f"{name} is still used:",
        "renamed": f"{name} is now {interface.new_name}. Still using the old name:",
    }[interface.kind]
    likely = [usage for usage in usages if usage.is_likely]
    lines = [title]
    for source, line, label, _ in likely[:max_count]:
        code = context.secrets.mask_text(source.text.split("\n", line)[line - 1])
        lines.append(f"{source.name}:{line}{label}: {truncate_to_line(code, 100)}")
    if rest := likely[max_count:]:
        lines.append(f"and {len(rest):,} more in {_format_file_names(rest)}")
    if unsure := [usage for usage in usages if not usage.is_likely]:
        count = format_count(len(unsure), "use")
        lines.append(
            f"{count} of .{interface.definition.own_name}, perhaps of another type, in {_format_file_names(unsure)}"
        )
    return lines


def _format_file_names(usages: list[Usage]) -> str:
    return format_list(list(dict.fromkeys(usage.source.name for usage in usages)), 4)
