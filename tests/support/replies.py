"""What a scripted server can be told to answer."""

import json
from typing import NamedTuple


class ScriptedReply(NamedTuple):
    text: str = ""
    calls: tuple = ()  # of (name, arguments as text)
    reasoning: str = ""
    finish: str = "stop"
    chunk: int = 7  # characters


class RawResponse(NamedTuple):
    """`body` is JSON, bytes, or an iterator of bytes to stream."""

    body: object
    status: int = 200
    headers: tuple = ()


def make_call(name, /, **arguments):
    return ScriptedReply(calls=((name, json.dumps(arguments)),))


def combine_calls(*replies):
    return ScriptedReply(calls=tuple(tool_call for reply in replies for tool_call in reply.calls))


def make_error(status, message, headers=()):
    return RawResponse({"error": {"message": message}}, status, headers)


def encode_event(delta=None, finish=None, **rest):
    chunk = {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **rest}
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


def split_chunks(text, size):
    return [text[index : index + size] for index in range(0, len(text), size)]


SUMMARY = ScriptedReply(
    "## Goal\nTidy the modules one by one.\n## Progress\nSeveral were read and changed, and their checks pass.\n"
    "## Next steps\nTake the next request as it comes."
)
