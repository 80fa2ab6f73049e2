"""Restores paths to their state before some changes, unless something else has changed them since."""

import errno
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from koda.checkpoints.states import (
    Change,
    DirectoryUnlocker,
    PathState,
    is_same_state,
    is_unconfined_ref_move,
    read_state,
)
from koda.errors import format_error
from koda.store.blobs import BlobStore
from koda.system.files import replace_file, write_private
from koda.workspace.git import is_same_index
from koda.workspace.path_types import CACHES, is_git_index, split_git_path


class Reversal:
    def __init__(self, root: Path, blobs: BlobStore, backup_paths: Mapping[str, Path] | None = None) -> None:
        """`backup_paths` says where to keep the current content of a name before it is overwritten."""
        self._backup_paths = backup_paths or {}
        self._versions: dict[str, tuple[int, int, int]] = {}  # of the files, when they were read
        self._root = root
        self._blobs = blobs
        self._directories = DirectoryUnlocker()
        self._reachable_cache: dict[Path, bool] = {}  # before anything is changed
        self.done: list[Change] = []  # the newest of the reversed changes first
        self.skipped: dict[str, str] = {}  # the reason for each skipped name
        self.can_retry = False

    def revert_changes(self, changes: Sequence[Change]) -> None:
        with self._directories:
            steps = self._plan_steps(changes)
            outermost_first = sorted(steps, key=lambda step: len(self._get_path(step.name).parts))
            failed = set()
            for act, order in (
                (self._protect_current_file, steps),
                (self._remove_old_entry, outermost_first[::-1]),
                (self._create_new_entry, outermost_first),
            ):
                for step in order:
                    try:
                        if step.name not in failed:
                            act(step)
                    except OSError as error:
                        failed.add(step.name)
                        self._record_failure(step.name, error)
        self.done = [step for step in steps if step.name not in failed]

    def check_changes(self, changes: Sequence[Change]) -> None:
        """Fill `skipped` as `revert_changes` would, but revert nothing."""
        with self._directories:
            self._plan_steps(changes)

    def _plan_steps(self, changes: Sequence[Change]) -> list[Change]:
        histories: dict[str, list[Change]] = {}
        for change in reversed(changes):
            histories.setdefault(change.name, []).append(change)
        steps = [step for history in histories.values() if (step := self._plan_step(history))]
        # Half of git's state would be inconsistent, so each repository is reverted entirely or not at all.
        skipped_repositories: dict[str, str] = {}
        for name in list(self.skipped):
            if split := split_git_path(name):
                skipped_repositories.setdefault(split[0], self.skipped.pop(name))
        for directory, reason in skipped_repositories.items():
            self.skipped[f"git's branch, index and stash in {directory}"] = reason
        return [step for step in steps if (split_git_path(step.name) or [""])[0] not in skipped_repositories]

    def _get_path(self, name: str) -> Path:
        return self._root / name

    def _record_failure(self, name: str, error: OSError) -> None:
        if error.errno == errno.ENOTEMPTY:
            self.skipped[name] = "it holds other files"
        else:
            self.skipped[name] = format_error(error)
            self.can_retry = self.can_retry or error.errno is not None

    def _plan_step(self, newest_first: list[Change]) -> Change | None:
        name = newest_first[0].name
        if moves := [change for change in newest_first if is_unconfined_ref_move(change)]:
            first, last = moves[-1].old, moves[0].new
            if first and last and first != last:
                self.skipped[name] = f"HEAD moved from {first.content} to {last.content} outside the sandbox"
                return None
            newest_first = [change for change in newest_first if change not in moves]
        try:
            current, data = self._read_current_state(self._get_path(name))
            target = current
            for change in newest_first:
                if is_same_state(target, change.new) or self._is_refreshed_index(change, target, current, data):
                    target = change.old
                elif not is_same_state(target, change.old):
                    is_partial = not is_same_state(target, current)
                    self.skipped[name] = (
                        "its earlier edits, as it changed between them" if is_partial else "changed since"
                    )
                    break
            if is_same_state(target, current):
                return None
            if not (target and current and target.content == current.content):  # more than the mode differs
                if target and target.kind == "file" and not self._blobs.has_blob(target.content):
                    raise FileNotFoundError("its copy has been pruned")
                if current and current.kind == "file" and data is None:
                    raise OSError("it is too large to keep a copy of")
        except OSError as error:
            self._record_failure(name, error)
            return None
        if current and data is not None and not self._blobs.has_blob(current.content):
            self._blobs.save_blob(data)  # so that this can be reversed too
        return Change(name, current, target, all(change.is_quiet for change in newest_first))

    def _is_refreshed_index(
        self, change: Change, state: PathState | None, current: PathState | None, current_data: bytes | None
    ) -> bool:
        """Return whether `state` is the new index of `change` after a refresh, as `git status` makes."""
        if not (is_git_index(change.name) and state and change.new):
            return False
        data = current_data if state == current and current_data else self._blobs.read_blob(state.content)
        return is_same_index(self._get_path(change.name), data, self._blobs.read_blob(change.new.content))

    def _protect_current_file(self, step: Change) -> None:
        """Raise OSError if the file was saved after it was read, or if its backup cannot be written."""
        if not (step.old and step.old.kind == "file"):
            return
        path = self._get_path(step.name)
        if _get_version(path.lstat()) != self._versions[str(path)]:
            raise OSError("changed since")
        if (backup_path := self._backup_paths.get(step.name)) and self._blobs.has_blob(step.old.content):
            write_private(backup_path, self._blobs.read_blob(step.old.content))

    def _read_current_state(self, path: Path) -> tuple[PathState | None, bytes | None]:
        if not self._is_reachable(path.parent):
            return None, None
        try:
            status = path.lstat()
        except FileNotFoundError:
            return None, None
        if str(path) in self._directories.modes:
            return PathState("folder", self._directories.modes[str(path)]), None
        self._versions[str(path)] = _get_version(status)
        return read_state(path, status)

    def _is_reachable(self, directory: Path) -> bool:
        """Return whether the path to `directory` has no symlink, which could lead out of the project."""
        if directory not in self._reachable_cache:
            is_real = (directory == directory.parent or self._is_reachable(directory.parent)) and _is_directory(
                directory
            )
            if is_real and directory.is_relative_to(self._root):
                self._directories.unlock_directory(str(directory))
            self._reachable_cache[directory] = is_real
        return self._reachable_cache[directory]

    def _remove_old_entry(self, step: Change) -> None:
        if step.old is None or (step.new and step.new.kind == step.old.kind != "link"):
            return
        path = self._get_path(step.name)
        if step.old.kind != "folder":
            path.unlink()
            return
        self._directories.unlock_directory(str(path))
        if CACHES.issuperset(inside := os.listdir(path)):
            for name in inside:
                shutil.rmtree(path / name, ignore_errors=True)
        path.rmdir()
        self._directories.modes.pop(str(path), None)

    def _create_new_entry(self, step: Change) -> None:
        if (state := step.new) is None:
            return
        path = self._get_path(step.name)
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise OSError("a link now stands in its way")
        path.parent.mkdir(parents=True, exist_ok=True)
        if state.kind == "folder":
            path.mkdir(exist_ok=True)
            self._directories.unlock_directory(str(path))
            if state.mode is not None:
                self._directories.modes[str(path)] = state.mode
        elif state.kind == "link":
            path.symlink_to(state.content)
        elif state.kind == "file":
            self._write_file(path, state, step.old)
            if is_git_index(step.name):
                os.utime(path, (1, 1))  # git trusts a cached file time only if the index is newer
        else:
            raise OSError("a pipe or a socket cannot be made again")

    def _write_file(self, path: Path, state: PathState, current: PathState | None) -> None:
        if current and (current.content, current.inode) == (state.content, 0) and state.mode is not None:
            path.chmod(state.mode)
            return
        data = self._blobs.read_blob(state.content)
        mode = state.mode
        if current and current.kind == "file":
            mode = current.mode if mode is None else mode
            if current.inode and current.inode != state.inode and state.mode is not None:
                path.unlink()  # it has become another name of some other file, which must not be written
            elif not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
                path.chmod(0o600)
        if not path.exists():  # there is nothing to lose, so thousands of files need not each wait for the disk
            path.touch(0o666 if mode is None else 0o600, exist_ok=False)
            try:
                path.write_bytes(data)
            except BaseException:
                path.unlink()
                raise
        elif not current or current.content != state.content:
            replace_file(path, data)
        if mode is not None:
            with suppress(PermissionError):  # somebody else's file, whose mode no command of ours has changed
                path.chmod(mode)


def _get_version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_directory(path: Path) -> bool:
    try:
        return stat.S_ISDIR(path.lstat().st_mode)
    except FileNotFoundError:
        return False
