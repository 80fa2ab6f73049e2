"""Finds file reads that a later read or change has superseded."""

from collections.abc import Iterator, Sequence

from koda.context.plan import PlanEntry
from koda.messages import Message, ResultMetadata
from koda.text import format_marker


def _covers_range(later: ResultMetadata, earlier: ResultMetadata) -> bool:
    if not (later.first and earlier.first):  # an outline shows no lines
        return later.first == earlier.first
    return later.first <= earlier.first and earlier.last <= later.last


def find_superseded_reads(history: Sequence[Message], entries: Sequence[PlanEntry]) -> Iterator[PlanEntry]:
    changed: set[str] = set()
    later_reads: dict[str, list[ResultMetadata]] = {}
    for entry in reversed(entries):
        metadata = history[entry.message_index].metadata
        if not metadata or not metadata.ok:
            continue
        if metadata.kind == "change":
            changed.update(metadata.files or [metadata.subject])
        elif metadata.kind in ("command", "undo"):
            changed.update(metadata.files)
        elif metadata.kind == "read" and entry.state != "superseded":
            later = later_reads.setdefault(metadata.subject, [])
            if any(_covers_range(read, metadata) for read in later):
                yield PlanEntry(entry.message_index, "superseded", format_marker("replaced by a later read"))
            elif metadata.subject in changed:
                yield PlanEntry(entry.message_index, "superseded", format_marker("the file has been changed since"))
            elif entry.state == "whole":
                later.append(metadata)
