import pytest

from koda.backends.profiles import find_profile
from tests.support.replies import ScriptedReply, combine_calls, make_call
from tests.support.server import Ollama, Server


@pytest.mark.parametrize(
    ("names", "family"),
    [
        (["qwen3.6:35b-a3b"], "Qwen3.6"),
        (["unsloth/Qwen3.5-9B-GGUF:Q4_K_M"], "Qwen3.5"),
        (["Qwen3.8-27B"], "Qwen3.8"),
        (["Qwen3_8B.gguf"], "Qwen3"),
        (["qwen3:8b"], "Qwen3"),
        (["Qwen3-4B-Instruct-2507"], "Qwen3 Instruct"),
        (["qwen3-coder:30b"], "Qwen3-Coder"),
        (["Qwen3-Coder-Next"], "Qwen3-Coder-Next"),
        (["qwen2.5-coder:7b"], "Qwen"),
        (["mine", "qwen35moe"], "Qwen3.5"),
        (["gpt-oss:20b"], "gpt-oss"),
        (["gemma-4-26B-A4B-it"], "Gemma 4"),
        (["gemma3:4b"], "default"),
        (["GLM-4.7-Flash"], "GLM-4.7"),
        (["llama3.2", ""], "default"),
    ],
)
def test_finds_the_family(names, family):
    assert find_profile(names).name == family


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (0.6, 0.0)),
        ({"reasoning_effort": "none"}, (0.7, 1.5)),
        ({"temperature": 0.1, "extra_body": {"options": {"presence_penalty": 0.5}}}, (0.1, 0.5)),
        ({"extra_body": {"presence_penalty": 0.5}}, (0.6, 0.5)),
    ],
)
def test_ollama_gets_the_makers_sampling_unless_the_user_sets_it(make_agent, serve, settings, expected):
    (server := serve(Ollama)).routes["/api/tags"] = {"models": [{"name": "qwen3.6:latest"}]}
    make_agent(server, model="qwen3.6", **settings).ask("Go")
    options = server.requests[0]["options"]
    assert (options["temperature"], options["presence_penalty"]) == expected


def test_keeps_the_sampling_that_llama_cpp_was_started_with(make_agent, server):
    parameters = {"temperature": 0.3, "top_k": 40, "min_p": 0.05000000074}
    server.props = {"model_path": "Qwen3.8.gguf", "default_generation_settings": {"n_ctx": 8192, "params": parameters}}
    make_agent(server, reasoning_effort="high").ask("Go")
    body = server.requests[0]
    assert "temperature" not in body
    assert (body["top_k"], body["min_p"], body["reasoning_effort"]) == (20, 0, "xhigh")


def test_an_unknown_server_gets_only_standard_fields(make_agent, serve):
    make_agent(server := serve(Server), model="qwen3.6").ask("Go")
    assert server.requests[0]["top_p"] == 0.95
    assert "top_k" not in server.requests[0]


def test_gpt_oss_gets_one_call_in_each_message_and_its_reasoning_once(make_agent, serve):
    calls = combine_calls(make_call("search", pattern="a"), make_call("search", pattern="b"))
    (server := serve(Server)).script = [calls._replace(reasoning="Both.")]
    make_agent(server, model="gpt-oss").ask("Go")
    replies = [message for message in server.requests[1]["messages"] if message["role"] == "assistant"]
    assert [(len(reply["tool_calls"]), reply.get("reasoning_content")) for reply in replies] == [
        (1, "Both."),
        (1, None),
    ]


@pytest.mark.parametrize(
    ("model", "call"),
    [
        (
            "qwen3.5",
            "<tool_call>\n<function=search>\n<parameter=pattern>\ndef main\n</parameter>\n</function>\n</tool_call>",
        ),
        ("glm-4.7", "<tool_call>search<arg_key>pattern</arg_key><arg_value>def main</arg_value></tool_call>"),
    ],
)
def test_the_text_protocol_uses_the_familys_call_format(make_agent, serve, model, call):
    (server := serve(Server)).script = [ScriptedReply(call)]
    make_agent(server, model=model, tool_protocol="text").ask("Go")
    system, _, reply, _ = server.requests[1]["messages"]
    assert system["content"].endswith(call)
    assert reply["content"] == call
