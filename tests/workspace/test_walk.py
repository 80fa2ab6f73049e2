import os
import shutil
import subprocess
from pathlib import Path

import pytest

from koda.checkpoints.snapshots import Scanner
from koda.store.blobs import BlobStore
from koda.workspace.path_types import find_repository_root, list_enclosing_directories
from koda.workspace.walk import SkippedPath, SkipReason, walk_directories, walk_files

requires_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text\n")


def track_files(root, *names):
    create_files(root, *names)
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    subprocess.run(["git", "add", "-f", *names], cwd=root, check=True)


def list_files(root, skipped=None):
    return [os.path.relpath(path, root) for path in walk_files(root, skipped)]


@requires_git
@pytest.mark.parametrize("repository", [".", "nested"])
@pytest.mark.parametrize("directory", ["build", "node_modules", ".venv", ".gradle", "__pycache__"])
def test_walk_yields_only_tracked_files_of_an_excluded_directory(project, repository, directory):
    root = project / repository
    track_files(root, f"{directory}/lib/tracked.js")
    create_files(root, f"{directory}/lib/untracked.js")
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/exclude").write_text("build/\n")
    skipped = []
    assert list(walk_files(project, skipped)) == [f"{root}/{directory}/lib/tracked.js"]
    assert skipped == [SkippedPath(f"{root}/{directory}/lib/untracked.js", SkipReason.IGNORED)]


@requires_git
def test_snapshot_includes_tracked_build_files_of_a_nested_repository(project, agent):
    track_files(project / "nested", "build/release.sh")
    create_files(project / "nested", "build/program")
    (project / "nested/.gitignore").write_text("build/\n")
    snapshot = Scanner(project, BlobStore(project, agent.tool_context.artifacts)).scan_before(True, lambda: None)
    assert "nested/build/release.sh" in snapshot.states
    assert snapshot.outputs == ["nested/build/program"]


def test_walk_skips_caches_dependencies_and_repository_metadata(project):
    create_files(project, "a.py", ".tox/a.py", ".next/a.js", ".jj/store", "__pycache__/a.pyc")
    skipped = []
    assert list_files(project, skipped) == ["a.py"]
    assert skipped == [SkippedPath(f"{project}/{name}/", SkipReason.IGNORED) for name in (".next", ".tox")]


def test_repository_in_the_home_directory_does_not_enclose_a_project():
    home = Path.home().resolve()
    create_files(home, ".git/HEAD", "notes/a.md")
    (home / ".gitignore").write_text("*.md\n")
    assert find_repository_root(home / "notes") is None
    assert list_enclosing_directories(home / "notes") == [home / "notes"]
    assert list_files(home / "notes") == ["a.md"]


@pytest.mark.parametrize(
    ("breadth_first", "expected"), [(False, ["", "a/", "a/c/", "b/"]), (True, ["", "a/", "b/", "a/c/"])]
)
def test_walk_directories_visits_selected_subdirectories_in_order(project, breadth_first, expected):
    create_files(project, "a/c/file", "b/file", "unselected/file")
    prefixes = []
    for directory in walk_directories(project, breadth_first=breadth_first):
        prefixes.append(directory.prefix)
        directory.subdirectories.extend(sorted(directory.entries.keys() & {"a", "b", "c"}))
    assert prefixes == expected
