"""What runs without a question. Every file and server that a command is aimed at belongs to the test."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from koda import Agent, AgentConfig, Decision
from koda.checkpoints import snapshots
from koda.permissions.approvals import KeepChangesPermission
from koda.shell.sandbox.bubblewrap import Bubblewrap
from koda.shell.sandbox.sandbox import Sandbox, run_self_test
from koda.system.files import get_cache_directory, get_data_directory
from koda.tools.command import runner
from tests.support.checks import join_notices
from tests.support.replies import make_call
from tests.support.trees import commit_all, snapshot_tree, write_files

YES = Decision(True)
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture
def user(user, sandbox):
    return user


def test_self_test_fails_for_a_sandbox_that_blocks_nothing():
    class Open(Bubblewrap):
        @contextmanager
        def confine_launch(self, launch, confinement):
            yield launch

    problem = run_self_test(Open)
    assert "a write outside the project and a read of a hidden file and a connection" in problem


def test_without_a_sandbox_every_command_asks_and_koda_says_why_once(make_agent, server, monkeypatch):
    monkeypatch.setattr(runner, "find_sandbox_problem", lambda: "bwrap is missing.")
    questions = []
    server.script = [make_call("run_command", command="echo a"), make_call("run_command", command="echo b")]
    notice_text = join_notices(
        make_agent(server, lambda permission: questions.append(permission.subject) or YES).run("Go")
    )
    assert questions == ["echo a", "echo b"]
    assert notice_text.count("bwrap is missing") == 1


def test_without_an_overlay_a_huge_tree_and_the_home_directory_make_commands_ask(
    user, server, project, home, monkeypatch
):
    monkeypatch.setattr(snapshots, "MAX_FILES", 2)
    write_files(project, dict.fromkeys("abc", "x"))
    assert user.run_command("echo hello").ok
    monkeypatch.setattr(user.agent.tool_context.sandbox, "overlay_problem", "it is turned off")
    assert not user.run_command("echo hello").ok
    assert "has over 2 files" in join_notices(user.events)
    server.script = [make_call("run_command", command="echo hello")]
    with Agent(AgentConfig(base_url=server.url), home, user.answer_question) as agent:
        assert "home directory" in join_notices(agent.run("Go"))
    assert [question.action for question in user.questions] == ["run", "run"]


def test_reads_and_cache_writes_need_no_approval(user, project):
    write_files(project, {".gitignore": "build/\n", "a.py": "A = 1\n"})
    command = "mkdir -p build __pycache__; touch build/a __pycache__/a; echo x > $TMPDIR/t; cat a.py"
    assert user.run_command(command).text == "A = 1"
    assert user.run_command("rm build/a; cat $TMPDIR/t").text == "x"
    assert not user.questions


def test_a_missing_python_module_is_an_ordinary_failure(user):
    result = user.run_command(f"{sys.executable} -c 'import nope'")
    assert "ModuleNotFoundError" in result.text
    assert not user.questions


@needs_git
@pytest.mark.parametrize("mode", ["ask", "plan"])
@pytest.mark.parametrize("name", ["pkg/build/steps.py", "dist/app/main.js", "fixtures/old.pyc"])
def test_a_tracked_path_is_never_disposable_build_output(user, project, mode, name):
    write_files(project, {name: "source"})
    commit_all(project)
    write_files(project, {".gitignore": "build/\ndist/\n"})
    user.agent.config.approve = mode
    user.run_command(f"rm -rf {os.path.dirname(name)}")
    assert (project / name).read_text() == "source"
    assert len(user.questions) == (mode == "ask")


def test_cache_of_a_long_unused_project_is_removed(project):
    old, recent = (get_cache_directory() / "sandbox" / name for name in ("old", "recent"))
    for directory in (old, recent):
        write_files(directory, {"built": "x"})
    os.utime(old, (0, 0))
    Sandbox(project).close()
    assert (old.exists(), recent.exists()) == (False, True)


def test_the_user_keeps_or_undoes_the_diff(user, project):
    write_files(project, {"a": "one\n"})
    user.answers = [Decision(False, reason="keep it as it is"), YES]
    result = user.run_command("echo two > a; touch b")
    assert "keep it as it is" in result.text
    assert not result.ok
    assert sorted(snapshot_tree(project)) == [".", "a"]
    assert (project / "a").read_text() == "one\n"
    assert user.run_command("echo three > a").ok
    assert (project / "a").read_text() == "three\n"
    assert user.questions[0][:2] == ("edit", "a, b")
    assert isinstance(user.questions[0], KeepChangesPermission)
    assert user.questions[0].concern == "already made by a command"
    assert "-one\n+two" in user.questions[0].diff


def test_plan_mode_discards_and_edits_mode_keeps(user, project):
    user.agent.config.approve = "plan"
    assert "were discarded" in user.run_command("touch a").text
    user.agent.config.approve = "edits"
    assert user.run_command("touch b").ok
    assert os.listdir(project) == ["b"]
    assert not user.questions


def test_with_nobody_to_ask_a_change_is_undone_and_the_exit_code_is_3(sandbox, koda, server, project):
    server.script = [make_call("run_command", command="echo fine"), make_call("run_command", command="touch a")]
    assert koda("ask", "Go").returncode == 3
    assert server.get_tool_results() == ["fine"]
    assert not os.listdir(project)


def test_the_home_directory_kodas_data_and_secret_variables_are_absent(user, home, monkeypatch):
    write_files(
        home, {"diary": "private words", ".cargo/bin/tool": "a tool", ".cargo/credentials.toml": "private words"}
    )
    monkeypatch.setenv("SHOP_TOKEN", "private words")
    user.run_turn(request="These are private words too")
    result = user.run_command(
        f"grep -rl 'private.words' ~ {get_data_directory()} 2>/dev/null; echo \"[$SHOP_TOKEN]\"; cat ~/.cargo/bin/*"
    )
    assert re.match(r"\[\[secret:\w+\]\]\na tool\n.*\$SHOP_TOKEN are placeholders", result.text)
    assert not user.run_command("echo x > ~/new").ok
    assert not (home / "new").exists()


def test_settings_open_more_paths(user, home):
    write_files(home, {"notes/a": "read me", "out/b": ""})
    assert f"the sandbox hides {home}/notes/a" in user.run_command("cat ~/notes/a").text
    assert not user.questions
    user.agent.config.sandbox_readable = ["~/notes"]
    user.agent.config.sandbox_writable = ["~/out"]
    assert user.run_command("cp ~/notes/a ~/out/b").ok
    assert (home / "out/b").read_text() == "read me"
    assert not user.run_command("rm ~/notes/a").ok


def test_a_command_cannot_leave_settings_or_a_repository_behind_unasked(user, project):
    user.agent.config.approve = "edits"
    user.run_command("mkdir .git; touch .git/config koda.toml")
    assert not os.listdir(project)
    assert "hooks or settings" in user.questions[0].concern


@needs_git
def test_git_reads_in_a_subdirectory_of_a_worktree(sandbox, server, project, home):
    write_files(home / "main", {"web/a": "one\n", "top": ""})
    commit_all(home / "main")
    subprocess.run(["git", "worktree", "add", "-q", project / "tree"], cwd=home / "main", check=True)
    (project / "tree/web/a").write_text("two\n")
    server.script = [make_call("run_command", command="git status -s; git log --format=%s; git diff --stat | tail -1")]
    with Agent(AgentConfig(base_url=server.url), project / "tree/web") as agent:
        agent.ask("Go")
    assert server.get_tool_results() == [" M a\nfirst\n 1 file changed, 1 insertion(+), 1 deletion(-)"]


@pytest.mark.parametrize(
    ("program", "files", "command"),
    [
        (sys.executable, {"test_a.py": "from a import *\ndef test(): assert 1 + 1 == N", "a.py": "N = 3"}, "-m pytest"),
        ("npm", {"package.json": '{"scripts": {"test": "node a.py"}}', "a.py": "N = 3; process.exit(N - 2)"}, "test"),
    ],
)
def test_fixing_a_failing_test_asks_about_the_edit_and_nothing_else(user, project, program, files, command):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    write_files(project, files)
    user.answers = [YES]
    test = make_call("run_command", command=f"{program} {command}")
    results = user.run_turn(test, make_call("edit_file", path="a.py", old="N = 3", new="N =  2"), test)
    assert [result.ok for result in results] == [False, True, True]
    assert [question[:2] for question in user.questions] == [("edit", "a.py")]


def test_a_link_in_the_project_opens_nothing(user, project, home):
    write_files(home, {"private/bin/python": "private words"})
    (project / "venv/bin").mkdir(parents=True)
    (project / "venv/pyvenv.cfg").touch()
    (project / "venv/bin/python").symlink_to(home / "private/bin/python")
    for name in (".venv", "out"):
        (project / name).symlink_to(home / "private")
    user.agent.config.sandbox_writable = ["out"]
    assert "private words" not in user.run_command("cat ~/private/bin/python").text


def test_a_program_that_is_linked_onto_the_path_runs_and_its_neighbours_stay_hidden(user, home, monkeypatch):
    write_files(home, {"dotfiles/greet": "#!/bin/sh\necho hello", "dotfiles/diary": "private words"})
    (home / "dotfiles/greet").chmod(0o755)
    (home / "bin").mkdir()
    (home / "bin/greet").symlink_to(home / "dotfiles/greet")
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    assert user.run_command("greet; ls ~/dotfiles").text == "hello\ngreet"


def test_installer_settings_are_readable_unless_they_hold_credentials(user, home):
    write_files(
        home, {".pip/pip.conf": "index-url = https://packages.test/", ".npmrc": "//packages.test/:_authToken=x"}
    )
    assert user.run_command("cat ~/.pip/pip.conf; [ ! -e ~/.npmrc ]").text == "index-url = https://packages.test/"


def test_a_package_cache_is_writable_for_the_project_and_unchanged_for_the_user(user, home):
    if problem := user.agent.tool_context.sandbox.overlay_problem:
        pytest.skip(problem)
    write_files(home, {".cargo/registry/old": "old"})
    assert user.run_command("cd ~/.cargo/registry; cat old > new; rm old").ok
    assert user.run_command("cd ~/.cargo/registry; ls; cat new").text == "new\nold"
    assert os.listdir(home / ".cargo/registry") == ["old"]


def test_an_overlay_that_does_not_hold_writes_fails_its_test_and_commands_still_run(user, project, monkeypatch):
    monkeypatch.setattr("koda.shell.sandbox.sandbox.read_attribute", lambda path, name: None)
    user.agent.config.approve = "edits"
    assert user.run_command("touch a").ok
    assert "Commands run without an overlay" in join_notices(user.events)
    assert os.listdir(project) == ["a"]
