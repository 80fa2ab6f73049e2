"""Directory traversal, and the list of a project's files."""

import os
from collections import deque
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from koda.system.files import get_cache_directory, get_config_path, get_data_directory
from koda.workspace.approval_reasons import ApprovalReason
from koda.workspace.git import TrackedPaths
from koda.workspace.ignore_rules import IgnoreRules, is_ignored, read_ignore_rules, read_inherited_rules
from koda.workspace.path_types import PYTHON_CACHES, REPOSITORIES, is_non_source_directory


class SkipReason(Enum):
    """Each value is the label in a search result."""

    IGNORED = "ignored"
    UNREADABLE = "unreadable"
    SYMLINK = "link"
    EXTERNAL_SYMLINK = "link to outside"
    BINARY = "binary or UTF-16"
    SECRET = ApprovalReason.SECRET_FILE


class SkippedPath(NamedTuple):
    path: str  # ends with a slash for a directory
    reason: SkipReason


class Directory(NamedTuple):
    path: str
    prefix: str  # the path from the traversal's root, with a trailing slash; empty for the root
    entries: dict[str, os.DirEntry[str]]
    error: OSError | None  # from listing the entries
    rules: IgnoreRules
    tracked_paths: TrackedPaths  # of the nearest repository
    subdirectories: list[str]  # the caller appends the names to descend into


def walk_directories(root: Path, rules: IgnoreRules = (), breadth_first: bool = False) -> Iterator[Directory]:
    """Yield `root`, then each subdirectory that the caller selects. `rules` are those that `root` inherits."""
    pending = deque([(str(root), "", rules, TrackedPaths(str(root)))])
    while pending:
        path, prefix, rules, tracked = pending.popleft() if breadth_first else pending.pop()
        try:
            entries, error = {entry.name: entry for entry in os.scandir(path)}, None
        except OSError as scan_error:
            entries, error = {}, scan_error
        if ".gitignore" in entries or ".git" in entries:
            rules = read_ignore_rules(Path(path)) + rules
        if ".git" in entries:
            tracked = TrackedPaths(path)
        names: list[str] = []
        yield Directory(path, prefix, entries, error, rules, tracked, names)
        for name in names if breadth_first else reversed(names):
            pending.append((entries[name].path, f"{prefix}{name}/", rules, tracked))


def walk_files(root: Path, skipped: list[SkippedPath] | None = None) -> Iterator[str]:
    """Yield the regular files that are tracked or not ignored, in sorted pre-order. Append the rest to `skipped`."""
    skipped = [] if skipped is None else skipped
    own_directories = get_own_directories()
    ignored_directories = set()  # entered only for their tracked files
    for directory in walk_directories(root, read_inherited_rules(root)):
        if directory.error:
            skipped.append(SkippedPath(f"{directory.path}/", SkipReason.UNREADABLE))
        is_parent_ignored = directory.path in ignored_directories and ".git" not in directory.entries
        for name, entry in sorted(directory.entries.items()):
            path, is_directory = entry.path, entry.is_dir(follow_symlinks=False)
            if name in REPOSITORIES or path in own_directories:
                continue
            if is_parent_ignored or is_non_source_directory(name) or is_ignored(directory.rules, path, is_directory):
                if path not in directory.tracked_paths:
                    if name not in PYTHON_CACHES:  # nearly every Python project has some
                        skipped.append(SkippedPath(f"{path}/" if is_directory else path, SkipReason.IGNORED))
                    continue
                ignored_directories.add(path)
            if is_directory:
                directory.subdirectories.append(name)
            elif entry.is_file(follow_symlinks=False):
                yield path
            elif entry.is_symlink():
                skipped.append(SkippedPath(path, SkipReason.SYMLINK))


def get_own_directories() -> set[str]:
    return {
        os.path.realpath(directory)
        for directory in (get_config_path().parent, get_data_directory(), get_cache_directory())
    }


def is_own(path: Path) -> bool:
    """Whether `path` is among koda's settings, conversations or caches."""
    return any(map(path.is_relative_to, get_own_directories()))
