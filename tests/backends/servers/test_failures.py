"""Failures of Ollama and llama.cpp that a turn survives."""

import json

import pytest

from koda import KodaError
from koda.backends import http, retries
from koda.backends.streaming import reader
from koda.errors import UnreachableError
from koda.events import Notice, drain
from koda.system.cancellation import CancellationToken
from tests.support.checks import join_notices
from tests.support.replies import RawResponse, encode_event, make_call, make_error
from tests.support.server import Ollama


def make_ollama_stream(texts, *last_lines):
    lines = [*({"message": {"content": text}, "done": False} for text in texts), *last_lines]
    return RawResponse("".join(f"{json.dumps(line)}\n" for line in lines).encode())


def make_ollama_reply(text, generated):
    return make_ollama_stream([text], {"done": True, "done_reason": "stop", "eval_count": generated})


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        "tool 'bash' not found",
        "incomplete GLM tool call: EOF",
        "mismatched arg_key and arg_value counts: 2 keys, 1 values",
        "empty function name",
        "expected element type <function> but have <parameter>",
        "failed to parse JSON: bad",
        "invalid tool call: no opening parenthesis",
        "a wording of a future parser",
    ],
)
def test_retries_after_any_ollama_parser_error(make_agent, serve, message, has_begun):
    error = {"error": message}
    (server := serve(Ollama)).script = [make_ollama_stream(["I will"], error) if has_begun else RawResponse(error, 500)]
    assert make_agent(server).ask("Go") == "Done."
    assert f"did not run ({message})" in server.requests[1]["messages"][-1]["content"]
    assert server.requests[1]["tools"]


@pytest.mark.parametrize("message", ["model runner has unexpectedly stopped", "CUDA error: out of memory"])
def test_does_not_attribute_a_crash_to_the_parser(make_agent, serve, message):
    (server := serve(Ollama)).default_reply = RawResponse({"error": message}, 500)
    with pytest.raises(KodaError, match=f"{message}. Check the server's log"):
        make_agent(server).ask("Go")
    assert len(server.requests) == 1


def test_retries_after_an_unknown_error_inside_a_reply(agent, server):
    server.script = [RawResponse(encode_event({"content": "I"}) + b'data: {"error": {"code": 500, "message": "?"}}\n')]
    assert agent.ask("Go") == "Done."
    assert "did not run" in server.get_last_prompt()


@pytest.mark.parametrize(("text", "generated"), [("I will now edit a.py.", 400), ("", 22)])
def test_retries_after_ollama_drops_a_call(make_agent, serve, project, text, generated):
    server = serve(Ollama)
    server.script = [make_ollama_reply(text, generated), make_call("write_file", path="a.txt", content="x")]
    assert "dropped" in join_notices(make_agent(server).run("Go"))
    assert (project / "a.txt").exists()


def test_fails_if_ollama_drops_every_call(make_agent, serve):
    (server := serve(Ollama)).default_reply = make_ollama_reply("I will now edit a.py.", 400)
    with pytest.raises(KodaError, match="could not parse"):
        make_agent(server).ask("Go")


def test_accepts_gemmas_second_answer_since_ollama_may_discard_its_reasoning(make_agent, serve):
    (server := serve(Ollama)).default_reply = make_ollama_reply("It is fixed.", 400)
    server.model_info["general.architecture"] = "gemma4"
    assert make_agent(server).ask("Go") == "It is fixed."
    assert len(server.requests) == 2


def test_accepts_an_answer_whose_count_includes_framing(make_agent, serve):
    (server := serve(Ollama)).script = [make_ollama_reply("Yes.", 14)]
    assert make_agent(server).ask("Go") == "Yes."


