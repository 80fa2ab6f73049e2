"""Behavior that is specific to one kind of server."""

import json

import pytest

from koda import KodaError
from koda.events import StepFinished, drain
from koda.messages import Image, Message, ToolCall
from tests.support.checks import assert_paired, generate_source, join_notices
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call, make_error
from tests.support.server import LlamaCpp, Ollama, Server


def make_stream_error(error):
    return RawResponse(encode_event({"content": "Looking."}) + f"data: {json.dumps({'error': error})}\n\n".encode())


@pytest.mark.parametrize(
    "failure",
    [
        make_error(500, "XML syntax error on line 4: element <function> closed by </parameter>"),
        make_error(500, "error parsing tool call: raw='{\"a\"', err=unexpected end of JSON input"),
        make_error(400, "tool call validation failed: attempted to call tool 'x' which was not in request.tools"),
        make_stream_error({"code": 500, "message": "The model's output does not match the expected peg-native format"}),
        make_stream_error({"code": "tool_use_failed", "message": "Please adjust your prompt."}),
    ],
)
def test_a_call_that_the_server_cannot_parse_is_asked_for_again(agent, server, failure):
    server.script = [make_call("search"), failure]
    assert agent.ask("Go") == "Done."
    assert "could not be parsed" in server.get_tool_results()[0]
    assert agent.model.protocol == "native"


def test_unparsable_call_retries_are_limited(agent, server):
    server.default_reply = make_error(500, "XML syntax error on line 1")
    with pytest.raises(KodaError, match="could not parse"):
        agent.ask("Go")
    assert len(server.requests) == 4


def test_an_empty_reply_from_ollama_is_no_overflow(make_agent, serve):
    server = serve(Ollama, 8192)
    server.script = [ScriptedReply(generate_source(330)), ScriptedReply("")]
    agent = make_agent(server)
    agent.ask("Go")
    assert agent.ask("Go on") == "Done."
    assert server.usages[1][1] > 8192 * 0.6
    assert agent.model.window.tokens == 8192


def test_ollamas_own_count_of_cached_tokens_is_used(make_agent, serve):
    server = serve(Ollama)
    counts = {"prompt_eval_count": 700, "prompt_eval_cached_count": 123}
    server.script = [RawResponse({"message": {"content": "Done."}, "done": True, **counts})]
    (step,) = [item for item in make_agent(server).run("Go") if isinstance(item, StepFinished)]
    assert (step.cached_tokens, step.cache_estimated) == (123, False)


def test_an_ollama_that_cannot_stop_dropping_text_is_refused(make_agent, serve):
    server = serve(Ollama)
    server.routes["/api/version"] = {"version": "0.12.5"}
    with pytest.raises(KodaError, match=r"0\.12\.6 or later"):
        make_agent(server).ask("Go")


def test_an_ollama_model_that_shares_anothers_runner_has_its_window(make_agent, serve):
    server = serve(Ollama)
    details = {"family": "llama", "parameter_size": "9B", "quantization_level": "Q4_K_M"}
    other = {"name": "other:latest", "context_length": 2048, "details": details | {"parameter_size": "1B"}}
    server.routes["/api/ps"] = {"models": [other, {"name": "base:latest", "context_length": 4096, "details": details}]}
    server.routes["/api/show"] = {"details": details}
    assert drain(make_agent(server, model="m").prepare_session()).model.window == (4096, "loaded (/api/ps)")


def test_mlx_keeps_its_model_and_gets_a_limit(make_agent, serve):
    server = serve(Server)
    server.routes["/v1/models"] = {"object": "list", "data": [{"id": "a/other", "object": "model", "created": 1}]}
    server.routes["/health"] = {"status": "ok"}
    make_agent(server).ask("Go")
    assert server.requests[0]["model"] == "default_model"
    assert server.requests[0]["max_tokens"] > 6000


def test_an_unknown_servers_default_limit_is_not_its_window(make_agent, serve):
    server = serve(Server)
    usage = {"prompt_tokens": 1900, "completion_tokens": 512}
    server.script = [RawResponse(encode_event({"content": "It beg"}, "length", usage=usage))]
    agent = make_agent(server)
    assert agent.ask(generate_source(90)) == "Done."
    assert server.requests[1]["max_tokens"] > 512
    assert agent.model.window.tokens == 8192


def test_ds4_gets_all_reasoning_back(make_agent, serve):
    server = serve(Server)
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "ds4.c"}]}
    server.script = [make_call("search")._replace(reasoning="One."), ScriptedReply("Done.", reasoning="Two.")]
    with make_agent(server) as first:
        first.ask("Go")
    second = make_agent(server)
    second.resume()
    second.ask("Go on")
    replies = [message for message in server.requests[-1]["messages"] if message["role"] == "assistant"]
    assert [message["reasoning_content"] for message in replies] == ["One.", "Two."]


