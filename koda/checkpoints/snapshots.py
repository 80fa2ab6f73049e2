"""Snapshots the state of every tracked path of a project. Only files that have changed are read again."""

import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from koda.checkpoints.states import Change, DirectoryUnlocker, PathState, build_file_state, is_same_state, read_state
from koda.errors import KodaError
from koda.store.blobs import BlobStore
from koda.workspace.ignore_rules import IgnoreRules, is_ignored, read_inherited_rules
from koda.workspace.path_types import REPOSITORIES, PathKind, classify_directory, classify_file
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import Directory, get_own_directories, walk_directories

MAX_FILES = 50_000
MAX_BYTES = 512 * 2**20
MAX_FILE_BYTES = 16 * 2**20
COPY_TIMEOUT_SECONDS = 20
SMALL_DIRECTORY_FILES = 500  # an ignored directory up to this size is tracked when no sandbox protects it
SMALL_DIRECTORY_BYTES = 32 * 2**20
MAX_DATA_FILES = 50  # that are mounted read-only one by one; further ones are only tracked
_INACCESSIBLE_ERRORS = (PermissionError, FileNotFoundError, NotADirectoryError)
_KindCache = dict[tuple[str, bool], PathKind]  # by an entry's name and whether it is a directory


class ProjectTooLargeError(KodaError):
    pass


@dataclass
class Snapshot:
    is_confined: bool  # whether the command that it is for runs in the sandbox
    states: dict[str, PathState] = field(default_factory=dict)
    untracked: dict[str, str] = field(default_factory=dict)  # each with a fingerprint that survives a move
    read_only: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)
    logs: set[str] = field(default_factory=set)
    control: list[str] = field(default_factory=list)


def _compute_version(status: os.stat_result) -> int:
    """Return a hash that changes with the file. The ctime suffices, except on file systems that keep none."""
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode))


def _make_fingerprint(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_mtime_ns}"


def _may_change_undetected(status: os.stat_result) -> bool:
    """Return whether a second write in the same tick of the file system's clock could leave the version unchanged."""
    tick = 0.02 if status.st_ctime_ns % 10**9 else 2
    return abs(time.time() - status.st_ctime) < tick


class Scanner:
    def __init__(self, root: Path, blobs: BlobStore) -> None:
        self.root = root
        self.blobs = blobs
        self.created: set[str] = set()  # by this conversation's commands, so that they may go on writing to it
        self.known: dict[str, tuple[int, PathState]] = {}
        self.index: dict[str, tuple[int, str]] | None = None
        self.kind_caches: dict[str, tuple[IgnoreRules, _KindCache]] = {}  # each valid while its rules are unchanged

    def scan_before(self, is_confined: bool, check_cancelled: Callable[[], None]) -> Snapshot:
        """Snapshot the project, or raise ProjectTooLargeError or OSError. `check_cancelled` may raise too."""
        if self.index is None:
            self.index = self.blobs.load_index()
        snapshot = _Scan(self, Snapshot(is_confined), None, check_cancelled).take_snapshot()
        if deleted := self.index.keys() - snapshot.states.keys():
            self.blobs.remove_files(deleted)
            for name in deleted:
                del self.index[name]
                self.known.pop(name, None)
        return snapshot

    def scan_after(self, scan_before: Snapshot) -> tuple[list[Change], Snapshot]:
        """Paths stay tracked or untracked as in `before`, even if the command edited the ignore files."""
        scan_after = _Scan(self, Snapshot(scan_before.is_confined), scan_before, lambda: None).take_snapshot()
        untouchable = set(scan_before.read_only) if scan_before.is_confined else set()
        changes = []
        for name in sorted({name for name, _ in scan_before.states.items() ^ scan_after.states.items()} - untouchable):
            old, new = scan_before.states.get(name), scan_after.states.get(name)
            if is_same_state(old, new) or name in scan_after.untracked:
                continue
            if old is None:
                self.created.add(name)
            is_ignored = name in (scan_before.ignored if old else scan_after.ignored)
            is_quiet = (is_ignored and name in self.created) or name in (scan_before.logs if old else scan_after.logs)
            changes.append(Change(name, old, new, is_quiet))
        return changes, scan_after


