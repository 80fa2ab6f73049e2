"""Where a summary ends and the recent tail begins, and what a summary must look like."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from koda.context.activity_log import collect_activity, format_activity_log
from koda.context.budget import GAP_NOTE_TOKENS, Budget, MessageCostFunction, TokenCountFunction
from koda.context.message_truncation import TRANSCRIPT_NAME
from koda.context.pruning import count_newest_fitting, find_in_flight_start
from koda.context.retained_messages import MessageSelector
from koda.context.todo_list import build_todo_note
from koda.context.truncation import truncate_middle
from koda.messages import Message, ResultMetadata
from koda.text import compile_lazily, format_marker, truncate_to_line

SECTIONS = ("Goal", "Constraints", "Progress", "Decisions", "Next steps", "Critical context", "Files")
_HEADING = compile_lazily(rf"(?:^[#*\d.\s-]*|\b(?=[\w ]+:))({'|'.join(SECTIONS)})\b", re.IGNORECASE | re.MULTILINE)


def find_first_request(history: Sequence[Message]) -> Message | None:
    return next((message for message in history if message.is_request), None)


class _Retained(NamedTuple):
    indices: set[int]
    tokens: int
    has_all_requests: bool


def _select_retained_messages(
    history: Sequence[Message], split: int, budget: Budget, cost: MessageCostFunction
) -> _Retained:
    """Select among the messages before `split`. The first request stays if it fits with the current one."""
    selector = MessageSelector(history, cost)
    current = cost(history[index]) if history and (index := find_last_turn_start(history)) >= split else 0
    first_request = next((index for index in range(split) if history[index].is_request), None)
    others = [index for index in range(split) if index != first_request]
    head = 0 if first_request is None else cost(history[first_request])
    if (
        head + current + budget.summary_tokens
        > budget.conversation_tokens - budget.activity_log_tokens - GAP_NOTE_TOKENS - budget.min_output_tokens
    ):
        return _Retained(set(), 0, has_all_requests=first_request is None)
    pinned = set() if first_request is None else {first_request}
    share = budget.retained_tokens - budget.summary_tokens - head
    users = selector.select_user_messages(others, share)
    if not users.is_complete:  # drop half at once, or the next request would need another summary
        users = selector.select_user_messages(others, share // 2)
        return _Retained(pinned.union(users.indices), head + users.tokens, has_all_requests=False)
    notes = selector.select_model_notes(others, notes_share := min(budget.notes_tokens, share - users.tokens))
    if not notes.is_complete:
        notes = selector.select_model_notes(others, notes_share // 2)
    tokens = head + users.tokens + notes.tokens
    return _Retained(pinned.union(users.indices, notes.indices), tokens, has_all_requests=True)


def find_tail_start(history: Sequence[Message], budget: Budget, cost: MessageCostFunction, mid_turn: bool) -> int:
    """Return the index of the first message that compaction keeps.

    The tail consists of whole turns, and always includes the current turn and all messages that the model has not seen.
    """
    retained = _select_retained_messages(history, len(history), budget, cost).tokens
    allowed = min(
        budget.keep_recent,
        budget.conversation_tokens - retained - budget.summary_tokens - budget.activity_log_tokens - budget.window // 4,
    )
    earliest = max(len(history) - count_newest_fitting(history, allowed, cost), _find_index_after_summary(history))
    start = next((index for index in range(earliest, len(history)) if history[index].starts_turn), len(history))
    if mid_turn and start == len(history):
        start = find_last_turn_start(history)
    return min(start, find_in_flight_start(history))


def find_last_turn_start(history: Sequence[Message]) -> int:
    return next((index for index in reversed(range(len(history))) if history[index].starts_turn), 0)


def _find_index_after_summary(history: Sequence[Message]) -> int:
    return next((index + 1 for index, message in enumerate(history) if message.kind == "summary"), 0)


def _has_unsummarized_content(finished: Sequence[Message], tokens: int, cost: MessageCostFunction) -> bool:
    first_request = find_first_request(finished)
    unsummarized = [
        message for message in finished[_find_index_after_summary(finished) :] if message is not first_request
    ]
    return first_request is not None and count_newest_fitting(unsummarized, tokens, cost) < len(unsummarized)


def is_worth_summarizing(finished: Sequence[Message], budget: Budget, cost: MessageCostFunction) -> bool:
    """Return False if a summary would be as long as the `finished` messages that it replaces."""
    return _has_unsummarized_content(finished, budget.summary_tokens, cost)


def needs_summary(history: Sequence[Message], split: int, budget: Budget, cost: MessageCostFunction) -> bool:
    """Return whether to summarize at the compaction threshold.

    Pruning retains user messages and notes, so a summary is renewed only after a whole conversation budget has been
    used again.
    """
    finished = history[:split]
    if not _select_retained_messages(history, split, budget, cost).has_all_requests:
        return split > _find_index_after_summary(finished)
    return _has_unsummarized_content(
        finished, budget.conversation_tokens if _find_index_after_summary(finished) else budget.summary_tokens, cost
    )


def build_summary_instruction(budget: Budget, focus: str, current: str) -> str:
    """Return the prompt for a summary. It is short because it is the only uncached part of the request."""
    lines = [f"Next request, for later: {truncate_to_line(current, 240)}"] if current else []
    lines.append(
        f"Summarise our conversation in under {budget.summary_tokens // 2} words, under the headings "
        f"{', '.join(SECTIONS)}. Keep exact names and every rule of mine. Use no tools."
    )
    if focus:
        lines.append(f"Focus on: {truncate_to_line(focus, 400)}")
    return "\n".join(lines)


def is_usable_summary(summary: str) -> bool:
    headings = {match.casefold() for match in _HEADING.findall(summary)}
    return len(headings) >= 2 and len(_HEADING.sub("", summary).split()) >= 12


def build_retained_messages(
    history: Sequence[Message], split: int, budget: Budget, cost: MessageCostFunction, count: TokenCountFunction
) -> list[Message]:
    """Return the messages before `split` that are kept beside the summary, since a model may omit their content."""
    finished = history[:split]
    chosen = _select_retained_messages(history, split, budget, cost).indices
    activity = collect_activity(history, range(split))
    activity_log = format_activity_log(activity, budget.activity_log_tokens, count)
    entries = MessageSelector(finished, cost).build_entries(range(split), chosen, "", activity_log)
    retained = [entry.build_message(finished) for entry in entries]
    if changed := tuple({**activity.changed, **dict.fromkeys(activity.changed_earlier)}):
        # For the next activity log, after the note that contains this one is pruned.
        last_gap = max(number for number, entry in enumerate(entries) if entry.state == "gap")
        retained[last_gap] = replace(retained[last_gap], metadata=ResultMetadata("change", "", files=changed))
    todo_note = build_todo_note(history, range(split), budget.todo_list_tokens, count)
    return [*retained, todo_note] if todo_note else retained


def build_summary_message(summary: str, budget: Budget, count: TokenCountFunction) -> Message:
    body = truncate_middle(summary.strip(), budget.summary_tokens, count, lambda _: "no room")
    heading = format_marker(f"summary of the conversation so far; read_file {TRANSCRIPT_NAME} has all that was said")
    return Message("user", f"{heading}\n{body}", kind="summary")
