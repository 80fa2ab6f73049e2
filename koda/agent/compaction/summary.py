"""Replaces finished turns with a summary, beside their retained messages."""

from koda.agent.compaction.shortening import Shortener, ShorteningTask, find_unanswered_start, make_instruction
from koda.agent.session import Session
from koda.context.compaction import (
    SECTIONS,
    build_retained_messages,
    build_summary_instruction,
    build_summary_message,
    find_last_turn_start,
    find_tail_start,
    is_usable_summary,
    is_worth_summarizing,
    needs_summary,
)
from koda.context.pruning import find_in_flight_start
from koda.errors import ServerError
from koda.events import Compacted, Events, Notice, Waiting

MAX_UNUSABLE_SUMMARIES = 3  # useless summaries in a row; each costs the user a wait


def is_due(session: Session) -> bool:
    if not session.config.auto_compact_at or session.model.useless_summaries >= MAX_UNUSABLE_SUMMARIES:
        return False
    if not session.is_over_threshold():
        return False
    history = session.conversation.history
    split = find_tail_start(history, session.budget, session.counter.count_message, mid_turn=True)
    return needs_summary(history, split, session.budget, session.counter.count_message)


def compact_session(session: Session, focus: str = "", mid_turn: bool = False) -> Events[None]:
    """Summarize the older turns of `session`. Nothing changes until a usable summary has arrived."""
    history = session.conversation.history
    counter = session.counter
    before = session.count_tokens()
    split = (
        find_tail_start(history, session.budget, counter.count_message, mid_turn=True)
        if mid_turn
        else _find_manual_split(session)
    )
    if not split:
        yield Notice("There is nothing to compact: a summary would be no shorter.")
        return
    summary = ""
    problem = "The model gave no usable summary"
    try:
        summary = yield from _request_summary(session, focus)
    except ServerError as error:
        if not mid_turn:
            raise
        problem = f"The summary failed ({str(error).rstrip('.')})"
    if not is_usable_summary(summary):
        session.model.useless_summaries += 1
        yield Notice(f"{problem}, so your requests, its notes and a list of the changes stand in for it.")
        yield from session.prune_if_needed(force=True)
        return
    session.model.useless_summaries = 0
    carried = build_retained_messages(history, split, session.budget, counter.count_message, counter.count_text)
    session.conversation.compact_history(
        carried, build_summary_message(summary, session.budget, counter.count_text), len(history) - split
    )
    session.refresh_facts()
    session.save_transcript()
    yield Compacted(before, session.count_tokens())
    yield session.get_fill()


def _find_manual_split(session: Session) -> int:
    """Return the split for `:compact`, shrinking the tail to the last turn, then to nothing. 0 if none helps."""
    history = session.conversation.history
    cost = session.counter.count_message
    candidates = (
        find_tail_start(history, session.budget, cost, mid_turn=False),
        find_last_turn_start(history),
        find_in_flight_start(history),
    )
    return next((index for index in candidates if is_worth_summarizing(history[:index], session.budget, cost)), 0)


def _request_summary(session: Session, focus: str) -> Events[str]:
    history = session.conversation.history
    current = next((message.text for message in history[find_unanswered_start(history) :] if message.is_request), "")
    instruction = build_summary_instruction(session.budget, focus, current)
    task = ShorteningTask(
        make_instruction(instruction), session.budget.summary_tokens, Waiting("summarising"), SECTIONS
    )
    return (yield from Shortener(session).shorten_text(task)).text
