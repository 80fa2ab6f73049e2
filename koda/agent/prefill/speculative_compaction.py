"""Does the pruning or summary that the next request will need, while the user is still typing it."""

from koda.agent.compaction import summary
from koda.agent.compaction.condensing import condense_if_due
from koda.agent.session import Session
from koda.events import Compacted, Cut, Event, Events, filter_events

SHORT_MESSAGE_TOKENS = 150  # tokens


def prepare_compacted_fork(session: Session) -> Events[Session]:
    """Return a fork of `session` whose messages are the start of the next request. `session` does not change."""
    session.prepared = None
    fork = session.create_fork(reserved_tokens=min(SHORT_MESSAGE_TOKENS, session.budget.conversation_tokens // 8))
    events: list[Event] = []

    def collect_event(event: Event) -> bool:
        if isinstance(event, Cut | Compacted):
            events.append(event)
        return True

    yield from filter_events(_compact_and_prune(fork), collect_event)
    session.prepared = (fork.conversation, events)
    return fork


def _compact_and_prune(fork: Session) -> Events[None]:
    if summary.is_due(fork):
        yield from summary.compact_session(fork, mid_turn=True)
    yield from condense_if_due(fork)
    yield from fork.prune_if_needed()


def adopt_prepared(session: Session) -> Events[None]:
    """Adopt the prepared fork at the start of a turn, if the conversation has not changed since."""
    if not session.prepared:
        return
    conversation, events = session.prepared
    session.prepared = None
    if session.conversation.merge_fork(conversation):
        session.save_transcript()
        yield from events
