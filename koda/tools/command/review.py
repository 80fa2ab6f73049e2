"""Decides whether a command's writes are applied, and asks the user where the approval mode requires it."""

import os
from pathlib import Path

from koda.checkpoints.change_diffs import format_change_diff
from koda.checkpoints.overlay_writes import Write
from koda.checkpoints.states import Change, is_ref_move, list_display_names, read_state
from koda.checkpoints.transaction import WriteSet
from koda.text import format_list
from koda.tools.command.change_report import format_diffs
from koda.tools.context import ToolContext
from koda.workspace.git import describe_commit
from koda.workspace.path_types import GIT_KINDS, PathKind, split_git_path

MAX_NAMES = 40
MAX_DESCRIBED_REFS = 5
_APPROVAL_REASONS = {
    PathKind.CONTROL: "hooks or settings, which decide what runs outside the sandbox",
    PathKind.SECRET: "may hold secrets",
    PathKind.OUTSIDE: "outside the workspace",
}


class Review:
    def __init__(self, write_set: WriteSet, context: ToolContext) -> None:
        self._context = context
        self._writes = {write.change.name: write for write in write_set.writes}
        self._protected = write_set.list_changes(*_APPROVAL_REASONS)
        self._irreversible = [
            change for change in write_set.list_irreversible() if self._writes[change.name].kind is not PathKind.LOG
        ]
        self._edits = write_set.list_changes(PathKind.SOURCE, PathKind.DATA, PathKind.DEPENDENCIES)
        self.ref_moves = list(filter(is_ref_move, write_set.list_changes(*GIT_KINDS)))

    def is_approval_needed(self) -> bool:
        approvals = self._context.approvals
        has_unapproved_edits = bool(self._edits) and not approvals.allows_edits()
        return bool(self._format_reason()) or has_unapproved_edits or self._has_unapproved_ref_moves()

    def _has_unapproved_ref_moves(self) -> bool:
        return bool(self.ref_moves) and not self._context.approvals.allows_ref_moves()

    def ask_for_approval(self) -> None:
        """One question covers all the writes. Raise DeclinedError or NoApproverError unless they are approved."""
        changes = list(dict.fromkeys([*self._protected, *self._irreversible, *self._edits]))
        names = [change.name for change in self._protected if change.is_quiet] + list_display_names(changes)
        shown = [change for change in changes if not change.is_quiet or change in self._protected[:MAX_NAMES]]
        moves = [self._describe_ref_move(change) for change in self.ref_moves[:MAX_DESCRIBED_REFS]]
        diff = "\n".join(filter(None, [format_diffs(shown, self._format_change), *(text for _, text in moves)]))
        subject = format_list([*(name for name, _ in moves), *names], MAX_NAMES)
        self._context.approvals.approve_changes(subject, diff, self._format_reason(), self._has_unapproved_ref_moves())

    def _format_reason(self) -> str:
        reasons = dict.fromkeys(_APPROVAL_REASONS[self._writes[change.name].kind] for change in self._protected)
        if self._irreversible:
            reasons[f"too large for :undo: {format_list(list_display_names(self._irreversible), 3)}"] = None
        return "; ".join(reasons)

    def _format_change(self, change: Change) -> str:
        write = self._writes[change.name]
        return format_change_diff(change, _read_content(write.path), _read_content(write.source))

    def _describe_ref_move(self, change: Change) -> tuple[str, str]:
        """Return a short name for the move, and the commit that it leads to."""
        write = self._writes[change.name]
        git_directory, ref = split_git_path(change.name) or ("", change.name)
        name = ref.replace("refs/heads/", "branch ").replace("refs/tags/", "tag ")
        if not write.source:
            return f"{name} (deleted)", ""
        target = (_read_content(write.source) or b"").decode(errors="replace").strip()
        if target.startswith("ref: "):
            return f"{name} → {target.removeprefix('ref: ').removeprefix('refs/heads/')}", ""
        if not (target.isascii() and target.isalnum()):
            return name, ""
        return f"{name} → {target[:8]}", _describe_new_commit(
            write, ref, target, self._context.workspace.root / git_directory
        )


def _describe_new_commit(write: Write, ref: str, commit: str, git_directory: Path) -> str:
    """The new objects are still in the upper directory. A submodule has its own, below the same git directory."""
    upper = Path(write.source.removesuffix(f"/{ref}"))
    nested = next((parent for parent in Path(ref).parents if (upper / parent / "objects").is_dir()), Path())
    return describe_commit(commit, [upper / nested / "objects", git_directory / nested / "objects"])


def _read_content(path: str) -> bytes | None:
    try:
        return read_state(path, os.lstat(path))[1]
    except OSError:
        return None
