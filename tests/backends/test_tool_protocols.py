"""How tools are offered and called, end to end."""

import json
import random

import pytest

from koda.events import drain
from tests.support.checks import assert_only_appends, assert_template_order, join_notices
from tests.support.replies import (
    RawResponse,
    ScriptedReply,
    combine_calls,
    encode_event,
    make_call,
    make_error,
    split_chunks,
)
from tests.support.server import Ollama, Server

HERMES = '<tool_call>{"name":"read_file","arguments":{"path":"a.py"}}</tool_call>'


@pytest.fixture(autouse=True)
def files(project):
    (project / "a.py").write_text("alpha = 1\n")
    (project / "b.py").write_text("beta = 2\n")


def make_call_delta(index=None, id=None, name=None, arguments=None):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


A, B = '{"path": "a.py"}', '{"path": "b.py"}'


@pytest.mark.parametrize(
    "deltas",
    [
        [
            make_call_delta(0, "x", "read_file"),
            make_call_delta(1, "y", "read_file"),
            make_call_delta(0, arguments=A[:5]),
            make_call_delta(1, arguments=B),
            make_call_delta(0, arguments=A[5:]),
        ],
        [make_call_delta(0, "x", "read_file", A), make_call_delta(0, "y", "read_file", B)],
        [
            make_call_delta(None, "x", "read_file", A[:5]),
            make_call_delta(arguments=A[5:]),
            make_call_delta(None, "y", "read_file", B),
        ],
        [make_call_delta(None, None, "read_file", A), make_call_delta(None, None, "read_file", B)],
        [make_call_delta(0, "x", "read_file", json.loads(A)), make_call_delta(1, "x", "read_file", json.loads(B))],
        [
            make_call_delta(0, "x", "read_file", A[:5]),
            make_call_delta(0, "x", "read_file", A[5:]),
            make_call_delta(1, "y", "read_file", B),
        ],
    ],
)
def test_native_calls_in_every_way_they_stream(agent, server, deltas):
    server.script = [RawResponse(b"".join(map(encode_event, deltas)) + encode_event(finish="stop"))]
    agent.ask("Go")
    assert server.get_tool_results() == ["alpha = 1", "beta = 2"]
    assert_template_order(server.requests[-1]["messages"])


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_may_be_split_at_any_byte(agent, server, seed):
    text = "é 😀 \u2028 日本"
    rng = random.Random(seed)
    stream = b": ping\n\n" + b"".join(encode_event({"content": item}) for item in text) + encode_event(finish="stop")
    stream = (stream + b'data: {"choices": [], "usage": null}\n\n').replace(b"\n", rng.choice([b"\n", b"\r\n"]))
    server.script = [
        RawResponse(iter([item for block in split_chunks(stream, rng.randint(1, 40)) for item in (block, 0.0001)]))
    ]
    assert agent.ask("Go") == text


def test_text_call_runs_once_and_selects_the_protocol(make_agent, serve):
    server = serve(Server)
    server.script = [ScriptedReply(HERMES, chunk=3)]
    assert "Tool protocol: text" in join_notices(make_agent(server).run("Go"))
    assert "tools" not in server.requests[1]
    assert server.get_last_prompt().count("alpha = 1") == 1


def test_a_call_as_text_needs_approval_too(make_agent, server, project):
    server.script = [ScriptedReply("<function=run_command><parameter=command>touch m</parameter></function>")]
    assert list(make_agent(server, approve="ask").run("Go"))[-1].outcome == "refused"
    assert not (project / "m").exists()


def test_a_template_that_leaves_calls_out_gets_text(agent, server):
    server.caps["supports_tool_calls"] = False
    server.script = [ScriptedReply(HERMES)]
    assert "Tool protocol: text" in join_notices(agent.run("Go"))
    assert_template_order(server.requests[1]["messages"])
    assert "read_file" in server.requests[1]["messages"][2]["content"]


def test_a_model_without_tools_gets_a_schema(make_agent, serve):
    server = serve(Ollama)
    server.capabilities = ["completion"]
    replies = (
        {"name": "read_file", "arguments": {"path": "b.py"}},
        {"name": "answer", "arguments": {"text": "It is 2."}},
    )
    server.script = [ScriptedReply(json.dumps(reply)) for reply in replies]
    assert make_agent(server).ask("What is it?") == "It is 2."
    assert "tools" not in server.requests[0]
    assert "anyOf" in server.requests[0]["format"]
    assert "beta = 2" in server.get_last_prompt()
    assert_only_appends(server.requests)


@pytest.mark.parametrize(
    ("refusal", "protocol"),
    [
        ("m does not support tools", "schema"),
        ("tools param requires --jinja flag", "text"),
        ('"auto" tool choice requires --enable-auto-tool-choice', "text"),
    ],
)
def test_a_refusal_of_tools_changes_the_protocol(make_agent, serve, refusal, protocol):
    (server := serve(Server)).script = [make_error(400, refusal)]
    assert f"Tool protocol: {protocol}" in join_notices(make_agent(server).run("Go"))


@pytest.mark.parametrize("finish", ["length", "stop"])
def test_a_call_that_was_cut_off_never_runs(agent, server, project, finish):
    server.script = [ScriptedReply(calls=(("write_file", '{"path":"c.py","content":"def f('),), finish=finish)]
    agent.ask("Go")
    assert not (project / "c.py").exists()
    assert "cut off" in server.get_tool_results()[0]
    assert "def f(" not in server.get_last_prompt()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Read", {"file_path": "a.py"}),
        ("functions.read_file", {"path": "a.py", "offset": "1", "limit": None}),
        ("bash", {"cmd": ["cat", "a.py"]}),
    ],
)
def test_near_misses_in_names_and_types(run_tool, name, arguments):
    assert run_tool(name, **arguments).text == "alpha = 1"


def test_a_wrong_call_is_told_what_is_right(run_tool):
    assert "The tools are read_file" in run_tool("browse").text
    assert "Call edit_file(path, old, new)" in run_tool("edit_file", path="a.py").text
    assert "no argument append" in run_tool("write_file", path="a.py", content="x", append=True).text
    assert "Did you mean a.py?" in run_tool("read_file", path="/path/to/a.py").text


@pytest.mark.parametrize(
    ("refusal", "obeys"),
    [
        ("This model only supports single tool-calls at once!", lambda message: len(message.get("tool_calls", ())) < 2),
        (
            "Tool call id must be a-z, A-Z, 0-9, with a length of 9",
            lambda message: len(message.get("tool_call_id", "x" * 9)) == 9,
        ),
        ("System role not supported", lambda message: message["role"] != "system"),
    ],
)
def test_a_templates_own_rule_is_learned(agent, server, refusal, obeys):
    calls = encode_event(make_call_delta(0, "x", "read_file", A)) + encode_event(
        make_call_delta(1, "y", "read_file", B), "stop"
    )
    server.script = [RawResponse(calls), make_error(500, refusal)]
    agent.ask("Go")
    assert all(map(obeys, server.requests[-1]["messages"]))
    assert len(server.get_tool_results()) == 2


def test_roles_alternate_after_a_failed_turn_and_a_note(agent, server):
    server.script = [combine_calls(make_call("search"), make_call("search", pattern="a")), make_error(500, "boom")]
    with pytest.raises(Exception, match="boom"):
        agent.ask("Go")
    drain(agent.run_user_command("true"))
    agent.ask("Again")
    assert_template_order(server.requests[-1]["messages"])
