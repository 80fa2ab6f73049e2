"""The state of a path, and changes between two states."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from koda.store.records import Change as Change
from koda.store.records import PathState as PathState
from koda.system.files import compute_digest
from koda.text import compile_lazily
from koda.workspace.path_types import PathKind, classify_git_path

MAX_HASHED_BYTES = 64 * 2**20
_BULK_DIRECTORY = compile_lazily(r"(.*?/)??([^/]*\.git|node_modules|\.?venv|\.[tn]ox|site-packages)/")


def is_same_state(one: PathState | None, other: PathState | None) -> bool:
    if one is None or other is None:
        return one is other
    modes_agree = one.mode == other.mode or one.mode is None or other.mode is None
    return modes_agree and one.kind == other.kind and one.content == other.content


def build_file_state(status: os.stat_result, content: str) -> PathState:
    return PathState("file", stat.S_IMODE(status.st_mode), content, status.st_ino if status.st_nlink > 1 else 0)


def read_state(path: str | Path, status: os.stat_result) -> tuple[PathState, bytes | None]:
    """Return the state of `path`, and its content if it is a file of at most MAX_HASHED_BYTES."""
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISLNK(status.st_mode):
        return PathState("link", None, os.readlink(path)), None
    if stat.S_ISDIR(status.st_mode):
        return PathState("folder", mode), None
    if not stat.S_ISREG(status.st_mode):
        return PathState("other", mode), None
    if status.st_size > MAX_HASHED_BYTES:
        return build_file_state(status, f"{status.st_size}-{status.st_mtime_ns}"), None
    try:
        data = Path(path).read_bytes()
    except PermissionError:  # a command may have taken the right away
        os.chmod(path, mode | stat.S_IRUSR)
        try:
            data = Path(path).read_bytes()
        finally:
            os.chmod(path, mode)
    return build_file_state(status, compute_digest(data)), data


def compute_net_changes(changes: Iterable[Change]) -> list[Change]:
    """Return one change for each path whose final state differs from its first."""
    merged: dict[str, Change] = {}
    for change in changes:
        first = merged.get(change.name, change)
        merged[change.name] = Change(change.name, first.old, change.new, first.is_quiet and change.is_quiet)
    return [change for change in merged.values() if not is_same_state(change.old, change.new)]


def is_directory_change(change: Change) -> bool:
    return all(state is None or state.kind == "folder" for state in (change.old, change.new))


def is_ref_move(change: Change) -> bool:
    """Return whether `change` moves a branch, a tag or HEAD. The HEAD of a new repository does not count."""
    is_new_head = change.old is None and os.path.basename(change.name) == "HEAD"
    return classify_git_path(change.name) is PathKind.GIT_REF and not (is_directory_change(change) or is_new_head)


def build_unconfined_ref_move(old_head: str, new_head: str) -> Change:
    """Return the record of a move of HEAD that koda only observed, and so cannot revert."""
    return Change(".git/HEAD", PathState("other", None, old_head), PathState("other", None, new_head), is_quiet=True)


def is_unconfined_ref_move(change: Change) -> bool:
    return change.name == ".git/HEAD" and bool(change.new and change.new.kind == "other")


def list_display_names(changes: Iterable[Change]) -> list[str]:
    """Return the names to show for `changes`. A directory is listed only if nothing in it is."""
    changes = list(changes)
    parents = {os.path.dirname(change.name) for change in changes}
    shown = (change for change in changes if not (is_directory_change(change) and change.name in parents))
    return list(dict.fromkeys(map(_get_display_name, shown)))


def _get_display_name(change: Change) -> str:
    """Name only the top directory of dependencies and of git's state, which have thousands of files."""
    if change.is_quiet and (match := _BULK_DIRECTORY.match(f"{change.name}/")):
        return match[0]
    return f"{change.name}/" if is_directory_change(change) else change.name


def remove_tree(path: Path) -> None:
    """Remove `path` if it exists, including directories whose mode denies their owner access."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, directories, _ in os.walk(path):
        for directory in (os.path.join(parent, name) for name in directories):
            if not os.path.islink(directory):
                os.chmod(directory, 0o700)
    shutil.rmtree(path)


class DirectoryUnlocker:
    """Temporarily grants the owner full access to directories, and restores their modes on exit."""

    def __init__(self) -> None:
        self.modes: dict[str, int] = {}

    def __enter__(self) -> "DirectoryUnlocker":
        return self

    def __exit__(self, *exception: object) -> None:
        for directory in sorted(self.modes, key=len, reverse=True):
            if os.path.isdir(directory) and not os.path.islink(directory):
                os.chmod(directory, self.modes[directory])

    def unlock_directory(self, directory: str) -> None:
        if not os.access(directory, os.R_OK | os.W_OK | os.X_OK):
            status = os.lstat(directory)
            if status.st_uid == os.geteuid() and status.st_mode & 0o700 != 0o700:
                os.chmod(directory, stat.S_IMODE(status.st_mode) | 0o700)
                self.modes.setdefault(directory, stat.S_IMODE(status.st_mode))
