"""The files that a search covers, and what it leaves out."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from koda.errors import ToolError
from koda.text import compile_lazily
from koda.workspace.walk import SkippedPath, SkipReason, is_own, walk_files

MAX_GLOBS = 256
_BRACES = compile_lazily(r"\{([^{}]*)\}")


class Globs:
    """As ripgrep reads them: several may be given, `{a,b}` is a choice, and a leading `!` excludes."""

    def __init__(self, patterns: list[str]) -> None:
        listed = [alternative for pattern in patterns for alternative in split_globs(pattern)]
        self._included = [
            glob for alternative in listed if not alternative.startswith("!") for glob in _expand_glob(alternative)
        ]
        self._excluded = [
            glob for alternative in listed if alternative.startswith("!") for glob in _expand_glob(alternative[1:])
        ]

    def __bool__(self) -> bool:
        return bool(self._included or self._excluded)

    def allows_path(self, *spellings: str) -> bool:
        """`spellings` are a file's paths from the workspace and from the searched directory."""
        if self._included and not any(_matches_glob(glob, path) for glob in self._included for path in spellings):
            return False
        return not any(_matches_glob(glob, path) for glob in self._excluded for path in spellings)


def split_globs(listed: str) -> list[str]:
    return [glob for glob in re.split(r",\s*(?![^{]*\})", listed) if glob]


def _expand_glob(glob: str) -> list[list[str]]:
    """Return each alternative of `glob`, split into path components."""
    pending = [glob.removeprefix("./")]
    done: list[list[str]] = []
    while pending:
        if len(pending) + len(done) > MAX_GLOBS:
            raise ToolError(f"The glob has over {MAX_GLOBS} choices.")
        if braces := _BRACES.search(glob := pending.pop()):
            pending += [
                glob[: braces.start()] + alternative + glob[braces.end() :] for alternative in braces[1].split(",")
            ]
        else:
            anywhere = [] if "/" in glob.rstrip("/") else ["**"]
            done.append([*anywhere, *glob.strip("/").split("/")])
    return done


def _matches_glob(glob: list[str], path: str) -> bool:
    """A glob that names a directory matches all that is in it, unless it ends with a wildcard."""
    parts = path.split("/")
    reached = {0}
    for glob_part in glob:
        if glob_part == "**":
            reached = set(range(min(reached), len(parts) + 1))
        elif not (
            reached := {
                index + 1 for index in reached if index < len(parts) and _matches_component(parts[index], glob_part)
            }
        ):
            return False
    return len(parts) in reached or "*" not in glob[-1]


def _matches_component(part: str, glob_part: str) -> bool:
    return part == glob_part or fnmatchcase(part, glob_part)  # a web project's directory may be named [id]


def iter_search_files(directory: Path, workspace: Path, skipped: list[SkippedPath]) -> Iterator[str]:
    """Yield the files of `walk`, then the targets of symlinks within `workspace`. Append the rest to `skipped`."""
    pending: list[SkippedPath] = []
    seen = set()
    for file in walk_files(directory, pending):
        seen.add(file)
        yield file
    visited = {directory}
    for skipped_path in pending:  # grows as symlinks lead to more directories
        if skipped_path.reason is not SkipReason.SYMLINK:
            if skipped_path.path not in seen:
                skipped.append(skipped_path)
            continue
        target = Path(os.path.realpath(skipped_path.path))
        if not target.is_relative_to(workspace) or is_own(target) or ".git" in target.parts[len(workspace.parts) :]:
            if os.path.exists(target):
                skipped.append(SkippedPath(skipped_path.path, SkipReason.EXTERNAL_SYMLINK))
        elif target not in visited:
            visited.add(target)
            files = walk_files(target, pending) if os.path.isdir(target) else filter(os.path.isfile, [str(target)])
            new_files = [file for file in files if file not in seen]
            seen.update(new_files)
            yield from new_files
