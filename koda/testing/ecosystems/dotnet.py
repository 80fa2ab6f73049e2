""".NET solutions and test projects."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from koda.testing.ecosystems.manifests import ProjectLocation, read_text
from koda.testing.runner import ProjectEnvironment, TestRunner, list_file_stems


def _is_test_project(path: Path) -> bool:
    return bool(re.search(r"Microsoft\.NET\.Test\.Sdk|MSTest|<IsTestProject>true|xunit|NUnit", read_text(path)))


def _find_test_target(location: ProjectLocation) -> Path | None:
    """Return the solution or test project in `location`, or else a nearby test project that references it."""
    projects = sorted(location.root.glob("*.*proj"))
    if targets := [*sorted(location.root.glob("*.sln*")), *filter(_is_test_project, projects)]:
        return targets[0]
    ancestors = [path for path in location.list_ancestors()[1:] if path.is_relative_to(location.workspace)]
    if any(any(path.glob("*.sln*")) for path in ancestors):
        return None
    nearby = (path for top in ancestors[:2] for pattern in ("*/*.*proj", "*/*/*.*proj") for path in top.glob(pattern))
    return next(
        (path for path in nearby if _is_test_project(path) and any(own.name in read_text(path) for own in projects)),
        None,
    )


def _format_filter(paths: Sequence[str]) -> list[str]:
    return ["--filter", "|".join(f"FullyQualifiedName~{stem}" for stem in list_file_stems(paths))]


def build_dotnet_environment(location: ProjectLocation) -> ProjectEnvironment:
    if not (target := _find_test_target(location)):
        return ProjectEnvironment("dotnet", location.root, location.directory, "dotnet")
    runners = [
        TestRunner(
            "dotnet",
            ("dotnet", "test", os.path.relpath(target, location.root)),
            _format_filter,
            (*restore_options, "--logger", "console;verbosity=normal"),
            target_placeholder="--filter CLASS",
            is_installed=bool(shutil.which("dotnet")),
        )
        for restore_options in (("--no-restore",), ())  # restoring packages needs the network
    ]
    return ProjectEnvironment("dotnet", location.root, location.directory, "dotnet", tuple(runners))
