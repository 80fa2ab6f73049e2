"""Reads a project's files. A missing or malformed manifest counts as empty: its own tools report that."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from koda.system.files import decode_text

MAX_FILE_BYTES = 2**21


class ProjectLocation(NamedTuple):
    workspace: Path
    root: Path

    @property
    def directory(self) -> str:
        return os.path.relpath(self.root, self.workspace)

    def list_ancestors(self) -> list[Path]:
        """Return `root` and its parents, up to the repository's root or else the workspace's."""
        ancestors = [self.root, *self.root.parents]
        outer = [self.workspace, *self.workspace.parents]
        top = next((path for path in outer if os.path.exists(path / ".git")), self.workspace)
        return [path for path in ancestors if path.is_relative_to(top)]

    def has_file(self, *names: str) -> bool:
        return any(os.path.isfile(self.root / name) for name in names)

    def find_upward(self, name: str) -> Path | None:
        return next((path / name for path in self.list_ancestors() if os.path.exists(path / name)), None)

    def format_program(self, path: Path) -> str:
        """Return `path` as a command's first word, relative to `root` if it is in the workspace."""
        if not path.is_relative_to(self.workspace):
            return str(path)
        relative_path = os.path.relpath(path, self.root)
        return relative_path if "/" in relative_path else f"./{relative_path}"


def read_text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():  # opening a FIFO would block
            with path.open("rb") as file:
                return decode_text(file.read(MAX_FILE_BYTES))
    return ""


def read_manifest(path: Path) -> dict[str, Any]:
    """Parse the JSON or TOML file at `path`."""
    if not (text := read_text(path)):
        return {}
    try:
        if path.suffix == ".toml":
            import tomllib

            return tomllib.loads(text)
        return get_table(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def get_table(value: object, *keys: str) -> dict[str, Any]:
    """Return the table under `keys` in `value`, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
