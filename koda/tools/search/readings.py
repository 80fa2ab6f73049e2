"""Other interpretations of a pattern that matches nothing as a regular expression. Pure functions."""

import re
from typing import NamedTuple

from koda.text import compile_lazily

_SPECIAL = compile_lazily(r"[\\.()\[\]*+?|$^{}]")  # `re.escape` also escapes characters that ripgrep rejects
_BASIC_OPERATOR = compile_lazily(r"\\.|[()|+?{}]", re.DOTALL)
_DELIMITED = compile_lazily(r"""/(?P<regex>.+)/(?P<flags>[gim]*)|r?(?P<quote>["'`])(?P<text>.+)(?P=quote)""")
_TOKEN = compile_lazily(r"\w+|\S")


class Reading(NamedTuple):
    expression: str  # a regular expression
    description: str  # completes "these match ..."
    spans_lines: bool = False


def escape_text(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def list_exact_readings(pattern: str) -> list[Reading]:
    """Return the readings of `pattern` in other syntaxes, the most literal first."""
    unescaped = re.sub(r"\\([^\w\s])", r"\1", pattern)
    alternatives = [part for part in re.split(r"\\?\|", pattern) if part.strip()]
    readings = [
        Reading(escape_text(pattern), "it as plain text"),
        Reading(escape_text(unescaped), "it as plain text without the backslashes"),
        Reading(_BASIC_OPERATOR.sub(_convert_basic_operator, pattern), "it in grep's basic syntax"),
        Reading(re.sub(r"(?<!\\)(?:[()\[\]]|\$(?=\w))", r"\\\g<0>", pattern), "it with its brackets as plain text"),
        Reading(pattern.replace("\\\\", "\\"), "it with single backslashes"),
        Reading(pattern.replace("\b", r"\b"), r"it with \b for its backspace characters"),  # "\b" in JSON
    ]
    if "||" not in pattern and alternatives:
        readings.append(Reading("|".join(map(escape_text, alternatives)), "one of its alternatives as plain text"))
    if delimited := _DELIMITED.fullmatch(pattern):
        flag = "(?i)" if "i" in (delimited["flags"] or "") else ""
        inner = delimited["regex"] or delimited["text"]
        readings += (Reading(flag + form, "it without its delimiters") for form in (inner, escape_text(inner)))
    return readings


def list_loose_readings(pattern: str, is_literal: bool, may_ignore_case: bool) -> list[Reading]:
    """Return the readings that tolerate another spacing or case."""
    readings = []
    if len(tokens := _TOKEN.findall(pattern)) > 1:
        spaced = r"\s*".join(map(escape_text, tokens))
        readings.append(Reading(spaced, "it as plain text with other spacing", spans_lines=True))
    if may_ignore_case:
        forms = [escape_text(pattern)] if is_literal else [pattern, escape_text(pattern)]
        readings += (Reading(f"(?i){form}", "it in another case") for form in forms)
    return readings


def _convert_basic_operator(match: re.Match[str]) -> str:
    """In a POSIX basic expression, an operator has a backslash and the bare character is literal."""
    token = match[0]
    if len(token) == 1:
        return f"\\{token}"
    return r"\b" if token[1] in "<>" else token[1] if token[1] in "()|+?{}" else token
