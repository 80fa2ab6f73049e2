"""Where there is no overlay, snapshots before and after a command show what changed, though not who changed it."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from koda.checkpoints.change_log import ChangeLog, generate_id, get_unfinished_directory
from koda.checkpoints.snapshots import ProjectTooLargeError, Scanner, Snapshot
from koda.checkpoints.states import Change, build_unconfined_ref_move, list_display_names, remove_tree
from koda.checkpoints.transaction import get_staging_name, get_transaction_directory
from koda.errors import KodaError, format_error
from koda.store.artifacts import ArtifactStore
from koda.store.journal import Journal, read_records
from koda.store.records import UnfinishedCommand
from koda.store.serialization import (
    decode_snapshot,
    decode_unfinished_command,
    encode_snapshot,
    encode_unfinished_command,
)
from koda.system.files import get_project_directory, write_private
from koda.text import format_list
from koda.workspace.git import describe_head

HEARTBEAT_SECONDS = 0.25
_SNAPSHOT_NAME = "checkpoint"


class CheckpointError(KodaError):
    """No checkpoint could be created. The message gives the reason."""


class Checkpoint:
    """Holds a lock file until `finalize_checkpoint()`. The file's mtime is a heartbeat for crash recovery."""

    def __init__(
        self, before: Snapshot, scanner: Scanner, changes: ChangeLog, lock_file: Journal, command: UnfinishedCommand
    ) -> None:
        self.before = before
        self.batch = lock_file.path.name
        self.changed: list[Change] = []
        self.new_control_files: list[str] = []
        self._scanner = scanner
        self._changes = changes
        self._lock_file = lock_file
        self._command = command
        self._head = describe_head(changes.root)
        self._last_heartbeat = time.monotonic()

    def send_heartbeat(self) -> None:
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            with suppress(OSError):
                os.utime(self._lock_file.path)

    def record_changes(self, logged_name: str = "") -> None:
        """`logged_name` is a file whose change the caller logs itself."""
        try:
            self._scan_and_record(logged_name)
        except KeyboardInterrupt:  # a second Ctrl+C must not leave changes that no undo knows of
            self._scan_and_record(logged_name)
            raise

    def _scan_and_record(self, logged_name: str) -> None:
        changed, after = self._scanner.scan_after(self.before)
        self.changed = [change for change in changed if change.name != logged_name]
        self.new_control_files = after.control
        head = describe_head(self._changes.root)
        moves = [build_unconfined_ref_move(self._head or "no repository", head or "no repository")]
        self._changes.add_unattributed_changes(self.changed + (moves if head != self._head else []), self.batch)
        self._lock_file.append_records(encode_unfinished_command(self._command._replace(is_recorded=True)))
        came_or_went = self.before.untracked.keys() ^ after.untracked.keys()
        for name in sorted(came_or_went.difference(self.before.outputs, after.outputs)):
            self._changes.record_uncovered(f"{name} (no checkpoint holds it)")

    def finalize_checkpoint(self) -> None:
        """Release the lock file, after the changes have been kept or reverted."""
        self._lock_file.path.unlink(missing_ok=True)
        self._lock_file.release_lock()


class Checkpoints:
    def __init__(self, changes: ChangeLog, artifacts: ArtifactStore) -> None:
        self.scanner = Scanner(changes.root, changes.blobs)
        self._changes = changes
        self._artifacts = artifacts
        self._saved: Snapshot | None = None
        self._too_large = ""

    def get_skip_reason(self) -> str:
        if Path.home().resolve().is_relative_to(self._changes.root):
            return "no checkpoint is made of the home directory"
        return self._too_large

    def create_checkpoint(self, is_confined: bool, check_cancelled: Callable[[], None]) -> Checkpoint:
        """Raise CheckpointError on failure."""
        root = self._changes.root
        if skip_reason := self.get_skip_reason():
            raise CheckpointError(skip_reason)
        try:
            before = self.scanner.scan_before(is_confined, check_cancelled)
            self._save_snapshot(before)
        except ProjectTooLargeError as error:
            self._too_large = str(error)
            raise CheckpointError(str(error)) from error
        except OSError as error:
            raise CheckpointError(f"no checkpoint could be saved ({format_error(error)})") from error
        lock_file = Journal(get_unfinished_directory(root) / generate_id())
        command = UnfinishedCommand(self._artifacts.directory.name, self._changes.turn)
        lock_file.append_records(encode_unfinished_command(command))
        return Checkpoint(before, self.scanner, self._changes, lock_file, command)

    def _save_snapshot(self, before: Snapshot) -> None:
        if before != self._saved or not (self._artifacts.directory / _SNAPSHOT_NAME).exists():
            data = encode_snapshot(before.is_confined, before.states, before.untracked, before.read_only)
            self._artifacts.write_artifact(_SNAPSHOT_NAME, data)
            self._saved = before


