"""Retains what cannot be fetched again, user messages and the model's notes, after their steps are pruned."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from koda.context.budget import MessageCostFunction
from koda.context.index_runs import group_consecutive
from koda.context.message_truncation import TRANSCRIPT_NAME, strip_message
from koda.context.plan import PlanEntry
from koda.messages import FINDINGS, Message, make_note
from koda.text import format_marker, truncate_to_line

GAP = format_marker("earlier steps left out")


def build_findings_note(text: str) -> Message:
    return make_note("you wrote", text, FINDINGS)


def get_user_text(message: Message) -> str:
    if message.starts_turn:
        return message.text
    return message.metadata.reason if message.metadata else ""


def get_model_text(message: Message) -> str:
    if message.metadata == FINDINGS:
        return message.text.partition("\n")[2]
    return message.text.strip() if message.role == "assistant" else ""


def _format_refusal(message: Message) -> str:
    subject = truncate_to_line(message.metadata.subject, 80) if message.metadata else ""
    return f"{format_marker(f'the user said no to {subject}, with this reason')}\n{get_user_text(message)}"


def _is_standalone(message: Message) -> bool:
    """A request or an answer stays a separate message, so that turns remain distinct."""
    return message.starts_turn or (message.role == "assistant" and not message.calls)


def format_transcript(messages: Sequence[Message]) -> str:
    """Format the user and assistant text of `messages`, for the model to look up."""
    parts = []
    for message in messages:
        if message.starts_turn:
            parts.append(f"{format_marker('the user said')}\n{message.text}")
        elif get_user_text(message):
            parts.append(_format_refusal(message))
        elif text := get_model_text(message):
            parts.append(build_findings_note(text).text)
    return "\n".join(parts)


class Selection(NamedTuple):
    indices: list[int]  # in order
    tokens: int
    is_complete: bool


class MessageSelector:
    """Selects the text to retain from dropped messages, and builds the plan entries for it."""

    def __init__(self, history: Sequence[Message], cost: MessageCostFunction) -> None:
        self.history = history
        self.cost = cost
        self._frame_tokens = cost(Message("user", ""))
        self._gap_tokens = cost(Message("user", GAP, kind="note"))

    def select_user_messages(self, dropped: Sequence[int], limit: int) -> Selection:
        return self._select_newest(dropped, get_user_text, limit)

    def select_model_notes(self, dropped: Sequence[int], limit: int) -> Selection:
        return self._select_newest(dropped, get_model_text, limit)

    def _select_newest(self, dropped: Sequence[int], get_text: Callable[[Message], str], limit: int) -> Selection:
        """Select the newest whole messages that fit `limit` tokens. Older ones are never tokenized."""
        indices: list[int] = []
        tokens = 0
        for index in reversed(dropped):
            if get_text(self.history[index]):
                if tokens + (size := self._count_retained_tokens(index)) > limit:
                    return Selection(indices[::-1], tokens, is_complete=False)
                indices.append(index)
                tokens += size
        return Selection(indices[::-1], tokens, is_complete=True)

    def _count_retained_tokens(self, index: int) -> int:
        message = self.history[index]
        if message.starts_turn:
            return self.cost(strip_message(index, message).build_message(self.history)) + self._gap_tokens
        if _is_standalone(message):
            return self.cost(strip_message(index, message).build_message(self.history))
        if get_user_text(message):
            return self.cost(Message("user", _format_refusal(message)))
        return self.cost(Message("user", get_model_text(message))) - self._frame_tokens + 1

    def build_entries(
        self, dropped: Sequence[int], chosen: Collection[int], condensed: str, activity_log: str
    ) -> list[PlanEntry]:
        """Replace `dropped`, in order. The activity log is last: each pruning changes it, and the rest only grows."""
        entries: list[PlanEntry] = []
        missing = []
        for index in dropped:
            message = self.history[index]
            if index in chosen and _is_standalone(message):
                entries.append(strip_message(index, message))
            else:
                missing.append(index)
        first_omitted = next(
            (index for index in missing if index not in chosen and self._has_retained_text(index)), None
        )
        if first_omitted is not None:
            pointer = format_marker(f"not all that was said is here; read_file {TRANSCRIPT_NAME} has it")
            entries.append(PlanEntry(first_omitted, "gap", f"{pointer}\n{condensed}".rstrip()))
        for run in group_consecutive(missing):
            entries += self._build_retained_entries([index for index in run if index in chosen])
            entries.append(
                PlanEntry(run[-1], "gap", f"{GAP}\n{activity_log}".rstrip() if run[-1] == missing[-1] else GAP)
            )
        return sorted(entries, key=lambda entry: entry.message_index)

    def _has_retained_text(self, index: int) -> bool:
        return bool(get_user_text(self.history[index]) or get_model_text(self.history[index]))

    def _build_retained_entries(self, indices: list[int]) -> list[PlanEntry]:
        entries: list[PlanEntry] = []
        for is_users, group in groupby(indices, lambda index: bool(get_user_text(self.history[index]))):
            run = list(group)
            if is_users:
                entries += (PlanEntry(index, "retold", _format_refusal(self.history[index])) for index in run)
            else:
                text = "\n".join(get_model_text(self.history[index]) for index in run)
                entries.append(PlanEntry(run[0], "retold", build_findings_note(text).text))
        return entries


def find_results_without_notes(messages: Sequence[Message]) -> list[int]:
    """Return the indices of the results since the model last wrote text or changed a file, newest first."""
    indices: list[int] = []
    has_notes = False  # which are written before the results in flight are shown
    for index in reversed(range(len(messages))):
        message = messages[index]
        metadata = message.metadata
        if message.role == "assistant" and (has_notes or get_model_text(message)):
            break
        if metadata and metadata.kind == "change" and metadata.ok:
            break
        if metadata == FINDINGS:
            has_notes = True
        elif metadata:
            indices.append(index)
    return indices
