"""Reads the upper directory of an overlay, which holds exactly what a command wrote."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from koda.checkpoints.classification import PathClassifier, Scope
from koda.checkpoints.states import Change, DirectoryUnlocker, PathState, is_same_state, read_state
from koda.workspace.git import is_inert_config
from koda.workspace.path_types import GIT_KINDS, PathKind, is_git_temporary_file, split_git_path

MAX_CLOCK_SKEW_SECONDS = 60  # a later ctime dates from before the clock was set back
UNLOGGED_KINDS = (PathKind.OUTPUT, PathKind.GIT_OBJECT)
_QUIET_KINDS = (PathKind.LOG, PathKind.DEPENDENCIES, *GIT_KINDS, PathKind.OUTPUT)


class Write(NamedTuple):
    """One path that the command created, changed or deleted. The states of an unlogged kind have no digest."""

    change: Change
    kind: PathKind
    path: str
    source: str  # the new version, in the upper directory; empty for a deletion
    status: os.stat_result | None  # of `path`
    is_conflict: bool  # someone else changed `path` while the command ran

    @property
    def is_logged(self) -> bool:
        return self.kind not in UNLOGGED_KINDS

    @property
    def is_touch(self) -> bool:
        return self.is_logged and is_same_state(self.change.old, self.change.new)


def read_attribute(path: str | Path, name: str) -> bytes | None:
    """Return the overlay's extended attribute `name`, or None if `path` lacks it."""
    try:
        return os.getxattr(path, f"user.overlay.{name}", follow_symlinks=False)
    except OSError:
        return None


def read_status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_directory(status: os.stat_result | None) -> bool:
    return bool(status and stat.S_ISDIR(status.st_mode))


