"""Background jobs, in the sandbox and without it."""

import re
import signal
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from tests.support.checks import join_notices, poll_until
from tests.support.replies import make_call

SERVE = f"{sys.executable} -m http.server 0 --bind 127.0.0.1"


@pytest.fixture(params=["ask", "all"])
def user(user, request):
    if request.param == "ask":
        request.getfixturevalue("sandbox")
        if sys.platform != "linux":
            pytest.skip("only bubblewrap has a loopback of its own")
    user.agent.config.approve = request.param
    return user


def list_sleep_processes(project):
    return [
        process
        for process in psutil.process_iter(["cwd", "name"])
        if process.info == {"cwd": str(project), "name": "sleep"}
    ]


def test_a_server_lives_on_for_later_commands_and_the_browser_until_it_is_stopped(user, project):
    (project / "page").write_text("hello")
    started = user.run_command(f"nohup {SERVE} &")
    assert "running as job 1" in started.text
    text = started.text if "port" in started.text else user.run_command("jobs").text
    port = re.search(r"port (\d+)", text)[1]
    get = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3"
    assert user.run_command(get).text == "hello"
    assert build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/page").read() == b"hello"
    assert "GET /page" in user.run_command("jobs").text
    assert not user.questions
    assert "stopped" in user.run_command("kill %1").text
    assert not user.run_command(get).ok


def test_polling_is_not_a_loop_and_the_exit_is_reported(user, monkeypatch):
    monkeypatch.setattr("koda.tools.command.job_control.FIRST_OUTPUT_TIMEOUT_SECONDS", 0.05)
    user.run_command("until [ -e go ]; do sleep 0.05; done; echo last; exit 4", background=True)
    results = user.run_turn(*[make_call("run_command", command="jobs")] * 7)
    assert ["nothing new" in result.text for result in results] == [True] * 7
    assert user.events[-1].outcome == "answered"
    (user.agent.workspace / "go").touch()
    assert user.run_command("wait %1").text.endswith("exit 4]\nlast")


def test_a_job_that_fails_at_once_is_a_failure(user):
    result = user.run_command("sh -c 'echo broken; exit 2' &")
    assert (result.ok, result.text) == (False, "broken\n[koda: exit 2]")


def test_a_confined_job_cannot_change_what_is_there(user, project):
    if user.agent.config.approve == "all":
        pytest.skip("not confined")
    (project / "a").write_text("one")
    user.run_command("echo up; until [ -e go ]; do sleep 0.05; done; echo two > a", background=True)
    (project / "go").touch()
    assert "Read-only" in user.run_command("wait").text
    assert (project / "a").read_text() == "one"
    assert not join_notices(user.events)


@pytest.mark.parametrize("mode", ["ask", "all"])
def test_jobs_end_with_koda_even_if_it_is_killed(mode, request, koda, server, project, monkeypatch):
    if mode == "ask":
        request.getfixturevalue("sandbox")
    monkeypatch.setenv("KODA_APPROVE", mode)
    server.script = [make_call("run_command", command="echo up; sleep 60", background=True)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "koda", "chat"], cwd=project, **pipes) as process:
        print("Start it\n:jobs", file=process.stdin, flush=True)
        assert any(line.startswith("1  running") for line in process.stdout)
        started = psutil.Process(process.pid).children(recursive=True)
        assert list_sleep_processes(project)
        process.send_signal(signal.SIGKILL)
    assert poll_until(lambda: not list_sleep_processes(project))
    assert poll_until(lambda: not any(process.is_running() and process.status() != "zombie" for process in started))
