"""Finding servers, and the window that each has loaded."""

import pytest

from koda import AgentConfig, KodaError
from koda.backends.discovery import find_servers, list_candidate_urls
from koda.events import Waiting, drain
from koda.net.urls import parse_server_url
from tests.support.checks import generate_source, join_notices
from tests.support.replies import RawResponse, make_call, make_error
from tests.support.server import Ollama, Server

UNKNOWN_PATH = {"error": "Unexpected endpoint or method."}


def build_listing_routes(owner, **fields):
    return {
        "/v1/models": {
            "data": [{"id": "text-embedding-small", "owned_by": owner}, {"id": "m", "owned_by": owner, **fields}]
        }
    }


def build_lm_studio_routes(path, *rows):
    return {"*": UNKNOWN_PATH, f"/api/{path}/models": {"models" if path == "v1" else "data": list(rows)}}


@pytest.mark.parametrize(
    ("routes", "kind", "window"),
    [
        (
            build_listing_routes("llamacpp") | {"/props": {"default_generation_settings": {"n_ctx": 5000}}},
            "llama.cpp",
            (5000, "loaded (/props)"),
        ),
        (
            build_listing_routes("llamacpp", meta={"n_ctx": 5000}) | {"/props": make_error(401, "key")},
            "llama.cpp",
            (5000, "loaded (/v1/models)"),
        ),
        (build_listing_routes("llamacpp", meta=None, context_length=131072), "llama.cpp", (8192, "local-fallback")),
        (build_listing_routes("vllm", max_model_len=5000), "vLLM", (5000, "loaded (/v1/models)")),
        (
            build_listing_routes("sglang", max_model_len=5000) | {"/api/tags": {"models": []}},
            "SGLang",
            (5000, "loaded (/v1/models)"),
        ),
        (build_listing_routes("ds4.c", context_length=5000), "DS4", (5000, "loaded (/v1/models)")),
        (build_listing_routes("llama-swap", context_length=5000), "llama-swap", (5000, "loaded (/v1/models)")),
        (
            build_listing_routes("anyone", context_length=5000),
            "OpenAI-compatible server",
            (5000, "loaded (/v1/models)"),
        ),
        (build_listing_routes("anyone"), "OpenAI-compatible server", (8192, "local-fallback")),
        (
            build_lm_studio_routes(
                "v1",
                {"key": "vectors", "type": "embedding", "loaded_instances": [{"id": "vectors"}]},
                {"key": "cold", "type": "llm", "loaded_instances": []},
                {
                    "key": "m",
                    "max_context_length": 131072,
                    "loaded_instances": [{"id": "m", "config": {"context_length": 8192}}],
                },
            ),
            "LM Studio",
            (8192, "loaded (/api/v1/models)"),
        ),
        (
            build_lm_studio_routes("v1", {"key": "m", "loaded_context_length": 5000}),
            "LM Studio",
            (5000, "loaded (/api/v1/models)"),
        ),
        (
            build_lm_studio_routes("v0", {"id": "m", "state": "loaded", "loaded_context_length": 5000}),
            "LM Studio",
            (5000, "loaded (/api/v0/models)"),
        ),
        (
            build_lm_studio_routes("v0", {"id": "m", "state": "not-loaded", "max_context_length": 131072}),
            "LM Studio",
            (8192, "local-fallback"),
        ),
    ],
)
def test_a_server_is_known_by_its_answers(make_agent, serve, monkeypatch, routes, kind, window):
    (server := serve(Server)).routes |= routes
    monkeypatch.setenv("DS4_HOST", server.url)
    model = drain(make_agent(api_key="for-base-url").prepare_session()).model
    assert (model.server.kind, model.server.model, model.window) == (kind, "m", window)
    assert not any("Authorization" in request.headers for request in server.received)


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        (' "box:9000" ', "http://box:9000"),
        (":9000", "http://127.0.0.1:9000"),
        ("::1", "http://[::1]:11434"),
        ("[::]", "http://[::1]:11434"),
        ("[::1]:9000", "http://[::1]:9000"),
        ("http://box", "http://box"),
        ("https://box/llm/", "https://box/llm"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_urls_follow_ollamas_rules(value, url):
    assert parse_server_url(value, 11434) == url


def test_the_default_ports_are_on_loopback(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    assert list_candidate_urls() == [f"http://127.0.0.1:{port}" for port in (11434, 8080, 9931, 1234, 8000, 30000)]


def test_a_loaded_model_is_preferred_and_a_web_page_is_no_server(make_agent, serve, monkeypatch):
    cold = serve(Ollama)
    web_server = serve(Server)
    warm = serve()
    web_server.routes = {"*": RawResponse(b"<html></html>")}
    for name, server in (("OLLAMA_HOST", cold), ("LLAMACPP_HOST", web_server), ("VLLM_HOST", warm)):
        monkeypatch.setenv(name, server.url)
    make_agent().ask("Go")
    assert warm.requests
    assert not cold.loads


def test_a_missing_model_names_the_nearest(make_agent, serve):
    with pytest.raises(KodaError, match="Did you mean m:latest"):
        make_agent(serve(Ollama), model="n:latest").ask("Go")


@pytest.mark.parametrize("is_router", [True, False])
def test_a_router_or_llama_swap_loads_only_for_work(make_agent, serve, is_router):
    server = serve(Server)
    loaded = []
    props = {"default_generation_settings": {"n_ctx": 5000}}

    def load_model(_):
        loaded.append(True)
        return props

    if is_router:
        row = {"id": "a/m", "owned_by": "llamacpp", "context_length": 131072, "status": {"value": "unloaded"}}
        server.routes |= {"/props": {"role": "router"}, "/props?model=a%2Fm": load_model}
        server.routes["/props?model=a%2Fm&autoload=false"] = lambda _: (
            props if loaded else make_error(400, "not loaded")
        )
    else:
        row = {"id": "m", "owned_by": "llama-swap"}
        server.routes |= {
            "/upstream/m/props": load_model,
            "/running": lambda _: {"running": [{"model": "m"}] if loaded else []},
        }
    server.routes["/v1/models"] = {"data": [row]}
    assert not find_servers(AgentConfig(base_url=server.url))[0].models[0].loaded
    assert not loaded
    assert drain(make_agent(server).prepare_session()).model.window == (5000, "loaded (/props)")


def test_a_cold_lm_studio_model_is_loaded_and_then_read(make_agent, serve):
    server = serve(Server)
    row = {"key": "m", "loaded_instances": []}
    instance = {"id": "m", "config": {"context_length": 5000}}
    server.routes |= build_lm_studio_routes("v1", row) | {
        "/api/v1/models/load": lambda _: row["loaded_instances"].append(instance)
    }
    assert drain(make_agent(server, context_window=0).prepare_session()).model.window.tokens == 5000


def test_llama_cpp_is_waited_for_while_it_loads(agent, server):
    ready = dict(server.routes)
    answers = [make_error(503, "Loading model")] * 3
    server.routes = {
        path: lambda body, path=path: answers.pop() if answers else ready[path] for path in ("/health", "/v1/models")
    }
    server.routes = ready | server.routes
    assert Waiting("loading") in list(agent.run("Go"))
    assert server.requests


def test_ollama_drops_nothing_and_never_reloads(make_agent, serve, project):
    server = serve(Ollama, 4096)
    for number in range(6):
        (project / f"{number}.py").write_text(generate_source(100))
    server.script = [make_call("read_file", path=f"{number}.py") for number in range(6)]
    (agent := make_agent(server)).ask("Read them")
    assert agent.model.window == (4096, "loaded (/api/ps)")
    assert (server.dropped, server.overflows, server.loads) == (0, 0, [4096])
    assert {(body["shift"], body["keep_alive"]) for _, body, _ in server.received if body and "messages" in body} == {
        (False, "30m")
    }


def test_context_tokens_loads_ollama_at_that_size_and_auto_restores_it(make_agent, serve):
    server = serve(Ollama, 4096, 12288)
    server.window = 6000
    agent = make_agent(server)
    assert drain(agent.pin_window(8192)).model.window == (8192, "configured")
    assert "12,288" in join_notices(agent.pin_window(16384))
    assert agent.model.window.tokens == 12288
    agent.ask("Go")
    assert drain(agent.pin_window(0)).model.window == (6000, "loaded (/api/ps)")
    agent.ask("Go on")
    assert server.loads == [8192, 12288, 6000]


def test_a_window_or_a_model_that_changes_is_noticed(agent, server):
    agent.ask("Go")
    server.window = 4096
    assert "from 8,192 to 4,096" in join_notices(agent.run("Go on"))
    server.routes["/v1/models"] = {"data": [{"id": "other", "owned_by": "llamacpp"}]}
    assert "going on with other" in join_notices(agent.run("And on"))
    assert server.requests[-1]["model"] == "other"
