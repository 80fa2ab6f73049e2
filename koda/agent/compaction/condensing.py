"""Has the model condense its notes when they would exceed their budget at the next pruning."""

from koda.agent.compaction.shortening import Shortener, ShorteningTask, make_instruction
from koda.agent.session import Session
from koda.context.truncation import truncate_middle
from koda.events import Events, Waiting


def condense_if_due(session: Session) -> Events[bool]:
    """Condense the notes if needed, and prune. Return False if the model was asked and wrote nothing."""
    if session.preview_plan().notes_from <= session.plan.notes_from:
        return True
    tokens = session.budget.notes_tokens // 3
    instruction = (
        f"Condense your notes and findings so far to under {tokens // 2} words. Keep each finding, with its exact "
        "names, and leave out what only says what you did next. Use no tools."
    )
    waiting = Waiting("summarising", label="Condensing the notes")
    notes = yield from Shortener(session).shorten_text(ShorteningTask(make_instruction(instruction), tokens, waiting))
    if notes.text:
        yield from session.prune_if_needed(
            condensed=truncate_middle(notes.text, tokens, session.counter.count_text, lambda _: "no room")
        )
    return notes.has_answer
