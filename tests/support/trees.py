"""Directories as values, to compare before and after."""

import os
import subprocess


def snapshot_tree(directory):
    """Return each path's mode and content, without caches."""
    entries = {".": (directory.stat().st_mode, None)}
    for parent, directories, files in os.walk(directory):
        directories[:] = [name for name in directories if name != "__pycache__"]
        for name in directories + files:
            path = directory / parent / name
            content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            entries[str(path.relative_to(directory))] = (path.lstat().st_mode, content)
    return entries


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, newline="")


def commit_all(directory):
    identity = "-c user.name=n -c user.email=e -c core.safecrlf=false"
    script = f"git init -q && git {identity} add -A && git {identity} commit -qm first"
    subprocess.run(script, shell=True, cwd=directory, check=True, capture_output=True)
