"""Which files import which, approximately. It only ranks tests, so a false edge costs time and nothing else."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from koda.testing.ecosystems.manifests import read_text
from koda.testing.environment import find_ecosystem
from koda.text import compile_lazily

_PYTHON_IMPORT = compile_lazily(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|.*)|import[ \t]+(.*))", re.MULTILINE
)
_DOTTED_STRING = compile_lazily(r"""["']([a-z_]\w*(?:\.\w+)+)["']""")  # settings, URL includes and mock.patch
_SPECIFIER = compile_lazily(r"""\b(?:from|import|require|require_relative|mock|load)\s*\(?\s*["']([^"'\n]+)["']""")
_GO_IMPORT = compile_lazily(r'^(?:import)?\s+(?:[\w.]+ )?"([\w./-]+)"$', re.MULTILINE)
_TYPE_NAME = compile_lazily(r"\b[A-Z]\w+")
_INDEX_SUFFIX = compile_lazily(r"(^|/)(__init__|index)$")


def _get_module_path(name: str) -> str:
    return _INDEX_SUFFIX.sub("", os.path.splitext(name)[0] if find_ecosystem(name) else name) or "."


def _list_path_suffixes(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[index:]) for index in range(len(parts))]


class ImportGraph:
    """A module's key is its path without the suffix. Keys from the workspace's root start with a slash."""

    def __init__(self, workspace: Path, files: Collection[str]) -> None:
        self._workspace = workspace
        self._files = set(files)
        self._importers: dict[str, set[str]] = {}
        for name in files:
            for key in self._list_imported_keys(name):
                self._importers.setdefault(key, set()).add(name)

    def compute_distances(self, name: str) -> dict[str, int]:
        """Return the files that import `name`, directly or not, each with the length of its import chain."""
        distances = {name: 0}
        queue = [name]
        for imported in queue:
            for key in self._list_own_keys(imported):
                for importer in self._importers.get(key, ()):
                    if importer not in distances:
                        distances[importer] = distances[imported] + 1
                        queue.append(importer)
        return distances

    def _list_own_keys(self, name: str) -> Iterable[str]:
        ecosystem = find_ecosystem(name)
        path = os.path.dirname(name) or "." if ecosystem == "go" else _get_module_path(name)
        keys = _list_path_suffixes(path)
        if ecosystem == "python":  # an absolute import starts outside any package
            keys = [key for key in keys if f"{path.removesuffix(key)}__init__.py" not in self._files or key == path]
        elif ecosystem == "ruby":  # autoloaded by its constant
            keys.append(os.path.basename(path).title().replace("_", ""))
        elif ecosystem == "go":
            keys = [path]
        return [f"/{path}", *keys]

    def _list_imported_keys(self, name: str) -> Iterator[str]:
        text, directory, ecosystem = read_text(self._workspace / name), os.path.dirname(name), find_ecosystem(name)
        if ecosystem == "python":
            yield from _list_python_keys(text, directory)
        elif ecosystem == "go":
            yield f"/{directory or '.'}"  # the files of a package see each other
            yield from (key for path in _GO_IMPORT.findall(text) for key in _list_path_suffixes(path))
        if ecosystem in ("node", "ruby"):
            for specifier in _SPECIFIER.findall(text):
                yield f"/{_get_module_path(os.path.normpath(os.path.join(directory, specifier)))}"
                if not specifier.startswith("."):
                    yield _get_module_path(re.sub(r"^[@~#$]/?", "", specifier))  # a path alias, or the load path
        if ecosystem in ("jvm", "php", "dotnet", "ruby"):
            yield from set(_TYPE_NAME.findall(text))


def _list_python_keys(text: str, directory: str) -> Iterator[str]:
    for package, members, modules in _PYTHON_IMPORT.findall(text):
        paths = [module.replace(".", "/") for module in re.findall(r"(?:^|[,(\n])\s*([\w.]+)", members or modules)]
        if package:
            base = package.lstrip(".").replace(".", "/")
            if level := len(package) - len(package.lstrip(".")):
                base = "/" + os.path.normpath(os.path.join(directory, *[".."] * (level - 1), base))
            paths = [base, *(os.path.normpath(f"{base}/{path}") for path in paths)]
        yield from paths
    for dotted_name in _DOTTED_STRING.findall(text):
        yield (path := dotted_name.replace(".", "/"))
        if dotted_name.count(".") > 1:
            yield os.path.dirname(path)
