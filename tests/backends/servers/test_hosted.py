import pytest

from koda import KodaError
from koda.backends.servers.hosted import PROVIDERS
from koda.events import Compacted, drain
from tests.support.checks import generate_source, join_notices
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call, make_error
from tests.support.server import Server

KEY = "provider-secret"


@pytest.fixture
def provider(serve, make_agent, monkeypatch):
    def start_provider(name, **settings):
        server = serve(Server, 10**6)
        row = PROVIDERS[name]
        server.routes = {f"{row.api}/chat/completions": server.handle_chat}
        monkeypatch.setitem(PROVIDERS, name, row._replace(url=server.url))
        monkeypatch.setenv(row.variables[0], KEY)
        return server, make_agent(provider=name, **{"model": "m"} | settings)

    return start_provider


@pytest.mark.parametrize(
    ("name", "path", "catalog", "header"),
    [
        (
            "openrouter",
            "/v1/models",
            {"data": [{"id": "m", "context_length": 90000, "top_provider": {"context_length": 50000}}]},
            "Authorization",
        ),
        ("groq", "/v1/models", {"data": [{"id": "m", "context_window": 50000}]}, "Authorization"),
        ("mistral", "/v1/models", {"data": [{"id": "m", "max_context_length": 50000}]}, "Authorization"),
        ("gemini", "/v1beta/models", {"models": [{"name": "models/m", "inputTokenLimit": 50000}]}, "x-goog-api-key"),
        ("anthropic", "/v1/models", {"data": [{"id": "m", "max_input_tokens": 50000}]}, "x-api-key"),
    ],
)
def test_the_window_comes_from_the_catalog(provider, name, path, catalog, header):
    server, agent = provider(name)
    server.routes[path] = catalog
    assert agent.ask("hi") == "Done."
    assert agent.model.window == (50000, "model-info")
    assert KEY in server.received[0].headers[header]
    assert server.received[-1].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("name", "model", "window"),
    [("openai", "gpt-4.1", 1_000_000), ("deepseek", "m", 1_000_000), ("anthropic", "m", 200_000)],
)
def test_window_falls_back_to_the_table(provider, name, model, window):
    assert drain(provider(name, model=model)[1].prepare_session()).model.window == (window, "model-info")


def test_a_provider_is_never_picked_and_its_key_goes_nowhere_else(make_agent, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(KodaError, match="No model server"):
        make_agent().ask("Go")
    with pytest.raises(KodaError, match="GROQ_API_KEY"):
        make_agent(provider="groq").ask("Go")
    make_agent(gateway := serve(Server), provider="openai", model="m").ask("Go")
    assert KEY not in str(gateway.received)


def test_the_key_is_not_printed_saved_or_given_to_commands(provider, home):
    server, agent = provider("openai")
    server.script = [make_call("run_command", command="env"), make_error(401, f"Incorrect key: {KEY}")]
    with pytest.raises(KodaError, match="Incorrect key: …"):
        agent.ask("Go")
    assert not any(KEY.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_openrouter_is_told_not_to_compress_and_compaction_works(provider):
    server, agent = provider("openrouter", context_window=4096, reasoning_effort="low")
    server.default_reply = ScriptedReply(generate_source(60))
    assert any(isinstance(item, Compacted) for number in range(6) for item in list(agent.run(f"Task {number}")))
    assert server.requests[0]["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert server.requests[0]["reasoning"] == {"effort": "low"}


def test_deepseek_gets_its_reasoning_back(provider):
    server, agent = provider("deepseek", reasoning_effort="none")
    server.script = [make_call("search")._replace(reasoning="Look first.")]
    agent.ask("Go")
    assert server.requests[1]["messages"][2]["reasoning_content"] == "Look first."
    assert server.requests[1]["thinking"] == {"type": "disabled"}


def test_gemini_gets_a_signature_back_that_came_in_a_delta_of_its_own(provider):
    server, agent = provider("gemini")
    signature = {"extra_content": {"google": {"thought_signature": "abc"}}}
    tool_call = {"id": "x", "function": {"name": "search", "arguments": "{}"}}
    server.script = [
        RawResponse(encode_event({"tool_calls": [tool_call]}) + encode_event({"tool_calls": [signature]}, "stop"))
    ]
    agent.ask("Go")
    assert server.requests[1]["messages"][2]["tool_calls"] == [tool_call | signature | {"type": "function"}]


def test_openrouter_gets_its_reasoning_details_back_whole(provider):
    server, agent = provider("openrouter")
    block = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz", "index": 1}
    parts = [block | {"text": "Look "}, block | {"text": "first."}, block | {"signature": "s"}, sealed]
    tool_call = {"tool_calls": [{"id": "x", "function": {"name": "search", "arguments": "{}"}}]}
    server.script = [
        RawResponse(
            b"".join(encode_event({"reasoning_details": [part]}) for part in parts) + encode_event(tool_call, "stop")
        )
    ]
    agent.ask("Go")
    whole = block | {"text": "Look first.", "signature": "s"}
    assert server.requests[1]["messages"][2]["reasoning_details"] == [whole, sealed]


def test_openrouter_shows_what_the_provider_said(provider):
    server, agent = provider("openrouter")
    raw = '{"error": {"message": "The real cause"}}'
    server.script = [RawResponse({"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}, 400)]
    with pytest.raises(KodaError, match="Provider returned error: The real cause"):
        agent.ask("Go")


@pytest.mark.parametrize(("model", "breakpoints"), [("anthropic/claude", 2), ("google/gemini", 0)])
def test_claude_on_openrouter_gets_cache_breakpoints(provider, model, breakpoints):
    server, agent = provider("openrouter", model=model)
    server.script = [make_call("search")]
    agent.ask("Go")
    assert [str(body).count("cache_control") for body in server.requests] == [breakpoints, breakpoints]


RATE_LIMIT = b'data: {"error": {"code": 429, "message": "Slow down"}}\n\n'


@pytest.mark.parametrize("failure", [make_error(500, "Internal error"), RawResponse(b": waiting\n\n" + RATE_LIMIT)])
def test_transient_failure_before_any_output_is_retried(provider, failure):
    server, agent = provider("openrouter")
    server.script = [failure]
    assert agent.ask("Go") == "Done."


def test_failure_after_output_is_not_retried(provider):
    server, agent = provider("openrouter")
    server.script = [RawResponse(encode_event({"content": "It beg"}) + RATE_LIMIT)]
    with pytest.raises(KodaError, match="Slow down"):
        agent.ask("Go")


@pytest.mark.parametrize("effort", ["off", "high"])
def test_a_model_that_takes_tools_at_no_effort_gets_them_as_text(provider, effort):
    server, agent = provider("openai", reasoning_effort=effort)

    def reject_tools(body):
        if body.get("reasoning_effort") == "none":
            return make_error(400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
        if "tools" in body:
            return make_error(400, "Function tools with reasoning_effort are not supported for m")
        return ScriptedReply("Done.")

    server.default_reply = reject_tools
    notice_text = join_notices(agent.run("Go"))
    assert "Tool protocol: text" in notice_text
    assert "reasoning" not in notice_text
    assert server.requests[-1].get("reasoning_effort", "off") == effort


def test_reasoning_that_the_provider_passes_over_is_no_sign_of_overflow(provider):
    server, agent = provider("deepseek")
    server.render_prompt = lambda body: str(body["tools"]) + str([item["content"] for item in body["messages"]]) * 3
    server.script = [make_call("search")._replace(reasoning=generate_source(2000))]
    assert "did not fit" not in join_notices(agent.run("Go"))
    assert agent.model.window.tokens == 1_000_000
