"""Parses calls whose values are unescaped text between tags, so that a value may contain the same tags."""

import re
from typing import Any, NamedTuple

from koda.backends.streaming.json_parsing import TRUNCATED_CALL, CallParseError
from koda.messages import Json
from koda.text import compile_lazily

AMBIGUOUS = (
    "A value holds the tags of the call itself, so its end is not certain and the call did not run. "
    "Send one call, with nothing after it, or write that text in smaller parts."
)
NAME = r"([\w.-]{1,64})"


class TaggedForm(NamedTuple):
    head: re.Pattern[str]  # names the tool
    opener: str  # of a value; names the argument
    closer: str
    terminator: str  # of the call
    pads_values: bool = False  # with one newline at each end
    implicit_end: str = ""  # what follows a value whose closer the model left out


TAGGED_FORMS = (
    TaggedForm(
        compile_lazily(rf"<function={NAME}>"),
        r"<parameter=([\w-]+)>",
        "</parameter>",
        "</function>|</tool_call>",
        True,
        r"(?<=\n)<parameter=[\w-]+>|</function>\s*(?:</tool_call>\s*)?(?:\Z|<tool_call>\s*<function=)",
    ),
    TaggedForm(
        compile_lazily(rf'<｜DSML｜ ?invoke name="{NAME}" ?/?>'),
        r'<｜DSML｜ ?parameter name="([\w-]+)"[^<>]*>',
        "</｜DSML｜ ?parameter>",
        "</｜DSML｜ ?(?:invoke|(?:tool_|function_)?calls)>|<｜DSML｜ ?invoke",
    ),
    TaggedForm(
        compile_lazily(rf"""<invoke name=["']?{NAME}["']?>"""),
        r"""<parameter name=["']?([\w-]+)["']?>""",
        "</parameter>",
        "</invoke>",
    ),
    TaggedForm(
        compile_lazily(rf"{NAME}(?=\s*(?:<arg_key>|</tool_call>))"),
        r"<arg_key>([\w-]+)</arg_key>\s*<arg_value>",
        "</arg_value>",
        "</tool_call>",
    ),
)


def parse_tagged_arguments(form: TaggedForm, text: str, offset: int) -> tuple[Json, int]:
    """Return the arguments that start at `offset`, and their end offset."""
    pairs = []
    next_value = re.compile(rf"\s*{form.opener}")
    while opener := next_value.match(text, offset):
        stop, offset = _find_value_end(form, text, opener.end())
        value = text[opener.end() : stop]
        pairs.append((opener[1], value.removeprefix("\n").removesuffix("\n") if form.pads_values else value))
    if re.compile(rf"\s*+(?!{form.terminator})<").match(text, offset):
        raise CallParseError(TRUNCATED_CALL)
    return build_unique_dict(pairs), offset


def _find_value_end(form: TaggedForm, text: str, start: int) -> tuple[int, int]:
    """Return the span of the closing tag of the value at `start`: the first one after which the call can continue."""
    continuation = re.compile(rf"\s*+(?:{form.opener}|{form.terminator}|\Z)")
    depth = 0
    tags = re.compile(rf"{form.opener}|{form.closer}")
    for tag in tags.finditer(text, start):
        if tag[1]:
            depth += 1
        elif depth:
            depth -= 1
        elif continuation.match(text, tag.end()):
            return tag.span()
    first_tag = tags.search(text, start)
    end = re.compile(form.implicit_end).search(text, start) if form.implicit_end else None
    if end and (not first_tag or end.start() <= first_tag.start()):
        return end.start(), end.start()
    raise CallParseError(AMBIGUOUS if first_tag else TRUNCATED_CALL)


def build_unique_dict(pairs: list[tuple[str, Any]]) -> Json:
    if len(arguments := dict(pairs)) < len(pairs):
        raise CallParseError(AMBIGUOUS)
    return arguments
