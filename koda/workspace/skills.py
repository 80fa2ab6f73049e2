"""Skills and prompt files: texts that the user sends by name."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from koda.errors import UsageError, format_error
from koda.system.files import get_config_path, read_document
from koda.text import compile_lazily, format_marker, truncate_to_line
from koda.workspace.instructions import find_symlink_problem
from koda.workspace.path_types import list_enclosing_directories

SKILL_DIRECTORIES = (".agents/skills", ".claude/skills")
PROMPT_DIRECTORIES = (".agents/commands", ".claude/commands")
SKILL_FILE = "SKILL.md"
_HEAD = compile_lazily(r"\s*---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|$)", re.DOTALL)
_VARIABLES = r"ARGUMENTS|CLAUDE_SKILL_DIR|CLAUDE_PROJECT_DIR|CLAUDE_SESSION_ID"
_VARIABLE = compile_lazily(
    rf"\$ARGUMENTS\[(?P<index>\d{{1,3}})\]|\$(?P<bare>{_VARIABLES})\b|\$\{{(?P<braced>{_VARIABLES})\}}|\{{baseDir\}}"
    r"|\$(?P<position>[1-9])(?![.,]?\d)"
)
_CODE = compile_lazily(r"(?P<block>```.*?```)|(?<![\w`])!`(?P<command>[^`\s][^`\n]*)`", re.DOTALL)


class InlineCommand(NamedTuple):
    """A !`command`, whose output replaces it."""

    command: str


class Skill(NamedTuple):
    path: Path
    root: Path | None  # of the repository that brings it; None for the user's own

    def read_file(self) -> tuple[str, str]:
        """Return the front matter and the body."""
        if self.root and (problem := find_symlink_problem(self.path, self.root)):
            raise UsageError(f"{self.path} is not read: {problem}.")
        text = read_document(self.path)
        head = _HEAD.match(text)
        return (head[1] or "", text[head.end() :].strip()) if head else ("", text.strip())

    def get_summary(self, width: int = 100) -> str:
        try:
            head, body = self.read_file()
        except (UsageError, OSError) as error:
            return format_error(error)
        return truncate_to_line(_parse_field(head, "description") or body.partition("\n")[0].lstrip("# "), width)

    def is_offered_to_model(self) -> bool:
        """Prompt files are for the user alone."""
        with suppress(UsageError, OSError):
            if self.path.name == SKILL_FILE:
                return _parse_field(self.read_file()[0], "disable-model-invocation").lower() != "true"
        return False

    def render_parts(self, arguments: str, workspace: Path, conversation_id: str) -> list[str | InlineCommand]:
        """Split the body before substituting variables, so that no argument can add a command."""
        if not (body := self.read_file()[1]):
            raise UsageError(f"{self.path} holds no text to send.")
        directory = self.path.parent.resolve()
        variables = {
            "ARGUMENTS": arguments,
            "CLAUDE_SKILL_DIR": str(directory),
            "CLAUDE_PROJECT_DIR": str(workspace),
            "CLAUDE_SESSION_ID": conversation_id,
        }
        is_prompt = self.path.name != SKILL_FILE
        parts: list[str | InlineCommand] = []
        if not is_prompt and len(os.listdir(directory)) > 1:
            shown_directory = directory.relative_to(workspace) if directory.is_relative_to(workspace) else directory
            parts.append(f"{format_marker(f'the files of this skill are in {shown_directory}')}\n")
        offset = 0
        for match in _CODE.finditer(body):
            parts.append(_substitute_variables(body[offset : match.start()], variables, is_prompt))
            parts.append(
                InlineCommand(_prefix_assignments(match["command"], variables))
                if match["command"]
                else _substitute_variables(match["block"], variables, has_positions=False)
            )
            offset = match.end()
        return [*parts, _substitute_variables(body[offset:], variables, is_prompt)]

    def render_text(self, arguments: str, workspace: Path, conversation_id: str) -> str:
        """Return the text with its inline commands left for the model to run."""
        parts = self.render_parts(arguments, workspace, conversation_id)
        return "".join(part if isinstance(part, str) else f"(run `{part.command}`)" for part in parts)


def _parse_field(head: str, key: str) -> str:
    """Use no YAML parser: real front matter has unquoted colons, which a parser would reject."""
    match = re.search(rf"^{key}:[ \t]*(?:[>|][+-]?)?(.*(?:\n[ \t]+.*)*)", head, re.MULTILINE)
    return match[1].strip().strip("\"'") if match else ""


def split_arguments(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError:  # an apostrophe
        return arguments.split()


def _substitute_variables(text: str, variables: Mapping[str, str], has_positions: bool) -> str:
    """`$1` counts only with `has_positions`, in the prose of a prompt file: elsewhere it is likely shell syntax."""
    words = split_arguments(variables["ARGUMENTS"])

    def substitute_variable(match: re.Match[str]) -> str:
        if match["index"]:
            return words[int(match["index"])] if int(match["index"]) < len(words) else ""
        if position := int(match["position"] or 0):
            return words[position - 1] if has_positions and position <= len(words) else match[0]
        return variables[match["bare"] or match["braced"] or "CLAUDE_SKILL_DIR"]

    return _VARIABLE.sub(substitute_variable, text)


def _prefix_assignments(command: str, variables: Mapping[str, str]) -> str:
    """Let the shell expand the variables in `command`, so that an argument stays text whatever the quoting."""
    command = re.sub(r"\$ARGUMENTS\[(\d{1,3})\]", lambda match: f"${{{int(match[1]) + 1}}}", command)
    command = command.replace("{baseDir}", "${CLAUDE_SKILL_DIR}")
    assignments = [
        f"{name}={shlex.quote(value)}" for name, value in variables.items() if re.search(rf"\$\{{?{name}\b", command)
    ]
    if variables["ARGUMENTS"] and re.search(r"\$\{?[1-9@*]", command):
        assignments.append(shlex.join(["set", "--", *split_arguments(variables["ARGUMENTS"])]))
    return "; ".join([*assignments, command])


def format_command_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name.lower())


def find_skills(workspace: Path) -> dict[str, Skill]:
    """Return the skills by lowercase directory or file name. The user's own win, then the nearest. No file is read."""
    directories = list_enclosing_directories(workspace)
    candidates = [Skill(path, None) for path in sorted((get_config_path().parent / "commands").glob("*.md"))]
    candidates += [Skill(path, None) for path in _find_skill_files(Path.home())]
    candidates += [Skill(path, directories[-1]) for directory in directories for path in _find_skill_files(directory)]
    skills: dict[str, Skill] = {}
    for skill in candidates:
        name = skill.path.parent.name if skill.path.name == SKILL_FILE else skill.path.stem
        skills.setdefault(format_command_name(name), skill)
    return skills


def list_user_skill_directories() -> list[Path]:
    """Return the resolved directory of each skill in the home directory. Tools may read these without approval."""
    home = Path.home().resolve()
    directories = {
        path.parent.resolve() for name in SKILL_DIRECTORIES for path in (home / name).glob(f"*/{SKILL_FILE}")
    }
    return sorted(directory for directory in directories if not home.is_relative_to(directory))


def _find_skill_files(base: Path) -> Iterator[Path]:
    for directory in SKILL_DIRECTORIES:
        yield from sorted((base / directory).glob(f"*/{SKILL_FILE}"))
    for directory in PROMPT_DIRECTORIES:
        yield from sorted((base / directory).rglob("*.md"))
