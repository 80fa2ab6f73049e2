"""The hooks through which `loop.py` lets a policy take part in a turn. `policies/` has one policy in each file."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from koda.agent.session import Session
from koda.backends.streaming.reader import Reply
from koda.backends.wire import Request
from koda.events import Events, Finished
from koda.messages import ToolCall
from koda.tools.base import Result


@dataclass
class TurnState:
    """What the loop and its policies share."""

    session: Session
    request: str  # as the user typed it
    inbox: deque[str]  # what the user has typed since; another thread adds to it
    must_pass: bool = False  # the check runs even if nothing changes
    has_answer_schema: bool = False  # nothing may be appended to the answer
    policies: list["Policy"] = field(default_factory=list)

    def shape_request(self, request: Request) -> Request:
        for policy in self.policies:
            request = policy.shape_request(self, request)
        return request


class ResultAnnotation(NamedTuple):
    """A policy's response to a tool result."""

    text: str = ""  # added to the result, for the model
    end: Finished | None = None  # ends the turn


class Policy(Protocol):
    """Created for each turn. A policy overrides only the hooks that it needs."""

    def begin_turn(self, turn: TurnState) -> Events[None]:
        """Called after the request has been stored."""
        yield from ()

    def begin_step(self, turn: TurnState) -> Events[Finished | None]:
        """Called before each request. Return a `Finished` to end the turn instead."""
        yield from ()
        return None

    def shape_request(self, turn: TurnState, request: Request) -> Request:
        """Adjust the sampling of `request`. A change to the prompt would invalidate the server's cache."""
        return request

    def handle_reply(self, turn: TurnState, reply: Reply) -> Events[Reply]:
        """Called before `reply` is stored or acted on."""
        yield from ()
        return reply

    def handle_result(self, turn: TurnState, call: ToolCall, result: Result) -> ResultAnnotation:
        return ResultAnnotation()

    def review_finish(self, turn: TurnState, end: Finished) -> Events[Finished | None]:
        """Return None to give the model another step, after adding the reason to the conversation."""
        yield from ()
        return end

    def end_turn(self, turn: TurnState, end: Finished) -> Events[Finished]:
        yield from ()
        return end

    def abort_turn(self, turn: TurnState) -> None:
        """Called after an interrupt or an error. `end_turn` follows only after a cancellation."""
        return
