"""Classifies a project's paths for checkpoints and the sandbox."""

import os
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

from koda.text import compile_lazily
from koda.workspace.secret_names import is_secret


class PathKind(Enum):
    SOURCE = "source"
    LOG = "log"  # undo covers it, but a change is not worth a question
    DATA = "data"  # ignored by git, and not known to be reproducible
    SECRET = "secret"
    OUTSIDE = "outside"  # in the repository, but not in the workspace
    DEPENDENCIES = "dependencies"  # only the network could restore them
    CONTROL = "control"  # decides what runs outside the sandbox
    OUTPUT = "output"  # caches and build output, which undo does not cover
    GIT_OBJECT = "git object"  # content-addressed, so adding one changes nothing
    GIT_STATE = "git state"  # the index, the stash, reflogs and the like
    GIT_REF = "git ref"  # a branch, a tag or HEAD


GIT_KINDS = (PathKind.GIT_OBJECT, PathKind.GIT_STATE, PathKind.GIT_REF)
MARKER_FILES = (".gitignore", "CACHEDIR.TAG")  # they can turn other files into OUTPUT
DEPENDENCY_CACHES = (".cache", ".vite", ".vite-temp", ".tmp")  # tools write these in node_modules
REPOSITORIES = frozenset({".git", ".hg", ".svn", ".jj"})
CONTROL_FILES = frozenset({"koda.toml", ".mcp.json"})
PYTHON_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
CACHES = PYTHON_CACHES.union(
    {".hypothesis", ".import_linter_cache", ".nyc_output", ".gradle", ".zig-cache"},
    {".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache"},
)
_DEPENDENCIES = frozenset({"node_modules", ".tox", ".nox"})
_NON_SOURCE_DIRECTORIES = REPOSITORIES | CACHES | _DEPENDENCIES | {".venv"}
_BUILD_DIRECTORY = compile_lazily(r"_?build|dist|target|obj|coverage|htmlcov|\.cache|cmake-build-.*|.*\.egg-info")
_ALWAYS_OUTPUT = compile_lazily(r".*\.(pyc|tsbuildinfo)|\.coverage(\..+\.\d+\..+)?|\.eslintcache")
_OUTPUT_IF_IGNORED = compile_lazily(r".*\.(o|a|d|so|dylib|class|gcda|gcno)|(coverage|junit)\.(xml|json|out)")
# An absolute name lies outside the workspace, where it may be in a bare repository that has worktrees.
_GIT_PATH = compile_lazily(r"(/.*?\.git|(?:.*?/)??\.git)(?:/(.*))?", re.IGNORECASE | re.DOTALL)
_NESTED_GIT_DIRECTORY = compile_lazily(r"^(modules/.+?/(?=(objects|refs|logs|hooks|info)/|[^/]+$)|worktrees/[^/]+/)")
_GIT_PATTERNS = {
    PathKind.GIT_OBJECT: compile_lazily(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[\w-]+\.\w+)|lfs/objects/[0-9a-f/]+"),
    PathKind.GIT_STATE: compile_lazily(
        r"index|sharedindex\.\w+|refs/stash|(logs|refs/remotes|refs/bisect|rr-cache)/(?!(.*/)?(config|hooks/.*)$).+"
        r"|[A-Z_]+_(HEAD|MSG|EDITMSG|MODE|RR)|AUTO_MERGE|BISECT_\w+|description|hooks/[\w-]+\.sample"
        r"|info/(refs|exclude)|objects/info/(packs|commit-graphs?(/.+)?)"
    ),
    PathKind.GIT_REF: compile_lazily(r"HEAD|packed-refs|shallow|(refs|reftable)/(?!(.*/)?(config|hooks/.*)$).+"),
}
_GIT_SCRATCH_FILE = compile_lazily(r"ORIG_HEAD|FETCH_HEAD|COMMIT_EDITMSG|AUTO_MERGE|MERGE_RR|logs/(?!refs/stash$).+")
_GIT_TEMPORARY_FILE = compile_lazily(r".*\.lock|objects/(.*/)?\.?tmp[_-].*|index\.stash\.\d+|gc\.(pid|log)")
_PROGRAM_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


def is_control_name(name: str) -> bool:
    """Ignore case, as the file systems of macOS do."""
    return name.lower() in REPOSITORIES or name.lower() in CONTROL_FILES


def is_non_source_directory(directory_name: str) -> bool:
    return directory_name in _NON_SOURCE_DIRECTORIES


def find_repository_root(directory: Path) -> Path | None:
    """Return None also for a repository at or above the home directory, as one of dotfiles is."""
    top = next(
        (candidate for candidate in (directory, *directory.parents) if os.path.lexists(candidate / ".git")), None
    )
    return None if top is None or Path.home().resolve().is_relative_to(top) else top


def list_enclosing_directories(start: Path) -> list[Path]:
    """Return `start` and its parents up to the repository root. Outside a repository, only `start`."""
    root = find_repository_root(start) or start
    return [directory for directory in (start, *start.parents) if directory.is_relative_to(root)]


def classify_directory(path: str, is_ignored: bool) -> PathKind:
    name = os.path.basename(path)
    if is_control_name(name):
        return PathKind.CONTROL
    if name in _DEPENDENCIES or os.path.exists(f"{path}/pyvenv.cfg"):
        return PathKind.DEPENDENCIES
    if name in CACHES or (is_ignored and _BUILD_DIRECTORY.fullmatch(name)) or os.path.exists(f"{path}/CACHEDIR.TAG"):
        return PathKind.OUTPUT
    return PathKind.DATA if is_ignored else PathKind.SOURCE


def classify_file(path: str, relative: str, is_ignored: bool) -> PathKind:
    name = os.path.basename(path)
    if is_control_name(name):
        return PathKind.CONTROL
    if is_secret(relative):
        return PathKind.DATA
    if _ALWAYS_OUTPUT.fullmatch(name):
        return PathKind.OUTPUT
    if not is_ignored:
        return PathKind.SOURCE
    if _OUTPUT_IF_IGNORED.fullmatch(name) or _is_compiled_program(path):
        return PathKind.OUTPUT
    return PathKind.LOG if name.endswith(".log") else PathKind.DATA


def split_git_path(name: str) -> tuple[str, str] | None:
    """Return the git directory that contains the change name `name` and the path in it, or None if there is none."""
    match = _GIT_PATH.fullmatch(name) if ".git" in name.lower() else None
    return (match[1], match[2] or "") if match else None


def _get_path_in_git_directory(name: str) -> str | None:
    """The directory of a submodule or a worktree counts as a git directory of its own."""
    split = split_git_path(name)
    return _NESTED_GIT_DIRECTORY.sub("", split[1]) if split else None


def is_git_index(name: str) -> bool:
    return _get_path_in_git_directory(name) == "index"


def is_git_scratch_file(name: str) -> bool:
    return bool(_GIT_SCRATCH_FILE.fullmatch(_get_path_in_git_directory(name) or ""))


def is_git_temporary_file(name: str) -> bool:
    """Return whether `name` is what a killed git leaves behind, such as a lock."""
    return bool(_GIT_TEMPORARY_FILE.fullmatch(_get_path_in_git_directory(name) or ""))


def classify_git_path(name: str) -> PathKind | None:
    """Return None outside git directories. Whatever is not known to be inert is CONTROL."""
    if (path := _get_path_in_git_directory(name)) is None:
        return None
    return next((kind for kind, pattern in _GIT_PATTERNS.items() if pattern.fullmatch(path)), PathKind.CONTROL)


def _is_compiled_program(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                return file.read(4) in _PROGRAM_STARTS
    return False
