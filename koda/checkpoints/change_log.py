"""The log of everything that a conversation's file tools and commands have changed, with undo and redo."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from koda.checkpoints.change_diffs import format_change_diff
from koda.checkpoints.reversal import Reversal
from koda.checkpoints.states import (
    Change,
    PathState,
    build_file_state,
    compute_net_changes,
    is_directory_change,
    is_ref_move,
    is_unconfined_ref_move,
    list_display_names,
    read_state,
)
from koda.errors import format_error
from koda.store.artifacts import RETENTION_DAYS, ArtifactStore
from koda.store.blobs import BlobStore
from koda.store.journal import Journal, read_records
from koda.store.migrations import upgrade_change_log_record
from koda.store.records import ChangeLogEntry
from koda.store.serialization import decode_change_log_entry, encode_change_log_entry
from koda.system.files import compute_digest, get_project_directory, remove_old_entries, replace_file
from koda.text import format_list, truncate_to_line

ChangeIndex = int  # the number of changes logged up to some moment


class RevertResult(NamedTuple):
    restored: list[str]
    skipped: list[str]  # each with its reason
    turn_count: int = 0  # of the conversation's turns that a redo brought back with the files
    uncertain: Sequence[str] = ()  # the restored files that changed during a command, perhaps not through it
    backup_directory: Path | None = None  # holds what those contained

    def format_uncertainty(self) -> str:
        if not self.uncertain:
            return ""
        copies = f" Their last contents are in {self.backup_directory}." if self.backup_directory else ""
        return f"These changed while a command ran, perhaps not through it: {format_list(self.uncertain)}.{copies}"


class TurnChanges(NamedTuple):
    """What an undo would revert."""

    request: str
    names: list[str]
    is_latest: bool  # no turn has followed
    change_index: ChangeIndex  # before its first change


class _Entry(NamedTuple):
    turn: str
    batch: str  # the changes of one write, one command or one reversal
    change: Change


def generate_id() -> str:
    return os.urandom(6).hex()


def get_unfinished_directory(root: Path) -> Path:
    """Return the directory that holds a lock file for each command whose changes are not finalized."""
    return get_project_directory(root) / "unfinished"


def _format_skipped(reversal: Reversal) -> list[str]:
    explained = {os.path.dirname(name) for name in reversal.skipped}
    return [f"{name} ({reason})" for name, reason in reversal.skipped.items() if name not in explained]


class ChangeLog:
    """A reversal is recorded as further changes, so that it can be reversed in turn."""

    def __init__(self, root: Path, artifacts: ArtifactStore) -> None:
        self.root = root
        self.blobs = BlobStore(root, artifacts)
        self.journal = Journal(artifacts.directory / "changes.jsonl")
        self.turn = ""
        self._unwritten: list[ChangeLogEntry] = []
        self._entries: list[_Entry] = []
        self._requests: dict[str, str] = {}
        self._uncovered: dict[str, dict[str, None]] = {}
        self._unattributed: set[str] = set()  # batches that may include what others wrote during a command
        self._undone: set[str] = set()
        self._redoable: list[str] = []  # batches
        for record in read_records(self.journal.path)[0] if self.journal.path.is_file() else []:
            for upgraded in upgrade_change_log_record(record, root):
                self._apply_entry(decode_change_log_entry(upgraded))

    def close(self) -> None:
        self.journal.close()
        self.blobs.close()

    def begin_turn(self, request: str = "") -> None:
        """Start a turn. Nothing is written to disk until a file changes."""
        self._unwritten = [ChangeLogEntry("turn", truncate_to_line(request, 80), generate_id())]
        self._apply_entry(self._unwritten[0])
        if self._entries:
            self._record_entries()

    def _record_entries(self, *entries: ChangeLogEntry) -> None:
        for entry in entries:
            self._apply_entry(entry)
        self.journal.append_records(*map(encode_change_log_entry, [*self._unwritten, *entries]))
        self._unwritten = []

    def _apply_entry(self, entry: ChangeLogEntry) -> None:
        match entry.kind:
            case "batch":
                self._entries += (_Entry(entry.turn, entry.subject, change) for change in entry.changes)
            case "turn":
                self.turn = entry.turn
                self._requests[entry.turn] = entry.subject
            case "uncovered":
                self._uncovered.setdefault(entry.turn, {})[entry.subject] = None
            case "unattributed":
                self._unattributed.add(entry.subject)
            case "undone":
                self._undone.add(entry.subject)
            case "redoable":
                self._redoable.append(entry.subject)
            case "redone":
                self._undone.discard(entry.turn)
                self._redoable = [batch for batch in self._redoable if batch != entry.subject]

    def _get_relative_name(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def add_changes(self, changes: Sequence[Change], batch: str = "", turn: str = "") -> str:
        batch = batch or generate_id()
        if changes:
            self._record_entries(ChangeLogEntry("batch", batch, turn or self.turn, changes))
        return batch

    def add_unattributed_changes(self, changes: Sequence[Change], batch: str, turn: str = "") -> None:
        """Log `changes` that happened during a command, though not necessarily through it."""
        if changes:
            self._record_entries(
                ChangeLogEntry("unattributed", batch), ChangeLogEntry("batch", batch, turn or self.turn, changes)
            )

    def record_uncovered(self, description: str) -> None:
        """Record a change that undo cannot revert. An undo of this turn reports `description`."""
        if description not in self._uncovered.get(self.turn, {}):
            self._record_entries(ChangeLogEntry("uncovered", description, self.turn))

    def list_uncovered(self) -> list[str]:
        return list(self._uncovered.get(self.turn, {}))

    def write_file(self, path: Path, before: bytes | None, after: bytes, mode: int | None = None) -> None:
        """Log the change before writing `path`, so that a kill in between leaves nothing that cannot be undone.

        `mode` applies only to a new file.
        """
        old = None if before is None else build_file_state(path.stat(), self.blobs.save_blob(before))
        new = PathState("file", old.mode if old else mode, compute_digest(after), old.inode if old else 0)
        missing = [directory for directory in reversed(path.parents) if not directory.exists()]
        directories = [Change(self._get_relative_name(directory), None, PathState("folder")) for directory in missing]
        with self._log_changes_ahead([*directories, Change(self._get_relative_name(path), old, new)]):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, after, 0o666 if mode is None else 0o600)
        if not old and mode is not None:
            path.chmod(mode)

    def delete_file(self, path: Path, before: bytes) -> None:
        old = build_file_state(path.stat(), self.blobs.save_blob(before))
        with self._log_changes_ahead([Change(self._get_relative_name(path), old, None)]):
            path.unlink()

    @contextmanager
    def _log_changes_ahead(self, changes: Sequence[Change]) -> Iterator[None]:
        """Log `changes`, of which the last is a file's. If the block fails, log the inverse of that one."""
        self.add_changes(changes)
        try:
            yield
        except OSError:
            self.add_changes([changes[-1]._replace(old=changes[-1].new, new=changes[-1].old)])
            raise

    def get_turn_start_index(self) -> ChangeIndex:
        return next((index for index, entry in enumerate(self._entries) if entry.turn == self.turn), len(self._entries))

    def get_change_index(self) -> ChangeIndex:
        return len(self._entries)

    def get_changes_since(self, change_index: ChangeIndex) -> list[Change]:
        return [entry.change for entry in self._entries[change_index:]]

    def list_changed_since(self, change_index: ChangeIndex) -> list[str]:
        """Return the files changed since `change_index`, without caches, logs and build output."""
        changes = compute_net_changes(self.get_changes_since(change_index))
        return [change.name for change in changes if not (change.is_quiet or is_directory_change(change))]

    def read_content_at(self, change_index: ChangeIndex, name: str) -> bytes | None:
        """Return None if `name` was not a file at `change_index`. Raise OSError if its blob has been pruned."""
        first = next((change for change in self.get_changes_since(change_index) if change.name == name), None)
        if first is None:
            path = self.root / name
            return path.read_bytes() if path.is_file() else None
        return self.blobs.read_blob(first.old.content) if first.old and first.old.kind == "file" else None

    def find_rollback_conflicts(self, change_index: ChangeIndex) -> list[str]:
        """Return the reasons why a rollback to `change_index` is not safe. This changes nothing."""
        entries = self._list_rollback_entries(change_index)
        changes = [entry.change for entry in entries]
        reversal = Reversal(self.root, self.blobs)
        reversal.check_changes(changes)
        conflicts = _format_skipped(reversal) + self._list_unattributed(entries)
        moves = filter(is_ref_move, compute_net_changes(changes))
        if not all(map(is_unconfined_ref_move, moves)):  # the reversal has named those
            conflicts.append("git's branch or HEAD has moved")
        return conflicts

    def roll_back_to(self, change_index: ChangeIndex) -> RevertResult:
        """Go to `change_index`, also forwards past an earlier rollback. This counts as a change of the turn."""
        changes = [entry.change for entry in self._list_rollback_entries(change_index)]
        return self._revert_changes(changes, self.turn, is_redoable=False)[0]

    def _list_rollback_entries(self, change_index: ChangeIndex) -> list[_Entry]:
        """Omit logs and ignored files of unknown origin, so that they neither block a rollback nor are reverted."""
        return [
            entry
            for entry in self._entries[change_index:]
            if not (entry.batch in self._unattributed and entry.change.is_quiet) or is_ref_move(entry.change)
        ]

    def _list_unattributed(self, entries: Sequence[_Entry]) -> list[str]:
        changes = (entry.change for entry in entries if entry.batch in self._unattributed)
        names = list_display_names(change for change in compute_net_changes(changes) if not change.is_quiet)
        return [f"{name} (changed while a command ran, perhaps not by it)" for name in names]

    def get_batch(self, batch: str) -> list[Change]:
        return [entry.change for entry in self._entries if entry.batch == batch]

    def revert_batch(self, batch: str, is_redoable: bool = True) -> RevertResult:
        return self._revert_changes(self.get_batch(batch), self._get_batch_turn(batch), is_redoable)[0]

    def _get_batch_turn(self, batch: str) -> str:
        return next((entry.turn for entry in self._entries if entry.batch == batch), self.turn)

    def _revert_changes(self, changes: Sequence[Change], turn: str, is_redoable: bool) -> tuple[RevertResult, bool]:
        """Revert `changes`. Return the result, and whether a retry might restore more."""
        unattributed = {entry.change for entry in self._entries if entry.batch in self._unattributed}
        directory = get_project_directory(self.root) / "overwritten" / generate_id()
        remove_old_entries(directory.parent, RETENTION_DAYS)
        backup_paths = {change.name: directory / change.name for change in changes if change in unattributed}
        reversal = Reversal(self.root, self.blobs, backup_paths)
        reversal.revert_changes(changes)
        batch = self.add_changes(reversal.done, turn=turn)
        if is_redoable and reversal.done:
            self._record_entries(ChangeLogEntry("redoable", batch))
        result = RevertResult(
            list_display_names(reversal.done),
            _format_skipped(reversal),
            uncertain=list_display_names(change for change in reversal.done if change.name in backup_paths),
            backup_directory=directory if directory.exists() else None,
        )
        return result, reversal.can_retry

    def _find_last_active_turn(self) -> tuple[str, list[Change]] | None:
        """Return the last turn whose changes are still in effect, with those changes."""
        turns: dict[str, list[Change]] = {}
        for entry in self._entries:
            if entry.turn not in self._undone:
                turns.setdefault(entry.turn, []).append(entry.change)
        return next(
            ((turn, changes) for turn, changes in reversed(turns.items()) if compute_net_changes(changes)), None
        )

    def get_next_undo(self) -> TurnChanges | None:
        if not (active_turn := self._find_last_active_turn()):
            return None
        turn, changes = active_turn
        change_index = next(index for index, entry in enumerate(self._entries) if entry.turn == turn)
        names = list_display_names(compute_net_changes(changes))
        return TurnChanges(self._requests.get(turn, ""), names, turn == self.turn, change_index)

    def undo_turn(self) -> RevertResult | None:
        """Revert the last turn that changed anything. Return None if there is no such turn."""
        if not (active_turn := self._find_last_active_turn()):
            return None
        turn, changes = active_turn
        undone, can_retry = self._revert_changes(changes, turn, is_redoable=True)
        if not can_retry:
            self._record_entries(ChangeLogEntry("undone", turn))
        return undone._replace(skipped=[*undone.skipped, *self._uncovered.get(turn, {})])

    def redo_turn(self) -> RevertResult | None:
        """Revert the last undo. Return None if there has been none."""
        if not self._redoable:
            return None
        batch = self._redoable[-1]
        turn = self._get_batch_turn(batch)
        redone, can_retry = self._revert_changes(self.get_batch(batch), turn, is_redoable=False)
        if not can_retry:
            self._record_entries(ChangeLogEntry("redone", batch, turn))
        return redone

    def format_diff(self) -> str:
        """Return the diff from the files as the conversation found them to their current state."""
        first = {change.name: change for change in reversed(self.get_changes_since(0)) if not change.is_quiet}
        return "\n".join(filter(None, (self.format_change(first[name]) for name in sorted(first))))

    def format_change(self, change: Change) -> str:
        """Return the diff from the old state of `change` to the current file."""
        path, old = self.root / change.name, change.old
        try:
            now, after = read_state(path, path.lstat()) if os.path.lexists(path) else (None, None)
            before = self.blobs.read_blob(old.content) if old and old.kind == "file" else None
        except OSError as error:
            return f"{change.name}: {format_error(error)}"
        return format_change_diff(Change(change.name, old, now), before, after)
