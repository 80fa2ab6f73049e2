"""Orders messages so that every chat template accepts them, and none mistakes a note for a new turn."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from koda.messages import Image, Message, make_note
from koda.text import format_marker

FILLER = "OK."
RESULT_OPEN_TAG, RESULT_CLOSE_TAG = "<tool_response>", "</tool_response>"


def wrap_in_result_tags(text: str) -> str:
    return f"{RESULT_OPEN_TAG}\n{text}\n{RESULT_CLOSE_TAG}"


def convert_notes_to_results(messages: Iterable[Message], knows_result_tags: bool) -> list[Message]:
    """Disguise koda's notes as results, since many templates rewrite the turn before a user message.

    A note is appended to the preceding result. If there is none, it is wrapped in result tags, which Qwen's templates
    skip.
    """
    ordered: list[Message] = []
    for message in messages:
        previous = ordered[-1] if ordered and message.role == "user" and message.kind == "note" else None
        if previous and previous.role == "tool":
            ordered[-1] = _join_messages(previous, message, into=previous)
        elif (
            previous
            and knows_result_tags
            and (previous.role == "assistant" or previous.text.endswith(RESULT_CLOSE_TAG))
        ):
            ordered.append(replace(message, text=wrap_in_result_tags(message.text)))
        else:
            ordered.append(message)
    return ordered


def move_images_after_results(messages: Iterable[Message]) -> list[Message]:
    """Move result images to a user message after the step's results. Chat completions allow images only there."""
    ordered: list[Message] = []
    pending: tuple[Image, ...] = ()
    for message in messages:
        if message.role == "tool":
            pending += message.images
            ordered.append(replace(message, images=()))
        else:
            ordered += [*_build_image_note(pending), message]
            pending = ()
    return ordered + _build_image_note(pending)


def _build_image_note(images: tuple[Image, ...]) -> list[Message]:
    return [replace(make_note("the images of the results above"), images=images)] if images else []


def strip_images(message: Message) -> Message:
    if not message.images:
        return message
    return replace(message, text=f"{message.text}\n{format_marker('this model cannot see the image')}", images=())


def strip_old_reasoning(messages: Sequence[Message], knows_result_tags: bool) -> list[Message]:
    """Strip the reasoning before the last message that a template takes for the user's."""

    def is_query(index: int) -> bool:
        is_plain_note = messages[index].role == "user" and not knows_result_tags and messages[index - 1].role != "tool"
        return messages[index].starts_turn or is_plain_note

    turn = next(filter(is_query, reversed(range(len(messages)))), 0)
    return [
        replace(message, reasoning="") if message.reasoning and index < turn else message
        for index, message in enumerate(messages)
    ]


def inline_old_reasoning(messages: Sequence[Message], is_doubled: bool) -> list[Message]:
    """Move the reasoning of earlier turns into the text, exactly as Qwen's templates render it during a turn.

    `is_doubled` prepends an empty block, for a renderer that removes the first one, as Ollama's does.
    """
    queries = (index for index, message in enumerate(messages) if message.role == "user" and not _is_result(message))
    turn = max(queries, default=0)
    prefix = "<think></think>" if is_doubled else ""

    def inline_reasoning(message: Message) -> Message:
        text = f"{prefix}<think>\n{message.reasoning.strip()}\n</think>\n\n{message.text.strip()}"
        return replace(message, text=text, reasoning=" ")  # with none, the template would extract the block again

    return [
        inline_reasoning(message) if message.role == "assistant" and index < turn else message
        for index, message in enumerate(messages)
    ]


def _is_result(message: Message) -> bool:
    text = message.text.strip()
    return text.startswith(RESULT_OPEN_TAG) and text.endswith(RESULT_CLOSE_TAG) and not message.images


def alternate_roles(messages: Iterable[Message]) -> list[Message]:
    """Put a user message first, no role twice in a row, and no user message directly after a result."""
    ordered: list[Message] = []
    for message in messages:
        previous = ordered[-1] if ordered else None
        if previous and previous.role == message.role != "tool":
            ordered[-1] = _join_messages(previous, message, into=message)
            continue
        if previous and previous.role == "tool" and message.role == "user":
            ordered.append(Message("assistant", FILLER))
        if previous or message.role == "user":
            ordered.append(message)
    return ordered


def _join_messages(first: Message, second: Message, into: Message) -> Message:
    text = "\n\n".join(filter(None, (first.text, second.text)))
    return replace(into, text=text, images=first.images + second.images)


def split_parallel_calls(messages: Sequence[Message]) -> list[Message]:
    split: list[Message] = []
    pending: dict[str, Message] = {}
    for message in messages:
        if message.calls:
            for index, call in enumerate(message.calls):
                pending[call.id] = replace(Message("assistant", "") if index else message, calls=(call,))
        else:
            split += filter(None, (pending.pop(message.call_id, None), message))
    return split
