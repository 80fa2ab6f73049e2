"""One turn, from the stored request to its end."""

from koda.agent.model.exchange import fetch_next_reply
from koda.agent.policy import TurnState
from koda.agent.tool_calls import run_calls
from koda.backends.streaming.reader import Reply
from koda.events import Events, Finished

_TRUNCATION_CAUSES = {"length": "the length limit", "content_filter": "the provider's filter"}


def run_turn(turn: TurnState) -> Events[Finished]:
    try:
        return (yield from _run_steps(turn))
    except BaseException:
        for policy in turn.policies:
            policy.abort_turn(turn)
        raise


def _run_steps(turn: TurnState) -> Events[Finished]:
    max_steps = turn.session.config.max_steps
    for policy in turn.policies:
        yield from policy.begin_turn(turn)
    for _ in range(max_steps):
        if end := (yield from _run_step(turn)):
            break
    else:
        end = Finished(
            "stopped", reason=f"Stopped after {max_steps} steps (max_steps). Ask to go on.", step_limit_reached=True
        )
    return (yield from close_turn(turn, end))


def close_turn(turn: TurnState, end: Finished) -> Events[Finished]:
    for policy in turn.policies:
        end = yield from policy.end_turn(turn, end)
    return end


def _run_step(turn: TurnState) -> Events[Finished | None]:
    """Get a reply and run its calls. A reply with no call ends the turn, unless a policy continues it."""
    session = turn.session
    for policy in turn.policies:
        if end := (yield from policy.begin_step(turn)):
            return end
    reply = yield from fetch_next_reply(session, turn.shape_request)
    for policy in turn.policies:
        reply = yield from policy.handle_reply(turn, reply)
    if reply.message.calls:
        end = yield from run_calls(turn, reply.message)
    else:
        if reply.message.text:
            session.conversation.append_message(reply.message)
        end = _build_finished_event(reply)
    for policy in turn.policies:
        if end:
            end = yield from policy.review_finish(turn, end)
    session.report_prompt_notices()
    yield session.get_fill()
    return end


def _build_finished_event(reply: Reply) -> Finished:
    text = reply.message.text
    if reply.finish == "repeating":
        return Finished("stopped", reason="Stopped: the model kept repeating the same text.")
    if not text:
        return Finished("stopped", reason="Stopped: the model gave no answer. Try again, or :reason none.")
    if reply.finish in _TRUNCATION_CAUSES:
        return Finished("stopped", text, f"The answer was cut off by {_TRUNCATION_CAUSES[reply.finish]}.")
    return Finished("answered", text)
