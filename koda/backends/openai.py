"""Decodes responses in the chat-completions format."""

import json
import re
from collections.abc import Iterator
from typing import Any

from koda.backends.http import IDLE_LINE, HttpClient
from koda.backends.wire import CallChunk, ReplyChunk, Usage, get_int, get_nested, get_rows, get_str
from koda.messages import Json


def iter_json_objects(http: HttpClient, lines: Iterator[bytes]) -> Iterator[Json]:
    """Yield the JSON objects of an event stream, of JSON lines, or of one whole response.

    A comment is yielded as an empty object, so that the consumer can time a silence.
    """
    for line in filter(None, map(bytes.strip, lines)):
        if line.startswith(b":"):
            yield {}
        if line.startswith((b":", b"event:", b"id:", b"retry:")):
            continue
        data = re.sub(rb"^(data|error):\s*", b"", line)
        if data in (b"[DONE]", b""):
            continue
        if data == line and not line.endswith(b"}"):  # printed over several lines, or no JSON at all
            data = b"\n".join([line, *(rest for rest in lines if rest != IDLE_LINE)])
        value = http.parse_json(data)
        failed = line.startswith(b"error:") or get_nested(value, "error") or get_nested(value, "object") == "error"
        if failed or not isinstance(value, dict):
            raise http.make_error(200, data)
        yield value


def decode_chunk(payload: Json) -> ReplyChunk:
    choice = get_nested(payload, "choices", 0)
    delta = get_nested(choice, "delta") or get_nested(choice, "message")
    parts = get_rows(delta, "content")  # Mistral's reasoning models answer in typed parts
    total, cached = (get_int(payload, "prompt_progress", key) or 0 for key in ("total", "cache"))
    done = get_int(payload, "prompt_progress", "processed") or 0
    return ReplyChunk(
        text=get_str(delta, "content") + "".join(get_str(part, "text") for part in parts),
        reasoning=(get_str(delta, "reasoning_content") or get_str(delta, "reasoning"))
        + "".join(get_str(part, "thinking", 0, "text") for part in parts),
        calls=parse_call_chunks(delta, whole=get_nested(choice, "delta") is None),
        progress=(max(done - cached, 0), total - cached) if total > cached else None,
        finish=get_str(choice, "finish_reason"),
        usage=_parse_usage(payload) if payload.get("usage") else None,
        reasoning_details=get_rows(delta, "reasoning_details"),
    )


def join_details(chunks: list[Json]) -> str:
    """Join OpenRouter's reasoning `chunks` into blocks. A block's signature is valid only for its whole text."""
    blocks: list[Json] = []
    for chunk in chunks:
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(get_str(chunk, "type"))
        last = blocks[-1] if blocks else {}
        if field and all(last.get(key) == chunk.get(key) for key in ("type", "index")) and not last.get("signature"):
            nonempty_fields = {key: value for key, value in chunk.items() if value}
            blocks[-1] = last | nonempty_fields | {field: get_str(last, field) + get_str(chunk, field)}
        else:
            blocks.append(chunk)
    return json.dumps(blocks) if blocks else ""


def parse_call_chunks(delta: Any, whole: bool) -> list[CallChunk]:
    chunks = []
    for call in get_rows(delta, "tool_calls"):
        arguments = get_nested(call, "function", "arguments")
        chunks.append(
            CallChunk(
                -1 if whole else get_int(call, "index"),
                get_str(call, "id"),
                get_str(call, "function", "name"),
                json.dumps(arguments, ensure_ascii=False)
                if isinstance(arguments, dict | list)
                else str(arguments or ""),
                get_str(call, "extra_content", "google", "thought_signature"),
            )
        )
    return chunks


def join_calls(chunks: list[CallChunk]) -> list[CallChunk]:
    """A new id starts a call; otherwise the position decides; otherwise a chunk continues the last call."""
    groups: list[list[CallChunk]] = []
    by_id: dict[str, list[CallChunk]] = {}
    by_position: dict[int | None, list[CallChunk]] = {}
    for chunk in chunks:
        if chunk.position == -1:  # arrived whole
            group = None
        elif chunk.id:
            group = by_id.get(chunk.id)
            if group and chunk.position not in (None, group[0].position):
                group = by_position.get(chunk.position)
        else:
            group = by_position.get(chunk.position)
        if group and chunk.name and chunk.arguments.startswith("{") and group[-1].arguments.endswith("}"):
            group = None  # whole calls with no id or position to separate them
        if group is None:
            groups.append(group := [])
        group.append(chunk)
        by_id[chunk.id] = by_position[chunk.position] = by_position[None] = group
    return [
        CallChunk(
            None,
            group[0].id,
            next((chunk.name for chunk in group if chunk.name), ""),
            "".join(chunk.arguments for chunk in group),
            next((chunk.signature for chunk in group if chunk.signature), ""),
        )
        for group in groups
    ]


def _parse_usage(chunk: Json) -> Usage:
    key_paths = (("usage", "prompt_tokens_details", "cached_tokens"), ("timings", "cache_n"))
    milliseconds = get_nested(chunk, "timings", "prompt_ms")
    return Usage(
        get_int(chunk, "usage", "prompt_tokens") or None,
        next((count for key_path in key_paths if (count := get_int(chunk, *key_path)) is not None), None),
        get_int(chunk, "usage", "completion_tokens"),
        milliseconds / 1000 if isinstance(milliseconds, int | float) else None,
    )
