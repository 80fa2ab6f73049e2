"""Read-only queries of a project's git repository."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from koda.text import compile_lazily
from koda.workspace.path_types import find_repository_root

GIT_TIMEOUT_SECONDS = 10
_PATH_KEYS = r"^(include(if\..*)?\.path|core\.(hookspath|excludesfile|attributesfile)|commit\.template)$"
_INERT_CONFIG_LINE = compile_lazily(
    r"|\[(core|user)\]|\t(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)"
    r" = \w+|\t(name|email) = [^\\\r]*"
)


def run_git(directory: str | Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Return git's output, or an empty string if it cannot run."""
    # A repository's own config can name a file system monitor for git to run.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        process = subprocess.run(
            command,
            cwd=directory,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(process.stdout)


class TrackedPaths:
    """The absolute paths of the tracked files under `directory`, and of their parents. The first lookup runs git."""

    def __init__(self, directory: str) -> None:
        self._prefix = os.path.join(directory, "")

    def __contains__(self, path: str) -> bool:
        return path.removeprefix(self._prefix) in self._relative_paths

    @cached_property
    def _relative_paths(self) -> set[str]:
        paths: set[str] = set()
        for path in run_git(self._prefix, "ls-files", "-z", "--cached").split("\0"):
            while path and path not in paths:
                paths.add(path)
                path = path.rpartition("/")[0]
        return paths


def get_tracked_paths(top: str) -> TrackedPaths:
    """Return the tracked paths of the work tree `top`. They are cached until its index changes."""
    version = None
    with suppress(OSError, IndexError):
        status = (_read_git_directories(Path(top))[-1] / "index").stat()
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
    return _create_tracked_paths(top, version)


@lru_cache(maxsize=4)
def _create_tracked_paths(top: str, _index_version: object) -> TrackedPaths:
    return TrackedPaths(top)


def find_git_directories(directory: Path) -> list[Path]:
    """Return the git directory of the repository around `directory`. For a worktree, the common one precedes it."""
    top = find_repository_root(directory)
    return _read_git_directories(top) if top else []


def _read_git_directories(top: Path) -> list[Path]:
    directory = top / ".git"
    try:
        if directory.is_file():
            directory = top / directory.read_text().removeprefix("gitdir:").strip()
        directory = directory.resolve()
        if not (directory / "HEAD").is_file():
            return []
        if not (directory / "commondir").is_file():
            return [directory]
        common = (directory / (directory / "commondir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return []
    return [common, directory] if (common / "objects").is_dir() else [directory]


def describe_head(directory: Path) -> str:
    """Return the branch and commit, as in `main at 1a2b3c4d`, or an empty string outside a repository."""
    if not find_git_directories(directory):
        return ""
    names = run_git(directory, "rev-parse", "HEAD", "--abbrev-ref", "HEAD").split()
    return f"{names[1]} at {names[0][:8]}" if len(names) == 2 else "no commit"


def describe_commit(commit: str, object_directories: Sequence[Path]) -> str:
    """Return the author, message and changed files of `commit`. This reads no repository's config."""
    with tempfile.TemporaryDirectory(prefix="koda-") as directory:
        object_format = "sha256" if len(commit) == 64 else "sha1"
        run_git(directory, "init", "-q", "--bare", "--template=", f"--object-format={object_format}", ".")
        with suppress(OSError):
            Path(directory, "objects/info/alternates").write_bytes(b"\n".join(map(bytes, object_directories)))
        options = ["--no-show-signature", "--no-ext-diff", "--no-textconv", "--no-color", "--stat=100,70,20"]
        text_format = "--format=commit %h by %an%n%w(0,4,4)%B"
        return run_git(directory, "--git-dir=.", "show", *options, text_format, commit, "--").strip()


def is_same_index(index: Path, one: bytes, other: bytes) -> bool:
    """Return whether two versions of `index` stage the same contents, whatever file times they have cached."""

    def list_entries(data: bytes) -> str:
        with tempfile.NamedTemporaryFile(prefix="koda-") as file:
            file.write(data)
            file.flush()
            variables = {"GIT_DIR": str(index.parent), "GIT_INDEX_FILE": file.name}
            return run_git(index.parent, "ls-files", "-z", "-v", "--stage", variables=variables)

    return one == other or "" != list_entries(one) == list_entries(other)


def is_inert_config(path: Path) -> bool:
    """Return whether the git config `path` holds no more than `git init` writes, and the user's name."""
    with suppress(OSError):
        return all(map(_INERT_CONFIG_LINE.fullmatch, path.read_text("utf-8", "replace").split("\n")))
    return False


def list_configured_paths(directory: Path) -> dict[Path, str]:
    """Return each path that git's config names, with its key: includes, hooks, and ignore and attribute files."""
    fields = run_git(directory, "config", "-z", "--show-origin", "--get-regexp", _PATH_KEYS).split("\0")
    top, paths = find_repository_root(directory) or directory, {}
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = entry.partition("\n")
        base = (top / origin.removeprefix("file:")).parent if key.startswith("include") else top
        if value:
            paths[Path(os.path.normpath(base / os.path.expanduser(value)))] = key
    return paths


def list_committed_files(directory: Path, paths: Sequence[Path]) -> set[Path]:
    """Return those of `paths` that git tracks with their current content."""
    top = find_repository_root(directory)
    names = [str(path.relative_to(top)) for path in paths if top and path.is_relative_to(top)]
    if not (top and names):
        return set()
    entries = run_git(top, "--literal-pathspecs", "ls-files", "-z", "-t", "--cached", "--modified", "--", *names)
    tags = [entry.partition(" ")[::2] for entry in entries.split("\0")]
    # `--modified` overlooks the files that are marked as unchanged, which people do for their local secrets.
    flags = run_git(top, "--literal-pathspecs", "ls-files", "-z", "-v", "--", *names).split("\0")
    return {top / name for _, name in tags if f"H {name}" in flags and ("C", name) not in tags}
