"""Builds the project as it was at a change index, without touching the project."""

import os
import shutil
import stat
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from koda.checkpoints.change_log import ChangeIndex, ChangeLog
from koda.checkpoints.states import Change, PathState, compute_net_changes, remove_tree
from koda.errors import ToolError
from koda.store.blobs import BlobStore
from koda.workspace.path_types import PYTHON_CACHES, PathKind, classify_directory
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import get_own_directories, walk_directories

MAX_COPIED_BYTES = 2**30


def list_baseline_changes(log: ChangeLog, change_index: ChangeIndex, current_names: Collection[str]) -> list[Change]:
    """Return the changes that a baseline omits, parents first. Dependencies, secrets and git's state stay current."""
    retained = {*current_names, *(str(parent) for name in current_names for parent in Path(name).parents)}
    changes = compute_net_changes(log.get_changes_since(change_index))
    return sorted(
        (
            change
            for change in changes
            if not (change.is_quiet or os.path.isabs(change.name) or change.name in retained or is_secret(change.name))
        ),
        key=lambda change: change.name.count("/"),
    )


def write_old_states(
    changes: Sequence[Change], blobs: BlobStore, root: Path, destination: Path, is_layer: bool
) -> None:
    """Write the old states of `changes` under `destination`: a copy of `root`, or an overlay layer for it."""
    non_directories: set[Path] = set()
    for change in changes:
        name, old = Path(change.name), change.old
        path = destination / name
        if not non_directories.isdisjoint(name.parents) or path.parent.resolve() != path.parent:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if old and old.kind == "folder":
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
            continue
        non_directories.add(name)
        remove_tree(path)
        if old and old.kind == "link":
            path.symlink_to(old.content)
        elif old and old.kind == "file":
            _write_old_file(path, old, blobs, root / name)
        elif is_layer:
            os.mknod(path, stat.S_IFCHR, 0)  # a whiteout


def _write_old_file(path: Path, state: PathState, blobs: BlobStore, current_path: Path) -> None:
    path.write_bytes(blobs.read_blob(state.content))
    if state.mode is not None:
        path.chmod(state.mode)
    # Python validates bytecode by size and whole seconds, so it could run the current file's bytecode.
    if current_path.is_file() and int(current_path.stat().st_mtime) == int(path.stat().st_mtime):
        os.utime(path, (time.time() + 1,) * 2)


def copy_project(root: Path, destination: Path) -> None:
    """Copy `root` into `destination`. Dependencies and git's objects are shared, and Python's caches are omitted."""
    own_directories, remaining_bytes = get_own_directories(), MAX_COPIED_BYTES
    for directory in walk_directories(root):
        (destination / directory.prefix).mkdir(exist_ok=True)
        for name, entry in directory.entries.items():
            target = destination / directory.prefix / name
            if name in PYTHON_CACHES or entry.path in own_directories or destination.is_relative_to(entry.path):
                continue
            if entry.path.endswith("/.git/objects"):
                (target / "info").mkdir(parents=True)
                (target / "info/alternates").write_bytes(os.fsencode(entry.path))
            elif not entry.is_dir(follow_symlinks=False):
                # A `.git` file would lead git to the real repository.
                if name != ".git" and (entry.is_symlink() or entry.is_file()):
                    with suppress(FileNotFoundError, PermissionError):
                        remaining_bytes -= entry.stat(follow_symlinks=False).st_size
                        if remaining_bytes < 0:
                            raise ToolError(f"The project is too large to copy: over {MAX_COPIED_BYTES >> 20} MB.")
                        shutil.copy2(entry.path, target, follow_symlinks=False)
            elif classify_directory(entry.path, False) is PathKind.DEPENDENCIES:
                target.symlink_to(entry.path)
            else:
                directory.subdirectories.append(name)
