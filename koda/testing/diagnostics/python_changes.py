"""Finds the Python diagnostics that a change introduced."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from koda.testing.diagnostics.comparison import Diagnostic
from koda.testing.diagnostics.python_names import FileReader, PythonProject, is_installed, list_module_names

_VIRTUAL_ENVIRONMENTS = (".venv", "venv")


class PythonChange:
    """Two versions of the project at `root`. Each file is read once."""

    def __init__(self, root: Path, read_before: FileReader, read_after: FileReader) -> None:
        self._root = root
        self._read_before, self._read_after = cache(read_before), cache(read_after)
        self._before = PythonProject(root, self._read_before)
        self._after = PythonProject(root, self._read_after)

    def find_new_errors(self, paths: Iterable[str]) -> list[Diagnostic]:
        """Return one diagnostic for each name that resolved in one of `paths` before the change, or is new."""
        errors = []
        for path in filter(_is_project_source, paths):
            if current := self._after.find_diagnostics(path):
                known_messages = {item.message for item in self._before.find_diagnostics(path)}
                first_uses = {item.message: item for item in reversed(current)}
                errors += sorted(item for message, item in first_uses.items() if message not in known_messages)
            errors += self._find_deleted_imports(path)
        return errors

    def _find_deleted_imports(self, path: str) -> list[Diagnostic]:
        """Return the imports of `path` whose top-level module the change deleted from the project."""
        return [
            Diagnostic(path, line, f"cannot find module {module!r}")
            for module, line in self._after.list_external_imports(path).items()
            if self._before.has_top_level_module(path, module)
        ]

    def find_uninstalled_imports(self, path: str) -> list[Diagnostic]:
        """Return the new imports of `path` that its virtual environment lacks. Without one, nothing is known."""
        if not (_is_project_source(path) and (site_directories := self._find_site_directories(path))):
            return []
        known_modules = self._before.list_external_imports(path)
        return [
            Diagnostic(path, line, f"module {module!r} is not installed")
            for module, line in self._after.list_external_imports(path).items()
            if module not in known_modules and not is_installed(module, site_directories)
        ]

    def _find_site_directories(self, path: str) -> list[Path]:
        for directory in PurePosixPath(path).parents:
            for name in _VIRTUAL_ENVIRONMENTS:
                with suppress(OSError):
                    environment = self._root / directory / name
                    is_isolated = b"site-packages = true" not in (environment / "pyvenv.cfg").read_bytes()
                    return list(environment.glob("lib/python*/site-packages")) if is_isolated else []
        return []

    def find_importers(self, changed_paths: Sequence[str], list_files: Callable[[], Iterable[str]]) -> list[str]:
        """Return the other files that mention a module-level name or a module that `changed_paths` lost."""
        removed_names: set[str] = set()
        for path in filter(_is_project_source, changed_paths):
            before, after = self._read_before(path), self._read_after(path)
            if before is not None and after is None:
                removed_names.add(PurePosixPath(path.removesuffix("/__init__.py")).stem)
            elif (old_names := list_module_names(before)) and (new_names := list_module_names(after)) is not None:
                removed_names |= old_names - new_names
        if not removed_names:
            return []
        alternatives = "|".join(sorted(removed_names))
        import_pattern = re.compile(
            rf"^[ \t]*(?:from|import) (?:[^\n(]*|[^\n(]*\([^)]*)\b(?:{alternatives})\b".encode(), re.MULTILINE
        )
        modules = {PurePosixPath(path.removesuffix("/__init__.py")).stem.encode() for path in changed_paths}
        return [
            path
            for path in filter(_is_project_source, list_files())
            if path not in changed_paths
            and (source := self._read_after(path))
            and (any(module in source for module in modules) or b"from ." in source)
            and import_pattern.search(source)
        ]


def _is_project_source(path: str) -> bool:
    return path.endswith(".py") and not PurePosixPath(path).is_absolute()
