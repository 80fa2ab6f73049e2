"""A conversation's state as a fold over its records. It does no I/O, so a live and a resumed conversation agree."""

import copy
from datetime import datetime
from typing import NamedTuple, Self

from koda.context.compaction import find_first_request
from koda.context.plan import PruningPlan
from koda.messages import Json, Message, ResultMetadata, ToolCall
from koda.store.serialization import decode_message, decode_plan
from koda.text import format_marker

INTERRUPTED = format_marker("interrupted; this call may not have run or finished")


class TurnStart(NamedTuple):
    """The restore point before a turn."""

    message_index: int
    change_index: int | None  # None for a turn that an earlier release saved
    prompt: str


class Rewind(NamedTuple):
    """A rewind by the user, with the state that a redo returns to."""

    turn_count: int
    undo_count: int  # of the turns in the change log that it reverted
    message_index: int  # to which it went back
    previous_state: "Transcript"


class Transcript:
    def __init__(self, started: datetime) -> None:
        self.started = started
        self.messages: list[Message] = []  # every message
        self.active_messages: list[Message] = []  # without the rewound messages
        self.history: list[Message] = []  # as the last summary left them: the input of pruning
        self.plan = PruningPlan()
        self.facts: tuple[str, ...] = ()
        self.open_calls: list[ToolCall] = []
        self._before_summaries: list[tuple[int, list[Message]]] = []  # the length of `active_messages`, and the history
        self._turn_starts: list[TurnStart] = []
        self._rewinds: list[Rewind] = []  # that no turn or undo has followed

    def copy_state(self) -> Self:
        duplicate = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list):
                setattr(duplicate, name, list(value))
        return duplicate

    def list_turn_starts(self) -> list[TurnStart]:
        unrecorded_count = self._turn_starts[0].message_index if self._turn_starts else len(self.active_messages)
        unrecorded = enumerate(self.active_messages[:unrecorded_count])
        earlier = [TurnStart(index, None, message.text) for index, message in unrecorded if message.starts_turn]
        return earlier + self._turn_starts

    def get_redoable_rewind(self) -> Rewind | None:
        return self._rewinds[-1] if self._rewinds else None

    def apply_record(self, record: Json, is_log_intact: bool = True) -> None:
        """Unless `is_log_intact`, records that hold message indexes are skipped, since a message may be missing."""
        match record["type"]:
            case "header":
                self.started = datetime.fromisoformat(record["started"])
            case "message":
                self._add_message(decode_message(record))
            case "plan" if is_log_intact:
                self.plan = decode_plan(record) if record["upto"] <= len(self.history) else PruningPlan()
            case "summary":
                self._apply_summary(record)
            case "start":
                self.facts = tuple(record["facts"])
            case "rewind" if is_log_intact:
                if "turns" in record:
                    message_index = len(self.active_messages) - record["count"]
                    self._rewinds.append(
                        Rewind(record["turns"], record["undo_count"], message_index, self.copy_state())
                    )
                self._apply_rewind(record["count"])
            case "redo" if is_log_intact and self._rewinds:
                self._apply_redo(self._rewinds.pop())
            case "turn" if is_log_intact:
                self._turn_starts.append(TurnStart(record["message_index"], record["change_index"], record["prompt"]))

    def _add_message(self, message: Message) -> None:
        """Keeps every call paired with one result, whichever record a crash has lost."""
        if message.role == "tool":
            if not any(call.id == message.call_id for call in self.open_calls):
                return
            while (call := self.open_calls.pop(0)).id != message.call_id:
                self._append_message(create_interrupted_result(call))
        else:
            for call in self.open_calls:
                self._append_message(create_interrupted_result(call))
            self.open_calls = list(message.calls)
        self._append_message(message)

    def _append_message(self, message: Message) -> None:
        if message.kind != "note" or (message.metadata and message.metadata.kind == "undo"):
            self._rewinds = []
        self.messages.append(message)
        self.active_messages.append(message)
        self.history.append(message)

    def _apply_rewind(self, count: int) -> None:
        remaining_count = max(len(self.active_messages) - count, 0)
        while self._before_summaries and self._before_summaries[-1][0] > remaining_count:
            length, history = self._before_summaries.pop()
            self.history = [*history, *self.active_messages[length:]]
            self.plan = PruningPlan()
        self.active_messages = self.active_messages[:remaining_count]
        self._turn_starts = [start for start in self._turn_starts if start.message_index < remaining_count]
        self.history = self.history[: max(len(self.history) - count, 0)]
        if self.plan.pruned_count > len(self.history):
            self.plan = PruningPlan()

    def _apply_redo(self, rewind: Rewind) -> None:
        """Notes that were added since, such as the output of the user's own command, stay."""
        previous = rewind.previous_state
        notes = [message for message in self.active_messages[rewind.message_index :] if message.note_type != "rewind"]
        self.active_messages, self.history = previous.active_messages + notes, previous.history + notes
        self.plan = previous.plan
        self._before_summaries, self._turn_starts = previous._before_summaries, previous._turn_starts

    def _apply_summary(self, record: Json) -> None:
        summary, carried = decode_message(record), list(map(decode_message, record["carried"]))
        split = max(len(self.history) - record["tail"], 0)
        if record.get("carries_opening_request") and (opening := find_first_request(self.history[:split])):
            carried = [opening]
        while split < len(self.history) and self.history[split].role == "tool":  # only in a damaged file
            split += 1
        self._before_summaries.append((len(self.active_messages), self.history))
        self.history = [*carried, summary, *self.history[split:]]
        self.plan = PruningPlan()


def create_interrupted_result(call: ToolCall) -> Message:
    return Message("tool", INTERRUPTED, call_id=call.id, metadata=ResultMetadata("other", call.name, ok=False))
