import ssl
import subprocess

import pytest
from urllib3.connection import HTTPConnection

from koda import KodaError
from koda.backends import http
from koda.errors import UnreachableError
from koda.events import TextDelta
from koda.system.cancellation import CancellationToken, Cancelled
from tests.support.checks import assert_template_order, join_notices
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call, make_error
from tests.support.server import LlamaCpp, Ollama, Server

TOUCH = {"tool_calls": [{"id": "a", "function": {"name": "run_command", "arguments": '{"command": "touch m"}'}}]}


@pytest.mark.parametrize("kind", [LlamaCpp, Ollama])
def test_streaming_and_not_behave_alike(make_agent, serve, kind):
    ends = []
    for stream in (True, False):
        (server := serve(kind)).script = [
            make_call("run_command", command="echo é"),
            ScriptedReply("<think>Hm.</think>Done é."),
        ]
        ends.append((make_agent(server, stream=stream).ask("Go"), server.get_tool_results()))
        assert server.requests[0]["stream"] is stream
    assert ends == [("Done é.", ["é"])] * 2


@pytest.mark.parametrize("status", [408, 429, 502, 503])
def test_a_busy_server_is_retried_visibly(agent, server, status):
    server.script = [make_error(status, "server busy")] * 2
    assert join_notices(agent.run("Go")).count("Trying again") == 2


def test_retry_after_is_honoured(agent, server, monkeypatch):
    waits = []
    monkeypatch.setattr(CancellationToken, "sleep", lambda _, seconds: waits.append(seconds))
    server.script = [
        make_error(429, "slow down", [("Retry-After", value)]) for value in ("7", "Mon, 01 Jan 2001 00:00:00 GMT")
    ]
    agent.ask("Go")
    assert waits == [7, 0]


@pytest.mark.parametrize(
    ("status", "text"), [(400, "bad"), (401, "key"), (404, "gone"), (500, "template"), (429, "insufficient_quota")]
)
def test_a_hopeless_request_is_not_repeated(agent, server, status, text):
    server.default_reply = make_error(status, text)
    with pytest.raises(KodaError, match=f"{text}. Check"):
        agent.ask("Go")
    assert len(server.requests) == 1


def test_silence_longer_than_every_time_limit_is_waited_for(agent, server, monkeypatch):
    agent.ask("Go")
    monkeypatch.setattr(http, "CONNECT_TIMEOUT_SECONDS", 0.3)
    agent.model.server.http.probe_timeout = 0.3
    server.script = [RawResponse(iter([1, encode_event({"content": "Late."}, "stop")]))]
    assert agent.ask("Go on") == "Late."
    assert len(server.requests) == 2


def test_a_proxy_is_not_used_for_a_local_server(make_agent, serve, monkeypatch):
    proxy = serve(Server)
    server = serve()
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "")
    assert make_agent(server).ask("Go") == "Done."
    assert not proxy.received


def test_a_redirect_is_not_followed(agent, server, serve):
    other = serve()
    server.default_reply = RawResponse({}, 307, [("Location", other.url + other.chat_path)])
    with pytest.raises(KodaError, match="redirects"):
        agent.ask("Go")
    assert not other.received


def test_leaving_a_turn_closes_the_connection(agent, server):
    server.script = [RawResponse(iter([encode_event({"content": "Partly"}), 60]))]
    events = agent.run("Go")
    next(event for event in events if isinstance(event, TextDelta))
    events.close()
    assert server.disconnected.wait(10)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (encode_event(TOUCH), "stopped in the middle"),
        (encode_event(TOUCH, "abort"), "stopped in the middle"),
        (encode_event(TOUCH) + b'event: error\ndata: {"error": {"message": "out of memory"}}\n\n', "out of memory"),
        (encode_event(TOUCH) + b'data: {"choi', "not JSON"),
        (b"\xff\x00garbage", "not JSON"),
        (b"<!DOCTYPE html><html>\n</html>", "HTML page"),
        (b"[1, 2]", "failed"),
        (b"", "stopped in the middle"),
    ],
)
def test_a_broken_reply_is_one_line_runs_nothing_and_the_conversation_goes_on(agent, server, project, reply, cause):
    server.script = [RawResponse(reply)]
    with pytest.raises(KodaError, match=cause) as caught:
        agent.ask("Go")
    assert "\n" not in str(caught.value)
    assert not (project / "m").exists()
    assert agent.ask("Again") == "Done."
    assert_template_order(server.requests[-1]["messages"])


def test_a_reply_past_the_limit_is_refused(agent, server, monkeypatch):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2**20)
    server.script = [RawResponse(iter([b"a" * 2**21]))]
    with pytest.raises(KodaError, match="limit of 1 MB"):
        agent.ask("Go")


def test_a_cache_that_never_works_is_mentioned_once(agent, server):
    def reply_without_cache(body):
        server.clear_cache()
        return make_call("run_command", command=f"echo {len(server.requests)}")

    server.script = [reply_without_cache] * 8
    assert join_notices(agent.run("Go")).count("reads the whole prompt again") == 1


def test_a_remote_server_is_reached_through_the_proxy_with_its_password(serve, monkeypatch):
    proxy = serve(Server)
    proxy.routes["*"] = {"ok": True}
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:pass%21@"))
    monkeypatch.setenv("no_proxy", "")
    assert http.HttpClient("http://models.example").request_json("/v1/models") == {"ok": True}
    assert proxy.received[0].path == "http://models.example/v1/models"
    assert proxy.received[0].headers["Proxy-Authorization"] == "Basic bWU6cGFzcyE="


def test_omits_netrc_credentials_and_cookies(server, home, monkeypatch):
    (netrc := home / ".netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(netrc))
    server.routes["/ping"] = RawResponse({}, 200, [("Set-Cookie", "session=1")])
    client = http.HttpClient(server.url)
    client.request_json("/ping")
    client.request_json("/ping")
    assert len(server.received) == 2
    assert not {name.lower() for request in server.received for name in request.headers} & {"authorization", "cookie"}


def test_splits_lines_only_at_newline_bytes(server):
    content = "é\u2028b\x85c\rd\nnext".encode()
    server.routes["/lines"] = RawResponse(iter([content[:1], 0.01, content[1:]]))
    assert list(http.HttpClient(server.url).stream_lines("/lines", {})) == content.split(b"\n")


def test_cancels_request_before_headers_arrive(server):
    client = http.HttpClient(server.url)
    token = client.operations.create_token()

    def cancel_and_stall():
        token.cancel()
        yield 20

    server.routes["/slow"] = lambda _: RawResponse(cancel_and_stall())
    with client.operations.activate_token(token), pytest.raises(Cancelled):
        client.request_json("/slow", {}, no_read_timeout=True)
    assert server.disconnected.wait(10)


def test_sends_no_request_after_cancellation_during_connect(server, monkeypatch):
    client = http.HttpClient(server.url)
    token = client.operations.create_token()
    connect = HTTPConnection.connect
    monkeypatch.setattr(HTTPConnection, "connect", lambda connection: token.cancel() or connect(connection))
    with client.operations.activate_token(token), pytest.raises(Cancelled):
        client.request_json("/v1/models")
    assert not server.received


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_verifies_certificate_against_configured_ca_bundle(server, tmp_path, monkeypatch, variable):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *options], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.routes["/ping"] = {"ok": True}
    url = server.url.replace("http:", "https:")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"):
        http.HttpClient(url).request_json("/ping")
    monkeypatch.setenv(variable, str(tmp_path / "certificate"))
    assert http.HttpClient(url).request_json("/ping") == {"ok": True}
