"""Parses calls whose arguments are literals but not JSON: Gemma's, and the Python calls of LFM2."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from koda.backends.streaming.json_parsing import STRING_LITERAL, TRUNCATED_CALL, CallParseError, unescape_json_string
from koda.backends.streaming.tagged_calls import AMBIGUOUS, NAME, build_unique_dict
from koda.messages import Json
from koda.text import compile_lazily

GEMMA_QUOTE = '<|"|>'
GEMMA_HEAD = compile_lazily(rf"call:{NAME}(?=\{{)")
PYTHON_HEAD = compile_lazily(rf"\[?\s*{NAME}\(")
PYTHON_CLOSER = "<|tool_call_end|>"
NOT_LITERAL = (
    "Each argument must be name=value with a literal value, so the call did not run. Escape quotes in strings."
)
_GEMMA_STRING = compile_lazily(r'<\|"\|>(.*?)<\|"\|>', re.DOTALL)
_BARE_KEY = compile_lazily(r"[^:,{}\[\]<]+(?=:)")
_BARE_VALUE = compile_lazily(r"(?:(?!<\|)[^,{}\[\]])+")
_SPACE = compile_lazily(r"\s*")
_GEMMA_END = compile_lazily(r"\s*(<tool_call\|>|<\|tool_call>|<turn\|>|\Z)")
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}


class _GemmaParser:
    def __init__(self, text: str, offset: int) -> None:
        self._text = text
        self.offset = offset

    def _consume_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self.offset):
            self.offset = match.end()
        return match

    def _consume_symbol(self, symbol: str) -> bool:
        self._consume_match(_SPACE)
        is_present = self._text.startswith(symbol, self.offset)
        self.offset += is_present
        return is_present

    def _parse_string(self) -> str | None:
        self._consume_match(_SPACE)
        if string := self._consume_match(_GEMMA_STRING):
            return string[1]
        return unescape_json_string(string[0][1:-1]) if (string := self._consume_match(STRING_LITERAL)) else None

    def _parse_pair(self) -> tuple[str, Any]:
        if (key := self._parse_string()) is None and (unquoted := self._consume_match(_BARE_KEY)):
            key = unquoted[0].strip()
        if key is None or not self._consume_symbol(":"):
            raise ValueError("expected a key")
        return key, self.parse_value()

    def _parse_items(self, closer: str) -> list[Any]:
        items = []
        while not self._consume_symbol(closer):
            items.append(self._parse_pair() if closer == "}" else self.parse_value())
            if not (self._consume_symbol(",") or self._text.startswith(closer, self.offset)):
                raise ValueError(f"expected , or {closer}")
        return items

    def parse_value(self) -> Any:
        if (string := self._parse_string()) is not None:
            return string
        if self._consume_symbol("{"):
            return build_unique_dict(self._parse_items("}"))
        if self._consume_symbol("["):
            return self._parse_items("]")
        if not (unquoted := self._consume_match(_BARE_VALUE)):
            raise ValueError("expected a value")
        with suppress(ValueError):
            return json.loads(unquoted[0], parse_constant=str)
        return unquoted[0].strip()


def parse_gemma_arguments(text: str, offset: int) -> tuple[Json, int]:
    parser = _GemmaParser(text, offset)
    with suppress(ValueError, RecursionError):
        arguments = parser.parse_value()
        if _GEMMA_END.match(text, parser.offset):  # otherwise a brace in an unquoted value may have ended it
            return arguments, parser.offset
    raise CallParseError(AMBIGUOUS if "<tool_call|>" in text[offset:] else TRUNCATED_CALL)


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_CONSTANTS[node.id]) if node.id in _JSON_CONSTANTS else node


def parse_python_calls(text: str, offset: int) -> tuple[list[tuple[str, Json]], int]:
    """Return the names and arguments of the list of calls at `offset`, and its end. Nothing is evaluated."""
    ends = [closer.start() for closer in re.compile(re.escape(PYTHON_CLOSER)).finditer(text, offset)]
    for end in ends[:20] or [len(text)]:  # a string may hold the closing tag
        source = text[offset:end].strip()
        # Models write line breaks unescaped, also between single quotes.
        for candidate in (source, STRING_LITERAL.sub(lambda string: string[0].replace("\n", "\\n"), source)):
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                return _convert_python_calls(candidate), end
    raise CallParseError(NOT_LITERAL if ends else TRUNCATED_CALL)


def _convert_python_calls(source: str) -> list[tuple[str, Json]]:
    with warnings.catch_warnings(action="ignore"):  # of an escape such as \d
        tree = _JsonConstants().visit(ast.parse(source, mode="eval").body)
    calls = []
    for call in tree.elts if isinstance(tree, ast.List | ast.Tuple) else [tree]:
        if not isinstance(call, ast.Call) or call.args or not all(keyword.arg for keyword in call.keywords):
            raise ValueError("expected a call with keyword arguments")
        arguments = build_unique_dict(
            [(str(keyword.arg), ast.literal_eval(keyword.value)) for keyword in call.keywords]
        )
        json.dumps(arguments)  # raises TypeError for bytes or a set
        calls.append((ast.unparse(call.func), arguments))
    return calls