@pytest.mark.parametrize("meta", [{}, {"llamaswap": {"aliases": ["coder"]}}])
def test_a_llama_swap_alias_has_the_real_window(make_agent, serve, meta):
    server = serve(Server)
    server.routes |= {
        "/v1/models": {"data": [{"id": "real", "owned_by": "llama-swap", "meta": meta}]},
        "/running": {"running": [{"model": "real"}]},
        "/upstream/coder/props": {"default_generation_settings": {"n_ctx": 65536}},
    }
    assert drain(make_agent(server, model="coder").prepare_session()).model.window.tokens == 65536


@pytest.mark.parametrize("on_demand", [True, False])
def test_lm_studios_models_do_not_pile_up(make_agent, serve, on_demand):
    server = serve(Server)
    loaded = []

    def list_models(_):
        instances = {name: [{"id": name, "config": {"context_length": 8192}}] for name in loaded}
        rows = [{"key": name, "params_string": "7B", "loaded_instances": instances.get(name, [])} for name in "ab"]
        return {"models": rows}

    def handle_chat(body):
        if not on_demand:
            return make_error(404, "No models loaded")
        loaded[:] = [body["model"]]
        return {}

    server.routes |= {
        "/api/v1/models": list_models,
        "/api/v1/models/load": lambda body: loaded.append(body["model"]) or {"instance_id": body["model"]},
        "/api/v1/models/unload": lambda body: loaded.remove(body["instance_id"]) or {},
        server.chat_path: handle_chat,
    }
    agent = make_agent(server, model="a")
    drain(agent.prepare_session())
    drain(agent.switch_model("b"))
    assert loaded == ["b"]
    assert agent.model.parameters == 7 * 10**9


def test_the_parameters_are_those_that_the_server_reports(make_agent, serve):
    ollama = serve(Ollama)
    ollama.model_info["general.parameter_count"] = 9 * 10**9
    llama = serve(LlamaCpp)
    llama.routes["/v1/models"]["data"][0]["meta"]["n_params"] = 4 * 10**9
    counts = [drain(make_agent(server).prepare_session()).model.parameters for server in (ollama, llama, serve(Server))]
    assert counts == [9 * 10**9, 4 * 10**9, None]


def test_stop_strings_are_added_to_an_ollama_models_own(make_agent, serve):
    server = serve(Ollama)
    server.routes["/api/show"] = {"parameters": 'stop     "<|end|>"\ntemperature 1'}
    session = drain(make_agent(server).prepare_session())
    drain(session.model.request_reply(session.build_request([Message("user", "Go")])._replace(stop=("```",))))
    assert server.requests[0]["options"]["stop"] == ["<|end|>", "```"]


def ask_with_an_image(agent):
    calls = (ToolCall("one", "read_file", "{}"), ToolCall("two", "read_file", "{}"))
    for message in (
        Message("user", "Look"),
        Message("assistant", "", calls),
        Message("tool", "a.png", call_id="one", images=(Image("image/png", "PIXELS", 10),)),
        Message("tool", "text", call_id="two"),
    ):
        agent.conversation.append_message(message)
    return list(agent.run("And now?"))


@pytest.mark.parametrize(
    ("kind", "protocol", "role"),
    [(Ollama, "native", "tool"), (LlamaCpp, "native", "tool"), (Server, "native", "user"), (Ollama, "text", "user")],
)
def test_an_image_goes_where_the_server_takes_it(make_agent, serve, kind, protocol, role):
    server = serve(kind)
    server.capabilities = ["tools", "completion", "vision"]
    ask_with_an_image(make_agent(server, tool_protocol=protocol))
    messages = server.requests[0]["messages"]
    (shown,) = [message for message in messages if "PIXELS" in str(message)]
    assert shown["role"] == role
    if kind is Ollama:
        assert shown["images"] == ["PIXELS"]
    else:
        assert shown["content"][1]["image_url"] == {"url": "data:image/png;base64,PIXELS"}
    assert_paired(messages)


@pytest.mark.parametrize("kind", [Ollama, Server])
def test_an_image_that_cannot_be_seen_is_left_out(make_agent, serve, kind):
    server = serve(kind)
    if kind is Server:
        server.script = [make_error(400, "m is not a multimodal model")]
    assert "left out" in join_notices(ask_with_an_image(make_agent(server)))
    assert "PIXELS" not in str(server.requests[-1])
    assert "cannot see the image" in server.get_last_prompt()
