"""Decides how to recover from a failed request. This is pure: `exchange.py` carries the decision out."""

import re
from dataclasses import dataclass, replace

from koda.backends.capabilities import Compatibility
from koda.backends.retries import ToolsRefusedError
from koda.backends.server_errors import UnparsableCallError
from koda.backends.streaming.reader import Reply
from koda.config import ToolProtocol
from koda.errors import KodaError, ServerError, TooLongError
from koda.text import compile_lazily, truncate_to_line

MAX_OVERFLOWS = 5
MAX_UNREADABLE_CALLS = 3
_REFUSAL_STATUSES = (400, 404, 422, 500, 501)
_IMAGES = compile_lazily(r"image|multi-?modal|\bvision|content.*(must be|expected) (a )?string", re.IGNORECASE)
# What a refusal says, and the protocol that does without what was refused.
_PROTOCOL_FALLBACKS: dict[ToolProtocol, tuple[tuple[str, ToolProtocol], ...]] = {
    "native": (("does not support tools", "schema"), ("tool.choice|--jinja|tool (use|call)|tools.*support", "text")),
    "schema": (("response_format|json_schema|grammar", "text"),),
}


@dataclass(frozen=True)
class RetryState:
    """What has been tried for this one reply."""

    overflows: int = 0
    unreadable_calls: int = 0
    without_reasoning: bool = False
    after_forced_pruning: bool = False


@dataclass(frozen=True)
class RecoveryContext:
    window: int
    protocol: ToolProtocol
    may_switch_protocol: bool
    is_over_threshold: bool  # the next request will be pruned in any case
    pruning_would_help: bool
    has_own_limit: bool  # a limit on the reply ends it before the window does
    may_reason: bool
    has_images: bool
    met_default_limit: bool  # of a server that would take a larger one
    window_advice: str  # how to get a larger window from this server


@dataclass(frozen=True)
class Accept:
    reply: Reply
    force_pruning: bool = False


@dataclass(frozen=True)
class Retry:
    retry_state: RetryState
    notice: str = ""
    force_pruning: bool = False
    protocol: ToolProtocol | None = None
    note: str = ""  # for the model
    without_images: bool = False
    flags: Compatibility = Compatibility.NONE  # to set on the server


@dataclass(frozen=True)
class Fail:
    error: KodaError


def decide_recovery(
    outcome: Reply | ServerError, retry_state: RetryState, context: RecoveryContext
) -> Accept | Retry | Fail:
    if isinstance(outcome, TooLongError):
        return _handle_overflow(outcome, retry_state, context)
    if isinstance(outcome, UnparsableCallError):
        return _handle_unparsable_call(outcome, retry_state)
    if isinstance(outcome, ServerError):
        return _handle_refusal(outcome, retry_state, context)
    if outcome.finish == "length":
        return _handle_truncated_reply(outcome, retry_state, context)
    return Accept(outcome)


def _handle_overflow(refusal: TooLongError, retry_state: RetryState, context: RecoveryContext) -> Retry | Fail:
    if retry_state.overflows == MAX_OVERFLOWS:
        return Fail(KodaError(f"The server refuses even a pruned request ({refusal}). {context.window_advice}"))
    again = replace(retry_state, overflows=retry_state.overflows + 1)
    if not retry_state.overflows:
        return Retry(again, f"The request did not fit; sending it again, pruned for {context.window:,} tokens.")
    return Retry(again, force_pruning=not context.is_over_threshold)


def _handle_unparsable_call(error: UnparsableCallError, retry_state: RetryState) -> Retry | Fail:
    if retry_state.unreadable_calls == MAX_UNREADABLE_CALLS:
        advice = "Ask again, update the server, or try :settings tool_protocol schema."
        return Fail(KodaError(f"The server could not parse the model's tool calls ({error}). {advice}"))
    cause = truncate_to_line(str(error), 160)
    return Retry(
        replace(retry_state, unreadable_calls=retry_state.unreadable_calls + 1),
        f"The server could not parse the model's tool call ({cause}); the model is told and tries again.",
        note=f"your tool call could not be parsed and did not run ({cause}); send it again in the given format",
    )


def _handle_refusal(error: ServerError, retry_state: RetryState, context: RecoveryContext) -> Retry | Fail:
    if context.has_images and error.status in (200, 413, 415, *_REFUSAL_STATUSES) and _IMAGES.search(str(error)):
        return Retry(
            retry_state, f"The server refused an image ({error}), so images are left out.", without_images=True
        )
    if context.may_switch_protocol and isinstance(error, ToolsRefusedError) and context.protocol == "native":
        return Retry(retry_state, "This model takes no tools through this API.", protocol="text")
    tried_to_read_a_call = re.search(r"pars(e|ing)\b", str(error))
    if context.may_switch_protocol and error.status in _REFUSAL_STATUSES and not tried_to_read_a_call:
        for pattern, fallback_protocol in _PROTOCOL_FALLBACKS.get(context.protocol, ()):
            if re.search(pattern, str(error), re.IGNORECASE):
                return Retry(retry_state, "The server refused that way of calling tools.", protocol=fallback_protocol)
    return Fail(error)


def _handle_truncated_reply(reply: Reply, retry_state: RetryState, context: RecoveryContext) -> Accept | Retry:
    if context.met_default_limit:
        return Retry(
            retry_state,
            "The server's default limit cut the reply off; asking for more.",
            flags=Compatibility.REQUIRE_MAX_TOKENS,
        )
    if context.has_own_limit and not reply.is_empty:
        return Accept(reply)
    force_pruning = context.pruning_would_help
    if reply.is_empty and reply.message.reasoning and context.may_reason and not retry_state.without_reasoning:
        notice = "Reasoning alone used up the window; trying once more without it."
        return Retry(replace(retry_state, without_reasoning=True), notice, force_pruning)
    if reply.message.calls:
        return Accept(reply, force_pruning)  # the call's result tells the model to send it again
    if force_pruning and not retry_state.after_forced_pruning:
        notice = "The window cut the reply off; pruning and asking again."
        return Retry(replace(retry_state, after_forced_pruning=True), notice, force_pruning)
    return Accept(reply)
