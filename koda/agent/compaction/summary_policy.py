"""Replaces finished turns with a summary at the compaction threshold, at most once a turn."""

from koda.agent.compaction import summary
from koda.agent.policy import Policy, TurnState
from koda.events import Events


class SummaryPolicy(Policy):
    def __init__(self) -> None:
        self._has_summarised = False

    def begin_step(self, turn: TurnState) -> Events[None]:
        if not self._has_summarised and summary.is_due(turn.session):
            self._has_summarised = True
            yield from summary.compact_session(turn.session, mid_turn=True)
