"""`apply_patch`, which is not advertised. It changes several files: all or none."""

import os
import stat
from typing import Annotated

from koda.editing.mismatches import AlreadyAppliedError
from koda.editing.patches import FILE_HEADER, FilePatch, Hunk, apply_hunks, parse_patch
from koda.errors import ToolError
from koda.messages import Json
from koda.tools.base import Aliases, Arguments, Drafts, PendingChange, Tool
from koda.tools.context import ToolContext
from koda.tools.files.changes import apply_file_change
from koda.tools.files.targets import (
    Target,
    draft_change,
    draft_deletion,
    get_match_options,
    load_document,
    read_target,
    resolve_target,
)
from koda.tools.files.write import EDIT_FILE, WRITE_FILE, WriteFile, draft_write


class ApplyPatch(Arguments):
    input: Annotated[str, Aliases("patch patch_text diff content text")]
    cwd: Annotated[str, Aliases("workdir working_directory")] = ""


def draft_patch(arguments: ApplyPatch, context: ToolContext, drafts: Drafts) -> PendingChange:
    patches = _merge_updates(parse_patch(arguments.input))
    changes: list[PendingChange] = []
    for patch in patches:
        patch.path = os.path.join(arguments.cwd, patch.path)
        patch.destination = patch.destination and os.path.join(arguments.cwd, patch.destination)
        try:
            changes += _draft_file_patch(patch, context, drafts)
        except ToolError as error:
            if type(error) not in (ToolError, AlreadyAppliedError) or len(patches) == 1:
                raise
            raise ToolError(f"The patch failed in {patch.path}, so no file changed. {error}") from error
    if len({change.path for change in changes}) < len(changes):
        raise ToolError("The patch has two sections for one file. Join them.")
    return changes[0]._replace(following=tuple(changes[1:]))


def _merge_updates(patches: list[FilePatch]) -> list[FilePatch]:
    """Models repeat a file's header above each hunk, and replace a file by deleting and adding it."""
    merged: list[FilePatch] = []
    for patch in patches:
        earlier = next((other for other in merged if other.path == patch.path), None)
        if earlier and earlier.operation == patch.operation == "Update":
            earlier.hunks += patch.hunks
            earlier.destination = patch.destination or earlier.destination
        elif earlier and (earlier.operation, patch.operation) == ("Delete", "Add"):
            earlier.operation, earlier.hunks = "Add", patch.hunks
        else:
            merged.append(patch)
    return merged


def _draft_file_patch(patch: FilePatch, context: ToolContext, drafts: Drafts) -> list[PendingChange]:
    if patch.operation == "Add":
        return [draft_write(WriteFile(path=patch.path, content=patch.get_added_text()), context, drafts)]
    target = resolve_target(patch.path, context)
    if (before := read_target(target, context, drafts)) is None:
        raise context.workspace.make_not_found_error(patch.path)
    destination = resolve_target(patch.destination, context) if patch.destination else target
    is_moved = destination.path != target.path
    if (patch.operation == "Delete" or is_moved) and os.path.islink(context.workspace.root / patch.path):
        raise ToolError(f"{patch.path} is a symbolic link. Remove or move it with a command.")
    if patch.operation == "Delete":
        return [draft_deletion(target, before, context)]
    if not is_moved:
        return [_draft_update(patch, target, target, before, context)]
    if read_target(destination, context, drafts) is not None:
        raise ToolError(f"Not moved: {destination.name} exists.")
    mode = stat.S_IMODE(target.path.stat().st_mode) if target.path.exists() else None
    moved = _draft_update(patch, target, destination, before, context)._replace(mode=mode)
    return [moved, draft_deletion(target, before, context)._replace(before_text="")]  # its definitions live on


def _draft_update(
    patch: FilePatch, target: Target, destination: Target, before: bytes, context: ToolContext
) -> PendingChange:
    document = load_document(target, before)

    def unmask_line(line: str) -> str:
        return context.secrets.unmask_text(line, document.text, destination.path)

    hunks = [
        Hunk(hunk.anchors, [(prefix, unmask_line(line)) for prefix, line in hunk.lines], hunk.is_at_end)
        for hunk in patch.hunks
        if hunk.lines
    ]
    text = apply_hunks(document.text, hunks, get_match_options(document, document.text, context))
    existing = before if destination is target else None
    return draft_change(destination, existing, document, text, patch.get_added_text(), context)


def list_equivalent_calls(first: PendingChange) -> list[tuple[str, Json]]:
    """Return the advertised calls that would make the same changes, so that the user's guard hooks see each file."""
    return [
        (WRITE_FILE.name, {"path": change.name, "content": change.after_text})
        if change.before is None
        else (EDIT_FILE.name, {"path": change.name, "old": change.before_text, "new": change.after_text})
        for change in first.list_changes()
    ]


def _find_first_path(arguments: Json) -> str:
    header = FILE_HEADER.search(str(arguments.get("input")))
    return os.path.join(str(arguments.get("cwd") or ""), header[2]) if header else ""


APPLY_PATCH = Tool(
    "apply_patch",
    "Apply a patch that starts with *** Begin Patch.",
    ApplyPatch,
    apply_file_change,
    find_subject=_find_first_path,
    category="edit",
    draft=draft_patch,
    is_advertised=False,
)
