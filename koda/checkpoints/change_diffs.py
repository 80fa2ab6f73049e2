"""Formats a change between two path states as a diff."""

from koda.checkpoints.states import Change, PathState, is_directory_change, is_same_state
from koda.syntax.diffs import format_unified_diff
from koda.system.files import SNIFFED_BYTES


def format_change_diff(change: Change, before: bytes | None, after: bytes | None) -> str:
    """Return a unified diff of text, otherwise one line. A created or deleted directory gives nothing."""
    name, old, new = change.name, change.old, change.new
    if is_same_state(old, new):
        return ""
    lines = []
    if old and new and old.kind == new.kind and not is_same_state(old._replace(content=new.content), new):
        lines.append(f"{name}: mode {old.mode:o} → {new.mode:o}")
    if is_directory_change(change) or (old and new and old.kind == new.kind and old.content == new.content):
        return "\n".join(lines)
    old_description, new_description = _describe_state(old, before), _describe_state(new, after)
    if {old_description, new_description} <= {"text", "nothing"}:
        lines.append(format_unified_diff(name, before, after))
    else:
        lines.append(f"{name}: {old_description} → {new_description}")
    return "\n".join(lines)


def _describe_state(state: PathState | None, data: bytes | None) -> str:
    if state is None:
        return "nothing"
    if state.kind == "link":
        return f"a link to {state.content}"
    if state.kind != "file":
        return "a folder" if state.kind == "folder" else "a pipe or a socket"
    if data is None:
        return "a huge file"
    return f"{len(data):,} bytes" if b"\0" in data[:SNIFFED_BYTES] else "text"
