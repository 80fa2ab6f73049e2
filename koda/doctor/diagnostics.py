"""Checks the set-up and says what to change."""

import json
import os
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from koda.agent.model.connected_model import FALLBACK_WINDOW, PROTOCOL_DESCRIPTIONS, ConnectedModel
from koda.agent.model.reasoning_replay import REPLAY_DESCRIPTIONS
from koda.agent.prefill.template_check import RenderUnsupportedError, detect_turn_rewrite
from koda.backends.capabilities import LLAMA_SAMPLING_FIELDS
from koda.backends.discovery import connect_server, find_servers
from koda.backends.retries import add_advice
from koda.backends.wire import Request, Usage
from koda.config import AgentConfig
from koda.errors import KodaError, ServerError
from koda.events import drain
from koda.messages import Json, Message
from koda.shell.sandbox.sandbox import find_overlay_problem, find_sandbox_problem
from koda.system.files import get_current_directory
from koda.text import format_count

RECOMMENDED_WINDOW = 8192
ADVISED_WINDOW = 16384  # the size that each server's window_advice sets
GENERATED_TOKENS = 32
SLOW_TOKENS_PER_SECOND = 5


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    topic: str
    text: str


def run_diagnostics(config: AgentConfig) -> Iterator[Finding]:
    yield _check_sandbox(config)
    try:
        for server, models in find_servers(config):
            yield Finding("ok", "Server", f"{server.kind} at {server.http.url}, {format_count(len(models), 'model')}")
        model = ConnectedModel(drain(connect_server(config)))
        yield Finding("ok", "Model", model.server.model)
        drain(model.probe_server())
        yield _check_window(model)
        yield from (Finding("warn", topic, text) for topic, text in model.server.get_warnings().items())
        yield _describe_profile(model)
        yield _check_tools(model)
        yield from _check_new_turn_cache(model)
        yield from _check_speed(model)
    except KodaError as error:
        yield Finding("fail", "Problem", str(add_advice(error) if isinstance(error, ServerError) else error))


def _check_sandbox(config: AgentConfig) -> Finding:
    if not config.sandbox:
        return Finding("ok", "Sandbox", "off; every command asks")
    if problem := find_sandbox_problem():
        return Finding("warn", "Sandbox", f"{problem} Every command asks.")
    if problem := find_overlay_problem(get_current_directory().resolve()):
        consequence = "A file that you save during a command counts as its change, and git is read-only."
        return Finding("warn", "Sandbox", f"commands are confined, but have no overlay: {problem}. {consequence}")
    return Finding("ok", "Sandbox", "commands are confined, and write to an overlay")


def _check_window(model: ConnectedModel) -> Finding:
    info = model.server.fetch_model_info()
    window, advice = model.window, model.server.capabilities.window_advice
    text = f"{window.tokens:,} tokens, {window.source}" + (
        f"; trained for {info.trained:,}" if info and info.trained else ""
    )
    if window == FALLBACK_WINDOW:
        return Finding("warn", "Window", f"{text}. The server does not say what it loaded; tell koda with --context.")
    if window.tokens < min(RECOMMENDED_WINDOW, info.trained if info and info.trained else RECOMMENDED_WINDOW):
        return Finding("warn", "Window", f"{text}. 8k to 16k needs less pruning. {advice}")
    can_follow_advice = window.tokens < min(ADVISED_WINDOW, info.trained if info and info.trained else ADVISED_WINDOW)
    return Finding("ok", "Window", f"{text}. For more: {advice}" if can_follow_advice else text)


def _describe_profile(model: ConnectedModel) -> Finding:
    """Show the values of a real request, so that the user's settings appear where they win."""
    profile = model.server.get_profile()
    body = model.server.encode_request(Request("", [], effort=model.config.reasoning_effort))
    options = body["options"] if isinstance(body.get("options"), dict) else body
    values = {name: options[name] for name in LLAMA_SAMPLING_FIELDS if name in options}
    parts = [
        profile.name,
        REPLAY_DESCRIPTIONS[model.reasoning_replay],
        _format_values(values) or "the server's sampling",
    ]
    if isinstance(template_options := body.get("chat_template_kwargs"), dict):
        parts.append(_format_values(template_options))
    if model.protocol == "text":
        parts.append(f"calls as {profile.call_format}")
    return Finding("ok", "Profile", "; ".join(parts))


def _format_values(values: Json) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in values.items())


def _check_tools(model: ConnectedModel) -> Finding:
    if model.reported_protocol is None:
        return Finding("ok", "Tools", "The server does not say; koda tries native calls first.")
    if model.reported_protocol == "schema":
        return Finding(
            "warn",
            "Tools",
            f"None, so koda uses {PROTOCOL_DESCRIPTIONS['schema']}. A model trained for tools does better.",
        )
    return Finding("ok", "Tools", PROTOCOL_DESCRIPTIONS[model.reported_protocol])


def _check_new_turn_cache(model: ConnectedModel) -> Iterator[Finding]:
    try:
        rewrite = detect_turn_rewrite(model)
    except RenderUnsupportedError:
        return
    if not rewrite:
        yield Finding("ok", "Turns", "a new turn keeps the cache")
        return
    if model.config.read_ahead:
        remedy = "koda has the server read it again while you type."
    else:
        remedy = "With read_ahead on, the server would read it again while you type."
    cause = f"the chat template rewrites the turn before it, where {rewrite.before!r} becomes {rewrite.after!r}"
    yield Finding("warn", "Turns", f"a new turn breaks the cache: {cause}. {remedy}")


def _time_request(model: ConnectedModel, messages: list[Message]) -> tuple[Message, Usage, float]:
    started = time.monotonic()
    reply = drain(model.request_reply(Request("", messages, max_tokens=GENERATED_TOKENS)))
    return reply.message, reply.usage, time.monotonic() - started


def _check_speed(model: ConnectedModel) -> Iterator[Finding]:
    """Time an uncached prompt, then the same prompt with one more message."""
    text = f"{os.urandom(4).hex()} {'The river runs past the old mill and on to the sea. ' * 50}Write a long story."
    messages = [Message("user", text)]
    reply, first, seconds = _time_request(model, messages)
    tokens = first.prompt or model.counter.count_text(text)
    prefill_seconds = first.prefill_seconds or seconds
    writing = (
        f", writes {first.generated / (seconds - prefill_seconds):,.0f}"
        if first.generated and seconds > prefill_seconds
        else ""
    )
    yield Finding("ok", "Speed", f"reads {tokens / prefill_seconds:,.0f} tokens a second{writing}")
    if (
        first.generated
        and first.generated < SLOW_TOKENS_PER_SECOND * (seconds - prefill_seconds)
        and model.server.capabilities.speed_advice
    ):
        yield Finding("warn", "Speed", model.server.capabilities.speed_advice)
    _, second, seconds = _time_request(
        model, [*messages, Message("assistant", reply.text or "…"), Message("user", "Go on.")]
    )
    second_prefill_seconds = second.prefill_seconds or seconds
    if second.cached is not None:
        works = second.cached > tokens / 2
        evidence = f"{second.cached:,} of {second.prompt or tokens:,} tokens reused"
    else:
        works = second_prefill_seconds < prefill_seconds / 2
        evidence = f"a follow-up was read in {second_prefill_seconds:.2f} s, the first in {prefill_seconds:.2f} s"
    advice = "Turn on the server's prefix cache, and let no other program share its slot."
    if works:
        yield Finding("ok", "Cache", f"works: {evidence}")
    else:
        yield Finding("warn", "Cache", f"{evidence}. {advice}")