class WriteScanner:
    def __init__(
        self, classifier: PathClassifier, start_ns: int, restore_secrets: Callable[[Path, Path], bool]
    ) -> None:
        """`restore_secrets(path, source)` puts real values into `source`, and returns whether `path` is withheld."""
        self._classifier = classifier
        self._start_ns = start_ns
        self._restore_secrets = restore_secrets
        self._directories = DirectoryUnlocker()
        self.writes: list[Write] = []

    def scan_overlay(self, lower: Path, upper: Path) -> None:
        path, source = str(lower), str(upper)
        status, new_status = os.lstat(path), os.lstat(source)
        os.chmod(source, 0o700)
        is_git = bool(split_git_path(self._classifier.get_name(path)))
        kind = PathKind.GIT_STATE if is_git else PathKind.SOURCE
        if status.st_mode != new_status.st_mode:
            self._add_write(Scope(), kind, path, status, source, new_status, self._is_moved(status))
        if os.listdir(source):
            with self._directories:
                scope = self._classifier.enter_directory(Scope(), path, kind)
                self._scan_directory(scope, path, status, source, is_opaque=False, is_stale=False)

    def _is_changed(self, status: os.stat_result | None) -> bool:
        """Return whether the file was written or moved since the command's start. Some file systems keep seconds."""
        if not status or status.st_ctime > time.time() + MAX_CLOCK_SKEW_SECONDS:
            return False
        has_fraction = status.st_ctime_ns % 10**9
        return status.st_ctime_ns > self._start_ns if has_fraction else status.st_ctime >= self._start_ns // 10**9

    def _is_moved(self, directory_status: os.stat_result) -> bool:
        """A change of a directory's entries sets both times. A rename or a chmod sets only the ctime."""
        return self._is_changed(directory_status) and directory_status.st_ctime_ns != directory_status.st_mtime_ns

    def _scan_directory(
        self, scope: Scope, path: str, status: os.stat_result | None, source: str, is_opaque: bool, is_stale: bool
    ) -> None:
        """`is_opaque`: the command replaced the directory. `is_stale`: someone else did."""
        has_lower = _is_directory(status)
        if has_lower:
            self._unlock_for_reading(path)
        names = sorted(os.listdir(source))
        for name in names:
            child = f"{path}/{name}"
            self._scan_entry(
                scope, child, read_status(child) if has_lower else None, f"{source}/{name}", is_opaque, is_stale
            )
        if is_opaque and has_lower:
            for name in sorted(set(os.listdir(path)).difference(names)):
                self._scan_deletion(scope, f"{path}/{name}", is_stale or self._is_changed(status))

    def _scan_entry(
        self, scope: Scope, path: str, status: os.stat_result | None, source: str, is_opaque: bool, is_stale: bool
    ) -> None:
        new_status = os.lstat(source)
        if stat.S_ISCHR(new_status.st_mode) or stat.S_ISSOCK(new_status.st_mode):  # a whiteout, or a dead socket
            if status:
                self._scan_deletion(scope, path, is_stale)
            return
        was_directory, is_directory = _is_directory(status), _is_directory(new_status)
        if is_directory:
            os.chmod(source, 0o700)
        kind = self._classifier.classify_entry(
            scope, path, path if status else source, is_directory and (was_directory or not status)
        )
        if not is_directory:
            is_stale = is_stale or self._is_changed(status)
            if was_directory:
                is_stale = not self._scan_deleted_entries(scope, path, is_stale) or is_stale
            self._add_write(scope, kind, path, status, source, new_status, is_stale)
            return
        if status:
            is_stale = is_stale or (self._is_moved(status) if was_directory else self._is_changed(status))
        else:  # only a directory that existed at the start has an origin
            is_stale = is_stale or read_attribute(source, "origin") is not None
        if not status or status.st_mode != new_status.st_mode:
            self._add_write(scope, kind, path, status, source, new_status, is_stale)
        is_opaque = is_opaque or read_attribute(source, "opaque") == b"y"
        child_scope = self._classifier.enter_directory(scope, path, kind, is_opaque or not was_directory)
        self._scan_directory(child_scope, path, status, source, is_opaque, is_stale)

    def _scan_deletion(self, scope: Scope, path: str, is_stale: bool) -> bool:
        """Return whether `path` can be deleted entirely."""
        if not (status := read_status(path)):
            return True
        is_stale = is_stale or self._is_changed(status)
        kind = self._classifier.classify_entry(scope, path, path, _is_directory(status))
        if _is_directory(status):
            is_stale = not self._scan_deleted_entries(scope, path, is_stale) or is_stale
        self._add_write(scope, kind, path, status, "", None, is_stale)
        return not is_stale

    def _scan_deleted_entries(self, scope: Scope, path: str, is_stale: bool) -> bool:
        self._unlock_for_reading(path)
        kind = self._classifier.classify_entry(scope, path, path, True)
        child_scope = self._classifier.enter_directory(scope, path, kind, is_replaced=True)
        results = [self._scan_deletion(child_scope, f"{path}/{name}", is_stale) for name in sorted(os.listdir(path))]
        return all(results)

    def _unlock_for_reading(self, directory: str) -> None:
        if not os.access(directory, os.R_OK | os.X_OK):
            self._directories.unlock_directory(directory)

    def _add_write(
        self,
        scope: Scope,
        kind: PathKind,
        path: str,
        status: os.stat_result | None,
        source: str,
        new_status: os.stat_result | None,
        is_conflict: bool,
    ) -> None:
        name = self._classifier.get_name(path)
        if is_git_temporary_file(name) and (new_status or not scope.is_whole_repository):
            return
        is_directory = all(map(_is_directory, filter(None, (status, new_status))))
        is_in_git = kind in (*GIT_KINDS, PathKind.CONTROL) and bool(split_git_path(name))
        kind = self._classifier.refine_kind(scope, path, kind, bool(status), is_directory)
        if kind is PathKind.GIT_OBJECT and status:
            return  # an object never changes, and another process may have begun to refer to it
        is_file = bool(new_status and stat.S_ISREG(new_status.st_mode))
        if is_in_git and new_status and not (is_file or is_directory):
            kind = PathKind.CONTROL
        elif is_in_git and is_file and not status and name.endswith(".git/config") and is_inert_config(Path(source)):
            kind = PathKind.GIT_STATE
        if is_file and not is_in_git and self._restore_secrets(Path(path), Path(source)):
            kind = PathKind.CONTROL if kind is PathKind.CONTROL else PathKind.SECRET
        old = None
        with suppress(FileNotFoundError):
            old = _read_write_state(path, status, kind)
        is_quiet = kind in _QUIET_KINDS or is_in_git
        change = Change(name, old, _read_write_state(source, new_status, kind), is_quiet)
        self.writes.append(Write(change, kind, path, source, status, is_conflict))


def _read_write_state(path: str, status: os.stat_result | None, kind: PathKind) -> PathState | None:
    if status and kind in UNLOGGED_KINDS and stat.S_ISREG(status.st_mode):
        return PathState("file", stat.S_IMODE(status.st_mode))
    return read_state(path, status)[0] if status else None
