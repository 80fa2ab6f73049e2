"""Delivers what the user does during a turn: a message, or a change of mode. Both only extend the prompt."""

from koda.agent.input.intake import store_request
from koda.agent.policy import Policy, TurnState
from koda.errors import UsageError
from koda.events import Events, Finished, Notice
from koda.messages import make_note
from koda.text import truncate_to_line

_PLAN_BEGINS = make_note(
    "plan mode: look, but change nothing; answer with what you would do", note_type="plan_mode_start"
)
_PLAN_ENDS = make_note("plan mode is over; you may change files", note_type="plan_mode_end")


class Steering(Policy):
    def __init__(self) -> None:
        self._was_planning: bool | None = None  # as the model was last told

    def begin_step(self, turn: TurnState) -> Events[None]:
        yield from self._deliver_messages(turn)
        conversation = turn.session.conversation
        is_planning = turn.session.config.approve == "plan"
        if self._was_planning is None:  # each turn in plan mode repeats the note, since it may have been pruned
            last = next((message.note_type for message in reversed(conversation.messages) if message.note_type), None)
            self._was_planning = not is_planning and last == "plan_mode_start"
        if is_planning != self._was_planning:
            self._was_planning = is_planning
            conversation.append_message(_PLAN_BEGINS if is_planning else _PLAN_ENDS)

    def review_finish(self, turn: TurnState, end: Finished) -> Events[Finished | None]:
        if end.outcome == "answered" and (yield from self._deliver_messages(turn)):
            return None
        return end

    def _deliver_messages(self, turn: TurnState) -> Events[bool]:
        has_delivered = False
        while turn.inbox:
            if not (text := turn.inbox.popleft().strip()):
                continue
            try:
                yield from store_request(turn.session, text, "")
            except UsageError as error:
                yield Notice(f"Not sent: {text}\n{error}")
            else:
                has_delivered = True
                yield Notice(f"Sent: {truncate_to_line(text, 200)}", level="info")
        return has_delivered