@pytest.mark.parametrize(
    "stream",
    [
        make_ollama_stream(["Well", *[" no"] * 31]),
        make_ollama_stream(["Well", *["\n"] * 31]),
        make_ollama_stream(["Well"], {"error": "prediction aborted, token repeat limit reached"}),
    ],
)
def test_treats_ollamas_abort_as_repetition(make_agent, serve, stream):
    (server := serve(Ollama)).script = [stream]
    events = list(make_agent(server).run("Go"))
    assert "repeating" in join_notices(events)
    assert events[-1].answer == "Done."
    assert "no no" not in server.get_last_prompt()


POOL_FULL = {"error": {"code": 500, "message": "Context size has been exceeded."}}


@pytest.mark.parametrize(
    "response",
    [
        RawResponse(POOL_FULL, 500),
        RawResponse(encode_event({"content": "I"}) + encode_event(**POOL_FULL)),
    ],
)
def test_backs_off_while_the_shared_cache_is_full(agent, server, response):
    server.script = [response] * 2
    assert join_notices(agent.run("Go")).count("Trying again") == 2
    assert agent.model.window.tokens == 8192
    server.default_reply = response
    with pytest.raises(KodaError, match="-np 1"):
        agent.ask("Go on")
    assert agent.model.window.tokens == 8192


def test_loads_a_cold_router_model_by_its_alias(make_agent, server):
    rows = [{"id": name, "owned_by": "llamacpp", "status": {"value": "unloaded"}} for name in ("other", "org/big")]
    rows[1]["aliases"] = ["coder"]
    props = {"default_generation_settings": {"n_ctx": 32768}}

    def get_props(_):
        if "model=" not in (path := server.received[-1].path):
            return {"role": "router"}
        if "autoload=false" not in path:
            rows[1]["status"]["value"] = "loaded"
        return props if rows[1]["status"]["value"] == "loaded" else make_error(400, "model is not loaded")

    server.routes |= {"/v1/models": {"data": rows}, "/props": get_props}
    assert drain(make_agent(server, model="coder").prepare_session()).model.window.tokens == 32768


def test_reports_a_stall_once_and_keeps_waiting(agent, server, monkeypatch):
    monkeypatch.setattr(http, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(reader, "STALL_SECONDS", 0.03)
    server.script = [RawResponse(iter([encode_event({"content": "A"}), 0.4, encode_event({"content": "."}, "stop")]))]
    events = list(agent.run("Go"))
    assert join_notices(events).count("sent no token") == 1
    assert events[-1].answer == "A."


def test_disconnects_when_closed_during_a_stall(agent, server, monkeypatch):
    monkeypatch.setattr(http, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(reader, "STALL_SECONDS", 0.03)
    server.script = [RawResponse(iter([encode_event({"content": "Partly"}), 60]))]
    events = agent.run("Go")
    next(event for event in events if isinstance(event, Notice) and "sent no token" in event.text)
    events.close()
    assert server.disconnected.wait(10)


DEFAULT_RECONNECT_SECONDS = retries.RECONNECT_SECONDS


@pytest.mark.parametrize("during_reply", [False, True])
def test_continues_after_a_restart_of_six_seconds(agent, server, monkeypatch, during_reply):
    agent.ask("Go")
    client = agent.model.server.http
    open_response = client._open_response
    downtime = [0 if during_reply else 6]

    def open_unless_down(*arguments, **options):
        if downtime[0] > 0:
            raise UnreachableError("No answer.")
        return open_response(*arguments, **options)

    def crash_server(_):
        downtime[0] = 6
        return RawResponse(encode_event({"content": "Par"}))

    monkeypatch.setattr(retries, "RECONNECT_SECONDS", DEFAULT_RECONNECT_SECONDS)
    monkeypatch.setattr(client, "_open_response", open_unless_down)
    monkeypatch.setattr(CancellationToken, "sleep", lambda _, seconds: downtime.append(downtime.pop() - seconds))
    server.script = [crash_server] if during_reply else []
    events = list(agent.run("Go on"))
    assert events[-1].answer == "Done."
    assert "Trying again" in join_notices(events)
    assert "window changed" not in join_notices(events)
    assert agent.model.window.source == "loaded (/props)"
