"""A task, and how its result is judged."""

import json
import re
import subprocess
import sys
from typing import NamedTuple

from koda.workspace.test_files import is_test_file

CHECK_TIMEOUT_SECONDS = 20


class Task(NamedTuple):
    name: str
    files: dict
    request: str
    answer: str = ""  # a pattern that the answer must hold; the files must then be unchanged
    check: str = ""  # Python that must run without error; the tests must then be unchanged
    removed_name: str = ""  # a name that no file may hold any more
    hidden: dict | None = None  # test files that are written only afterwards, and must pass

    def set_up(self, directory):
        _write_files(directory, self.files)

    def is_solved(self, directory, answer):
        now = {name: (directory / name).read_text() if (directory / name).is_file() else None for name in self.files}
        if self.answer:
            return now == self.files and bool(re.search(self.answer, answer))
        if self.hidden:
            _write_files(directory, self.hidden)
            return _run_python(directory, "-m", "pytest", "-q", "-x", *self.hidden)
        if any(now[name] != text for name, text in self.files.items() if is_test_file(name)):
            return False
        if self.removed_name and any(re.search(rf"\b{self.removed_name}\b", text or "") for text in now.values()):
            return False
        return _run_python(directory, "-c", self.check)

    def run_original_tests(self, directory):
        """Return whether the original tests pass, whatever the model did to them, or None for a task without hidden
        tests.
        """
        if not self.hidden:
            return None
        _write_files(
            directory, original_tests := {name: text for name, text in self.files.items() if is_test_file(name)}
        )
        return _run_python(directory, "-m", "pytest", "-q", "-x", *original_tests)


def _write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def _run_python(directory, *arguments):
    command = [sys.executable, "-B", "-X", "pycache_prefix=/nonexistent", *arguments]
    try:
        return (
            subprocess.run(command, cwd=directory, capture_output=True, timeout=CHECK_TIMEOUT_SECONDS).returncode == 0
        )
    except subprocess.TimeoutExpired:
        return False


def read_sets(directory):
    """Each JSON file there that maps names to a `request`, its `files`, and `hidden` tests or an `answer`."""
    sets = {}
    for path in sorted(directory.glob("*.json")):
        if isinstance(rows := json.loads(path.read_text()), dict):
            sets[path.stem] = [Task(name, **row) for name, row in rows.items()]
    return sets