class _Scan:
    def __init__(
        self, scanner: Scanner, snapshot: Snapshot, before: Snapshot | None, check_cancelled: Callable[[], None]
    ) -> None:
        self._scanner = scanner
        self._snapshot = snapshot
        self._before = before
        self._check_cancelled = check_cancelled
        self._directories = DirectoryUnlocker()
        self._unread: list[tuple[str, os.stat_result]] = []
        self._bytes = 0
        self._data_files: list[str] = []
        self._moved = set(before.untracked.values()) if before else set()
        self._own = get_own_directories()
        self._shared: dict[str, os.stat_result] = {}  # files with several names
        self._tracked_output_directories: set[str] = set()
        self._directory_kinds = {".": PathKind.SOURCE}

    def take_snapshot(self) -> Snapshot:
        root = self._scanner.root
        with self._directories, suppress(FileNotFoundError):
            self._snapshot.states["."] = PathState("folder", stat.S_IMODE(root.stat().st_mode))
            if self._ensure_readable(".", str(root)):
                for directory in walk_directories(root, read_inherited_rules(root)):
                    self._check_cancelled()
                    self._record_directory(directory)
            self._read_files()
        names_inside = Counter(status.st_ino for status in self._shared.values())
        linked_outside = [
            name
            for name, file_status in self._shared.items()
            if names_inside[file_status.st_ino] < file_status.st_nlink
        ]
        self._snapshot.read_only += linked_outside + sorted(self._data_files, key=len)[:MAX_DATA_FILES]
        return self._snapshot

    def _ensure_readable(self, name: str, path: str) -> bool:
        try:
            if not os.access(path, os.R_OK | os.X_OK):
                self._directories.unlock_directory(path)
        except _INACCESSIBLE_ERRORS:
            self._record_untracked(name, "", is_read_only=True)
            return False
        return True

    def _record_directory(self, directory: Directory) -> None:
        """Record the entries of `directory`, and select the subdirectories to descend into."""
        prefix, entries = directory.prefix, directory.entries.values()
        directory_name = prefix[:-1] or "."
        if directory.error:
            if not isinstance(directory.error, _INACCESSIBLE_ERRORS):
                raise directory.error
            self._record_untracked(directory_name, "", is_read_only=True)
            return
        rules, cache = self._scanner.kind_caches.get(directory_name, (None, {}))
        if rules != directory.rules:
            cache = {}
            self._scanner.kind_caches[directory_name] = (directory.rules, cache)
        kinds = []
        for entry in entries:
            key = (entry.name, entry.is_dir(follow_symlinks=False))
            kinds.append(cache.get(key) or cache.setdefault(key, self._classify_entry(entry, directory)))
        if self._is_a_data_set(directory_name, kinds):
            self._record_untracked(directory_name, _make_fingerprint(os.lstat(directory.path)), is_read_only=True)
            return
        states, known = self._snapshot.states, self._scanner.known
        previous_states = self._before.states if self._before else None
        for entry, kind in zip(entries, kinds, strict=True):
            name = prefix + entry.name
            if kind is PathKind.OUTPUT or (
                kind is PathKind.SOURCE and directory_name in self._tracked_output_directories
            ):
                # A tracked path is source, even where its name or location denotes build output.
                kind = PathKind.SOURCE if entry.path in directory.tracked_paths else PathKind.OUTPUT
                if kind is PathKind.SOURCE:
                    self._tracked_output_directories.add(name)
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if previous_states is None:
                if kind is not PathKind.SOURCE and not self._should_track(name, kind, status):
                    continue
            elif name not in previous_states and not self._should_track_new(name, kind, status):
                continue
            last = known.get(name)
            if last and last[0] == _compute_version(status) and status.st_nlink == 1:  # nearly all files
                states[name] = last[1]
                self._bytes += status.st_size
            elif stat.S_ISREG(status.st_mode):
                self._record_file(name, status)
            elif stat.S_ISDIR(status.st_mode):
                self._snapshot.states[name] = PathState("folder", stat.S_IMODE(status.st_mode))
                if self._ensure_readable(name, entry.path):
                    self._directory_kinds[name] = kind
                    directory.subdirectories.append(entry.name)
            else:
                with suppress(FileNotFoundError):
                    self._snapshot.states[name] = read_state(entry.path, status)[0]
        if not self._before and (len(self._snapshot.states) + len(self._unread) > MAX_FILES or self._bytes > MAX_BYTES):
            raise ProjectTooLargeError(f"the project has over {MAX_FILES:,} files or {MAX_BYTES >> 20} MB")

    def _classify_entry(self, entry: os.DirEntry[str], directory: Directory) -> PathKind:
        parent_kind = self._directory_kinds[directory.prefix[:-1] or "."]
        if parent_kind is PathKind.CONTROL:
            return parent_kind
        if entry.path in self._own:
            return PathKind.DEPENDENCIES
        name, is_directory = directory.prefix + entry.name, entry.is_dir(follow_symlinks=False)
        ignored = parent_kind is not PathKind.SOURCE or is_ignored(directory.rules, entry.path, is_directory)
        kind = classify_directory(entry.path, ignored) if is_directory else classify_file(entry.path, name, ignored)
        if kind is PathKind.OUTPUT and name in self._scanner.kind_caches and entry.path not in directory.tracked_paths:
            return PathKind.DATA  # an earlier snapshot included it: a new .gitignore line must not make it disposable
        return kind

    def _is_a_data_set(self, directory: str, kinds: list[PathKind]) -> bool:
        """As under `data/*` with a README: one read-only directory is cheaper than thousands of tracked files."""
        if (
            self._before
            or directory == "."
            or directory in self._scanner.created
            or len(kinds) <= SMALL_DIRECTORY_FILES
        ):
            return False
        return kinds.count(PathKind.DATA) > 0.9 * len(kinds)

    def _record_untracked(self, name: str, fingerprint: str, is_read_only: bool = False) -> None:
        self._snapshot.states.pop(name, None)
        self._snapshot.untracked[name] = fingerprint
        if is_read_only:
            self._snapshot.read_only.append(name)

    def _should_track(self, name: str, kind: PathKind, status: os.stat_result) -> bool:
        is_directory = stat.S_ISDIR(status.st_mode)
        if kind is PathKind.LOG:
            self._snapshot.logs.add(name)
        elif kind is PathKind.DATA:
            self._snapshot.ignored.add(name)
        if kind is PathKind.OUTPUT and not stat.S_ISLNK(status.st_mode):
            self._snapshot.outputs.append(name)
            self._record_untracked(name, _make_fingerprint(status))
            return False
        if not (is_directory or stat.S_ISREG(status.st_mode)) or kind is PathKind.LOG:
            return True
        if kind is PathKind.DATA and (name in self._scanner.created or (is_directory and self._is_small(name))):
            return True
        if is_directory or os.path.basename(name) in REPOSITORIES:
            self._record_untracked(name, _make_fingerprint(status), is_read_only=True)
            return False
        (self._data_files if kind is PathKind.DATA else self._snapshot.read_only).append(name)
        return True

    def _is_small(self, directory: str) -> bool:
        """In the sandbox, a read-only `directory` is better than a tracked one, unless there is nothing to lose."""
        max_count = 1 if self._snapshot.is_confined else SMALL_DIRECTORY_FILES
        if directory in self._scanner.kind_caches and self._snapshot.is_confined:
            with suppress(OSError):
                return all(
                    f"{directory}/{name}" in self._scanner.created
                    for name in os.listdir(self._scanner.root / directory)
                )
        sizes = list(islice(_iter_entry_sizes(self._scanner.root / directory), max_count))
        return len(sizes) < max_count and sum(sizes) <= SMALL_DIRECTORY_BYTES

    def _should_track_new(self, name: str, kind: PathKind, status: os.stat_result) -> bool:
        before, snapshot = self._before, self._snapshot
        assert before
        is_untracked = (
            name in before.untracked
            or _make_fingerprint(status) in self._moved
            or kind in (PathKind.OUTPUT, PathKind.DEPENDENCIES)
            or len(snapshot.states) + len(self._unread) > 2 * MAX_FILES
            or (
                not snapshot.is_confined and (os.path.basename(name) in REPOSITORIES or status.st_size > MAX_FILE_BYTES)
            )
        )
        if is_untracked:
            self._record_untracked(name, _make_fingerprint(status))
            if kind is PathKind.OUTPUT:
                snapshot.outputs.append(name)
        elif kind is PathKind.CONTROL:
            snapshot.control.append(name)
        elif kind is PathKind.LOG:
            snapshot.logs.add(name)
        elif kind is PathKind.DATA and not is_secret(name):
            snapshot.ignored.add(name)
        return not is_untracked

    def _record_file(self, name: str, status: os.stat_result) -> None:
        if status.st_size > MAX_FILE_BYTES and not self._before:
            self._record_untracked(name, _make_fingerprint(status), is_read_only=True)
            return
        self._bytes += status.st_size
        if status.st_nlink > 1:
            self._shared[name] = status
        version = _compute_version(status)
        known = self._scanner.known.get(name)
        if known is None and (stored := (self._scanner.index or {}).get(name)):
            known = self._scanner.known[name] = (stored[0], build_file_state(status, stored[1]))
        if known and known[0] == version:
            self._snapshot.states[name] = known[1]
        else:
            self._unread.append((name, status))

    def _read_files(self) -> None:
        if not self._unread:
            return
        scanner, stored = self._scanner, []
        deadline = time.monotonic() + COPY_TIMEOUT_SECONDS

        def iter_contents() -> Iterator[tuple[str, int, str, bytes]]:
            remaining_bytes = MAX_BYTES
            while self._unread and (self._before or time.monotonic() < deadline):
                self._check_cancelled()
                name, status = self._unread.pop()
                version = 0 if _may_change_undetected(status) else _compute_version(status)
                data = self._read_file(name, status)
                if data is not None and len(data) <= min(MAX_FILE_BYTES, remaining_bytes):
                    remaining_bytes -= len(data)
                    stored.append((name, version))
                    yield name, version, self._snapshot.states[name].content, data

        try:
            scanner.blobs.add_files(iter_contents())
        except OSError:
            if not self._before:
                raise
            for name, status in self._unread:  # undo needs only the earlier contents
                self._read_file(name, status)
            return
        for name, version in stored:
            scanner.known[name] = (version, self._snapshot.states[name])
            if scanner.index is not None:
                scanner.index[name] = (version, self._snapshot.states[name].content)
        if self._unread:
            raise ProjectTooLargeError(f"copying the project took over {COPY_TIMEOUT_SECONDS} s")

    def _read_file(self, name: str, status: os.stat_result) -> bytes | None:
        try:
            self._snapshot.states[name], data = read_state(f"{self._scanner.root}/{name}", status)
        except FileNotFoundError:
            return None
        except OSError:
            self._record_untracked(name, _make_fingerprint(status), is_read_only=True)
            return None
        return data


def _iter_entry_sizes(root: Path) -> Iterator[int]:
    for directory in walk_directories(root):
        for name, entry in directory.entries.items():
            with suppress(OSError):
                yield entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    directory.subdirectories.append(name)
