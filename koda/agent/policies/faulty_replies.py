"""Gives a model another chance after a reply that is empty or that repeats itself."""

from koda.agent.policy import Policy, TurnState
from koda.backends.streaming.reader import Reply
from koda.events import Events, Finished, Notice
from koda.messages import make_note

MAX_EMPTY_REPLIES = 2


class FaultyReplies(Policy):
    def __init__(self) -> None:
        self._reply: Reply | None = None
        self._empty_replies = 0
        self._has_repeated = False

    def handle_reply(self, turn: TurnState, reply: Reply) -> Events[Reply]:
        self._reply = reply
        yield from ()
        return reply

    def review_finish(self, turn: TurnState, end: Finished) -> Events[Finished | None]:
        reply, conversation = self._reply, turn.session.conversation
        if not reply:
            return end
        if reply.finish == "repeating" and not self._has_repeated:
            self._has_repeated = True
            conversation.append_message(make_note("you were repeating yourself; take the next step, or answer"))
            yield Notice("The model was repeating the same text, so koda cut it off and told it.")
            return None
        if reply.is_empty and reply.finish not in ("length", "repeating") and self._empty_replies < MAX_EMPTY_REPLIES:
            self._empty_replies += 1
            conversation.append_message(make_note("your reply was empty; call a tool, or answer"))
            return None
        return end
