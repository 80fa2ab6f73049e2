"""Baseline runs and attempts never revert work that is not the attempt's own."""

import socket
import subprocess

import pytest

from koda.events import OutputDelta, ToolStarted
from tests.support.replies import make_call
from tests.support.trees import commit_all, write_files
from tests.support.verdicts import BREAKING_EDIT, DONE, PROJECT_FILES, format_test_module, make_command

FIX_IT = "Make test_a.py pass."
RIGHT_EDIT = make_call("edit_file", path="a.py", old="return 1", new="return 5")


@pytest.fixture(autouse=True)
def failing_project(project, bare_environment):
    write_files(project, PROJECT_FILES | {"test_a.py": format_test_module("a", five="a.get_one() == 5")})


def test_attempts_stop_when_the_user_saves_a_file_that_the_attempt_edited(agent, server, project):
    saved_text = "def get_one():\n    return 7  # mine\n"
    server.script = [BREAKING_EDIT, DONE, lambda _: (project / "a.py").write_text(saved_text) and DONE]
    end = list(agent.run(FIX_IT))[-1]
    assert ((project / "a.py").read_text(), len(server.requests), end.checks) == (saved_text, 3, "failed")
    assert "Attempts stopped" in end.verdict
    assert "a.py (changed since)" in end.verdict


def test_the_best_attempt_is_not_restored_over_the_users_save(agent, server, project):
    saved_text = "def get_one():\n    return 8  # mine\n"
    second_edit = make_call("edit_file", path="a.py", old="return 1", new="return 8")

    def save_and_cancel(_):
        (project / "a.py").write_text(saved_text)
        agent.cancel()
        return DONE

    server.script = [BREAKING_EDIT, DONE, DONE, second_edit, save_and_cancel]
    list(agent.run(FIX_IT))
    assert (project / "a.py").read_text() == saved_text


def test_no_attempt_follows_a_commit(agent, server, project):
    (project / ".gitignore").write_text(".venv\n")
    commit_all(project)
    server.script = [BREAKING_EDIT, make_command("git -c user.name=n -c user.email=e commit -qam seven"), DONE, DONE]
    end = list(agent.run(FIX_IT))[-1]
    assert (end.checks, len(server.requests)) == ("failed", 4)
    assert "HEAD moved from" in end.verdict
    assert not subprocess.check_output(["git", "diff", "HEAD"], cwd=project)


@pytest.mark.usefixtures("sandbox")
def test_a_save_during_a_test_run_survives_the_baseline_and_the_next_attempt(make_agent, server, project):
    server.script = [BREAKING_EDIT, DONE, DONE, RIGHT_EDIT, DONE]
    save_count = 0
    for event in make_agent(server, approve="edits").run(FIX_IT):
        if isinstance(event, OutputDelta):
            save_count += 1
            (project / "notes.md").write_text(str(save_count))
    assert (project / "notes.md").read_text() == str(save_count)
    assert (event.changed, event.checks) == (("a.py",), "passed")


def test_the_turns_edits_stay_in_the_project_throughout_the_baseline_run(agent, server, project):
    server.script = [make_call("edit_file", path="b.py", old="2", new="3"), DONE, DONE]
    check_count, contents = 0, set()
    for event in agent.run("Return three."):
        check_count += isinstance(event, ToolStarted) and event.name == "check"
        if check_count:
            contents.add((project / "b.py").read_text())
    assert check_count > 1
    assert contents == {"def get_two():\n    return 3\n"}


def test_a_change_that_fits_the_named_test_but_breaks_another_fails(make_agent, server, project):
    write_files(project, {"test_b.py": format_test_module("a", small="a.get_one() < 3")})
    server.script = [RIGHT_EDIT, DONE, DONE]
    end = list(make_agent(server, attempt_seconds=0).run(FIX_IT))[-1]
    assert "Checks failed (1 test failing: test_b.Cases.test_small" in end.verdict


@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize(("value", "expected"), [("0 + 2", ("refused", "none")), ("3", ("answered", "failed"))])
def test_a_refused_connection_is_no_old_failure_and_hides_no_regression(make_agent, server, project, value, expected):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        query = f"socket.create_connection(('127.0.0.1', {port})).recv(1)"
        write_files(project, {"test_b.py": format_test_module("socket, b", two="b.get_two() == 2", database=query)})
        server.script = [make_call("edit_file", path="b.py", old="2", new=value), DONE, DONE]
        end = list(make_agent(server, approve="edits").run("Tidy up."))[-1]
    assert (end.outcome, end.checks) == expected
    assert (str(port) in end.reason) == (end.checks == "none")
