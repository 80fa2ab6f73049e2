"""Converts and validates a call's arguments by the tool's schema, before the user is asked."""

import json
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

from koda.messages import Json, ToolSpec
from koda.text import truncate_to_line
from koda.tools.mcp.signatures import get_properties

MAX_CONVERSION_PASSES = 4  # each reaches one more level of nesting
_OPEN_SCHEMA = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
_TYPE_KEYWORDS = ("type", "anyOf", "oneOf", "enum", "const")


def _iter_schema_errors(arguments: Json, tool: ToolSpec) -> Iterator[Any]:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    with suppress(Exception):  # a faulty schema can fail in any way; the server then judges the call
        # An empty registry, or a reference in the schema would be fetched from the network.
        validator = validator_for(tool.parameters, Draft202012Validator)(tool.parameters, registry=Registry())
        yield from validator.iter_errors(arguments)


def _parse_literal(text: str) -> Any:
    """Parse JSON, or the Python literal that chat templates print. Return `text` if it is neither."""
    from ast import literal_eval

    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.loads(json.dumps(literal_eval(text.strip())))
    return text


def convert_arguments(arguments: Json, tool: ToolSpec) -> Json:
    """Parse each string that the schema rejects as a string. In the XML call forms, every value arrives as one."""
    arguments = deepcopy(arguments)
    for _ in range(MAX_CONVERSION_PASSES):
        errors = [
            error
            for error in _iter_schema_errors(arguments, tool)
            if error.validator in _TYPE_KEYWORDS and isinstance(error.instance, str) and error.path
        ]
        if not errors:
            break
        for error in errors:
            *parent_keys, key = error.path
            parent: Any = arguments
            for parent_key in parent_keys:
                parent = parent[parent_key]
            parent[key] = _parse_literal(error.instance)
    return arguments


def find_argument_error(arguments: Json, tool: ToolSpec) -> str:
    """Unknown arguments are errors too, since most servers would ignore a misspelled option."""
    known = get_properties(tool)
    is_closed = known and not any(tool.parameters.get(key, False) is not False for key in _OPEN_SCHEMA)
    if is_closed and (unknown := arguments.keys() - known.keys()):
        return f"there is no argument {truncate_to_line(min(unknown), 80)}."
    for error in _iter_schema_errors(arguments, tool):
        return f"{'.'.join(map(str, error.path)) or 'arguments'}: {truncate_to_line(error.message, 200)}."
    return ""
