"""Repairs nearly valid JSON, and rejects JSON that is truncated or ambiguous."""

import json
import re
from typing import Any

from koda.messages import ToolCall
from koda.text import compile_lazily, replace_surrogates

TRUNCATED_CALL = (
    "The call was cut off before its end, so it did not run. Send it again, in smaller parts if it is long."
)
NOT_JSON = 'The arguments are not valid JSON, so the call did not run. Inside a string, write a quote as \\".'
STRING_LITERAL = compile_lazily(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)


class CallParseError(Exception):
    """A tool call cannot be parsed. The message is sent to the model."""


def parse_lenient_json(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        text = re.sub(r"^```\w*|```$", "", text.strip()).strip()
    skeleton = STRING_LITERAL.sub("\0", text := text.replace("\0", "\\u0000"))
    if not skeleton.endswith(("}", "]")) or re.search("[\"']", skeleton):
        raise CallParseError(NOT_JSON if text.endswith('"}') else TRUNCATED_CALL)
    # A repair would have to guess where a string with unescaped quotes ends, and a wrong guess would reach a file.
    if re.search(r"\0\s*[^\s,:}\]]|[{,]\s*\0\s*[,}]", skeleton) or skeleton.count("{") + skeleton.count("[") > 200:
        raise CallParseError(NOT_JSON)
    import json_repair

    # Only the structure goes to the library, which would also trim the strings.
    strings = [json.dumps(unescape_json_string(literal[1:-1])) for literal in STRING_LITERAL.findall(text)]
    numbers = iter(range(len(strings)))
    repaired = json_repair.repair_json(re.sub("\0", lambda _: f'"#{next(numbers)}"', skeleton))
    if re.findall(r'"#(\d+)"', repaired) != [str(number) for number in range(len(strings))] or not repaired:
        raise CallParseError(NOT_JSON)
    return json.loads(re.sub(r'"#(\d+)"', lambda match: strings[int(match[1])], repaired))


def unescape_json_string(body: str) -> str:
    """Decode `body`, the contents of a JSON string. A backslash that starts no escape, as in a regex, is literal."""
    fixes = {'"': '\\"', "\\'": "'", "\\": "\\\\"}
    valid = re.sub(r"""\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4})?|\"""", lambda match: fixes.get(match[0], match[0]), body)
    return str(json.loads(f'"{valid}"', strict=False))


def make_call(id: str, name: str, arguments: Any, signature: str = "") -> ToolCall:
    """Build a call whose arguments are a JSON object. After anything else, a server rejects every request."""
    call = ToolCall(
        replace_surrogates(id), re.sub(r"[^\w.-]", "", name.partition("<")[0])[:64] or "unnamed", "{}", signature
    )
    try:
        value = arguments
        if isinstance(value, str) and value.lstrip().startswith("*** Begin Patch"):  # gpt-oss writes a patch raw
            if not value.rstrip().endswith("*** End Patch"):
                raise CallParseError(TRUNCATED_CALL)
            value = {"input": value.strip()}
        for _ in range(2):  # some models encode twice
            value = parse_lenient_json(value.strip() or "{}") if isinstance(value, str) else value
        value = value[0] if isinstance(value, list) and len(value) == 1 else value or {}
        if not isinstance(value, dict):
            raise CallParseError(NOT_JSON)
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except CallParseError as error:
        return call._replace(problem=str(error))
    except ValueError:
        return call._replace(problem=NOT_JSON)
    clean = replace_surrogates(text)
    return call._replace(arguments=arguments if clean == text and _is_object(arguments) else clean)


def _is_object(text: Any) -> bool:
    try:
        return isinstance(text, str) and isinstance(json.loads(text), dict)
    except ValueError:
        return False
