"""The prompt: history, multi-line entry, the user's editor and the status bar."""

import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.filters import Condition, emacs_mode, has_completions, is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from koda.agent.agent import Agent
from koda.config import AgentConfig
from koda.system.cancellation import Cancelled
from koda.system.files import get_project_directory, make_private_directory
from koda.text import replace_surrogates
from koda.ui.terminal.bindings import bind_escape, build_key_bindings, get_editing_mode
from koda.ui.terminal.completion import ReplCompleter, should_open_menu
from koda.ui.terminal.keys import Controls, TypeaheadBuffer
from koda.ui.terminal.screen import Screen

ESCAPE_TIMEOUT_SECONDS = 0.05  # for the rest of an escape sequence
MENU_ROWS = 8


class RedactedHistory(FileHistory):
    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        super().__init__(path)
        self._path = path
        self._redact = redact

    def store_string(self, string: str) -> None:
        with suppress(OSError):  # the conversation's own file reports a full or read-only disk
            make_private_directory(self._path.parent)
            self._path.touch(0o600)
            super().store_string(self._redact(replace_surrogates(string)))


def read_answer(terminal: TextIO, question: str) -> str:
    """Read one line from `terminal`, ignoring earlier typeahead. Esc raises `Cancelled`, and Ctrl+D means no."""
    bindings = KeyBindings()
    bind_escape(bindings, lambda event: event.app.exit(exception=Cancelled))
    termios.tcflush(terminal, termios.TCIFLUSH)
    clear_typeahead(keyboard := create_input(terminal))
    session = PromptSession[str](input=keyboard, output=create_output(sys.stderr), key_bindings=bindings)
    session.app.ttimeoutlen = ESCAPE_TIMEOUT_SECONDS
    try:
        return session.prompt(question).strip()
    except EOFError:
        return "no"


def edit_in_place(label: str, value: str, config: AgentConfig) -> str:
    session = PromptSession[str](
        multiline=True,
        key_bindings=build_key_bindings(),
        enable_open_in_editor=True,
        editing_mode=get_editing_mode(config),
    )
    return session.prompt(label, default=value, prompt_continuation="")


class Editor:
    def __init__(self, agent: Agent, screen: Screen, on_typing: Callable[[str], None]) -> None:
        self.screen = screen
        self._on_typing = on_typing
        self._completer = ReplCompleter(agent)
        history = RedactedHistory(
            get_project_directory(agent.workspace) / "history",
            lambda text: agent.tool_context.secrets.mask_prompt(text),
        )
        controls = Controls(agent.steer, screen.stop_operation, screen.cycle_mode, screen.cycle_thinking)
        self.keys = screen.keys = TypeaheadBuffer(agent.config, controls, history, self._completer)
        bindings = build_key_bindings()
        bindings.add("c-t")(self._cycle_thinking)
        bindings.add("s-tab", filter=~has_completions)(lambda event: screen.cycle_mode())
        bind_escape(bindings, lambda event: event.current_buffer.cancel_completion(), when=emacs_mode & ~is_searching)
        self.session: PromptSession[str] = PromptSession(
            "> ",
            multiline=True,
            prompt_continuation="  ",
            key_bindings=bindings,
            history=history,
            auto_suggest=AutoSuggestFromHistory(),
            completer=self._completer,
            complete_while_typing=Condition(lambda: should_open_menu(self.session.default_buffer.document)),
            reserve_space_for_menu=MENU_ROWS,
            enable_open_in_editor=True,
            enable_suspend=True,
            tempfile_suffix=".md",
            bottom_toolbar=screen.format_status,
        )
        self.session.app.ttimeoutlen = ESCAPE_TIMEOUT_SECONDS
        self.session.default_buffer.on_text_changed += lambda buffer: on_typing(buffer.text)

    def take_queued_line(self) -> str:
        """Return and echo the next line that was submitted during a turn, or return an empty string."""
        if not self.keys.queued_lines:
            return ""
        self.screen.print_output(f"> {(line := self.keys.queued_lines.popleft())}")
        return line

    def read_line(self) -> str:
        self._completer.clear_cache()
        self.screen.show_state("ready")
        typed_ahead = self.keys.take_text()
        self._on_typing(typed_ahead)
        return self.session.prompt(default=typed_ahead, editing_mode=get_editing_mode(self.screen.config))

    def _cycle_thinking(self, event: KeyPressEvent) -> None:
        self.screen.cycle_thinking()
        if self.screen.transcript.finished:
            run_in_terminal(self.screen.print_finished)
