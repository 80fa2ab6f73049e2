"""Truncation of a single message."""

from koda.context.budget import TokenCountFunction
from koda.context.plan import PlanEntry
from koda.context.truncation import truncate_middle
from koda.messages import FINDINGS, Message
from koda.text import compile_lazily, format_marker

TRANSCRIPT_NAME = "out:0"  # the saved output that contains all user and assistant messages
# Paths, identifiers and `quoted` words. Ordinary words would match every result.
_NAME = compile_lazily(r"(?<=`)\w+(?=`)|\b\w+(?:[./_]\w+)+|\b[A-Za-z][a-z]+[A-Z]\w+")


def extract_names(request: str) -> list[str]:
    return [name for name in dict.fromkeys(_NAME.findall(request[:4000])) if len(name) > 3]


def contains_any_name(message: Message, names: list[str]) -> bool:
    subject = message.metadata.subject if message.metadata else ""
    return any(name in subject or name in message.text for name in names)


def strip_message(index: int, message: Message) -> PlanEntry:
    if message.images:
        return PlanEntry(index, "bare", f"{message.text}\n{format_marker('the image is left out')}")
    return PlanEntry(index, "bare") if message.reasoning or message.reasoning_details else PlanEntry(index)


def truncate_message(index: int, message: Message, limit: int, count: TokenCountFunction) -> PlanEntry:
    """Return an entry with the head and tail of `message`, within `limit` tokens."""
    metadata = message.metadata

    def format_read_hint(line: int) -> str:
        if metadata and metadata.kind == "read" and metadata.first:
            return f"read_file offset={metadata.first + line - 1} shows them"
        if metadata and metadata.saved:
            return f"read_file {metadata.saved} has all"
        if message.starts_turn or metadata == FINDINGS:
            return f"read_file {TRANSCRIPT_NAME} has them"
        return "call again to see them" if metadata else "no room"

    text = truncate_middle(message.text, limit, count, format_read_hint)
    return PlanEntry(index, "squeezed", text) if len(text) < len(message.text) else strip_message(index, message)
