import base64
import json
import random

import pytest

from koda import KodaError
from koda.backends.server_errors import parse_server_error
from koda.backends.token_counting import estimate_tokens
from koda.errors import TooLongError
from koda.events import StepFinished
from tests.support.checks import generate_source, join_notices
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call
from tests.support.server import LlamaCpp, Ollama, Server, render_prompt, tokenize_text

LLAMA_CPP = "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it"
MAXIMUM = "This model's maximum context length is 4096 tokens. However, "
REFUSALS = [
    ("the input length exceeds the context length", 0, 0),
    ("the prompt is longer than the context length currently available to the model", 0, 0),
    (LLAMA_CPP, 4096, 5000),
    (json.dumps({"error": {"type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096}}), 4096, 5000),
    ("Prompt has 5000 tokens, but the configured context size is 4096 tokens", 4096, 5000),
    (
        "Trying to keep the first 5000 tokens when context the overflows. "
        "However, the model is loaded with context length of only 4096 tokens",
        4096,
        5000,
    ),
    ("The number of tokens to keep from the initial prompt is greater than the context length", 0, 0),
    ("Context size has been exceeded", 0, 0),
    (MAXIMUM + "you requested 9 output tokens and your prompt contains at least 4088 input tokens", 4096, 0),
    (MAXIMUM + "you requested 5100 tokens (5000 in the messages, 100 in the completion)", 4096, 5000),
    (MAXIMUM + "your prompt contains 90000 characters", 4096, 0),
    ("The input (5000 tokens) is longer than the model's context length (4096 tokens).", 4096, 5000),
    (
        "Requested token count exceeds the model's maximum context length of 4096 tokens. "
        "5000 tokens from the input messages and 100 tokens for the completion.",
        4096,
        5000,
    ),
    ("Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens)", 4096, 5000),
    (MAXIMUM + "your messages resulted in 5000 tokens.", 4096, 5000),
    ("Your input exceeds the context window of this model", 0, 0),
    ("This endpoint's maximum context length is 4096 tokens. However, you requested about 5100 tokens", 4096, 0),
    ("prompt is too long: 5000 tokens > 4096 maximum", 4096, 5000),
    ("The input token count (5000) exceeds the maximum number of tokens allowed (4096)", 4096, 5000),
    (
        "Prompt contains 5000 tokens and 0 draft tokens, too large for model with 4096 maximum context length",
        4096,
        5000,
    ),
    ("Please reduce the length of the messages or completion", 0, 0),
    ("Request too large for tokens per minute: Limit 4096, Requested 5100", 4096, 0),
]
SHAPES = [
    lambda text: json.dumps({"error": {"message": text}}),
    lambda text: json.dumps({"error": text}),
    lambda text: json.dumps({"object": "error", "message": text}),
    lambda text: json.dumps([{"error": {"message": text}}]),
    lambda text: text,
]


@pytest.mark.parametrize(("text", "window", "prompt"), REFUSALS)
def test_each_refusal_gives_the_window_and_the_count_in_any_shape(text, window, prompt):
    for shape in SHAPES:
        error = parse_server_error(400, shape(text))
        assert isinstance(error, TooLongError)
        assert (error.window, error.prompt) == (window, prompt)


@pytest.fixture
def read_much(make_agent, project):
    def run_turn(server, **settings):
        for number in range(8):
            (project / f"{number}.py").write_text(generate_source(80, f"m{number}"))
        server.script = [make_call("read_file", path=f"{number}.py") for number in range(8)]
        events = list(make_agent(server, **settings).run("Read them all"))
        assert events[-1].answer == "Done."
        assert "Read them all" in server.get_last_prompt()
        return events

    return run_turn


@pytest.mark.parametrize(
    "refusal",
    [
        lambda tokens: RawResponse({"error": LLAMA_CPP.replace("5000", str(tokens))}, 400),
        lambda tokens: RawResponse({"error": "Context size has been exceeded"}),
        lambda tokens: RawResponse(b'data: {"error": {"message": "Context size has been exceeded"}}\n\n'),
        lambda tokens: RawResponse(b"data: [DONE]\n\n"),
        lambda tokens: RawResponse({"error": "Request too large: Limit 4096, Requested 5100"}, 429),
    ],
)
def test_recovers_from_a_smaller_window_than_assumed(serve, read_much, refusal):
    (server := serve(Server, 4096)).make_overflow_error = refusal
    assert "did not fit" in join_notices(read_much(server))
    assert server.overflows <= 3


def test_detects_silent_truncation(serve, read_much):
    server = serve(Server, 4096)
    dropped = []

    def reply_with_silent_truncation(body):
        if len(tokenize_text(render_prompt(body))) < 4000:
            return server.handle_chat(body)
        dropped.append(body)
        return RawResponse(encode_event({"content": "What was the task?"}, "stop", usage={"prompt_tokens": 2100}))

    server.routes[server.chat_path] = reply_with_silent_truncation
    read_much(server)
    assert len(dropped) == 1


@pytest.mark.parametrize("kind", [LlamaCpp, Ollama])
def test_recovers_from_context_tokens_above_the_real_window(serve, read_much, kind):
    server = serve(kind, 4096)
    server.trained = 4096
    read_much(server, context_window=32768)
    assert server.overflows <= 1


def test_a_server_that_always_refuses_ends_in_an_error(make_agent, serve):
    with pytest.raises(KodaError, match=r"too small|refuses even"):
        make_agent(serve(Server, 100)).ask("Go")


def test_the_reply_limit_never_exceeds_what_is_free(make_agent, server):
    make_agent(server, extra_body={"max_tokens": 100_000}).ask("Go")
    assert 7000 < server.requests[0]["max_tokens"] + server.usages[0][1] <= 8192


def test_reply_truncated_by_the_window_is_retried_after_pruning(agent, server, project):
    for name in "abc":
        (project / name).write_text(generate_source(90, name))
    server.script = [
        *(make_call("read_file", path=name) for name in "abc"),
        ScriptedReply("It beg", finish="length"),
        ScriptedReply("Whole."),
    ]
    assert agent.ask("Go") == "Whole."
    assert server.usages[-1][1] < server.usages[-2][1] - 200


def test_configured_reply_limit_causes_no_pruning(make_agent, server):
    server.script = [ScriptedReply(generate_source(200)), ScriptedReply("It beg", finish="length")]
    (agent := make_agent(server, extra_body={"max_tokens": 2})).ask("Go")
    assert list(agent.run("Go on"))[-1].outcome == "stopped"
    assert len(server.requests) == 2


def test_counts_stay_within_five_percent(server, read_much):
    steps = [event for event in read_much(server) if isinstance(event, StepFinished)]
    assert all(abs(step.counted / step.prompt_tokens - 1) < 0.05 for step in steps)


def test_the_estimate_is_far_above_a_quarter_of_the_characters_on_dense_text():
    data = random.Random(1).randbytes(3000)
    for text, min_ratio in (
        (data.hex(), 3.6),
        (base64.b64encode(data).decode(), 3.2),
        ("配置文件不存在" * 99, 7.7),
        ("1,20.5\n" * 99, 4),
    ):
        assert estimate_tokens(text) >= min_ratio * len(text) / 4
