import pytest

from koda.events import ReasoningDelta
from tests.support.checks import join_notices
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call, make_error
from tests.support.server import LlamaCpp, Ollama, Server

FIELDS = ("reasoning_effort", "think", "chat_template_kwargs")


def get_effort_fields(body):
    return {field: body[field] for field in FIELDS if field in body}


@pytest.mark.parametrize(
    ("kind", "effort", "sent"),
    [
        (Server, "off", {}),
        (Server, "low", {"reasoning_effort": "low"}),
        (Server, "none", {"reasoning_effort": "none"}),
        (LlamaCpp, "high", {"reasoning_effort": "high"}),
        (LlamaCpp, "none", {"chat_template_kwargs": {"enable_thinking": False}}),
        (Ollama, "off", {}),
        (Ollama, "medium", {"think": "medium"}),
        (Ollama, "none", {"think": False}),
    ],
)
def test_the_effort_goes_in_the_servers_own_field(make_agent, serve, kind, effort, sent):
    make_agent(server := serve(kind), reasoning_effort=effort).ask("Go")
    assert get_effort_fields(server.requests[0]) == sent


@pytest.mark.parametrize(
    ("kind", "status", "refusal"),
    [
        (Ollama, 400, '"m" does not support thinking'),
        (Server, 400, "`reasoning_effort` is not supported with this model"),
        (LlamaCpp, 500, "Unexpected reasoning effort high"),
    ],
)
def test_a_refused_effort_is_left_out_from_then_on(make_agent, serve, kind, status, refusal):
    (server := serve(kind)).script = [make_error(status, refusal)]
    agent = make_agent(server, reasoning_effort="high")
    assert "left out" in join_notices(agent.run("Go"))
    agent.ask("Go on")
    assert [bool(get_effort_fields(body)) for body in server.requests] == [True, False, False]


def test_a_model_that_takes_tools_only_without_reasoning(agent, server):
    server.script = [make_error(400, "Function tools with reasoning_effort are not supported for m")]
    agent.ask("Go")
    assert get_effort_fields(server.requests[1]) == {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "Private."},
        {"reasoning_content": "Private."},
        {"content": "<think>Private.</think>"},
        {"content": [{"thinking": [{"text": "Private."}]}]},
    ],
)
def test_reasoning_is_kept_apart_and_not_sent_to_a_template_that_ignores_it(agent, server, delta):
    server.script = [
        make_call("search")._replace(reasoning="Private too."),
        RawResponse(encode_event(delta) + encode_event({"content": "Public."}, "stop")),
    ]
    events = list(agent.run("Go"))
    agent.ask("Go on")
    assert ReasoningDelta("Private.") in events
    assert events[-1].answer == "Public."
    assert "Private" not in str(server.requests)


def test_reasoning_that_uses_up_the_window_is_tried_without(make_agent, serve):
    (server := serve(Ollama)).script = [ScriptedReply(reasoning="Hm.", finish="length")]
    assert "without it" in join_notices(make_agent(server).run("Go"))
    assert get_effort_fields(server.requests[1]) == {"think": False}
