"""`run_command`, and what the model gets of its output."""

import shutil
import subprocess

import psutil
import pytest

from tests.support.checks import poll_until


def has_exited(pid):
    return poll_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_no_pager_or_editor_can_hang_git(run_tool, project, home, monkeypatch):
    (slow := home / "slow").write_text("#!/bin/sh\ntouch was-run; sleep 60\n")
    slow.chmod(0o755)
    setup = "git init -q; git config user.name n; git config user.email e; git commit -qm first --allow-empty"
    subprocess.run(f"{setup}; touch a; git add a", shell=True, cwd=project, check=True)
    for name in ("PAGER", "GIT_PAGER", "EDITOR", "GIT_EDITOR"):
        monkeypatch.setenv(name, str(slow))
    assert "first" in run_tool("run_command", command="git -p log").text
    result = run_tool("run_command", command="git commit")
    assert not result.ok
    assert "-m" in result.text
    assert not (project / "was-run").exists()


def test_there_is_no_input_and_no_terminal(run_tool):
    assert run_tool("run_command", command="cat; read x; echo end").text == "end"
    assert not run_tool("run_command", command="read x </dev/tty").ok


def test_a_time_limit_ends_the_whole_group_and_keeps_the_output(run_tool, agent):
    agent.config.command_timeout = 1
    pid, status_line = run_tool("run_command", command="trap '' INT TERM; sleep 60 & echo $!; wait").text.split("\n")
    assert "time ran out" in status_line
    assert has_exited(int(pid))


def test_a_command_ends_when_its_shell_does(run_tool):
    pid, annotation = run_tool("run_command", command="sleep 60 & echo $!").text.split("\n")
    assert has_exited(int(pid))
    assert "left running was ended" in annotation


def test_endless_output_is_stopped(run_tool):
    result = run_tool("run_command", command="yes")
    assert "output passed" in result.text
    assert len(result.text) < 500


def test_colours_and_redrawn_lines_are_cleaned(run_tool):
    assert (
        run_tool("run_command", command=r"printf '\033[31mred\033[0m\r\n10%%\r99%%\rdone\n\xff'").text
        == "red\ndone\n\ufffd"
    )


@pytest.mark.parametrize("rows", [["name,share", "a,10%", "b,20%"], ["1/2/2020 a", "3/4/2021 b"], ["a;5%", "b;6%"]])
def test_rows_that_end_in_cr_all_show(run_tool, project, rows):
    (project / "old.csv").write_text("\r".join([*rows, ""]), newline="")
    assert run_tool("run_command", command="cat old.csv").text.split("\n") == rows


@pytest.mark.parametrize("bar", [r"\rone\rtwo\rdone", r"1/3 a\r2/3 b\rdone\n", r"one\r\033[Kdone"])
def test_a_progress_bar_collapses(run_tool, bar):
    assert run_tool("run_command", command=f"printf '{bar}'").text == "done"


@pytest.mark.parametrize(
    ("command", "is_ok"),
    [
        ("sh -c 'echo 1 failed; exit 1' | tail -3", False),
        ("cd . && sh -c 'exit 1' 2>&1 | grep -v x | tail -3", False),
        ("grep x missing | head", False),
        ("yes | head -1", True),
        ("grep x /dev/null | head", True),
        ("cd . && echo a | grep x 2>&1 | wc -l", True),
        ("false | cat; true", True),
    ],
)
def test_a_pipe_hides_no_failure_and_invents_none(run_tool, command, is_ok):
    result = run_tool("run_command", command=command)
    assert result.ok == is_ok
    assert ("in the pipe" in result.text) != is_ok


def test_timeout_and_cwd_work_unadvertised(run_tool, agent, server, project):
    (project / "web").mkdir()
    assert run_tool("run_command", command="pwd", cwd="web").text == str(project / "web")
    assert "inside the workspace" in run_tool("run_command", command="pwd", cwd="..").text
    assert "after 0.1 s" in run_tool("run_command", command="sleep 30", timeout=0.1).text
    agent.config.command_timeout = 0.01
    assert run_tool("run_command", command="sleep 0.1", timeout=600).ok
    (spec,) = [
        request["function"] for request in server.requests[-1]["tools"] if request["function"]["name"] == "run_command"
    ]
    assert list(spec["parameters"]["properties"]) == ["command", "background"]
