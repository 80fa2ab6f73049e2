from itertools import pairwise

import pytest

from koda.doctor.diagnostics import run_diagnostics
from koda.events import StepFinished
from tests.support.checks import generate_source
from tests.support.replies import ScriptedReply, make_call, make_error
from tests.support.server import Server
from tests.support.template import (
    CHATML_THINKING,
    OLLAMA_THINKING,
    PRESERVING,
    REWRITING,
    TemplatedLlamaCpp,
    TemplatedOllama,
)

SEARCH = make_call("search", pattern="x")._replace(reasoning="Look first.")
PLAIN_SEARCH = SEARCH._replace(text="Again.", reasoning="")
ANSWER = ScriptedReply("Found.", reasoning="That is all.")


def run_turns(agent, server, replies=(SEARCH, PLAIN_SEARCH, ANSWER)):
    events = []
    for number in range(3):
        server.script = list(replies)
        events += agent.run(f"Task {number}")
    return events


@pytest.mark.parametrize(
    ("kind", "source", "replay"),
    [
        (TemplatedLlamaCpp, CHATML_THINKING, "inline"),
        (TemplatedOllama, OLLAMA_THINKING, "inline_doubled"),
        (TemplatedLlamaCpp, PRESERVING, "all"),
    ],
    ids=["llama.cpp", "Ollama", "preserve_thinking"],
)
def test_every_prompt_extends_the_last_one_and_its_reasoning(make_agent, serve, kind, source, replay):
    server = serve(kind, source) if kind is TemplatedLlamaCpp else serve(kind, 8192)
    server.source = source
    run_turns(agent := make_agent(server), server)
    prompts = [server.render_prompt(body) for body in server.requests]
    assert agent.model.reasoning_replay == replay
    assert all(after.startswith(before) for before, after in pairwise(prompts))
    assert prompts[1].removeprefix(prompts[0]).startswith("Look first.")
    assert prompts[3].removeprefix(prompts[2]).startswith("That is all.")
    assert next(finding for finding in run_diagnostics(agent.config) if finding.topic == "Turns").level == "ok"


def test_a_note_after_an_answer_only_appends(make_agent, serve):
    server = serve(TemplatedLlamaCpp, CHATML_THINKING)
    run_turns(make_agent(server), server, (SEARCH, ScriptedReply(""), ANSWER))
    prompts = [
        server.render_prompt(body).removesuffix("<|im_end|>\n<|im_start|>assistant\n<think>\n")
        for body in server.requests
    ]
    assert all(after.startswith(before) for before, after in pairwise(prompts))


def test_sends_and_counts_only_the_turns_reasoning_where_inlining_fails(make_agent, serve):
    server = serve(TemplatedLlamaCpp, REWRITING)
    agent = make_agent(server)
    events = run_turns(agent, server, (SEARCH._replace(reasoning=generate_source(40)), ANSWER))
    assert [str(body).count("'reasoning_content'") for body in server.requests] == [0, 1] * 3
    assert "<think>" not in str(server.requests)
    steps = [event for event in events if isinstance(event, StepFinished)]
    assert all(step.counted == pytest.approx(step.prompt_tokens, abs=80) for step in steps)
    assert agent.get_fill().used == pytest.approx(steps[-1].prompt_tokens, abs=80)


def test_a_server_that_cannot_render_gets_the_turns_reasoning(make_agent, serve):
    run_turns(make_agent(server := serve(Server)), server, (SEARCH, ANSWER))
    assert [str(body).count("Look first.") for body in server.requests] == [0, 1] * 3


def test_a_server_that_refuses_reasoning_gets_none(make_agent, serve):
    (server := serve(Server)).script = [SEARCH, make_error(400, "property 'reasoning_content' is unsupported"), SEARCH]
    make_agent(server).ask("Go")
    assert ["Look first." in str(body) for body in server.requests] == [False, True, False, False]


def test_vllm_renders_through_its_tokenizer(make_agent, serve):
    server = serve(TemplatedLlamaCpp, CHATML_THINKING)
    server.routes |= {
        "/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "root": "Qwen/Qwen3.5-9B", "max_model_len": 8192}]},
        "/tokenize": lambda body: {"tokens": list(server.render_prompt(body).encode())} if "messages" in body else {},
        "/detokenize": lambda body: {"prompt": bytes(body["tokens"]).decode()},
    }
    run_turns(agent := make_agent(server), server)
    assert agent.model.reasoning_replay == "inline"
    assert server.requests[1]["messages"][2]["reasoning"] == "Look first."
    assert server.requests[1]["top_k"] == 20
