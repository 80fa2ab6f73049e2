"""A command's writes, held in overlays until they are applied through the change log or discarded."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from koda.checkpoints.change_log import ChangeLog, generate_id, get_unfinished_directory
from koda.checkpoints.classification import PathClassifier
from koda.checkpoints.overlay_writes import Write, WriteScanner, read_attribute, read_status
from koda.checkpoints.states import (
    MAX_HASHED_BYTES,
    Change,
    DirectoryUnlocker,
    is_directory_change,
    read_state,
    remove_tree,
)
from koda.store.journal import Journal
from koda.store.records import UnfinishedCommand
from koda.store.serialization import encode_unfinished_command
from koda.system.files import get_project_directory, make_private_directory
from koda.workspace.git import find_git_directories, is_same_index
from koda.workspace.path_types import GIT_KINDS, MARKER_FILES, PathKind, is_git_index, split_git_path

MAX_SAVED_BYTES = 256 * 2**20  # of the contents that one command replaces or deletes


class Overlay(NamedTuple):
    lower: Path
    directory: Path  # holds the other three

    @property
    def upper(self) -> Path:
        return self.directory / "upper"

    @property
    def work(self) -> Path:
        return self.directory / "work"

    @property
    def merged(self) -> Path:
        return self.directory / "merged"


class WriteSet(NamedTuple):
    writes: list[Write]  # that can be applied
    conflicts: list[Change]  # that someone else changed meanwhile, without caches
    postponed: list[Change]  # that are not applied because of the conflicts

    def list_changes(self, *kinds: PathKind) -> list[Change]:
        """Return the logged changes, of `kinds` if there are any."""
        return [
            write.change
            for write in self.writes
            if write.is_logged and not write.is_touch and (not kinds or write.kind in kinds)
        ]

    def list_irreversible(self) -> list[Change]:
        """Return the changes whose old content is too large to save. Source files are saved first."""
        changes, total = [], 0
        for write in sorted(filter(_destroys_content, self.writes), key=lambda write: write.change.is_quiet):
            size = write.status.st_size if write.status else 0
            if size > MAX_HASHED_BYTES or total + size > MAX_SAVED_BYTES:
                changes.append(write.change)
            else:
                total += size
        return changes


def get_transaction_directory(root: Path, batch: str) -> Path:
    return get_project_directory(root) / "transactions" / batch


def get_staging_name(batch: str) -> str:
    """Return the name under which a file from another file system is copied next to its destination."""
    return f".koda-{batch}"


def _destroys_content(write: Write) -> bool:
    old, new = write.change.old, write.change.new
    return bool(write.is_logged and old and old.kind == "file" and not (new and new.content == old.content))


class Transaction:
    """Leaving its `with` block discards whatever has not been applied."""

    def __init__(self, log: ChangeLog, conversation_id: str, lowers: Sequence[Path]) -> None:
        self.batch = generate_id()
        self.directory = get_transaction_directory(log.root, self.batch)
        self.overlays = [Overlay(lower, self.directory / str(index)) for index, lower in enumerate(lowers)]
        self._log = log
        self._index_descriptors: dict[str, int] = {}
        with ExitStack() as stack:
            lock_file = Journal(get_unfinished_directory(log.root) / self.batch)
            lock_file.open_locked()
            stack.callback(lock_file.release_lock)
            stack.callback(lock_file.path.unlink, missing_ok=True)
            stack.callback(remove_tree, self.directory)
            for overlay in self.overlays:
                for directory in (overlay.upper, overlay.work, overlay.merged):
                    make_private_directory(directory)
                overlay.upper.chmod(stat.S_IMODE(overlay.lower.stat().st_mode))
            lock_file.append_records(
                encode_unfinished_command(UnfinishedCommand(conversation_id, log.turn, is_recorded=True))
            )
            # git replaces its index by a rename, so an open descriptor keeps the version of the start.
            for index in (directory / "index" for directory in find_git_directories(log.root)):
                with suppress(OSError):
                    self._index_descriptors[str(index)] = descriptor = os.open(index, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
            self._exit_stack = stack.pop_all()
        self._start_ns = time.time_ns()

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    def collect_writes(
        self, control_paths: frozenset[str], restore_secrets: Callable[[Path, Path], bool], will_apply: bool
    ) -> WriteSet:
        """Read what the command wrote. Call this once, after its last process has ended."""
        earlier = self._log.get_changes_since(0)
        trusts_markers = not any(not change.is_quiet and change.name.endswith(MARKER_FILES) for change in earlier)
        new_names = {change.name for change in earlier[self._log.get_turn_start_index() :] if not change.old}
        classifier = PathClassifier(self._log.root, control_paths, trusts_markers, new_names)
        scanner = WriteScanner(classifier, self._start_ns, restore_secrets)
        for overlay in self.overlays:
            scanner.scan_overlay(overlay.lower, overlay.upper)
        generated = {change.name for change in earlier if change.is_quiet and not change.old} if scanner.writes else ()
        writes = []
        for write in scanner.writes:
            if write.kind is PathKind.DATA and (not write.change.old or write.change.name in generated):
                kind = PathKind.LOG if write.change.old else write.kind  # its creation has been reviewed
                write = write._replace(kind=kind, change=write.change._replace(is_quiet=True))
            if compared := self._compare_index(write):
                writes.append(compared)
        return _separate_conflicts(writes) if will_apply else WriteSet(writes, [], [])

    def _compare_index(self, write: Write) -> Write | None:
        """`git status` rewrites the index with the same entries. That is neither a write nor a conflict."""
        if not (is_git_index(write.change.name) and write.kind is PathKind.GIT_STATE and write.source and write.status):
            return write
        index = Path(write.path)
        original = current = index.read_bytes()
        if descriptor := self._index_descriptors.get(write.path):
            original = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        if is_same_index(index, original, Path(write.source).read_bytes()):
            return None
        return write._replace(is_conflict=False) if descriptor and is_same_index(index, original, current) else write

    def apply_writes(self, write_set: WriteSet) -> WriteSet:
        """Apply `write_set`, and return what was applied. After an OSError, the project is as it was before."""
        # The user may have saved a file while the question was open.
        checked = _separate_conflicts([write._replace(is_conflict=_is_outdated(write)) for write in write_set.writes])
        irreversible = {change.name for change in checked.list_irreversible()}
        with DirectoryUnlocker() as directories:
            for write in checked.writes:
                if _destroys_content(write) and write.change.name not in irreversible and write.status:
                    self._unlock_parents(write.path, directories)
                    self._save_content(write.path, write.status)
                if write.source and is_git_index(write.change.name):
                    self._save_content(write.source, os.lstat(write.source))  # undo compares its entries
        self._log.add_changes(checked.list_changes(), self.batch)
        try:
            if self._log.journal.problem and checked.list_changes():
                raise OSError(f"the change log cannot be written ({self._log.journal.problem})")
            late = self._move_writes(checked.writes)
        except BaseException:
            self._log.revert_batch(self.batch, is_redoable=False)
            raise
        conflicts = [write.change for write in late if write.is_logged and not write.is_touch]
        self._log.add_changes([change._replace(old=change.new, new=change.old) for change in conflicts])
        late_paths = {write.path for write in late}
        return WriteSet(
            [write for write in checked.writes if write.path not in late_paths],
            write_set.conflicts + checked.conflicts + conflicts,
            write_set.postponed + checked.postponed,
        )

    def _save_content(self, path: str, status: os.stat_result) -> None:
        with suppress(FileNotFoundError):
            if (data := read_state(path, status)[1]) is not None:
                self._log.blobs.write_blob(data)

    def _unlock_parents(self, path: str, directories: DirectoryUnlocker) -> None:
        if not os.access(parent := os.path.dirname(path), os.R_OK | os.W_OK | os.X_OK):
            for directory in reversed([Path(parent), *Path(parent).parents]):
                if any(directory.is_relative_to(overlay.lower) for overlay in self.overlays):
                    with suppress(FileNotFoundError):
                        directories.unlock_directory(str(directory))

    def _move_writes(self, writes: Sequence[Write]) -> list[Write]:
        """Return the writes that became conflicts at the last moment."""
        late: dict[str, Write] = {}
        removals = [write for write in writes if _needs_removal(write)]
        removals.sort(key=lambda write: -write.path.count("/"))
        # Objects come before the refs that name them, so that git works at every moment.
        creations = sorted(
            (write for write in writes if write.source),
            key=lambda write: write.kind in GIT_KINDS and write.is_logged and not os.path.isdir(write.source),
        )
        with DirectoryUnlocker() as directories:
            for act, ordered in ((_remove_old_entry, removals), (self._create_new_entry, creations)):
                for write in ordered:
                    if write.path in late or (write.source and os.path.dirname(write.path) in late):
                        late[write.path] = write
                        continue
                    self._unlock_parents(write.path, directories)
                    try:
                        is_checked = act is not _remove_old_entry and _needs_removal(write)
                        if not is_checked and _is_outdated(write):
                            raise FileExistsError(errno.EEXIST, "")
                        act(write, directories)
                    except OSError as error:
                        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT, errno.ENOTDIR):
                            raise
                        late[write.path] = write
        return list(late.values())

    def _create_new_entry(self, write: Write, directories: DirectoryUnlocker) -> None:
        old, new = write.change.old, write.change.new
        assert new
        if new.kind == "folder":
            Path(write.path).mkdir(0o700, exist_ok=True)
            directories.unlock_directory(write.path)
            directories.modes[write.path] = new.mode or 0
        elif write.is_logged and old and old == new._replace(mode=old.mode, inode=0):  # a hard link is replaced
            # Build tools compare times: after `git stash; make; git stash pop`, the source must be the newer file.
            source_status = os.lstat(write.source)
            os.utime(write.path, ns=(source_status.st_atime_ns, source_status.st_mtime_ns), follow_symlinks=False)
            if new.mode is not None and new.mode != old.mode:
                os.chmod(write.path, new.mode)
        elif _is_data_written_in_place(write):
            _overwrite_file(write.source, write.path)
        else:
            move_file(write.source, write.path, get_staging_name(self.batch))


def move_file(source: str, destination: str, staging_name: str) -> None:
    """Atomically replace `destination` with `source` from an upper directory, also across file systems."""
    with suppress(OSError):
        for attribute in os.listxattr(source, follow_symlinks=False):
            if attribute.startswith("user.overlay."):
                os.removexattr(source, attribute)
    try:
        os.replace(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        staging_path = Path(destination).with_name(staging_name)
        try:
            if stat.S_ISFIFO((status := os.lstat(source)).st_mode):
                os.mkfifo(staging_path, stat.S_IMODE(status.st_mode))
            else:
                shutil.copy2(source, staging_path, follow_symlinks=False)
            staging_path.replace(destination)
        finally:
            staging_path.unlink(missing_ok=True)


def _is_data_written_in_place(write: Write) -> bool:
    """A running application may hold a database or a log open. After a rename, it would write to a deleted file."""
    old, new = write.change.old, write.change.new
    is_same_file = old and new and old.kind == new.kind == "file" and old.mode == new.mode and not old.inode
    return bool(
        write.kind in (PathKind.DATA, PathKind.LOG)
        and is_same_file
        and os.access(write.path, os.W_OK)
        and read_attribute(write.source, "origin") is not None
    )


def _overwrite_file(source: str, destination: str) -> None:
    with open(source, "rb") as new_file, open(os.open(destination, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
        old_size, new_size = (os.fstat(opened.fileno()).st_size for opened in (file, new_file))
        try:
            os.posix_fallocate(file.fileno(), 0, max(new_size, 1))  # so that a full disk fails before the first byte
        except OSError:
            file.truncate(old_size)
            raise
        shutil.copyfileobj(new_file, file)
        file.truncate()


def _needs_removal(write: Write) -> bool:
    old, new = write.change.old, write.change.new
    return bool(old and (not new or (old.kind == "folder") != (new.kind == "folder")))


def _remove_old_entry(write: Write, directories: DirectoryUnlocker) -> None:
    if write.status and stat.S_ISDIR(write.status.st_mode):
        os.rmdir(write.path)
        directories.modes.pop(write.path, None)
    else:
        os.unlink(write.path)


def _is_outdated(write: Write) -> bool:
    """Return whether the path changed after the scan. The ctime is useless here: a change to a hard link sets it."""

    def get_version(status: os.stat_result | None) -> tuple[int, ...] | None:
        if status and stat.S_ISDIR(status.st_mode):
            return (status.st_ino,)
        return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None

    if write.kind in (PathKind.GIT_STATE, PathKind.GIT_REF) and os.path.lexists(f"{write.path}.lock"):
        return True
    try:
        status = read_status(write.path)
    except PermissionError:  # checked again once its directory is unlocked
        return False
    if not write.status and status and stat.S_ISDIR(status.st_mode) and is_directory_change(write.change):
        return False  # both made the same directory
    return get_version(status) != get_version(write.status)


def _separate_conflicts(writes: list[Write]) -> WriteSet:
    conflicts = [write for write in writes if write.is_conflict and write.is_logged and not write.is_touch]
    blocked = {write.path for write in writes if write.is_conflict and write.source}
    remaining = []
    for write in writes:  # a directory precedes its new entries
        if write.source and os.path.dirname(write.path) in blocked:
            blocked.add(write.path)
        elif not write.is_conflict:
            remaining.append(write)
    reported = [write for write in conflicts if not is_directory_change(write.change) or not write.source]
    postponed: list[Write] = []
    if any(split_git_path(write.change.name) for write in reported):
        postponed = remaining  # half of a stash or a commit would lose work
    elif any(write.source for write in reported):
        postponed = [write for write in remaining if write.is_logged and not write.source]  # perhaps half of a move
    postponed_paths = {write.path for write in postponed}
    return WriteSet(
        [write for write in remaining if write.path not in postponed_paths],
        [write.change for write in reported],
        [write.change for write in postponed if write.is_logged and not write.is_touch],
    )
