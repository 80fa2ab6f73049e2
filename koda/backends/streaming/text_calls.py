"""Reads tool calls that a model wrote as text, in the form of any model family."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from koda.backends.streaming.json_parsing import CallParseError, make_call, parse_lenient_json
from koda.backends.streaming.literal_calls import (
    GEMMA_HEAD,
    GEMMA_QUOTE,
    PYTHON_HEAD,
    parse_gemma_arguments,
    parse_python_calls,
)
from koda.backends.streaming.tagged_calls import AMBIGUOUS, NAME, TAGGED_FORMS, parse_tagged_arguments
from koda.backends.wire import generate_call_id, get_nested, get_str
from koda.messages import Json, ToolCall
from koda.text import compile_lazily

OPENERS = (
    "<tool_call>",
    "<function=",
    "[TOOL_CALLS]",
    "[TOOL_REQUEST]",
    "<|python_tag|>",
    "<|tool_call>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>",
    "<｜DSML｜",
    "<|channel|>commentary to=",
    "<|channel|>analysis to=",
    "to=functions.",
    "<minimax:tool_call>",
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|tool_call_start|>",
)
_CLOSER = (
    r"</tool_call>|</function>|\[END_TOOL_REQUEST\]|<\|(?:call|eom_id|eot_id)\|>|<tool_call\|>|<｜tool▁calls?▁end｜>"
    r"|</｜DSML｜ ?(?:invoke|(?:tool_|function_)?calls)>|</invoke>|</minimax:tool_call>|\[/TOOL_CALLS\]"
    r"|<\|(?:tool_call_end|tool_calls_section_end|end|im_end)\|>|</s>|<turn\|>|<\|tool_response>"
)
_WRAPPER = (
    r"<tool_call>|\[TOOL_CALLS\]|\[TOOL_REQUEST\]|<\|python_tag\|>|<\|tool_call>|<｜tool▁calls?▁begin｜>"
    r"|<｜DSML｜ ?(?:tool_|function_)?calls>|<\|channel\|>(?:commentary|analysis)|<\|start\|>assistant"
    r"""|<minimax:tool_call>|<\|tool_call(?:s_section_begin|_begin|_start)\|>|[,;](?=\s*\{\s*"(?:name|arguments)")"""
)
_BEFORE = compile_lazily(rf"(?:\s|{_WRAPPER})*")
_AFTER = compile_lazily(rf"(?:\s*(?:{_CLOSER}))*")
_END = compile_lazily(rf"{_CLOSER}|<tool_call>|\[TOOL_CALLS\]|\Z")
_JSON_HEAD = compile_lazily(
    rf"function<｜tool▁sep｜>{NAME}\s*(?=```)|{NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|<｜tool▁sep｜>)|to={NAME}.{{0,80}}?<\|message\|>"
    rf"|<function={NAME}>\s*(?=\{{)|{NAME}:\d+\s*<\|tool_call_argument_begin\|>"
    rf'|<｜DSML｜ ?invoke name="{NAME}">\s*(?=\{{)|(?<=\[TOOL_CALLS\]){NAME}(?=\s*\{{)'
)
_OPENING_FENCE = compile_lazily(r"\s*```(?:json)?\s*(?=\{)")
_CLOSING_FENCE = compile_lazily(r"\s*```")
_DECODER = json.JSONDecoder(strict=False)


class _ParsedCalls(NamedTuple):
    calls: list[ToolCall]
    end: int
    raw_closer: str = ""  # the pattern that ends a value, in a form that does not escape it


def read_calls(text: str, offset: int) -> tuple[list[ToolCall], int]:
    """Return the consecutive calls that start at `offset`, if any, and their end offset.

    An invalid call consumes the remaining text, which may be the rest of one of its values.
    """
    first = parsed = _read_next_call(text, offset)
    calls: list[ToolCall] = []
    while parsed.calls and parsed.raw_closer == first.raw_closer:
        calls += parsed.calls
        offset = parsed.end
        if parsed.calls[-1].problem:
            return calls[-1:] if first.raw_closer else calls, len(text)
        parsed = _read_next_call(text, offset)
    # a value continued past its apparent end
    if first.raw_closer and re.compile(first.raw_closer).search(text, offset):
        return [_make_invalid_call(calls[0].name, AMBIGUOUS)], len(text)
    return calls, offset


def _read_next_call(text: str, offset: int) -> _ParsedCalls:
    parsed = _read_body(text, _skip_pattern(_BEFORE, text, offset))
    return parsed._replace(end=_skip_pattern(_AFTER, text, parsed.end))


def _skip_pattern(pattern: re.Pattern[str], text: str, offset: int) -> int:
    return match.end() if (match := pattern.match(text, offset)) else offset


def _read_body(text: str, offset: int) -> _ParsedCalls:
    if head := _JSON_HEAD.match(text, offset):
        source, end = _extract_json_source(text, head.end())
        name = next(filter(None, head.groups())).removeprefix("functions.")
        return _ParsedCalls([make_call(generate_call_id(), name, source or "{")], end)
    if head := GEMMA_HEAD.match(text, offset):
        return _read_raw(head, parse_gemma_arguments, re.escape(GEMMA_QUOTE))
    for form in TAGGED_FORMS:
        if head := form.head.match(text, offset):
            return _read_raw(head, partial(parse_tagged_arguments, form), form.closer)
    if text[max(offset - 40, 0) : offset].rstrip().endswith("<|tool_call_start|>") and (
        head := PYTHON_HEAD.match(text, offset)
    ):
        return _read_python(head)
    if text.startswith(("{", "["), offset):
        source, end = _extract_json_source(text, offset)
        return _ParsedCalls(parse_json_calls(source), end)
    return _ParsedCalls([], offset)


def _read_raw(head: re.Match[str], read_arguments: Callable[[str, int], tuple[Json, int]], closer: str) -> _ParsedCalls:
    try:
        arguments, end = read_arguments(head.string, head.end())
    except CallParseError as error:
        return _ParsedCalls([_make_invalid_call(head[1], str(error))], len(head.string), closer)
    return _ParsedCalls([make_call(generate_call_id(), head[1], arguments)], end, closer)


def _read_python(head: re.Match[str]) -> _ParsedCalls:
    try:
        calls, end = parse_python_calls(head.string, head.start())
    except CallParseError as error:
        return _ParsedCalls([_make_invalid_call(head[1], str(error))], len(head.string))
    return _ParsedCalls([make_call(generate_call_id(), *call) for call in calls], end)


def _extract_json_source(text: str, offset: int) -> tuple[str, int]:
    if fence := _OPENING_FENCE.match(text, offset):
        source, end = _extract_json_source(text, fence.end())
        return source, _skip_pattern(_CLOSING_FENCE, text, end)
    offset += len(text[offset : offset + 20]) - len(text[offset : offset + 20].lstrip())
    try:
        end = _DECODER.raw_decode(text, offset)[1]
    except (ValueError, RecursionError):
        end = match.start() if (match := _END.search(text, offset)) else len(text)
    return text[offset:end], end


def parse_json_calls(source: str) -> list[ToolCall]:
    try:
        value = parse_lenient_json(source)
    except CallParseError as error:
        name = re.search(r"""["']name["']\s*:\s*["']([\w.-]+)""", source[:200])
        return [_make_invalid_call(name[1], str(error))] if name else []
    objects = [
        get_nested(call_object, "function") or call_object
        for call_object in (value if isinstance(value, list) else [value])
    ]
    if not all(get_str(call_object, "name") for call_object in objects):
        return []
    return [
        make_call(generate_call_id(), call_object["name"], _extract_arguments(call_object)) for call_object in objects
    ]


def _extract_arguments(call: Json) -> Any:
    other_fields = {key: value for key, value in call.items() if key not in ("name", "id", "type")}
    return next((call[key] for key in ("arguments", "parameters", "args") if key in call), other_fields)


def _make_invalid_call(name: str, problem: str) -> ToolCall:
    return make_call(generate_call_id(), name, {})._replace(problem=problem)
