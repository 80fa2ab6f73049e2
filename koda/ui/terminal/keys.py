"""Keys pressed during a turn. They steer it or wait for the next prompt, and never answer a question."""

import asyncio
import select
import sys
import termios
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from prompt_toolkit.application import Application, get_app_session
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, vi_insert_mode
from prompt_toolkit.history import History
from prompt_toolkit.input import DummyInput
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, Layout, Window
from prompt_toolkit.output import DummyOutput

from koda.config import AgentConfig
from koda.ui.commands.lookup import is_command_line, parse_command_line
from koda.ui.terminal.bindings import bind_escape, build_key_bindings, get_editing_mode

QUIET_SECONDS = 0.8  # longer than the gap between the keys of someone who is typing
MAX_READS_PER_POLL = 256  # a paste takes many reads, and a closed terminal is always readable
# These only display something, so a later message need not wait for them.
_REPORT_COMMANDS = ("context", "copy", "diff", "help", "jobs", "output", "prompt", "skills", "status")


class Controls(NamedTuple):
    send: Callable[[str], None]
    stop: Callable[[], None]
    cycle_mode: Callable[[], None]
    cycle_thinking: Callable[[], None]


class TypeaheadBuffer:
    """A line editor without a display of its own: `Screen` polls it, and draws `document`."""

    def __init__(self, config: AgentConfig, controls: Controls, history: History, completer: Completer) -> None:
        self.queued_lines: deque[str] = deque()  # submitted, and to be run after the turn
        self._config = config
        self._controls = controls
        self._session = get_app_session()
        self._last_key_time = 0.0
        self._buffer = Buffer(completer, history=history, accept_handler=self._accept_line)
        self._app: Application[None] | None = None  # built for the first key

    @property
    def document(self) -> Document:
        return self._buffer.document

    @contextmanager
    def capture_keys(self) -> Iterator[None]:
        """Disable echo and line buffering. Ctrl-C still interrupts."""
        before, mode = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
        mode[3] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
        mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
        termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)
        output = self._session.output
        try:
            output.enable_bracketed_paste()
            output.flush()
            self._handle_keys(get_typeahead(self._session.input))
            yield
        finally:
            with suppress(termios.error, OSError):  # the terminal was closed
                termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
                output.disable_bracketed_paste()
                output.flush()

    def poll_keys(self) -> None:
        """Esc also starts other keys' sequences, so it counts only when a poll brings nothing more."""
        keyboard = self._session.input
        presses, is_quiet = [], True
        for _ in range(MAX_READS_PER_POLL):
            if not select.select([keyboard.fileno()], [], [], 0)[0]:
                break
            presses += keyboard.read_keys()
            is_quiet = False
        self._handle_keys(keyboard.flush_keys() if is_quiet else presses)

    def is_typing(self) -> bool:
        return time.monotonic() - self._last_key_time < QUIET_SECONDS

    def take_text(self) -> str:
        text = self._buffer.text
        self._buffer.reset()
        if self._app:
            self._app.vi_state.reset()
        return text

    def restore_messages(self, messages: Sequence[str]) -> None:
        """Put `messages` before the text that is being typed."""
        if messages:
            self._buffer.reset(Document("\n".join(filter(None, [*messages, self._buffer.text]))))

    def cancel_queued_lines(self) -> list[str]:
        """Return the queued messages to the editor. Drop the queued commands, and return those."""
        lines = list(self.queued_lines)
        self.queued_lines.clear()
        self.restore_messages([line for line in lines if not is_command_line(line)])
        return list(filter(is_command_line, lines))

    def _build_application(self) -> Application[None]:
        bindings = build_key_bindings()
        bindings.add("c-t")(lambda event: self._controls.cycle_thinking())
        bindings.add("s-tab")(lambda event: self._controls.cycle_mode())
        has_text = Condition(lambda: bool(self._buffer.text))
        bind_escape(bindings, lambda event: self._controls.stop(), when=~(vi_insert_mode & has_text))
        layout = Layout(Window(BufferControl(self._buffer)))
        return Application(layout, key_bindings=bindings, input=DummyInput(), output=DummyOutput())

    def _handle_keys(self, presses: Sequence[KeyPress]) -> None:
        if presses := [press for press in presses if press.key != Keys.CPRResponse]:
            previous_text = self._buffer.text
            asyncio.run(self._process_keys(presses))
            if self._buffer.text != previous_text or presses[-1].key in (Keys.Enter, Keys.ControlJ):
                self._last_key_time = time.monotonic()

    async def _process_keys(self, presses: list[KeyPress]) -> None:
        """Some of prompt_toolkit's handlers start tasks, so they need an event loop."""
        app = self._app = self._app or self._build_application()
        app.editing_mode = get_editing_mode(self._config)
        with set_app(app):
            self._buffer.load_history_if_not_yet_loaded()
            await asyncio.sleep(0)
            app.key_processor.feed_multiple(presses)
            app.key_processor.process_keys()
            if self._config.vi_keys and presses[-1].key == Keys.Escape:  # it may be waiting for Alt+Enter's Enter
                app.key_processor.feed(KeyPress(Keys.Ignore))
                app.key_processor.process_keys()

    def _accept_line(self, buffer: Buffer) -> bool:
        if line := buffer.text.strip():
            if is_command_line(line) or not all(map(_is_report_command, self.queued_lines)):
                self.queued_lines.append(line)
            else:
                self._controls.send(line)
        if self._app:
            self._app.vi_state.reset()
        return False


def _is_report_command(line: str) -> bool:
    command = parse_command_line(line)
    return command is not None and command.name in _REPORT_COMMANDS
