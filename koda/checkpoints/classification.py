"""Classifies the paths that a command wrote, without a scan of the project."""

import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from koda.workspace.git import TrackedPaths, get_tracked_paths
from koda.workspace.ignore_rules import IgnoreRules, is_ignored, read_ignore_rules
from koda.workspace.path_types import (
    CACHES,
    DEPENDENCY_CACHES,
    PathKind,
    classify_directory,
    classify_file,
    classify_git_path,
    is_git_scratch_file,
    split_git_path,
)
from koda.workspace.secret_names import is_secret

_INHERITED_KINDS = (PathKind.OUTPUT, PathKind.DEPENDENCIES, PathKind.CONTROL)


class Scope(NamedTuple):
    """What the entries of one directory inherit."""

    kind: PathKind = PathKind.SOURCE
    rules: IgnoreRules = ()
    tracked_paths: TrackedPaths | None = None
    is_cache: bool = False  # by a name that only caches have
    is_whole_repository: bool = False  # a git directory that the turn created or the command deleted


class PathClassifier:
    def __init__(
        self, root: Path, control_paths: frozenset[str], trusts_markers: bool, new_names: Container[str] = ()
    ) -> None:
        """`trusts_markers` is False once the conversation has changed a file that marks others as disposable.

        `new_names` were created earlier in the turn, so an undo removes them with all that they hold.
        """
        self._new_names = new_names
        self._prefix = os.path.join(root, "")
        self._control_paths = control_paths
        self._trusts_markers = trusts_markers

    def get_name(self, path: str) -> str:
        """Return the name of `path` in the change log."""
        return path.removeprefix(self._prefix) if f"{path}/" != self._prefix else "."

    def enter_directory(self, parent: Scope, path: str, kind: PathKind, is_replaced: bool = False) -> Scope:
        """`is_replaced` means that the command created or deleted the directory."""
        split = split_git_path(self.get_name(path))
        is_replaced = is_replaced or self.get_name(path) in self._new_names
        scope = parent._replace(
            kind=kind,
            is_cache=parent.is_cache or os.path.basename(path) in CACHES,
            is_whole_repository=parent.is_whole_repository or (is_replaced and bool(split and not split[1])),
        )
        if split or kind in _INHERITED_KINDS:
            return scope
        tracked_paths = get_tracked_paths(path) if os.path.lexists(f"{path}/.git") else parent.tracked_paths
        return scope._replace(rules=read_ignore_rules(Path(path)) + parent.rules, tracked_paths=tracked_paths)

    def classify_entry(self, scope: Scope, path: str, location: str, is_directory: bool) -> PathKind:
        """Return the kind that the name and position of `path` give. `location` holds its content."""
        name, base_name = self.get_name(path), os.path.basename(path)
        if path in self._control_paths:
            return PathKind.CONTROL
        if scope.kind is PathKind.DEPENDENCIES and is_directory:
            is_in_node_modules = os.path.basename(os.path.dirname(path)) == "node_modules"
            if base_name in CACHES or (is_in_node_modules and base_name in DEPENDENCY_CACHES):
                return PathKind.OUTPUT
        if scope.kind in _INHERITED_KINDS:
            return scope.kind
        if git_kind := classify_git_path(name):
            return PathKind.GIT_STATE if is_directory else git_kind
        ignored = scope.kind is PathKind.DATA or is_ignored(scope.rules, path, is_directory)
        return classify_directory(location, ignored) if is_directory else classify_file(location, name, ignored)

    def refine_kind(self, scope: Scope, path: str, kind: PathKind, exists: bool, is_directory: bool) -> PathKind:
        """Return the kind under which a write to `path` is reviewed. `exists` refers to the time before the write."""
        name = self.get_name(path)
        if kind in (PathKind.GIT_STATE, PathKind.GIT_OBJECT, PathKind.GIT_REF):
            return _refine_git_kind(scope, name, kind, exists, is_directory)
        if kind is PathKind.CONTROL:
            return kind
        is_cache = scope.is_cache or os.path.basename(path) in CACHES
        if kind is not PathKind.SOURCE and (exists or not is_cache) and path in (scope.tracked_paths or ()):
            kind = PathKind.SOURCE
        if kind is PathKind.OUTPUT:
            return kind if self._trusts_markers or is_cache or not exists else PathKind.LOG
        if os.path.isabs(name):
            return PathKind.OUTSIDE
        return PathKind.SECRET if kind is not PathKind.DEPENDENCIES and not is_directory and is_secret(name) else kind


def _refine_git_kind(scope: Scope, name: str, kind: PathKind, exists: bool, is_directory: bool) -> PathKind:
    if scope.is_whole_repository or name.lower().endswith(".git"):
        return PathKind.GIT_STATE if kind is PathKind.GIT_OBJECT else kind
    if is_directory and "/objects/" in f"{name}/":
        return PathKind.GIT_OBJECT
    # Reflogs outlive an undo, so that a commit that it takes off a branch can still be found.
    return PathKind.OUTPUT if (is_directory and not exists) or is_git_scratch_file(name) else kind
