"""Finds a project's Python and the modules that are installed for it."""

import base64
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from koda.testing.ecosystems.manifests import ProjectLocation, get_table, read_manifest, read_text

_VIRTUALENV_NAMES = (".venv", "venv", "env", ".conda", ".pixi/envs/default")


def find_python_prefix(location: ProjectLocation) -> Path | None:
    """Return the virtualenv or conda environment of the project at `location`, or of one that encloses it."""
    prefixes = (prefix for directory in location.list_ancestors() for prefix in _list_prefixes(directory))
    return next((prefix for prefix in prefixes if os.path.exists(prefix / "bin/python")), None)


def _list_prefixes(directory: Path) -> Iterator[Path]:
    if (uv_prefix := os.environ.get("UV_PROJECT_ENVIRONMENT")) and os.path.exists(directory / "uv.lock"):
        yield directory / uv_prefix
    yield from (directory / name for name in _VIRTUALENV_NAMES)
    if os.environ.get("VIRTUAL_ENV"):  # Poetry and Pipenv also prefer the active one to their own
        return
    if os.path.exists(directory / "poetry.lock"):
        yield from _list_poetry_prefixes(directory)
    if os.path.exists(directory / "Pipfile"):
        store = Path(os.environ.get("WORKON_HOME") or Path.home() / ".local/share/virtualenvs")
        yield from (path.parent for path in store.glob("*/.project") if read_text(path).strip() == str(directory))
    conda_manifest = read_text(directory / "environment.yml") or read_text(directory / "environment.yaml")
    if name := re.search(r"""(?m)^name: *["']?([\w.-]+)""", conda_manifest):
        prefixes = map(Path, read_text(Path.home() / ".conda/environments.txt").splitlines())
        yield from (prefix for prefix in prefixes if prefix.name == name[1])


def _list_poetry_prefixes(directory: Path) -> list[Path]:
    """Poetry names an environment NAME-HASH-pyX.Y, with a hash of the project's path."""
    if sys.platform == "darwin":
        user_cache = Path.home() / "Library/Caches"
    else:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("POETRY_CACHE_DIR") or user_cache / "pypoetry")
    store = Path(os.environ.get("POETRY_VIRTUALENVS_PATH") or cache / "virtualenvs")
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(directory.resolve())).digest()).decode()[:8]
    prefixes = sorted(store.glob(f"*-{digest}-py*"), reverse=True)
    selections = read_manifest(store / "envs.toml")  # written by `poetry env use`
    return sorted(
        prefixes,
        key=lambda prefix: get_table(selections, (parts := prefix.name.rpartition("-py"))[0]).get("minor") != parts[2],
    )


class Interpreter:
    def __init__(self, location: ProjectLocation) -> None:
        if prefix := find_python_prefix(location):
            self.path: Path | None = prefix / "bin/python"
            self.program = location.format_program(prefix / "bin/python")
            return
        paths = {name: Path(path) for name in ("python", "python3") if (path := shutil.which(name))}
        with_pytest = [name for name, path in paths.items() if os.path.exists(path.with_name("pytest"))]
        self.program = next(iter(with_pytest or paths), "python3")
        self.path = paths.get(self.program)

    @property
    def is_shim(self) -> bool:
        """A version manager's shims exist for the programs of every version, not only the selected one."""
        return bool(self.path and self.path.parent.name == "shims")

    def has_module(self, module: str) -> bool:
        if not self.path:
            return False
        if module in sys.stdlib_module_names or os.path.exists(self.path.with_name(module)):
            return True
        prefix, version = self.path.parents[1], self.path.resolve().name
        version = version if re.fullmatch(r"python3\.\d+", version) else "python3*"
        patterns = (f"lib/{version}/*-packages", f"local/lib/{version}/*-packages", "lib/python3/dist-packages")
        directories = [directory for pattern in patterns for directory in prefix.glob(pattern)]
        return any(os.path.exists(path / name) for path in directories for name in (module, f"{module}.py"))
