"""One reply from the model, however many tries it takes."""

import json
from collections.abc import Callable
from dataclasses import replace

from koda.agent.model.connected_model import FALLBACK_WINDOW
from koda.agent.model.recovery import Accept, Fail, RecoveryContext, Retry, RetryState, decide_recovery
from koda.agent.session import Session
from koda.backends.capabilities import Compatibility
from koda.backends.server_errors import UnparsableCallError
from koda.backends.servers.managed import use_saved_cache
from koda.backends.streaming.reader import Reply
from koda.backends.tool_protocols import ANSWER
from koda.backends.wire import CLOSING_SENTENCE, Request
from koda.errors import ServerError, TooLongError
from koda.events import Events, Notice, StepFinished, Waiting
from koda.messages import make_note

WINDOW_MARGIN = 32  # tokens that a count may be off by
MIN_REPLY_TOKENS = 64
COUNT_NOISE = 100  # a server that reports this many tokens too few has not dropped anything
MIN_REAL_WINDOW = 900
NEARLY_FULL = 0.6  # of the window: from here an empty reply may be a silent overflow
SMALL_PROMPT = 2048  # fits any window
ROUND_LIMITS = (256, 512, 1000, 1024, 2000, 2048, 4096)  # a reply of just this length met a server's default limit
OWN_BUDGET_FIELDS = ("thinking_budget_tokens", "reasoning_budget_tokens")  # with which a user sets the budget
REPLY_FRAME_TOKENS = 16  # reasoning tags, channel headers and the end token
FAR_FROM_FULL = 0.8  # of the window


def fetch_next_reply(session: Session, shape: Callable[[Request], Request] = lambda request: request) -> Events[Reply]:
    tries = RetryState()
    force_pruning = False
    while True:
        view = yield from session.prune_if_needed(force=force_pruning)
        yield session.get_fill()
        request = shape(session.build_request(view))
        if tries.without_reasoning:
            request = request._replace(effort="none")
        try:
            received = yield from send_counted_request(session, request)
            _require_whole_reply(session, received, is_retry=tries.unreadable_calls > 0)
            outcome: Reply | ServerError = received
        except ServerError as error:
            outcome = error
        match decide_recovery(outcome, tries, _build_recovery_context(session, request, outcome)):
            case Fail(failure):
                raise failure
            case Accept(reply, force_pruning):
                if force_pruning:
                    yield from session.prune_if_needed(force=True)
                return (yield from _normalize_reply(session, reply))
            case Retry(retry_state=tries, force_pruning=force_pruning) as retry:
                yield from _prepare_retry(session, retry)


def _prepare_retry(session: Session, retry: Retry) -> Events[None]:
    model = session.model
    if retry.note:
        session.conversation.append_message(make_note(retry.note))
    if retry.without_images:
        model.rejects_images = True
    model.server.flags |= retry.flags
    if retry.protocol:
        yield model.switch_protocol(retry.protocol, retry.notice)
    elif retry.notice:
        yield Notice(retry.notice)


def send_counted_request(session: Session, request: Request) -> Events[Reply]:
    """Send `request`, counting it before and correcting the counts and the window afterwards."""
    model, counter = session.model, session.counter
    request = yield from model.strip_unsupported_content(request)
    counted = counter.count_prompt(request.messages)
    unread = max(counted - model.throughput.estimate_cached_tokens(request, counter), 1)
    yield Waiting("reading", total=unread, seconds=unread / model.throughput.rate if model.throughput.rate else 0)
    free = max(model.window.tokens - counted - WINDOW_MARGIN, MIN_REPLY_TOKENS)
    min_tokens = _estimate_min_prompt_tokens(session, request)
    budget = _compute_reasoning_budget(session, request, free)
    try:
        with use_saved_cache(model.server, session.conversation.id):
            reply = yield from model.request_reply(
                request._replace(free_tokens=free, reasoning_budget=budget), session.is_tool
            )
        _require_whole_prompt(session, reply, counted, min_tokens)
    except TooLongError as refusal:
        model.correct_after_overflow(refusal, counter, request.messages)
        raise
    usage = reply.usage
    if usage.prompt and usage.prompt >= min_tokens:
        counter.correct_counts(request.messages, usage.prompt)
    if reply.finish == "length" and model.window == FALLBACK_WINDOW and not _has_own_limit(session, request):
        used = (usage.prompt or 0) + (usage.generated or 0)
        if SMALL_PROMPT <= used < FALLBACK_WINDOW.tokens - 2 * WINDOW_MARGIN and usage.generated not in ROUND_LIMITS:
            model.shrink_window(used)
    cached, advice = model.throughput.record_usage(request, usage.prompt or counted, counter, usage)
    generated = usage.generated or counter.count_message(reply.message) + counter.count_text(reply.message.reasoning)
    yield StepFinished(counted, usage.prompt, cached, generated, cache_estimated=usage.cached is None)
    if budget and CLOSING_SENTENCE.strip() in reply.message.reasoning:
        more = "" if request.effort == "high" else " :reason high allows more."
        yield Notice(f"The reasoning was closed at its budget of {budget:,} tokens.{more}")
    if advice and model.server.is_local:
        yield Notice(advice)
    return reply


