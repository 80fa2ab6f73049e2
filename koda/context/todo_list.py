"""Keeps the model's latest task list after the step that wrote it is dropped."""

from collections.abc import Container, Sequence

from koda.context.budget import TokenCountFunction
from koda.context.truncation import find_max_fitting_length
from koda.messages import Message, make_note
from koda.text import format_marker


def is_todo_list(message: Message) -> bool:
    return message.metadata is not None and message.metadata.status == "todo_list"


def build_todo_note(
    history: Sequence[Message], dropped: Container[int], limit: int, count: TokenCountFunction
) -> Message | None:
    """Return a note with the latest list, if that is at a `dropped` index. Over `limit`, completed items go first."""
    index = next((index for index in reversed(range(len(history))) if is_todo_list(history[index])), None)
    if index is None or index not in dropped or not (metadata := history[index].metadata) or not metadata.subject:
        return None
    items = metadata.subject.split("\n")
    by_priority = sorted(range(len(items)), key=lambda number: items[number].startswith(("[x]", "[-]")))

    def render_items(characters: int) -> str:
        shown = [number for number in by_priority if (characters := characters - len(items[number]) - 1) >= 0]
        more = [format_marker(f"{len(items) - len(shown)} more")] if len(shown) < len(items) else []
        return "\n".join([*(items[number] for number in sorted(shown)), *more])

    characters = find_max_fitting_length(render_items, len(metadata.subject) + 1, limit, count)
    return make_note("your todo list", render_items(characters), metadata)
