"""One of the editor's sessions: an agent, its view, and what a prompt does."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from acp import schema

from koda.agent.agent import Agent
from koda.errors import UsageError
from koda.events import Finished
from koda.system.cancellation import Cancelled
from koda.text import replace_surrogates
from koda.tools.mcp.prompts import find_prompts
from koda.ui.acp.requests import read_prompt
from koda.ui.acp.view import EditorView
from koda.ui.commands import COMMANDS
from koda.ui.commands.lookup import get_built_in_command, list_extension_summaries, parse_command_line
from koda.ui.commands.turns import start_turn

# The others need a terminal, or change the conversation behind the editor's back.
EDITOR_COMMANDS = (
    "compact",
    "context",
    "diff",
    "undo",
    "redo",
    "rewind",
    "retry",
    "memory",
    "model",
    "mcp",
    "skills",
    "plan",
    "review",
    "status",
    "init",
    "output",
)
MODES = {
    "plan": ("Plan", "Look and plan, but change nothing."),
    "ask": ("Ask", "Ask before each change."),
    "edits": ("Edits", "Change the project's files without asking."),
    "all": ("All", "Never ask, and do not confine commands."),
}


class EditorConversation:
    def __init__(self, agent: Agent, view: EditorView) -> None:
        self.agent = agent
        self.view = view
        view.tool_registry = agent.services.tool_registry

    def get_modes(self) -> schema.SessionModeState:
        modes = [
            schema.SessionMode(id=mode, name=name, description=description)
            for mode, (name, description) in MODES.items()
        ]
        return schema.SessionModeState(current_mode_id=self.agent.config.approve, available_modes=modes)

    def list_commands(self) -> schema.AvailableCommandsUpdate:
        extensions = list_extension_summaries(self.agent)
        offered = [
            _build_command(name, item.summary, item.usage)
            for name, item in COMMANDS.items()
            if name in EDITOR_COMMANDS and name not in extensions
        ]
        offered += [_build_command(name, replace_surrogates(text), "arguments") for name, text in extensions.items()]
        return schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=offered)

    def cancel_turn(self) -> None:
        self.view.cancellation.cancel()
        self.agent.cancel()

    def answer_prompt(self, blocks: Sequence[Any]) -> schema.StopReason:
        """Blocks until the turn has ended."""
        mode, prompt_names = self.agent.config.approve, set(find_prompts(self.agent.services.mcp))
        end = None
        try:
            with suppress(Cancelled):
                end = self._run_prompt(*read_prompt(blocks, self.agent.workspace))
        finally:
            self.view.end_turn()
        if (new_mode := self.agent.config.approve) != mode:
            self.view.send_update(
                schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id=new_mode)
            )
        if set(find_prompts(self.agent.services.mcp)) != prompt_names:  # a server has run for the first time
            self.view.send_update(self.list_commands())
        if self.view.cancellation.is_cancelled:
            return "cancelled"
        return "max_turn_requests" if end and end.step_limit_reached else "end_turn"

    def _run_prompt(self, prompt: str, attached: dict[str, bytes]) -> Finished | None:
        typed = parse_command_line(prompt)
        if typed and (command := get_built_in_command(typed.name, self.agent.workspace)):
            if typed.name not in EDITOR_COMMANDS:
                raise UsageError(f"/{typed.name} works only in koda's own terminal.")
            command.run(self.agent, self.view, typed.argument)
            return None
        turn = start_turn(self.agent, prompt, attached=attached)
        if self.view.cancellation.is_cancelled:  # before the turn existed
            self.agent.cancel()
        return self.view.watch_events(turn)


def _build_command(name: str, description: str, hint: str) -> schema.AvailableCommand:
    argument = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint)) if hint else None
    return schema.AvailableCommand(name=name, description=description, input=argument)
