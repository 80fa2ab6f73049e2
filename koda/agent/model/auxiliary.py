"""Auxiliary requests for prose: they are not a step of the conversation."""

from collections.abc import Sequence

from koda.agent.model.exchange import WINDOW_MARGIN, send_counted_request
from koda.agent.session import Session
from koda.backends.streaming.reader import Reply
from koda.backends.wire import Request
from koda.events import CallDelta, Events, ReasoningDelta, TextDelta, Waiting, filter_events
from koda.messages import Json, Message


def build_prose_request(session: Session, messages: Sequence[Message], tokens: int, schema: Json | None) -> Request:
    """Build a request for about `tokens` of prose. `schema` applies only under the schema protocol."""
    request = session.build_request(messages)._replace(prose_only=True)
    if session.model.protocol == "schema":
        request = request._replace(schema=schema)
    max_tokens = tokens * (2 if request.schema or request.effort == "none" else 4)  # reasoning counts too
    free = session.budget.window - session.counter.count_prompt(messages) - WINDOW_MARGIN
    return request._replace(max_tokens=max(min(free, max_tokens), 1))


def send_auxiliary_request(session: Session, request: Request, waiting: Waiting) -> Events[Reply]:
    """Send `request`, showing the user `waiting` instead of the reply."""
    hidden = (TextDelta, ReasoningDelta, CallDelta, Waiting)
    yield waiting
    return (
        yield from filter_events(send_counted_request(session, request), lambda event: not isinstance(event, hidden))
    )
