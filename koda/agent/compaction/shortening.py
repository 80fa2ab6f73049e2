"""Has the model shorten text: a summary, notes before pruning, condensed notes, or the findings in a chunk."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from koda.agent.model.auxiliary import build_prose_request, send_auxiliary_request
from koda.agent.model.exchange import WINDOW_MARGIN
from koda.agent.session import Session
from koda.backends.streaming.reader import Reply
from koda.context.pruning import prune_history
from koda.errors import TooLongError
from koda.events import Events, Waiting
from koda.messages import Json, Message
from koda.text import compile_lazily, format_marker, replace_surrogates

NOTHING = "none"  # what the instructions ask for when there is nothing to write
_JSON_FIELD = compile_lazily(r'"([\w ]+)"\s*:\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*)("?)')


class ShorteningTask(NamedTuple):
    instruction: Message
    tokens: int  # the intended length of the result
    waiting: Waiting
    sections: tuple[str, ...] = ()  # the headings of the result; without them it is free text
    has_own_text: bool = False  # `instruction` contains the text to shorten; otherwise that is the conversation


class ShortenedText(NamedTuple):
    text: str  # empty if the model found nothing to keep, or did not answer
    has_answer: bool
    is_failure: bool  # the reply was a call, or ended before any text
    generated_tokens: int


class Shortener:
    """Each request extends the prompt that the server has cached, and is not stored in the conversation."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._needs_schema = False

    def shorten_text(self, task: ShorteningTask) -> Events[ShortenedText]:
        """Raises TooLongError if a task's own text does not fit: only the caller can split it."""
        if task.has_own_text:
            # Pruning can stand in for a failed task about the conversation, but nothing can for this one.
            result = yield from self._send_task(task)
            if not result.is_failure or self._needs_schema:
                return result
            self._needs_schema = True
        else:
            with suppress(TooLongError):  # the error has updated the window
                return (yield from self._send_task(task))
        return (yield from self._send_task(task))

    def _send_task(self, task: ShorteningTask) -> Events[ShortenedText]:
        session = self._session
        messages = session.get_messages() if task.has_own_text else _build_cached_messages(session, task)
        schema = _build_schema(task.sections)
        request = build_prose_request(session, [*messages, task.instruction], task.tokens, schema)
        if self._needs_schema:
            request = request._replace(schema=schema, effort="none")
        reply = yield from send_auxiliary_request(session, request, task.waiting)
        message = reply.message
        return ShortenedText(
            _extract_text(reply, task.sections),
            has_answer=bool(message.text),
            is_failure=not message.text and bool(message.calls or reply.finish != "stop"),
            generated_tokens=reply.usage.generated or session.counter.count_message(message),
        )


def make_instruction(text: str) -> Message:
    return Message("user", text, kind="note")


def find_unanswered_start(history: Sequence[Message]) -> int:
    return next((index + 1 for index in reversed(range(len(history))) if history[index].role == "assistant"), 0)


def _build_cached_messages(session: Session, task: ShorteningTask) -> list[Message]:
    """Return the messages that the server has cached, and a stub result for each open call."""
    budget = session.budget
    counter = session.counter
    history = session.conversation.history
    answered = find_unanswered_start(history)
    results = (message for message in history[answered:] if message.role == "tool")
    stubs = [replace(message, text=format_marker("later"), metadata=None, images=()) for message in results]
    reserved_tokens = task.tokens + counter.count_message(task.instruction) + 2 * WINDOW_MARGIN
    return prune_history(
        [*history[:answered], *stubs],
        budget._replace(compaction_threshold=budget.window - reserved_tokens),
        session.conversation.plan,
        counter.count_message,
        counter.count_text,
    )[0]


def _build_schema(sections: tuple[str, ...]) -> Json:
    """For models that follow a format only under constrained decoding."""
    fields = {section: {"type": "string", "maxLength": 300} for section in sections} or {"notes": {"type": "string"}}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _extract_text(reply: Reply, sections: tuple[str, ...]) -> str:
    """Return the text of `reply`, which may be JSON that follows the schema and is truncated."""
    text = reply.message.text.strip()
    fields = {
        name: replace_surrogates(json.loads(f'{value}"', strict=False))
        for name, value, closing_quote in (_JSON_FIELD.findall(text) if text.startswith("{") else ())
        if closing_quote or not sections
    }
    if sections:
        return "\n".join(f"{name}: {value}" for name, value in fields.items() if name in sections and value) or text
    text = fields.get("notes", text)
    return "" if text.strip(' \n."').casefold() == NOTHING else text.strip()