def _estimate_min_prompt_tokens(session: Session, request: Request) -> int:
    """A server that reports fewer tokens has dropped some. Reasoning is excluded: a template may ignore it."""
    messages = request.messages
    if request.reasoning_replay != "none":
        messages = [replace(message, reasoning="") if message.reasoning else message for message in messages]
    return session.counter.estimate_min_tokens(messages) - COUNT_NOISE


def _compute_reasoning_budget(session: Session, request: Request, free: int) -> int:
    model, config = session.model, session.config
    if not model.server.is_local or not config.extra_body.keys().isdisjoint(OWN_BUDGET_FIELDS):
        return 0
    token_budget = min(free, request.max_tokens or config.reply_limit or free)
    return model.throughput.compute_reasoning_budget(request.effort, model.window.tokens, token_budget)


def _require_whole_prompt(session: Session, reply: Reply, counted: int, min_tokens: int) -> None:
    """Raise TooLongError on a silent overflow, in which a server drops text or answers nothing."""
    model, read = session.model, reply.usage.prompt
    if read and not model.server.capabilities.sets_window and MIN_REAL_WINDOW < read < min_tokens:
        whole_kilobytes = -(-read // 1024) * 1024
        raise TooLongError("the server dropped part of it", window=min(whole_kilobytes, counted))
    if reply.is_empty and not reply.message.reasoning:
        has_read_it_all = reply.finish and (read or model.server.capabilities.sets_window)
        is_suspect = counted > model.window.tokens * NEARLY_FULL or (not reply.finish and counted > SMALL_PROMPT)
        if is_suspect and not has_read_it_all:
            raise TooLongError("the reply was empty")
        if not reply.finish:
            raise model.server.http.make_disconnect_error()


def _require_whole_reply(session: Session, reply: Reply, is_retry: bool) -> None:
    """Raise UnparsableCallError if the server generated many more tokens than it sent: it has dropped a call."""
    model, message = session.model, reply.message
    if not model.server.capabilities.buffers_calls or model.protocol != "native":
        return
    if is_retry and message.text and not message.reasoning and model.server.get_profile().may_hide_reasoning:
        return  # the model answers again although it was told, so the missing tokens are likely reasoning
    if reply.finish == "stop" and not message.calls and (generated := reply.usage.generated):
        sent = sum(map(session.counter.count_text, (message.text, message.reasoning)))
        if generated > sent + sent // 8 + REPLY_FRAME_TOKENS:
            raise UnparsableCallError(f"the server dropped about {generated - sent} of {generated} generated tokens")


def _has_own_limit(session: Session, request: Request) -> bool:
    return 0 < (request.max_tokens or session.config.reply_limit) < session.model.window.tokens - session.count_tokens()


def _has_hit_server_limit(session: Session, outcome: Reply | ServerError) -> bool:
    """Return whether a truncated reply left much of the window unused."""
    if not (isinstance(outcome, Reply) and outcome.usage.prompt):
        return False
    generated = outcome.usage.generated or 0
    return (
        generated >= MIN_REPLY_TOKENS and outcome.usage.prompt + generated < session.model.window.tokens * FAR_FROM_FULL
    )


def _build_recovery_context(session: Session, request: Request, outcome: Reply | ServerError) -> RecoveryContext:
    model, budget = session.model, session.budget
    met_servers_limit = _has_hit_server_limit(session, outcome)
    has_own_limit = _has_own_limit(session, request)
    server = model.server
    may_ask_for_more = server.capabilities.may_limit_replies and Compatibility.REQUIRE_MAX_TOKENS not in server.flags
    return RecoveryContext(
        met_default_limit=met_servers_limit and may_ask_for_more and not has_own_limit,
        window=budget.window,
        protocol=model.protocol,
        may_switch_protocol=session.config.tool_protocol == "auto",
        is_over_threshold=session.is_over_threshold(),
        pruning_would_help=session.count_tokens() > budget.fixed_tokens + budget.pruning_target + budget.window // 10,
        has_own_limit=has_own_limit or met_servers_limit,
        may_reason=session.config.reasoning_effort != "none",
        has_images=not model.rejects_images and any(message.images for message in request.messages),
        window_advice=model.server.capabilities.window_advice,
    )


def _normalize_reply(session: Session, reply: Reply) -> Events[Reply]:
    """Return `reply` with `answer` calls as text, and canonical names in the other calls."""
    model, message = session.model, reply.message
    is_unsettled = session.config.tool_protocol == "auto" and not (model.reported_protocol or model.traits.protocol)
    if is_unsettled and reply.calls_were_text:  # then the template may leave calls out of the history too
        yield model.switch_protocol("text", "The server passes calls on as text.")
    elif is_unsettled and message.calls:
        model.update_traits(model.traits.model_copy(update={"protocol": "native"}))
    answers = [str(json.loads(call.arguments).get("text") or "") for call in message.calls if call.name == ANSWER.name]
    calls = tuple(session.tool_registry.repair_call(call) for call in message.calls if call.name != ANSWER.name)
    text = "\n\n".join(filter(None, (message.text, *answers)))
    return reply._replace(message=replace(message, text=text, calls=calls))
