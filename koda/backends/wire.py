"""A request and the chunks of its reply, independent of any server."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from koda.backends.profiles import ReasoningReplay
from koda.config import Effort
from koda.messages import Json, Message, ToolSpec

CLOSING_SENTENCE = "\n\nI have thought about this long enough, so I will now act on what I have.\n"


class Request(NamedTuple):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    schema: Json | None = None
    prose_only: bool = False
    effort: Effort = "off"
    max_tokens: int = 0  # 0: as the user's settings say
    temperature: float | None = None  # None: as the user's settings say
    free_tokens: int = 0  # what is left of the window, if known
    stop: tuple[str, ...] = ()  # the reply ends before the first of these
    free_text: bool = False  # under any protocol, the reply is plain text with no call in it
    reasoning_budget: int = 0  # tokens; 0 for no limit
    preamble: str = ""  # opens the first user message; pruning never removes it
    reasoning_replay: ReasoningReplay = "none"


class CallChunk(NamedTuple):
    position: int | None = None
    id: str = ""
    name: str = ""
    arguments: str = ""
    signature: str = ""


class Usage(NamedTuple):
    prompt: int | None = None
    cached: int | None = None
    generated: int | None = None
    prefill_seconds: float | None = None
    writing_seconds: float | None = None


class ReplyChunk(NamedTuple):
    text: str = ""
    reasoning: str = ""
    calls: Sequence[CallChunk] = ()
    progress: tuple[int, int] | None = None  # prompt tokens read, and to be read
    finish: str = ""
    usage: Usage | None = None
    reasoning_details: Sequence[Json] = ()  # OpenRouter's


def get_nested(value: Any, *path: str | int) -> Any:
    """Return the value at `path`, or None. Any level of a server's response may be missing, null or of another type."""
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            return None
    return value


def get_int(value: Any, *path: str | int) -> int | None:
    nested = get_nested(value, *path)
    return nested if type(nested) is int and nested >= 0 else None


def get_str(value: Any, *path: str | int) -> str:
    nested = get_nested(value, *path)
    return nested if isinstance(nested, str) else ""


def get_rows(value: Any, *path: str | int) -> list[Json]:
    nested = get_nested(value, *path)
    return [row for row in nested if isinstance(row, dict)] if isinstance(nested, list) else []


def generate_call_id() -> str:
    return os.urandom(5).hex()[:9]  # Mistral takes only nine letters or digits


def build_tool_schemas(tools: Sequence[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": tool._asdict()} for tool in tools]