def recover_commands(root: Path) -> list[str]:
    """Recover from a kill during a command or before its approval. Return the notices for the user."""
    directory = get_unfinished_directory(root)
    notices = []
    for path in sorted(directory.iterdir()) if directory.is_dir() else []:
        lock_file = Journal(path)
        try:
            last_heartbeat = path.stat().st_mtime
            lock_file.open_locked()
        except OSError:  # its process is still running
            continue
        try:
            notices += _recover_command(root, path, last_heartbeat)
        except (OSError, ValueError, LookupError) as error:
            notices.append(f"koda was killed during a command, and what that changed cannot be found out: {error}")
        with suppress(OSError):
            remove_tree(get_transaction_directory(root, path.name))
        path.unlink(missing_ok=True)
        lock_file.release_lock()
    return notices


def _recover_command(root: Path, lock_file: Path, last_heartbeat: float) -> list[str]:
    if not (records := read_records(lock_file)[0]):
        return []
    command, batch = decode_unfinished_command(records), lock_file.name
    artifacts = ArtifactStore(command.conversation_id)
    with closing(ChangeLog(root, artifacts)) as changes:
        if get_transaction_directory(root, batch).exists():
            return _recover_transaction(changes, batch)
        if not (command.is_recorded or changes.get_batch(batch)):
            is_confined, states, untracked, read_only = decode_snapshot(
                (artifacts.directory / _SNAPSHOT_NAME).read_bytes()
            )
            before = Snapshot(is_confined=is_confined, states=states, untracked=untracked, read_only=read_only)
            scanner = Scanner(root, changes.blobs)
            scanner.index = changes.blobs.load_index()
            until = last_heartbeat + 2 * HEARTBEAT_SECONDS
            command_changes = [
                change for change in scanner.scan_after(before)[0] if _get_change_time(root / change.name) <= until
            ]
            changes.add_unattributed_changes(command_changes, batch, command.turn)
        names = list_display_names(change for change in changes.get_batch(batch) if not change.is_quiet)
    if not names:
        return []
    return [
        f"koda was killed during a command. What changed meanwhile is left as it is: {format_list(names)}. "
        ":undo in that conversation reverts it."
    ]


def _recover_transaction(changes: ChangeLog, batch: str) -> list[str]:
    """A batch in the log was being applied, and may be incomplete. Without one, the project was never touched."""
    for directory in {(changes.root / change.name).parent for change in changes.get_batch(batch)}:
        with suppress(OSError):
            (directory / get_staging_name(batch)).unlink()
    skipped = changes.revert_batch(batch, is_redoable=False).skipped
    directory = get_project_directory(changes.root) / "overwritten" / batch
    for change in changes.get_batch(batch) if skipped else []:  # one may be half written
        if change.old and change.old.kind == "file" and f"{change.name} (changed since)" in skipped:
            with suppress(OSError):
                write_private(directory / change.name.lstrip("/"), changes.blobs.read_blob(change.old.content))
    if directory.exists():
        skipped[-1] += f". The earlier contents are in {directory}"
    return [
        "koda was killed during a command, so that command's writes are discarded.",
        *(f"Not undone: {reason}" for reason in skipped),
    ]


def _get_change_time(path: Path) -> float:
    """Return the ctime of `path`, or 0 if it was deleted: whoever deleted it, restoring it loses nothing."""
    try:
        return path.lstat().st_ctime
    except OSError:
        return 0
