"""The start of every request. Any change to it costs the server's whole cache, so it is a frozen value."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from koda.backends.tool_protocols import format_tools
from koda.backends.wire import Request
from koda.config import ToolProtocol
from koda.context.allocation import allocate_tokens
from koda.context.budget import TokenCountFunction
from koda.context.truncation import count_tokens_up_to, find_max_fitting_length, take_head
from koda.messages import Message, ToolSpec
from koda.text import format_marker
from koda.workspace.instructions import INSTRUCTION_FILES, Project

BUILT_IN = (
    "You are koda, a coding agent. Use the tools to do what the user asks. Read a file before you edit it, "
    "change only what is needed, and check your work. Then answer briefly."
)
INSTRUCTIONS_SHARE = 5  # a fifth of the window at most


class PromptPart(NamedTuple):
    name: str
    text: str


@dataclass(frozen=True)
class PromptInputs:
    """Equal inputs give the same bytes."""

    system_prompt: str
    instructions: str
    project: Project
    workspace: str
    is_sandboxed: bool
    started: datetime
    facts: tuple[str, ...]
    tools: tuple[ToolSpec, ...]
    protocol: ToolProtocol
    window: int
    examples: str = ""
    test_hint: str = ""  # how to run one test file


@dataclass(frozen=True)
class Prompt:
    inputs: PromptInputs
    parts: tuple[PromptPart, ...]
    notices: tuple[str, ...]

    @property
    def preamble(self) -> str:
        """What differs between runs. It follows the system prompt and tools, which runs share in the cache."""
        facts = [f"workspace: {self.inputs.workspace}", f"time: {format_time(self.inputs.started)}"]
        if sys.platform == "darwin":
            facts.append("os: macOS (BSD sed, bash 3.2)")
        if self.inputs.is_sandboxed:
            facts.append("commands run in a sandbox: only the workspace and /tmp are writable, and network access asks")
        return format_marker("; ".join(facts))

    def build_request(self, messages: Sequence[Message]) -> Request:
        system = "\n\n".join(part.text for part in self.parts)
        return Request(system, messages, self.inputs.tools, preamble=self.preamble)

    def list_sent_parts(self) -> list[PromptPart]:
        tools = format_tools(self.inputs.tools, self.inputs.protocol)
        return [*self.parts, PromptPart("tools", tools), PromptPart("preamble", self.preamble)]


def format_time(moment: datetime) -> str:
    return moment.isoformat(" ", "minutes")


def build_prompt(inputs: PromptInputs, count: TokenCountFunction, save: Callable[[str], str]) -> Prompt:
    """Build the prompt. `save` stores a text that had to be truncated, and returns its name for `read_file`."""
    instructions, notices = _fit_instructions(inputs, count, save)
    workspace_text = f"Project type: {inputs.project.type}. Paths are relative to its root."
    if inputs.test_hint:
        workspace_text += f"\n{inputs.test_hint}"
    parts = [
        PromptPart("prompt", inputs.system_prompt.strip() or BUILT_IN),
        PromptPart("workspace", workspace_text),
        *instructions,
    ]
    if inputs.facts:
        parts.append(PromptPart("memory", "\n".join(["Remembered:", *(f"- {fact}" for fact in inputs.facts)])))
    if inputs.examples:
        parts.append(PromptPart("examples", inputs.examples))
    return Prompt(inputs, tuple(parts), (*inputs.project.notices, *notices))


def _fit_instructions(
    inputs: PromptInputs, count: TokenCountFunction, save: Callable[[str], str]
) -> tuple[list[PromptPart], list[str]]:
    unique: dict[str, PromptPart] = {}
    for name, text in (("instructions", inputs.instructions.strip()), *inputs.project.instructions):
        if text:
            unique.setdefault(" ".join(text.split()), PromptPart(name, text))
    token_budget = inputs.window // INSTRUCTIONS_SHARE
    needs = [count_tokens_up_to(part.text, token_budget, count) for part in unique.values()]
    parts, notices = [], []
    for (name, text), need, share in zip(unique.values(), needs, allocate_tokens(needs, token_budget), strict=True):
        if need > share:
            is_in_workspace = name in INSTRUCTION_FILES
            text = truncate_instructions(text, name if is_in_workspace else save(text), share, count)
            notices.append(format_too_large_notice(name))
        if name not in ("instructions", *INSTRUCTION_FILES):  # the paths that it names start from there
            text = f"From {name}:\n{text}"
        parts.append(PromptPart(name, text))
    return parts, notices


def format_too_large_notice(name: str) -> str:
    return f"{name} is too large for this window: the model gets its start and can read the rest."


def truncate_instructions(text: str, name: str, tokens: int, count: TokenCountFunction) -> str:
    def render_prefix(characters: int) -> str:
        start = take_head(text, characters)
        next_line = start.count("\n") + 1
        return f"{start}\n{format_marker(f'cut; read_file {name} offset={next_line} has the rest')}"

    return render_prefix(find_max_fitting_length(render_prefix, len(text), tokens, count))
