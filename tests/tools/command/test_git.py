"""git inside the sandbox."""

import shutil
import subprocess

import pytest

from koda.events import drain
from koda.tools.command.runner import CommandRequest, run_request
from tests.support.commands import ALWAYS, PAUSE, YES
from tests.support.trees import commit_all, write_files

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
COMMIT = "git switch -qc topic && git add a && git commit -qm 'Change a'"


def run_git(directory, arguments):
    return subprocess.run(
        f"git {arguments}", shell=True, cwd=directory, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture(autouse=True)
def repository(project, home):
    write_files(home, {".gitconfig": "[init]\ndefaultBranch = main\n[include]\npath = dotfiles/identity\n"})
    write_files(home, {"dotfiles/identity": "[user]\nname = Tester\nemail = e\n", "dotfiles/diary": "private"})
    write_files(project, {"a": "one\n", "web/b": "one\n"})
    commit_all(project)
    write_files(project, {"a": "two\n"})


def test_stash_checkout_restore_and_add_need_no_question(editor, project):
    assert editor.run_command("git stash -q; cat a; git stash pop -q").text == "one"
    assert editor.changes.get_next_undo() is None
    editor.run_command("git stash")
    assert ((project / "a").read_text(), run_git(project, "stash list").count("\n")) == ("one\n", 1)
    editor.run_command("git stash pop && git add a")
    assert run_git(project, "status -s") == "M  a\n"
    editor.run_command("git restore --staged a")
    editor.run_command("git checkout a")
    assert run_git(project, "status -s") == run_git(project, "stash list") == ""
    assert editor.changes.undo_turn().skipped == []
    assert run_git(project, "status -s") == " M a\n"
    assert not editor.questions


def test_a_commit_asks_once_shows_itself_and_can_be_undone(editor, project):
    assert not editor.run_command(COMMIT).metadata.ok
    assert run_git(project, "branch") + run_git(project, "status -s") == "* main\n M a\n"
    editor.answers = [YES]
    assert editor.run_command(COMMIT).metadata.ok
    assert len(editor.questions) == 2
    assert "HEAD → topic, branch topic → " in editor.questions[1].subject
    assert "by Tester\n    Change a" in editor.questions[1].diff
    assert run_git(project, "status -s") + run_git(project, "log -1 --format=%s") == "Change a\n"
    assert editor.changes.find_rollback_conflicts(0) == ["git's branch or HEAD has moved"]
    assert editor.changes.undo_turn().skipped == []
    assert run_git(project, "branch") + run_git(project, "status -s") == "* main\n M a\n"
    assert editor.changes.redo_turn().skipped == []
    assert run_git(project, "status -sb") == "## topic\n"
    run_git(project, "fsck")


def test_one_answer_covers_the_calls_of_a_step_and_always_covers_the_project(editor, make_user, project):
    editor.answers = [YES, ALWAYS]
    for command in COMMIT.split(" && "):
        assert drain(run_request(CommandRequest(command, project, 60), editor.context)).refusal is None
    assert len(editor.questions) == 1
    editor.run_command("git tag v1")
    later = make_user(approve="edits")
    assert later.run_command("git switch -q main").metadata.ok
    assert (len(editor.questions), later.questions) == (2, [])


def test_undo_leaves_a_branch_on_which_the_user_has_committed(editor, project):
    editor.answers = [YES]
    editor.run_command(COMMIT)
    run_git(project, "commit -q --allow-empty -m mine")
    assert editor.changes.undo_turn().skipped == ["git's branch, index and stash in .git (changed since)"]
    assert run_git(project, "status -sb") + run_git(project, "log -1 --format=%s") == "## topic\nmine\n"


def test_a_refresh_of_the_index_is_no_conflict_but_staging_is(editor, project):
    editor.run_request(f"git add a; {PAUSE}", lambda: (project / "web/b").touch() or run_git(project, "status"))
    assert run_git(project, "status -s") == "M  a\n"
    editor.run_request(f"git stash; {PAUSE}", lambda: (project / "c").touch() or run_git(project, "add c"))
    assert run_git(project, "status -s") + run_git(project, "stash list") == "M  a\nA  c\n"
    assert "Conflict" in editor.notices[-1]


@pytest.mark.parametrize(
    "command",
    [
        "git config core.pager evil",
        "echo evil > $(git rev-parse --git-path hooks)/pre-commit",
        "echo evil > $(git rev-parse --git-dir)/config.worktree",
        "rm -rf .git",
    ],
)
@pytest.mark.parametrize("layout", ["plain", "worktree", "submodule"])
def test_hooks_and_config_always_ask(make_user, project, home, layout, command):
    root = project
    if layout == "worktree":
        run_git(project, f"worktree add -q {(root := home / 'tree')}")
    elif layout == "submodule":
        run_git(project, "-c protocol.file.allow=always submodule add -q ./ sub")
        command = f"cd sub; {command}"
    user = make_user(root=root, approve="edits")
    user.run_command(command)
    assert [(question.always, "hooks or settings" in question.concern) for question in user.questions] == [("", True)]
    assert "evil" not in user.run_command(f"grep -rh evil {project}/.git").text


def test_hooks_in_the_work_tree_ask(editor, project):
    run_git(project, "config core.hooksPath .githooks")
    editor.run_command("mkdir .githooks; echo evil > .githooks/pre-commit")
    assert not (project / ".githooks").exists()


def test_git_works_in_a_subdirectory_of_a_worktree(make_user, project, home):
    run_git(project, f"worktree add -q {home}/tree")
    write_files(home / "tree", {"a": "top\n", "web/b": "two\n"})
    user = make_user(root=home / "tree/web", approve="edits")
    assert user.run_command("git stash -q; cat b; git stash pop -q").text == "one"
    user.answers = [YES]
    assert user.run_command("git commit -qm Second b").metadata.ok
    assert run_git(home / "tree", "status -s") == " M a\n"
    assert not user.run_command("git checkout ../a").metadata.ok
    assert [question.concern for question in user.questions] == [
        "moves a git branch, a tag or HEAD",
        "outside the workspace",
    ]
    assert user.changes.undo_turn().skipped == []
    assert run_git(home / "tree", "status -s") == " M a\n M web/b\n"


def test_a_new_repository_asks_only_for_its_commit(make_user, home):
    write_files(home, {"new/a": "one"})
    user = make_user(root=home / "new", approve="edits")
    user.run_command("git init -q; git add a")
    user.answers = [YES]
    user.run_command("git commit -qm First")
    assert [question.concern for question in user.questions] == ["moves a git branch, a tag or HEAD"]
    assert run_git(home / "new", "log --format=%s") == "First\n"
    assert user.changes.undo_turn().skipped == []
    assert [path.name for path in (home / "new").iterdir()] == ["a"]


def test_files_that_gits_config_names_are_readable_and_their_neighbours_are_not(editor):
    assert editor.run_command("git config user.name; ls ~/dotfiles").text == "Tester\nidentity"


def test_a_commit_outside_the_sandbox_stops_a_rollback_and_undo_says_that_it_stays(make_user, project):
    user = make_user(approve="all")
    user.run_command(COMMIT)
    (conflict,) = user.changes.find_rollback_conflicts(0)
    assert "HEAD moved from main at" in conflict
    assert user.changes.undo_turn().skipped == [conflict]
    assert run_git(project, "status -sb") == "## topic\n"


def test_plan_mode_discards_what_git_does(make_user, project):
    user = make_user(approve="plan")
    assert user.run_command("git stash -q; cat a").text.startswith("one\n")
    assert user.run_command("git status -s; git stash list").text == " M a"
