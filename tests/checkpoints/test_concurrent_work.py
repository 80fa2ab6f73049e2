"""Random commands, undos and kills, while a second thread saves, moves and deletes files of its own.

CONCURRENT_COMMANDS=1000 gives the long run.
"""

import os
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, nullcontext

import pytest

from koda.shell.sandbox.sandbox import find_overlay_problem
from koda.system.files import get_project_directory
from tests.checkpoints.test_destruction import COMMAND_TEMPLATES, generate_command
from tests.support.trees import commit_all, write_files

CONFIGURATIONS = [("plan", True), ("ask", True), ("edits", True), ("all", False), ("edits", False), ("plan", False)]
COMMANDS = -(-int(os.environ.get("CONCURRENT_COMMANDS", "48")) // len(CONFIGURATIONS))
COMMANDS_PER_KILL = 12
COMMAND_FILES = {"a.py": "A = 1\n", "src/b.py": "B = 1\n", "src/deep/c.py": "C = 1\n", "notes/d.md": "1\n"}
COMMAND_NAMES = [*COMMAND_FILES, "src", "src/deep", "new", "new/inner", "notes/new"]
# A command that is aimed at every untracked file would delete the second thread's by right.
TEMPLATES = [template for template in COMMAND_TEMPLATES if "{a}" in template and "{a}/*" not in template]
TEMPLATES += ["git stash", "git stash pop", "git checkout -- .", "git -c user.name=n -c user.email=e commit -qam more"]
WORKER = """
import random, sys
from pathlib import Path
from koda import Decision
from tests.support.commands import CommandUser

user = CommandUser(Path.cwd(), has_overlay=sys.argv[2] == "True", approve=sys.argv[1])
rng = random.Random(0)
user.answers = [Decision(sys.argv[2] != "True" or rng.random() < 0.6) for _ in range(1000)]
print("ready", flush=True)
for line in sys.stdin:
    if line == "undo\\n":
        user.changes.undo_turn()
    else:
        user.changes.begin_turn()
        user.run_command(line + "sleep 0.02")
    print("done", flush=True)
"""


class Editor(threading.Thread):
    """Knows what each of its files must hold, and checks a file before it touches it again."""

    def __init__(self, project, seed):
        super().__init__(daemon=True)
        self.project = project
        self.names = [f"{directory}mine-{number}" for directory in ("", "notes/") for number in range(4)]
        self.expected = {}
        self.losses = []
        self.operation_count = 0
        self.lock = threading.Lock()
        self.must_stop = threading.Event()
        self._rng = random.Random(seed)

    def read_files(self):
        return {name: (self.project / name).read_text() for name in self.names if (self.project / name).exists()}

    def run(self):
        while not self.must_stop.wait(0.005):
            with self.lock:
                if (found := self.read_files()) != self.expected:
                    self.losses.append((dict(self.expected), found))
                    return
                self._change_file(*self._rng.sample(self.names, 2), self._rng.random())
                self.operation_count += 1

    def _change_file(self, name, other, choice):
        if name not in self.expected or choice < 0.6:
            self.expected[name] = f"version {self.operation_count}"
            (self.project / name).write_text(self.expected[name])
        elif choice < 0.8:
            (self.project / name).replace(self.project / other)
            self.expected[other] = self.expected.pop(name)
        else:
            (self.project / name).unlink()
            del self.expected[name]


def start_worker(stack, project, mode, has_overlay):
    command = [sys.executable, "-c", WORKER, mode, str(has_overlay)]
    worker = stack.enter_context(subprocess.Popen(command, cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    stack.callback(worker.kill)
    assert worker.stdout.readline() == b"ready\n"
    return worker


def send_line(worker, line):
    worker.stdin.write(f"{line}\n".encode())
    worker.stdin.flush()


def undo_turn(worker, editor, is_attributed):
    """Without attribution, an undo may revert the editor's files too. A copy of each must then remain."""
    with nullcontext() if is_attributed else editor.lock:
        send_line(worker, "undo")
        assert worker.stdout.readline() == b"done\n"
        if not is_attributed:
            copies = {path.read_text() for path in get_project_directory(editor.project).glob("overwritten/**/mine-*")}
            assert set(editor.expected.values()) <= copies.union(editor.read_files().values())
            editor.expected = editor.read_files()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize(("mode", "has_overlay"), CONFIGURATIONS)
def test_none_of_the_users_work_is_lost(sandbox, project, tmp_path, mode, has_overlay):
    if has_overlay and (problem := find_overlay_problem(project)):
        pytest.skip(problem)
    seed = f"{mode} {has_overlay}"
    rng, editor = random.Random(seed), Editor(project, seed)
    (outside := tmp_path / "outside").mkdir()
    write_files(project, COMMAND_FILES | {"notes/keep": ""})
    commit_all(project)
    with ExitStack() as stack:
        worker = start_worker(stack, project, mode, has_overlay)
        editor.start()
        stack.callback(editor.join)
        stack.callback(editor.must_stop.set)
        seconds = 0.1
        for number in range(COMMANDS):
            start_time = time.monotonic()
            send_line(worker, generate_command(rng, COMMAND_NAMES, outside, TEMPLATES))
            if number % COMMANDS_PER_KILL == 4:
                time.sleep(rng.uniform(0, seconds))
                worker.kill()
                worker.wait()
                worker = start_worker(stack, project, mode, has_overlay)  # which recovers
                continue
            assert worker.stdout.readline() == b"done\n"
            seconds = time.monotonic() - start_time
            if rng.random() < 0.3:
                undo_turn(worker, editor, has_overlay or mode == "plan")
        assert editor.is_alive(), editor.losses
    assert editor.operation_count > COMMANDS
    assert editor.read_files() == editor.expected
    if mode == "plan":
        assert {name: (project / name).read_text() for name in COMMAND_FILES} == COMMAND_FILES
