"""Finding and exporting saved conversations."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from koda.errors import UsageError
from koda.messages import Message
from koda.store.conversation import get_conversations_directory
from koda.store.journal import read_records
from koda.text import truncate_to_line


class SavedConversation(NamedTuple):
    path: Path
    changed: datetime

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def title(self) -> str:
        """The opening request, else the greeting."""
        greeting = ""
        with self.path.open("rb") as file:
            for line in islice(file, 40):
                with suppress(ValueError, KeyError, TypeError):
                    record = json.loads(line)
                    if record["kind"] == "request":
                        return truncate_to_line(record["text"], 70)
                    greeting = greeting or truncate_to_line(record["text"], 70)
        return greeting

    def find_excerpt(self, text: str) -> str:
        """Return the first line of a prompt or a reply that contains `text`, ignoring case. Empty if none does."""
        pattern = re.compile(rf".{{0,30}}{re.escape(text)}.{{0,50}}", re.IGNORECASE)
        for record in read_records(self.path)[0]:
            is_spoken = record.get("role") == "assistant" or record.get("kind") in ("request", "chat")
            content = str(record.get("text", "")) if is_spoken or record.get("type") == "input" else ""
            if text.lower() in content.lower() and (match := pattern.search(content)):
                return truncate_to_line(match[0], 100)
        return ""


def list_conversations(workspace: Path) -> list[SavedConversation]:
    """Return the saved conversations, newest first."""
    paths = get_conversations_directory(workspace).glob("*.jsonl")
    conversations = (SavedConversation(path, datetime.fromtimestamp(path.stat().st_mtime)) for path in paths)
    return sorted(conversations, key=lambda saved: saved.changed, reverse=True)


def find_conversation(workspace: Path, name: str = "") -> SavedConversation:
    """Return the conversation whose id starts or ends with `name`, or the newest if `name` is empty."""
    conversations = [
        conversation
        for conversation in list_conversations(workspace)
        if conversation.id.startswith(name) or conversation.id.endswith(name)
    ]
    if not conversations:
        which = f"named {name} " if name else ""
        raise UsageError(f"This directory has no saved conversation {which}to resume. `koda sessions` lists them.")
    if name and len(conversations) > 1:
        raise UsageError(f"{name} matches {len(conversations)} conversations. Give more of the id.")
    return conversations[0]


def wrap_in_code_fence(text: str, language: str = "") -> str:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def format_as_markdown(messages: Iterable[Message]) -> str:
    blocks = ["# Conversation with koda"]
    for message in messages:
        if message.starts_turn:
            blocks += ["## You", message.text, "## koda"]
        elif message.role == "assistant":
            blocks += [
                message.text,
                *(f"**{call.name}**\n\n{wrap_in_code_fence(call.arguments, 'json')}" for call in message.calls),
            ]
        else:
            blocks.append(wrap_in_code_fence(message.text))
    return "\n\n".join(filter(None, blocks)) + "\n"
