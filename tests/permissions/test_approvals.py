import shutil
from pathlib import Path

import pytest

from koda import Decision
from koda.events import drain
from koda.permissions.rules import covers_command
from koda.store.records import PermissionRule
from koda.system.files import get_project_directory
from tests.support.replies import combine_calls, make_call


@pytest.fixture
def collect_questions(make_agent, server):
    """Return the questions that a new agent asks about the given calls."""

    def run_turn(*calls, answer=Decision(False), **settings):  # noqa: B008
        questions = []
        server.script = list(calls)
        make_agent(server, lambda permission: questions.append(permission) or answer, sandbox=False, **settings).ask(
            "Go"
        )
        return questions

    return run_turn


@pytest.mark.parametrize(
    "command",
    [
        *(f"ls{join}touch m" for join in (" && ", "; ", "\n", " | ", " & ", " || ", "\r\n", " #\n")),
        *("ls $(touch m)", 'ls "$(touch m)"', "ls `touch m`", "ls > m", "ls 2>m", "ls <(touch m)", "> m ls", "A=1 ls"),
        *("ls() { touch m; }; ls", "./ls", "lsof", "ls 'unclosed"),
    ],
)
def test_always_covers_nothing_chained_substituted_or_redirected(collect_questions, project, command):
    assert collect_questions(make_call("run_command", command="ls"), answer=Decision(True, always=True, pattern="ls *"))
    assert not collect_questions(make_call("run_command", command="ls -la 'a b'"))
    assert collect_questions(make_call("run_command", command=command))
    assert not (project / "m").exists()


@pytest.mark.parametrize(
    ("allowed", "other"),
    [
        ("git clean -n", "git clean -fdx"),
        ("git checkout -b x", "git checkout -- ."),
        ("git reset a.py", "git reset --hard"),
        ("git branch", "git branch -D wip"),
        ("cat a.py", "cat .env"),
        ("rm *", "rm a"),
    ],
)
def test_always_covers_only_that_command(allowed, other):
    assert covers_command([PermissionRule("command", allowed)], allowed)
    assert not covers_command([PermissionRule("command", allowed)], other)


def test_the_first_releases_patterns_are_narrowed(collect_questions, project):
    get_project_directory(project).mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "formats/release-1/allowed.jsonl", get_project_directory(project))
    assert collect_questions(make_call("run_command", command="git clean -fdx"))
    assert collect_questions(make_call("run_command", command="cat .env"))
    assert not collect_questions(make_call("run_command", command="touch stamp"))


def test_plan_mode_refuses_without_asking_and_only_extends_the_prompt(user, server, project):
    user.agent.config.sandbox = False
    user.run_turn()
    before = server.requests[-1]
    drain(user.agent.configure({"approve": "plan"}))
    results = user.run_turn(make_call("write_file", path="a", content="x"), make_call("run_command", command="touch b"))
    assert ["plan mode" in result.text for result in results] == [True, True]
    assert not user.questions
    assert not list(project.iterdir())
    drain(user.agent.configure({"approve": "ask"}))
    user.run_turn()
    after = server.requests[-1]
    assert after["tools"] == before["tools"]
    assert after["messages"][: len(before["messages"])] == before["messages"]
    assert "plan mode is over" in after["messages"][-1]["content"]


def test_a_refusal_skips_the_calls_after_it(collect_questions, server, project):
    assert (
        len(
            collect_questions(
                combine_calls(make_call("run_command", command="touch a"), make_call("run_command", command="touch b"))
            )
        )
        == 1
    )
    assert "refused" in server.get_tool_results()[1]
    assert not list(project.iterdir())


@pytest.mark.parametrize(
    ("tool_call", "approval_reason"),
    [
        (make_call("read_file", path="../home/private"), "outside the workspace"),
        (make_call("read_file", path="link/private"), "outside the workspace"),
        (make_call("search", pattern="hu.h", path="link"), "outside the workspace"),
        (make_call("edit_file", path="~/private", old="hosh", new="x"), "outside the workspace"),
        (make_call("write_file", path="link/new", content="x"), "outside the workspace"),
        (make_call("write_file", path=".git/hooks/pre-commit", content="x"), "inside .git"),
        (make_call("read_file", path=".env"), "may hold secrets"),
        (make_call("read_file", path="innocent"), "may hold secrets"),
        (make_call("search", pattern="hu.h", path=".env"), "may hold secrets"),
    ],
)
def test_some_paths_ask_even_when_edits_are_allowed(
    collect_questions, server, project, home, tool_call, approval_reason
):
    for path in (home / "private", project / ".env"):
        path.write_text("hush")
    (project / "link").symlink_to(home)
    (project / "innocent").symlink_to(".env")
    assert [item.concern for item in collect_questions(tool_call, approve="edits")] == [approval_reason]
    assert not collect_questions(
        make_call("search", pattern="hu.h"), make_call("write_file", path="a", content="x"), approve="edits"
    )
    assert "hush" not in str(server.requests)
    assert not (home / "new").exists()


def test_a_file_that_changes_while_the_user_is_asked_is_not_written(make_agent, server, project):
    (path := project / "a").write_text("one")
    server.script = [make_call("edit_file", path="a", old="one", new="two")]
    make_agent(server, lambda _: Decision(bool(path.write_text("one, mine")))).ask("Go")
    assert path.read_text() == "one, mine"
