"""The result of pruning, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from koda.messages import FINDINGS, Message


class PlanEntry(NamedTuple):
    """What is sent for the message at `message_index`, by `state`. whole: the message itself. bare: without images and
    reasoning. superseded, squeezed: `text` replaces its text. retold: a note with the text retained from dropped steps,
    starting at this one. gap: a note that says what is missing.
    """

    message_index: int
    state: Literal["whole", "bare", "superseded", "squeezed", "retold", "gap"] = "whole"
    text: str = ""

    @property
    def is_placeholder(self) -> bool:
        return self.state in ("retold", "gap")

    def build_message(self, history: Sequence[Message]) -> Message:
        message = history[self.message_index]
        if self.state == "whole":
            return message
        if self.state == "gap":
            return Message("user", self.text, kind="note")
        if self.state == "retold":
            return Message("user", self.text, kind="note", metadata=message.metadata or FINDINGS)
        return replace(message, text=self.text or message.text, images=(), reasoning="", reasoning_details="")


class PruningPlan(NamedTuple):
    """`entries` are sent instead of the first `pruned_count` messages."""

    window: int = 0
    pruned_count: int = 0
    entries: tuple[PlanEntry, ...] = ()
    notes_from: int = 0  # the model's notes before this index exceeded their budget
    condensed: str = ""  # the model's summary of those notes
    unprunable_tokens: int = 0  # the tokens that further pruning cannot free

    def build_messages(self, history: Sequence[Message]) -> list[Message]:
        messages = [entry.build_message(history) for entry in self.entries if entry.message_index < len(history)]
        return [*messages, *history[self.pruned_count :]]

    def get_intact_indices(self, length: int) -> set[int]:
        """Return the indices of the messages that are sent unchanged, in a history of `length` messages."""
        return {entry.message_index for entry in self.entries if entry.state == "whole"} | set(
            range(self.pruned_count, length)
        )

    def describe_pruning(self) -> str:
        states = Counter(entry.state for entry in self.entries if not entry.is_placeholder)
        parts = {
            "reasoning left out": sum(entry.state == "bare" and not entry.text for entry in self.entries),
            "images left out": sum(entry.state == "bare" and bool(entry.text) for entry in self.entries),
            "stale reads replaced": states["superseded"],
            "results shortened": states["squeezed"],
            "older messages left out": self.pruned_count - states.total(),
        }
        listed = [f"{label}: {number}" for label, number in parts.items() if number]
        if self.notes_from:
            listed.append(f"the model's older notes {'condensed' if self.condensed else 'left out'}")
        return ", ".join(listed)
