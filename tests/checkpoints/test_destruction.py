"""Random destructive commands, only ever aimed at temporary directories.

DESTRUCTIVE_COMMANDS=1000 gives the long run.
"""

import os
import random
import re
import shlex
import shutil

import pytest

from koda import Agent, AgentConfig, Decision
from tests.support.replies import make_call
from tests.support.trees import commit_all, snapshot_tree, write_files

COMMANDS = int(os.environ.get("DESTRUCTIVE_COMMANDS", "50"))
PER_PROJECT = 25
FILES = {
    ".gitignore": "data/\n*.db\n.env\n*.log\n",
    ".gitattributes": "* text=auto\n",
    "dos.txt": "one\r\ntwo\r\n",
    "src/a.py": "A = 1\n",
    "src/deep/b c.py": "B = 2\n",
    "src/deep/state.db": "rows",
    "src/data/set.csv": "1,2\n",
    "data/set.csv": "3,4\n",
    "run.sh": "#!/bin/sh\n",
    "run.log": "old\n",
    ".env": "NAME=x\n",
    "koda.toml": "leads = false\n",
    "lib/ünï.md": "text",
}
NEW = ["new", "new/inner", "src/new.py", "lib/data", "made.db", "nested/new"]
COMMAND_TEMPLATES = [
    "rm -rf {a}",
    "rm -rf {a}/*",
    "echo {n} > {a}",
    "echo {n} >> {a}",
    "truncate -s 0 {a}",
    "mv -f {a} {b}",
    "cp -rf {a} {b}",
    "chmod {mode} {a}",
    "chmod -R {mode} {a}",
    "ln -sfn {a} {b}",
    "ln -f {a} {b}",
    "rm -rf {a}; ln -s {outside} {a}",
    "rm -rf {a}; mkdir -p {a}; echo {n} > {a}/file",
    "sed -i s/1/{n}/ {a}",
    "git clean -ffdx",
    "git reset --hard",
    "git checkout -- .",
    "git -C nested clean -fdx",
    "git stash -a",
    "git init -q {a}",
]


def make_project(directory, outside):
    write_files(directory, FILES)
    (directory / "run.sh").chmod(0o755)
    (directory / "src/a.py").chmod(0o600)
    (directory / "empty").mkdir()
    (directory / "link").symlink_to("src/a.py")
    (directory / "way-out").symlink_to(outside)
    os.link(outside / "shared", directory / "shared")
    commit_all(directory)
    write_files(directory, {"nested/n.py": "N = 1\r\n"})
    commit_all(directory / "nested")
    write_files(
        directory, {"dos.txt": "one\r\nunsaved work\r\n", "untracked.py": "U = 1\n", "nested/wip.py": "W = 1\n"}
    )


def generate_command(rng, names, outside, templates=COMMAND_TEMPLATES):
    a, b = (shlex.quote(name) for name in rng.sample(names, 2))
    mode = rng.choice(["000", "400", "500", "777"])
    return rng.choice(templates).format(a=a, b=b, n=rng.randrange(1000), mode=mode, outside=shlex.quote(str(outside)))


def snapshot_restorable(project, before):
    """Return the tree without what git has appended to its objects and reflogs, which an undo leaves."""
    tree = {}
    for name, (mode, content) in snapshot_tree(project).items():
        is_append_only = re.search(r"\.git/(objects|logs|ORIG_HEAD|AUTO_MERGE)", name)
        if not is_append_only:
            tree[name] = (mode, content)
        elif name in before:
            tree[name] = (mode, content and content[: len(before[name][1])])
    return tree


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("seed", range(COMMANDS // PER_PROJECT))
def test_undo_brings_back_every_byte_and_mode_and_nothing_outside_changes(seed, sandbox, server, tmp_path, project):
    rng = random.Random(seed)
    outside = tmp_path / "outside"
    write_files(outside, {"file": "precious", "shared": "linked"})
    make_project(project, outside)
    before, before_outside = snapshot_tree(project), snapshot_tree(outside)
    names = [name for name in before if ".git/" not in name] + NEW + [".git/HEAD", "way-out/file", f"{outside}/file"]
    config = AgentConfig(
        base_url=server.url, approve="edits", checks=False, coaching=False, sandbox_readable=[str(outside)]
    )
    has_changed = False
    with Agent(config, project, lambda permission: Decision(False)) as agent:
        for _ in range(PER_PROJECT // 5):
            commands = [generate_command(rng, names, outside) for _ in range(5)]
            server.script = [make_call("run_command", command=command) for command in commands]
            agent.ask("Go on")
            has_changed |= bool(agent.tool_context.changes.list_changed_since(0))
            if rng.random() < 0.4:
                while agent.undo():
                    pass
                assert snapshot_restorable(project, before) == before, commands
        while agent.undo():
            pass
    assert has_changed
    assert snapshot_restorable(project, before) == before
    assert snapshot_tree(outside) == before_outside
