"""One conversation, in memory and in its file. Nothing ever removes a record."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from koda.context.plan import PruningPlan
from koda.errors import UsageError
from koda.events import Notice
from koda.messages import Json, Message
from koda.store.journal import Journal, read_records
from koda.store.migrations import upgrade_conversation_record
from koda.store.serialization import VERSION, encode_message, encode_plan
from koda.store.transcript import Transcript, TurnStart, create_interrupted_result
from koda.system.files import get_project_directory
from koda.system.notices import NoticeQueue
from koda.text import format_count

# Where new records go: to the resumed file, to a copy of it, or nowhere.
OpenMode = Literal["append", "copy", "unsaved"]


def get_conversations_directory(workspace: Path) -> Path:
    return get_project_directory(workspace) / "conversations"


def _generate_id() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


class Conversation(Transcript):
    """Every change is a record, which is written to the journal and then applied."""

    def __init__(
        self,
        workspace: Path,
        notices: NoticeQueue,
        redact: Callable[[str], str],
        path: Path | None = None,
        mode: OpenMode = "append",
    ) -> None:
        """Resume the file `path`, if given. `redact` is applied to tool results and notes before they are stored."""
        super().__init__(datetime.now().astimezone())
        self.journal = Journal(get_conversations_directory(workspace) / f"{_generate_id()}.jsonl")
        self.mode = mode
        self._notices = notices
        self._redact = redact
        self._write_count = 0
        self._fork_records: list[Json] | None = None  # a fork writes here instead of to the journal
        self._pending_records: list[Json] = []  # written with the next record, so that an idle start leaves no file
        if not path or self._load_file(path) != VERSION:  # new records need a header of their own version
            started = self.started.isoformat()
            self._pending_records = [
                {"type": "header", "version": VERSION, "workspace": str(workspace), "started": started}
            ]
        self.facts_are_stale = not any(message.is_request for message in self.messages)  # select them again
        self.last_reported_time = self.started

    @property
    def id(self) -> str:
        return self.journal.path.stem

    @property
    def is_fork(self) -> bool:
        return self._fork_records is not None

    def _load_file(self, path: Path) -> int:
        """Return the format version of the file's last records."""
        records, damaged_count = read_records(path)
        version = 2  # if the header is damaged: the upgrade from 2 leaves later records unchanged
        for record in records:
            try:
                if record["type"] == "header":
                    if record["version"] > VERSION:
                        raise UsageError(
                            f"{path} was saved by a newer koda (format {record['version']}). Upgrade koda."
                        )
                    version = record["version"]
                self.apply_record(upgrade_conversation_record(record, version), is_log_intact=not damaged_count)
            except (AttributeError, KeyError, TypeError, ValueError):
                damaged_count += 1
        if damaged_count:
            text = f"Skipped {format_count(damaged_count, 'damaged record')} in {path}; the rest is loaded."
            self._notices.add_notice(Notice(text))
        if self.mode != "append":
            self._write_records(*records)
            return version
        journal = Journal(path)
        try:
            journal.open_locked()
        except BlockingIOError:
            self._notices.add_notice(Notice("Another koda has this conversation open, so this one goes on in a copy."))
            self._write_records(*records)
            return version
        except OSError:  # read-only: the first append reports it
            pass
        self.journal = journal
        return version

    def _commit_records(self, *records: Json) -> None:
        self._write_records(*records)
        for record in records:
            self.apply_record(record)

    def _write_records(self, *records: Json) -> None:
        if self._fork_records is not None:
            self._fork_records += records
            return
        self._write_count += 1
        if self.mode == "unsaved":
            return
        was_failing = bool(self.journal.problem)
        pending_records, self._pending_records = self._pending_records, []
        self.journal.append_records(*pending_records, *records)
        if self.journal.problem and not was_failing:
            text = (
                f"The conversation is not being saved ({self.journal.problem}). It goes on, and is saved when that "
                "is fixed; XDG_DATA_HOME names another directory."
            )
            self._notices.add_notice(Notice(text))

    def create_fork(self) -> "Conversation":
        """Return a copy whose changes reach neither this conversation nor its file, until `merge_fork`."""
        fork = self.copy_state()
        fork._pending_records = []
        fork._fork_records = []
        return fork

    def merge_fork(self, fork: "Conversation") -> bool:
        """Commit the records of `fork`. Return False if it has none, or if this conversation has changed since."""
        if fork._write_count != self._write_count or not fork._fork_records:
            return False
        self._commit_records(*fork._fork_records)
        return True

    def append_message(self, message: Message) -> None:
        if message.role == "tool" or message.kind == "note":
            message = replace(message, text=self._redact(message.text))
        self._commit_records({"type": "message", **encode_message(message)})

    def close_calls(self) -> None:
        while self.open_calls:
            self.append_message(create_interrupted_result(self.open_calls[0]))

    def set_plan(self, plan: PruningPlan) -> None:
        if plan != self.plan and (plan.pruned_count or self.plan.pruned_count):
            self._commit_records({"type": "plan", **encode_plan(plan)})

    def set_facts(self, facts: tuple[str, ...]) -> None:
        """Set the `facts` in the prompt. They are saved, so that a resume sends the same bytes."""
        self.facts_are_stale = False
        if facts != self.facts:
            self.apply_record(record := {"type": "start", "facts": facts})
            if self._pending_records:
                self._pending_records.append(record)
            else:
                self._write_records(record)

    def rewind_messages(self, count: int) -> None:
        """Deactivate the last `count` messages, and any summary that was written after one of them."""
        self.close_calls()
        self._commit_records({"type": "rewind", "count": count})

    def record_turn_start(self, start: TurnStart) -> None:
        indexes = {"message_index": start.message_index, "change_index": start.change_index}
        self._commit_records({"type": "turn", **indexes, "prompt": start.prompt})

    def rewind_turns(self, start: TurnStart, turn_count: int, undo_count: int) -> None:
        """Rewind to `start` in a way that `redo_rewind` reverses."""
        self.close_calls()
        count = len(self.active_messages) - start.message_index
        self._commit_records({"type": "rewind", "count": count, "turns": turn_count, "undo_count": undo_count})

    def redo_rewind(self) -> None:
        self._commit_records({"type": "redo"})

    def save_input(self, text: str) -> None:
        """Save a message of which the prompt gets only a part. The saved output that holds the rest will be pruned."""
        self._commit_records({"type": "input", "text": text})

    def compact_history(self, carried: Sequence[Message], summary: Message, tail: int) -> None:
        """Replace all but the last `tail` messages with `carried` and `summary`."""
        record = {"type": "summary", "tail": tail, "carried": list(map(encode_message, carried))}
        self._commit_records(record | encode_message(summary))
