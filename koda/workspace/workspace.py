"""Paths as the model names them."""

import os
import stat
from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path

from koda.errors import ToolError
from koda.text import find_closest_match
from koda.workspace.approval_reasons import ApprovalReason
from koda.workspace.locations import Location, parse_location
from koda.workspace.mentions import FileSuffixIndex, extract_paths
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import is_own, walk_files

FILES_CONSIDERED = 5000
PATHS_CONSIDERED = 200


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root

    def resolve_path(self, raw_path: str) -> Path:
        if "\0" in raw_path:
            raise ToolError("A path cannot hold a NUL character.")
        return Path(os.path.realpath(self.root / os.path.expanduser(raw_path)))

    def get_display_name(self, path: Path | str) -> str:
        return "." if str(path) == str(self.root) else str(path).removeprefix(os.path.join(self.root, ""))

    def get_approval_reason(self, raw_path: str, path: Path, writing: bool) -> str:
        """Return why `path` needs approval in every mode but `all`, or an empty string."""
        if not path.is_relative_to(self.root) and (writing or not _is_in_user_skill(path)):
            return ApprovalReason.OUTSIDE_WORKSPACE
        if writing and path.name == ".mcp.json":
            return ApprovalReason.MCP_CONFIG
        if writing and ".git" in map(str.lower, path.relative_to(self.root).parts):
            return ApprovalReason.GIT_DIRECTORY
        if is_own(path):
            return ApprovalReason.KODA_FILE
        return ApprovalReason.SECRET_FILE if is_secret(self.get_display_name(path)) or is_secret(raw_path) else ""

    def list_files(self, limit: int = FILES_CONSIDERED) -> list[str]:
        return [self.get_display_name(path) for path in islice(walk_files(self.root), limit)]

    def find_named_files(self, request: str, files: Iterable[str] | None = None) -> list[Location]:
        """Return the files that `request` names unambiguously, in order, except those that need approval to be read.

        A name without directories is looked up in `files`, which saves a directory walk.
        """
        names = cache(lambda: FileSuffixIndex(self.list_files() if files is None else files))
        locations: dict[str, Location] = {}
        for location in extract_paths(request)[:PATHS_CONSIDERED]:
            raw_path = location.path
            if (
                not os.path.isfile(self.resolve_path(raw_path))
                and len(candidates := names().find_by_suffix(raw_path)) == 1
            ):
                raw_path = candidates[0]
            path = self.resolve_path(raw_path)
            if os.path.isfile(path) and not self.get_approval_reason(raw_path, path, writing=False):
                name = self.get_display_name(path)
                # a traceback's last frame is the deepest
                if location.first or location.symbol or name not in locations:
                    locations[name] = location._replace(path=name)
        return list(locations.values())

    def make_not_found_error(self, raw_path: str) -> ToolError:
        raw_path = raw_path.removeprefix(os.path.join(self.root, ""))
        files = self.list_files()
        same_name = [name for name in files if os.path.basename(name) == os.path.basename(raw_path)]
        if close := find_closest_match(raw_path, same_name, 0) or find_closest_match(raw_path, files, 0.7):
            return ToolError(f"There is no {raw_path}. Did you mean {close}?")
        listing = (
            f"The files are: {', '.join(files)}" if 0 < len(files) <= 12 else "search with no pattern lists files."
        )
        return ToolError(f"There is no {raw_path}. {listing}")

    def require_file(self, raw_path: str, path: Path) -> None:
        if not path.exists():
            raise self.make_not_found_error(raw_path)
        if not stat.S_ISREG(path.stat().st_mode):
            raise ToolError(f"{raw_path} is {'a folder' if path.is_dir() else 'a pipe or a device'}, not a file.")

    def parse_location(self, raw_path: str) -> Location:
        """Parse `raw_path` as a location. An existing file with a name such as `a.py:12` takes precedence."""
        return Location(raw_path) if os.path.lexists(self.resolve_path(raw_path)) else parse_location(raw_path)


def _is_in_user_skill(path: Path) -> bool:
    from koda.workspace.skills import list_user_skill_directories

    return any(map(path.is_relative_to, list_user_skill_directories()))
