"""Converts calls in the forms of other agents into calls of koda's file tools."""

import json
import os
import re
import shlex
from contextlib import suppress

from koda.messages import Json, ToolCall
from koda.text import compile_lazily
from koda.tools.base import normalize_name

_EDITOR_NAMES = ("strreplaceeditor", "strreplacebasededittool", "strreplaceedittool", "fileeditor", "texteditor")
_EDITOR_COMMANDS = {"view": "read_file", "create": "write_file", "str_replace": "edit_file", "insert": "edit_file"}
_PATCH_PROGRAM = r"apply_?patch"
_SHELL_WRAPPER = compile_lazily(r"\s*(?:/usr)?(?:/bin/)?(?:ba|z)?sh +-l?c +")
_PATCH_COMMAND = compile_lazily(
    rf"""\s*(?:cd +(?P<directory>[^\s;&|$`'"]+|'[^']*'|"[^"$`]*") *(?:&&|\n)\s*)?"""
    rf"""(?:(?P<program>{_PATCH_PROGRAM}|cat) *<<-? *\\?(?P<quote>['"]?)(?P<delimiter>\w+)(?P=quote)"""
    rf"""(?P<pipe> *\| *{_PATCH_PROGRAM})?(?P<tail>[^\n]*)\n(?P<body>.*?)(?:\n(?P=delimiter)[ \t]*(?P<rest>\n.*)?)?"""
    rf"""|{_PATCH_PROGRAM}\s+(?P<argument>['"]?\s*\*\*\* Begin Patch.*))""",
    re.DOTALL,
)


def is_editor_name(name: str) -> bool:
    return normalize_name(name.rpartition(".")[2]) in _EDITOR_NAMES


def convert_editor_call(call: ToolCall) -> ToolCall:
    """Convert a call of `str_replace_editor`, whose `command` selects the operation."""
    arguments: Json = json.loads(call.arguments)
    command = str(arguments.pop("command", ""))
    if not (name := _EDITOR_COMMANDS.get(command)):
        problem = f"command must be one of {', '.join(_EDITOR_COMMANDS)}. To undo an edit, make the reverse edit."
        return call._replace(problem=call.problem or problem)
    if command == "str_replace" and arguments.get("new_str") is None and not arguments.keys() & {"new", "new_string"}:
        arguments["new_str"] = ""  # that tool deletes `old_str` if `new_str` is absent
    arguments = {key: value for key, value in arguments.items() if value not in (None, []) and key != "security_risk"}
    return call._replace(name=name, arguments=json.dumps(arguments, ensure_ascii=False))


def convert_patch_command(call: ToolCall) -> ToolCall | None:
    """Convert a `run_command` call, with canonical argument names, that runs `apply_patch`. No such program exists."""
    arguments: Json = json.loads(call.arguments)
    command = arguments.get("command")
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    if not isinstance(command, str) or "*** Begin Patch" not in command:
        return None
    if wrapper := _SHELL_WRAPPER.match(command):
        command = _unquote_word(command[wrapper.end() :])
    match = _PATCH_COMMAND.fullmatch(command)
    if not match or (match["program"] == "cat") != bool(match["pipe"]):
        return None
    patch = _unquote_word(match["argument"]) if match["argument"] else match["body"]
    directories = (str(arguments.get("cwd") or ""), _unquote_word(match["directory"] or ""))
    converted = {"input": patch, "cwd": os.path.join(*directories).removesuffix("/")}
    has_other_command = (match["tail"] or "").strip() not in ("", "2>&1") or (match["rest"] or "").strip()
    problem = "Nothing was done: apply_patch must be a call's only command. Run the others in a second call."
    return call._replace(
        name="apply_patch",
        arguments=json.dumps({key: value for key, value in converted.items() if value}, ensure_ascii=False),
        problem=call.problem or (problem if has_other_command else ""),
    )


def _unquote_word(text: str) -> str:
    """Return the shell word that `text` spells, or `text` itself if it is not one word."""
    with suppress(ValueError):
        (word,) = shlex.split(text)
        return word
    return text
