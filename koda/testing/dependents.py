"""Finds the members of an npm, Cargo or uv workspace that depend on another member."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from koda.testing.ecosystems.manifests import ProjectLocation, get_table, read_manifest, read_text
from koda.testing.runner import ProjectEnvironment

# The manifest, and the keys of its table that holds the package's name.
_MANIFESTS = {
    "node": ("package.json", ()),
    "rust": ("Cargo.toml", ("package",)),
    "python": ("pyproject.toml", ("project",)),
}


def list_dependent_manifests(workspace: Path, files: Sequence[str], environment: ProjectEnvironment) -> Iterator[str]:
    """Yield the manifests among `files` that use the package in `environment` from its directory, not a registry."""
    if environment.ecosystem not in _MANIFESTS:
        return
    manifest_name, table_keys = _MANIFESTS[environment.ecosystem]
    package = get_table(read_manifest(environment.root / manifest_name), *table_keys).get("name")
    if not isinstance(package, str):
        return
    for name in files:
        if os.path.basename(name) != manifest_name or (path := workspace / name).parent == environment.root:
            continue
        if environment.ecosystem == "node":
            manifest = read_manifest(path)
            is_declared = any(package in get_table(manifest, key) for key in ("dependencies", "devDependencies"))
            link = (
                ProjectLocation(workspace, path.parent).find_upward(f"node_modules/{package}") if is_declared else None
            )
            if link and link.resolve() == environment.root:
                yield name
        elif re.search(rf"(?m)^{re.escape(package)}(\.| *= *\{{.*\b)(workspace|path) *=", read_text(path)):
            yield name
