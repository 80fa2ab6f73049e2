"""Hosts, ports and Unix sockets. Every server belongs to the test, and every host name resolves to the loopback."""

import shutil
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from koda import Decision
from koda.permissions.approvals import NoApproverError
from koda.shell.process import wait_until_readable
from koda.shell.sandbox import proxy
from tests.support.commands import ALWAYS, YES, serve_in_thread
from tests.support.replies import make_call
from tests.support.trees import write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("curl"), reason="needs Linux and curl")
PYTHON = f"{sys.executable} -S -c"


class EchoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(cleanup, monkeypatch):
    resolve = socket.getaddrinfo
    server = cleanup.enter_context(serve_in_thread(ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler)))
    server.paths, server.lookups, server.port = [], [], server.server_address[1]
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *rest, **options: server.lookups.append(host) or resolve("127.0.0.1", *rest, **options),
    )
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return server


@pytest.fixture
def public_site(site, monkeypatch):
    monkeypatch.setattr(proxy, "is_private_address", lambda address: False)
    return site


@pytest.mark.parametrize("has_job", [False, True])
def test_a_port_asks_while_the_command_waits_and_nothing_runs_twice(editor, site, has_job):
    if has_job:
        editor.run_command("echo up; sleep 60", background=True)
    editor.answers = [YES]
    command = f"curl -s localhost:{site.port}/a | tail -1"
    assert [editor.run_command(command).text for _ in range(2)] == ["served", "served"]
    assert site.paths == ["/a", "/a"]
    editor.changes.begin_turn()
    for _ in range(2):
        assert f"the connection to localhost:{site.port} was refused" in editor.run_command(command).text
    assert [question[:2] for question in editor.questions] == [("connect", f"localhost:{site.port}")] * 2
    assert len(site.paths) == 2


@pytest.mark.parametrize("option", ["", "--proxytunnel"])
def test_always_saves_one_host_for_the_project(editor, make_user, public_site, option):
    editor.answers = [ALWAYS]
    assert editor.run_command(f"curl -s {option} Packages.test:{public_site.port}/a?b").text == "served"
    later = make_user(approve="edits")
    assert later.run_command(f"curl -s {option} packages.test:{public_site.port}/c").text == "served"
    assert not later.run_command(f"curl -sf {option} other.test:{public_site.port}/d").metadata.ok
    assert [question.subject for question in later.questions] == [f"other.test:{public_site.port}"]
    assert public_site.paths == ["/a?b", "/c"]
    assert "other.test" not in public_site.lookups


def test_a_name_with_a_private_address_needs_its_own_approval(make_user, site):
    user = make_user(sandbox_hosts=[f"*.test:{site.port}"], sandbox_ports=[site.port])
    assert not user.run_command(f"curl -sf inner.test:{site.port}").metadata.ok
    assert [(question.subject, question.concern) for question in user.questions] == [
        (f"inner.test:{site.port} at 127.0.0.1", "a private address")
    ]
    assert not site.paths
    user.config.sandbox_hosts += [f"127.0.0.1:{site.port}"]
    assert user.run_command(f"curl -s inner.test:{site.port} localhost:{site.port}").text == "servedserved"


@pytest.mark.parametrize(
    ("address", "is_private"),
    [
        ("10.1.2.3", True),
        ("169.254.1.1", True),
        ("::ffff:192.168.0.1", True),
        ("fd00::1", True),
        ("::1", True),
        ("192.0.2.1", False),
        ("a.test", False),
    ],
)
def test_private_addresses(address, is_private):
    assert proxy.is_private_address(address) is is_private


def test_the_users_own_proxy_carries_the_request(make_user, site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.port}")
    assert make_user(sandbox_hosts=["packages.test"]).run_command("curl -s packages.test/a").text == "served"
    assert site.paths == ["http://packages.test:80/a"]


def test_plan_mode_refuses_even_a_granted_port(make_user, site):
    user = make_user(approve="plan", sandbox_ports=[site.port])
    assert "plan mode allows none" in user.run_command(f"curl -s localhost:{site.port}").text
    assert (site.paths, user.questions) == ([], [])


def test_with_nobody_to_ask_the_connection_is_refused(make_user, site):
    result = make_user(approve="edits", has_approver=False).run_command(f"curl -s localhost:{site.port} | tail -1")
    assert isinstance(result.error, NoApproverError)
    assert not site.paths


def test_with_nobody_to_ask_the_exit_code_is_3(sandbox, koda, server, site):
    server.script = [make_call("run_command", command=f"curl -s localhost:{site.port}")]
    assert koda("ask", "--approve", "edits", "Go").returncode == 3
    assert not site.paths


def test_a_jobs_connection_between_commands_is_refused_and_asked_about_next(editor, site, project):
    get = f"curl -s localhost:{site.port}"
    editor.run_command(f"echo up; until [ -e go ]; do sleep 0.02; done; {get} || echo refused", background=True)
    (project / "go").touch()
    editor.context.jobs.all[1]._thread.join(30)
    editor.answers = [YES]
    assert "refused" in editor.run_command("jobs").text
    assert editor.run_command(get).text == "served"
    assert len(editor.questions) == 1


def test_private_unix_sockets_work(editor):
    script = (
        "import multiprocessing as m; print(m.Manager().list([1]), m.get_context('forkserver').Pool(1).map(abs, [-2]))"
    )
    assert editor.run_command(f'{PYTHON} "{script}"').text == "[1] [2]"


@pytest.mark.parametrize("kind", ["overlay", "job", "no overlay"])
def test_the_hosts_unix_sockets_stay_out_of_reach(make_user, project, home, cleanup, monkeypatch, kind):
    (home / "shared").mkdir()
    servers = []
    for directory in (project, home / "shared"):
        monkeypatch.chdir(directory)  # the path of a socket must be short
        servers.append(cleanup.enter_context(socket.create_server("socket", family=socket.AF_UNIX)))
        user = make_user(approve="edits", has_overlay=kind != "no overlay", sandbox_readable=["~/shared"])
        command = f"cd {directory}; {PYTHON} \"import socket; socket.socket(socket.AF_UNIX).connect('socket')\""
        assert "ConnectionRefusedError" in user.run_command(command, background=kind == "job").text
    assert not any(wait_until_readable(server.fileno(), 0) for server in servers)


def test_a_postgresql_socket_counts_as_its_port(editor, project, cleanup, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr(
        "koda.shell.sandbox.gateway._connect_to_path", lambda path: cleanup.enter_context(socket.socket())
    )
    cleanup.enter_context(socket.create_server(".s.PGSQL.54329", family=socket.AF_UNIX))
    script = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('.s.PGSQL.54329'); s.recv(1)"
    editor.run_command(f'{PYTHON} "{script}"')
    assert [question.subject for question in editor.questions] == ["localhost:54329"]


def test_real_secrets_are_offered_with_a_connection(editor, site, project):
    write_files(project, {".env": "API_TOKEN=Zq81mX72kLp93Vb\n"})
    editor.answers = [Decision(True, always=True, with_secrets=True)]
    for _ in range(2):
        editor.run_command(f". ./.env; curl -sg localhost:{site.port}/$API_TOKEN")
    assert ".env" in editor.questions[0].secrets
    assert [path.startswith("/[secret:") for path in site.paths] == [True, False]
    assert site.paths[1] == "/Zq81mX72kLp93Vb"
