"""Resolves the file that a call changes, and drafts its change behind the guards that all edits share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from koda.editing.documents import Document, TextDocument
from koda.editing.elisions import find_elision
from koda.editing.matching import MatchOptions
from koda.editing.notebook_document import NotebookDocument
from koda.errors import ToolError
from koda.syntax.diffs import format_text_diff, format_unified_diff
from koda.syntax.notebooks import is_notebook, load_notebook
from koda.text import replace_surrogates
from koda.tools.base import Drafts, PendingChange
from koda.tools.command.scratch import map_scratch_path
from koda.tools.context import ToolContext
from koda.workspace.read_tracker import MAX_FILE_BYTES


class Target(NamedTuple):
    raw_path: str  # as the model wrote it
    path: Path
    name: str
    is_scratch: bool = False


def find_scratch_target(raw_path: str, context: ToolContext) -> Target | None:
    """Return the file that sandboxed commands see at `raw_path` in their private /tmp.

    A file or directory that exists only in the host's /tmp is the user's, so it is not redirected.
    """
    if not os.path.isabs(raw_path) or "\0" in raw_path:
        return None
    host_path = Path(os.path.normpath(raw_path))
    if context.workspace.resolve_path(raw_path).is_relative_to(context.workspace.root):
        return None
    if not (path := map_scratch_path(host_path, context)):
        return None
    is_on_host = os.path.lexists(host_path) or (host_path.parent.name != "tmp" and host_path.parent.exists())
    return Target(raw_path, path, str(host_path), is_scratch=True) if path.is_file() or not is_on_host else None


def resolve_target(raw_path: str, context: ToolContext) -> Target:
    if context.artifacts.get_output_path(raw_path):
        raise ToolError(f"{raw_path} is saved output and cannot be changed.")
    workspace = context.workspace
    if not workspace.root.is_dir():
        raise ToolError("The workspace has been deleted.")
    path = workspace.resolve_path(raw_path)
    if raw_path.endswith("/") or not raw_path:
        raise ToolError("path must name a file.")
    if scratch := find_scratch_target(raw_path, context):
        return scratch
    if not path.is_relative_to(workspace.root) and not path.parent.exists():  # small models invent /path/to/
        raise ToolError(f"{path.parent} does not exist. Give a path inside the workspace, such as {path.name}.")
    return Target(raw_path, path, workspace.get_display_name(path))


def read_target(target: Target, context: ToolContext, drafts: Drafts) -> bytes | None:
    """Return None if the file does not exist."""
    raw_path, path, name = target.raw_path, target.path, target.name
    if path in drafts:
        return drafts[path]
    if not path.exists():
        return None
    context.workspace.require_file(name, path)
    # Asked before any matching, because a failed edit shows the model the closest lines.
    context.approve_read(name, _get_approval_reason(target, context, writing=False))
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{raw_path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB for changes.")
    context.secrets.scan_file(path)
    return path.read_bytes()


def _get_approval_reason(target: Target, context: ToolContext, writing: bool) -> str:
    return "" if target.is_scratch else context.workspace.get_approval_reason(target.raw_path, target.path, writing)


def load_document(target: Target, data: bytes | None, replaces_all: bool = False) -> Document:
    """A notebook that cannot be parsed is edited as text, so that it can be repaired."""
    if is_notebook(target.name):
        notebook = load_notebook(data) if data else None
        if notebook or not (data or b"").strip():
            return NotebookDocument(target.name, data or b"", notebook)
    return TextDocument(str(target.path), target.name, data, replaces_all)


def get_match_options(document: Document, text: str, context: ToolContext) -> MatchOptions:
    return MatchOptions(document.find_marker_spans(text), context.secrets.mask_text)


def draft_change(
    target: Target,
    before: bytes | None,
    document: Document,
    text: str,
    written: str,
    context: ToolContext,
    annotations: Sequence[str] = (),
) -> PendingChange:
    """Draft `text` as the new content of `document`. `written` is the part of it that the model wrote."""
    name = target.name
    encoded = document.encode_text(text, written)
    if encoded.data == before:
        raise ToolError(f"{name} is already like that, so nothing changed.")
    if elision := find_elision(name, document.text, encoded.text):
        raise ToolError(
            f"Not written: `{replace_surrogates(elision.placeholder)}` would replace code of {name}, near line "
            f"{elision.first_dropped_line}. "
            "Placeholders are not expanded. Write that code out, or give edit_file only the part that changes. "
            "To delete code, leave nothing in its place."
        )
    old_text = None if before is None else document.text
    diff = (
        format_unified_diff(name, before, encoded.data)
        if old_text == encoded.text
        else format_text_diff(name, old_text, encoded.text)
    )
    return PendingChange(
        target.path,
        name,
        before,
        encoded.data,
        document.text,
        encoded.text,
        diff,
        _get_approval_reason(target, context, writing=True),
        (*annotations, *encoded.annotations),
        is_scratch=target.is_scratch,
    )


def draft_deletion(target: Target, before: bytes, context: ToolContext) -> PendingChange:
    text = load_document(target, before, replaces_all=True).text
    diff = format_unified_diff(target.name, before, None)
    approval_reason = _get_approval_reason(target, context, writing=True)
    return PendingChange(
        target.path, target.name, before, None, text, "", diff, approval_reason, is_scratch=target.is_scratch
    )
