"""A scripted model that knows only what its prompt shows, and speaks each agent's own tools."""

import json
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MAX_STEPS = 300
STEP_REPLY_TOKENS = 96  # tokens that a reply needs
SUMMARY_REPLY_TOKENS = 320


@dataclass(frozen=True)
class Read:
    path: Path
    first: int | None = None  # 1-based
    count: int | None = None


@dataclass(frozen=True)
class Edit:
    path: Path
    old: str
    new: str


@dataclass(frozen=True)
class Shell:
    command: str


@dataclass(frozen=True)
class Answer:
    text: str
    is_last: bool = False  # it ends the job


@dataclass(frozen=True)
class Look:
    """Inspect the prompt of the current step."""


Action = Read | Edit | Shell | Answer | Look
Script = Generator[Action, str, None]  # yields an action, receives the next prompt


class MissingContentError(Exception):
    """The agent would not show something that the work needs."""


SPELLINGS = {
    Read: ("read_file", "read"),
    Edit: ("edit_file", "edit", "string_replace", "diff_edit"),
    Shell: ("run_command", "bash", "execute_bash", "run_shell_command"),
}


def convert_to_call(action: Action, tools: list[Json]) -> tuple[str, Json]:
    schemas = {t["function"]["name"]: t["function"]["parameters"] for t in tools}
    name = next(n for n in SPELLINGS[type(action)] if n in schemas)
    if isinstance(action, Shell):
        return name, {"command": action.command}
    fields = schemas[name]["properties"]

    def find_field(stem: str) -> str:
        return next(f for f in fields if stem in f.lower())

    path = find_field("path")
    arguments: Json = {path: action.path.name if path == "path" else str(action.path)}
    if isinstance(action, Edit):
        if "edits" in fields:
            return name, arguments | {"edits": [{"oldText": action.old, "newText": action.new}]}
        if "diff" in fields:
            block = f"<<<<<<< SEARCH\n{action.old}\n=======\n{action.new}\n>>>>>>> REPLACE"
            return name, arguments | {"diff": block}
        return name, arguments | {find_field("old"): action.old, find_field("new"): action.new}
    if action.first and "start_line" in fields:
        arguments["start_line"] = action.first
        if action.count:
            arguments["end_line"] = action.first + action.count - 1
    elif action.first:
        arguments["offset"] = action.first
        if action.count:
            arguments["limit"] = action.count
    return name, arguments


def get_message_text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def get_last_message(request: Json) -> str:
    return get_message_text(request["messages"][-1])


class Model:
    """Plays `script`. `rule` is the sentence of the request that must stay in every prompt."""

    def __init__(self, script: Callable[[], Script], rule: str, forgetful: bool = False) -> None:
        self.script = script()
        self.rule = rule
        self.forgetful = forgetful
        self.steps = self.summaries = self.steps_without_job = 0
        self.outcome = "stopped"
        self.just_read = False

    @staticmethod
    def is_step(request: Json) -> bool:
        """A request without tools, or with `tool_choice: none`, asks for a summary, notes or a title."""
        return bool(request.get("tools")) and request.get("tool_choice") != "none"

    def get_reply_tokens(self, request: Json, prompt: str) -> int:
        return STEP_REPLY_TOKENS if self.is_step(request) else SUMMARY_REPLY_TOKENS

    def build_reply(self, request: Json, prompt: str) -> Json:
        self.just_read = False
        if not self.is_step(request):
            title = "title" in prompt[:400].lower()
            return {"role": "assistant", "content": "Chores" if title else self.write_prose(request, prompt)}
        action = self.choose_next_action(prompt)
        if action is None or isinstance(action, Answer):
            return {"role": "assistant", "content": action.text if action else "That is all."}
        self.just_read = isinstance(action, Read)
        name, arguments = convert_to_call(action, request["tools"])
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call{self.steps:05}", "type": "function", "function": function}
        return {"role": "assistant", "content": self.write_commentary(prompt), "tool_calls": [call]}

    def write_commentary(self, prompt: str) -> str:
        """Return the text that precedes a call."""
        return ""

    def choose_next_action(self, prompt: str) -> Action | None:
        if self.outcome != "stopped":
            return None
        self.steps += 1
        self.steps_without_job += self.rule not in prompt
        try:
            if self.steps > MAX_STEPS:
                raise MissingContentError("too many steps")
            action = next(self.script) if self.steps == 1 else self.script.send(prompt)
            if isinstance(action, Look):
                action = self.script.send(prompt)
            if isinstance(action, Answer) and action.is_last:
                self.outcome = "done"
            return action
        except StopIteration:
            self.outcome = "done"
        except MissingContentError as error:
            self.outcome = f"starved: {error}"
        return None

    def write_prose(self, request: Json, prompt: str) -> str:
        """A summary of about 300 tokens. It repeats the rule only if it was shown it, and is not forgetful."""
        self.summaries += 1
        rule = self.rule if self.rule in prompt and not self.forgetful else "Carry on."
        progress = "".join(
            f"- Step {self.steps - n}: read a module, made its change and ran the check, which passed.\n"
            for n in range(12)
        )
        return f"## Goal\nFinish the chores. {rule}\n## Progress\n{progress}## Next steps\nTake the next module."
