"""Resolves a line that begins with : or / to a built-in command, a skill or an MCP server's prompt."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from koda.agent.agent import Agent
from koda.errors import UsageError
from koda.text import compile_lazily, find_closest_match
from koda.tools.mcp.prompts import find_prompts
from koda.ui.commands import COMMANDS
from koda.ui.commands.base import Command
from koda.workspace.skills import Skill, find_skills

_COMMAND = compile_lazily(r"[:/](\w[\w-]*(?::[\w-]+)*)(?:\s+(.*))?", re.DOTALL)
_ALIASES = {"exit": "quit", "q": "quit"}


class ParsedCommand(NamedTuple):
    name: str
    argument: str


def parse_command_line(line: str) -> ParsedCommand | None:
    match = _COMMAND.fullmatch(line)
    return ParsedCommand(match[1].lower(), match[2] or "") if match else None


def is_command_line(line: str) -> bool:
    """Return False for a message, which may begin with a path or a port: `/tmp is full`, `:8080 is in use`."""
    if not (typed := parse_command_line(line)):
        return line.startswith("!") and bool(line[1:].strip())
    is_path = line.startswith("/") and os.path.exists(line.split()[0])
    return typed.name in COMMANDS or (typed.name[0].isalpha() and not is_path)


def is_reserved_name(name: str) -> bool:
    command = COMMANDS.get(_ALIASES.get(name, name))
    return command is not None and not command.is_overridable


def get_built_in_command(name: str, workspace: Path) -> Command | None:
    return (
        COMMANDS.get(_ALIASES.get(name, name)) if is_reserved_name(name) or name not in find_skills(workspace) else None
    )


def find_usable_skills(workspace: Path) -> dict[str, Skill]:
    return {name: skill for name, skill in find_skills(workspace).items() if not is_reserved_name(name)}


def list_extension_summaries(agent: Agent) -> dict[str, str]:
    """Return the summary of each skill, prompt file and known MCP prompt, by command name."""
    summaries = {name: prompt.format_summary() for name, (_, prompt) in find_prompts(agent.services.mcp).items()}
    return summaries | {name: skill.get_summary() for name, skill in find_usable_skills(agent.workspace).items()}


def list_command_summaries(agent: Agent) -> dict[str, str]:
    return {name: command.summary for name, command in COMMANDS.items()} | list_extension_summaries(agent)


def make_unknown_command_error(agent: Agent, line: str) -> UsageError:
    word = line.split()[0]
    close = find_closest_match(word[1:].lower(), list_command_summaries(agent))
    advice = f"Did you mean {word[0]}{close}?" if close else "Try :help, or begin a message with another word."
    return UsageError(f"There is no command {word}. {advice}")
