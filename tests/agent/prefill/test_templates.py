"""Keeping the cache under a template that rewrites turns, and keeping reasoning within its budget."""

import json

import pytest

from koda import AgentConfig
from koda.agent.model.throughput import ThroughputTracker
from koda.backends.wire import CLOSING_SENTENCE
from koda.doctor.diagnostics import run_diagnostics
from koda.events import drain
from tests.support.checks import join_notices
from tests.support.replies import RawResponse, ScriptedReply, make_call, make_error
from tests.support.server import LlamaCpp, Server
from tests.support.template import PRESERVING, REWRITING, TemplatedLlamaCpp, TemplatedOllama

SEARCH = make_call("search", pattern="x")
LOOP = ScriptedReply("I will look at it again. " * 200)


@pytest.mark.parametrize(("source", "breaks"), [(PRESERVING, 0), (REWRITING, 2)])
def test_a_template_that_can_keep_its_history_is_told_to(make_agent, serve, source, breaks):
    server = serve(TemplatedLlamaCpp, source)
    agent = make_agent(server)
    for number in range(3):
        server.script = [SEARCH]
        agent.ask(f"Task {number}")
    assert server.count_cache_breaks() == breaks


def test_the_users_own_template_options_win_and_are_merged(make_agent, serve):
    server = serve(TemplatedLlamaCpp, PRESERVING)
    own = {"chat_template_kwargs": {"preserve_thinking": False, "style": "x"}}
    make_agent(server, extra_body=own, reasoning_effort="none").ask("Go")
    assert server.requests[0]["chat_template_kwargs"] == own["chat_template_kwargs"] | {"enable_thinking": False}


def test_a_server_that_refuses_template_options_gets_none(make_agent, serve):
    server = serve(Server)
    server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "vllm"}]}
    server.script = [make_error(400, "chat_template is not supported for Mistral tokenizers.")]
    make_agent(server).ask("Go")
    assert ["chat_template_kwargs" in body for body in server.requests] == [True, False]


@pytest.mark.parametrize("protocol", ["native", "text"])
@pytest.mark.parametrize("fault", [ScriptedReply(""), LOOP, make_error(500, "error parsing tool call: raw='{'")])
def test_a_note_is_no_new_turn(make_agent, serve, protocol, fault):
    server = serve(TemplatedLlamaCpp)
    first = (
        SEARCH if protocol == "native" else ScriptedReply('<tool_call>{"name": "search", "arguments": {}}</tool_call>')
    )
    server.script = [first, fault]
    make_agent(server, tool_protocol=protocol).ask("Go")
    assert "[koda: you" in server.requests[-1]["messages"][-1]["content"]
    assert server.count_cache_breaks() == 0


@pytest.mark.parametrize(("source", "level"), [(PRESERVING, "ok"), (REWRITING, "warn")])
def test_doctor_shows_whether_a_new_turn_breaks_the_cache(serve, source, level):
    server = serve(TemplatedLlamaCpp, source)
    (finding,) = [finding for finding in run_diagnostics(AgentConfig(base_url=server.url)) if finding.topic == "Turns"]
    assert finding.level == level
    assert ("<think>" in finding.text) == (level == "warn")


@pytest.mark.parametrize(("version", "rewinds_far"), [("0.24.0", True), ("0.33.0", False)])
def test_ollama_gets_the_turns_reasoning_back(make_agent, serve, version, rewinds_far):
    server = serve(TemplatedOllama)
    server.routes["/api/version"] = {"version": version}
    server.script = [SEARCH._replace(reasoning="Look first.")]
    agent = make_agent(server)
    agent.ask("Go")
    agent.ask("Go on")
    assert ["Look first." in str(body) for body in server.requests] == [False, True, False]
    assert ("1,664" in str(list(run_diagnostics(agent.config)))) == rewinds_far


def stream_endless_reasoning(_):
    def iter_lines():
        for number in range(100_000):
            yield json.dumps({"message": {"thinking": f" {number}"}}).encode() + b"\n"

    return RawResponse(iter_lines())


def test_reasoning_is_closed_with_a_sentence_at_its_budget(make_agent, serve):
    server = serve(TemplatedOllama, 16384)
    server.script = [stream_endless_reasoning, ScriptedReply("The answer.")]
    events = list(make_agent(server, reasoning_effort="low", context_window=16384).run("Go"))
    assert events[-1].answer == "The answer."
    assert server.requests[1]["messages"][-1]["thinking"].endswith(f" 2047{CLOSING_SENTENCE}")
    assert "closed at its budget of 2,048 tokens" in join_notices(events)


def test_reasoning_goes_on_where_the_template_cannot_continue_it(make_agent, serve):
    server = serve(TemplatedLlamaCpp, "{{ messages | length }}")
    server.script = [ScriptedReply("The answer.", reasoning=" ".join(map(str, range(3000))), chunk=4)]
    assert make_agent(server).ask("Go") == "The answer."
    assert len(server.requests) == 1


def test_llama_cpp_is_given_the_budget_and_the_sentence(make_agent, serve):
    budgets = []
    for window in (4096, 32768):
        server = serve(LlamaCpp, window)
        drain(make_agent(server).run("Go"))
        assert server.requests[0]["reasoning_budget_message"] == CLOSING_SENTENCE
        budgets.append(server.requests[0]["thinking_budget_tokens"])
    assert budgets[1] == 8 * budgets[0]


@pytest.mark.parametrize(
    ("rate", "effort", "free", "budget"),
    [
        (0, "off", 30000, 8192),
        (5, "off", 30000, 1024),
        (50, "off", 30000, 3000),
        (500, "off", 30000, 8192),
        (50, "low", 30000, 1500),
        (5, "high", 30000, 20000),
        (50, "off", 900, 600),
        (50, "none", 30000, 0),
    ],
)
def test_budget_follows_speed_effort_and_free_tokens(rate, effort, free, budget):
    throughput = ThroughputTracker()
    throughput.writing_rate = rate
    assert throughput.compute_reasoning_budget(effort, 32768, free) == budget
