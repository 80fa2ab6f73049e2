import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from koda import Agent, AgentConfig, Decision
from koda.backends import retries
from koda.backends.discovery import PORTS
from koda.backends.servers.hosted import KEY_VARIABLES
from koda.events import ToolFinished
from koda.shell.sandbox.sandbox import find_sandbox_problem
from tests.support.replies import make_call
from tests.support.server import LlamaCpp
from tests.support.terminal import Terminal


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would every koda that the tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def closed_address():
    """A bound port that does not listen, so that nothing else can answer there."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, closed_address):
    """No test can reach the real home directory, a real key or a server that it did not start."""
    for name in list(os.environ):
        if name.startswith(("KODA_", "XDG_", "GIT_")) or name in (*KEY_VARIABLES, "NO_COLOR", "COLUMNS", "LINES"):
            monkeypatch.delenv(name)
    for name in PORTS:
        monkeypatch.setenv(name, closed_address)
    (directory := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # a nested pytest starts faster without xdist
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0,) * len(retries.BACKOFF_SECONDS))
    monkeypatch.setattr(retries, "RECONNECT_SECONDS", (0, 0))
    return directory


@pytest.fixture
def project(tmp_path):
    (directory := tmp_path / "project").mkdir()
    return directory.resolve()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    def start_server(kind=LlamaCpp, *arguments):
        started = kind(*arguments)
        cleanup.callback(started.stop_serving)
        return started

    return start_server


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def make_agent(project, cleanup):
    def create_agent(server=None, approver=None, **settings):
        defaults = {"base_url": server.url if server else "", "approve": "ask" if approver else "all"}
        return cleanup.enter_context(Agent(AgentConfig(**defaults | settings), project, approver))

    return create_agent


@pytest.fixture
def agent(make_agent, server):
    return make_agent(server)


@pytest.fixture
def run_tool(agent, server):
    """Run one turn in which the model makes one call."""

    def run_turn(name, /, **arguments):
        server.script = [make_call(name, **arguments)]
        (result,) = [event for event in agent.run("Take the next step.") if isinstance(event, ToolFinished)]
        return result

    return run_turn


@pytest.fixture
def sandbox():
    """Skip the test unless a real sandbox works."""
    if problem := find_sandbox_problem():
        pytest.skip(problem)


class User:
    """Gives the prepared answers in order, then no, and records the questions."""

    def __init__(self, make_agent, server):
        self.answers = []
        self.questions = []
        self.events = []
        self.server = server
        self.agent = make_agent(server, self.answer_question, checks=False)

    def answer_question(self, permission):
        self.questions.append(permission)
        return self.answers.pop(0) if self.answers else Decision(False)

    def run_turn(self, *replies, request="Take the next step."):
        self.server.script = list(replies)
        self.events = list(self.agent.run(request))
        return [event for event in self.events if isinstance(event, ToolFinished)]

    def run_command(self, command, **arguments):
        return self.run_turn(make_call("run_command", command=command, **arguments))[0]


@pytest.fixture
def user(make_agent, server):
    """A user of an agent in the default approval mode."""
    return User(make_agent, server)


@pytest.fixture
def koda(project, server, monkeypatch):
    """Runs the real program, which finds `server` by itself."""
    monkeypatch.setenv("LLAMACPP_HOST", server.url)

    def run_koda(*arguments, input=None):
        command = [sys.executable, "-m", "koda", *arguments]
        data = input.encode() if isinstance(input, str) else input
        done = subprocess.run(
            command,
            cwd=project,
            input=data,
            stdin=subprocess.DEVNULL if data is None else None,
            capture_output=True,
            timeout=120,
            start_new_session=True,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    return run_koda


@pytest.fixture
def terminal(project, koda, cleanup):
    def start_terminal(*arguments, **options):
        started = Terminal(arguments, project, **options)
        cleanup.callback(started.close)
        return started

    return start_terminal
