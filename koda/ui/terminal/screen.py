"""A terminal: normal scrollback, with a live line and the status bar below it while koda works."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock
from typing import TYPE_CHECKING, get_args

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from koda.agent.agent import Agent
from koda.config import AgentConfig, Thinking
from koda.events import Event, Events, Fill, Finished, T, drain, watch_events
from koda.system.cancellation import Cancelled
from koda.text import format_count, printable, truncate_to_line
from koda.ui.lines import Level, format_activity, format_duration
from koda.ui.terminal import desktop
from koda.ui.terminal.diffs import render_diff
from koda.ui.terminal.status import format_status_bar, get_next_in_cycle
from koda.ui.terminal.transcript import LEVEL_STYLES, Transcript, make_styled_text
from koda.ui.view import View, repeat_in_background, write_line

if TYPE_CHECKING:
    from koda.ui.terminal.keys import TypeaheadBuffer

FRAME_SECONDS = 0.08
LONG_OPERATION_SECONDS = 10  # after this long, the user has probably turned to something else
TYPED_ROWS = 5
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Screen(View):
    is_interactive = True

    def __init__(self, config: AgentConfig) -> None:
        super().__init__(config)
        self.console = Console(stderr=not sys.stdout.isatty(), markup=False, emoji=False, highlight=False)
        self.transcript = Transcript(self.console, config, shows_answers=sys.stdout.isatty())
        self.fill: Fill | None = None
        self.keys: TypeaheadBuffer | None = None  # only the REPL has a next prompt to keep them for
        self._live: Live | None = None
        self._drawing = ExitStack()
        self._lock = RLock()
        self._agent: Agent | None = None
        self._is_watching = False
        self._operation_start_time = 0.0
        self._outcome = ""  # of the current operation, if it is a turn
        self._is_stopped_by_user = False
        self._owns_title = False

    def attach_agent(self, agent: Agent) -> None:
        super().attach_agent(agent)
        self._agent = agent
        self.transcript.config = agent.config

    @property
    def width(self) -> int:
        return self.console.width

    def print_output(self, text: str, style: str = "") -> None:
        self.console.print(make_styled_text(text, style))

    def print_notice(self, text: str, level: Level = "plain") -> None:
        self.print_output(text, LEVEL_STYLES[level])

    def print_diff(self, text: str, as_notice: bool = False) -> None:
        self.transcript.approved_diff = text if as_notice else ""
        if as_notice:  # a question follows, and its subject must stay on the screen
            self.console.print(Group(*render_diff(text)))
        else:
            self._page_rows(render_diff(text))

    def page_output(self, text: str) -> None:
        self._page_rows([make_styled_text(text)])

    def _page_rows(self, rows: Sequence[Text]) -> None:
        with self.console.capture() as capture:
            self.console.print(*rows, sep="\n", soft_wrap=True)
        text = capture.get()
        pager = desktop.get_pager_command() if text.count("\n") >= self.console.height else ""
        if not (pager and desktop.run_pager(pager, text)):
            self._write_raw(text)

    def copy_text(self, text: str) -> None:
        text = printable(text)  # it may be pasted into a shell
        if desktop.copy_with_program(text):
            self.print_output(f"Copied {format_count(len(text), 'character')}.", "dim")
        else:
            self._write_raw(desktop.format_clipboard_request(text))
            self.print_output(f"Sent {format_count(len(text), 'character')} to the terminal's clipboard.", "dim")

    def _write_raw(self, text: str) -> None:
        with self._lock, suppress(OSError):  # the next ordinary output reports a closed terminal
            self.console.file.write(text)
            self.console.file.flush()

    @contextmanager
    def manage_title(self) -> Iterator[None]:
        """Let `show_state` set the window title, and restore the title afterwards."""
        self._write_raw(desktop.SAVE_TITLE)
        self._owns_title = True
        try:
            yield
        finally:
            self._owns_title = False
            self._write_raw(desktop.format_title("") + desktop.RESTORE_TITLE)

    def show_state(self, state: str, notifies: bool = False) -> None:
        text = f"{state} · {self._agent.workspace.name}" if self._agent else state
        if self._owns_title:
            self._write_raw(desktop.format_title(f"koda: {text}"))
        if notifies and self.config.notify:
            self._write_raw(desktop.format_notification(text))

    def stop_operation(self) -> None:
        self._is_stopped_by_user = True
        if self._agent:
            self._agent.services.operations.skip_or_cancel()

    def prefill_prompt(self, text: str) -> None:
        if self.keys:
            self.keys.restore_messages([text])

    def format_status(self) -> str:
        return format_status_bar(self.model_name(), self.fill, self.config, self.console.width)

    def cycle_thinking(self) -> None:
        self._change_setting("thinking", get_next_in_cycle(self.config.thinking, get_args(Thinking)))
        self.transcript.expand_reasoning()

    def cycle_mode(self) -> None:
        """`all` is left out: it takes a typed command, not one accidental key press."""
        self._change_setting("approve", get_next_in_cycle(self.config.approve, ("ask", "edits", "plan")))

    def _change_setting(self, key: str, value: str) -> None:
        if self._agent:
            drain(self._agent.configure({key: value}))

    def watch_events(self, events: Events[T]) -> T:
        self._operation_start_time, self._outcome, self._is_stopped_by_user = time.monotonic(), "", False
        try:
            self._is_watching = True
            self._start_drawing()
            return watch_events(events, self.show_event)
        except BaseException as error:
            self._outcome = "failed"
            self._is_stopped_by_user |= not isinstance(error, Exception)
            raise
        finally:
            with self._lock:
                self.waiting = None
                self.transcript.end_step(keep=True)
            self._drawing.close()
            self._is_watching = False
            self._end_operation()

    def _end_operation(self) -> None:
        is_complete = self._outcome in ("", "answered")
        if self.keys and self._agent:
            self.keys.queued_lines.extendleft(reversed(self._agent.inbox))  # no step took these
            self._agent.inbox.clear()
            for command in () if is_complete else self.keys.cancel_queued_lines():
                self.print_notice(f"Not run: {truncate_to_line(command, 200)}. It is in the history.", "warning")
        is_long = time.monotonic() - self._operation_start_time >= LONG_OPERATION_SECONDS
        if is_long and (is_complete or not self._is_stopped_by_user):
            self.show_state("done" if is_complete else self._outcome, notifies=True)

    @contextmanager
    def pause_display(self) -> Iterator[None]:
        if not self._is_watching:
            self.show_state("waiting for your answer")
            yield
            return
        time.sleep(2 * FRAME_SECONDS)  # so that keys in transit are buffered too
        while self.keys and self.keys.is_typing():
            time.sleep(FRAME_SECONDS)
        with self._lock:
            self.transcript.flush_before_question()
        self._drawing.close()
        self.show_state("waiting for your answer", notifies=True)
        try:
            yield
        except KeyboardInterrupt as interrupt:
            self._is_stopped_by_user = True
            if isinstance(interrupt, Cancelled) and self._agent:  # Esc: the turn ends as it does outside a question
                self._agent.cancel()
            raise
        finally:
            self._start_drawing()  # a stopped turn still has its end to show

    def show_event(self, event: Event) -> None:
        with self._lock:
            self.track_event(event)
            self.fill = event if isinstance(event, Fill) else self.fill
            self._outcome = event.outcome if isinstance(event, Finished) else self._outcome
            self.transcript.add_event(event)
        if isinstance(event, Finished) and event.answer and not self.transcript.shows_answers:
            self._drawing.close()
            write_line(sys.stdout, event.answer)

    def print_finished(self) -> None:
        rows, self.transcript.finished = self.transcript.finished, []
        if rows:
            self.console.print(Group(*rows))

    def _start_drawing(self) -> None:
        self._drawing.callback(self.print_finished)
        self.show_state("working")
        if self.keys:
            self._drawing.enter_context(self.keys.capture_keys())
        self._live = Live(console=self.console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._drawing.enter_context(self._live)
        self._drawing.callback(self._live.update, Group())
        self._drawing.enter_context(repeat_in_background(FRAME_SECONDS, self._draw_frame))

    def _draw_frame(self) -> None:
        assert self._live
        with self._lock:
            if self.keys:
                self.keys.poll_keys()
            rows = [self._render_activity(), *self._render_queued_input(), *self._render_typed_text()]
            rows.append(_render_single_row(self.format_status(), "reverse"))
            self._live.update(Group(*self.transcript.render_pending(), *rows), refresh=not self.transcript.finished)
            self.print_finished()

    def _render_activity(self) -> Text:
        now, waiting = time.monotonic(), self.waiting
        elapsed = format_duration(now - self._operation_start_time, decimals=0)
        hint = f"  {elapsed} · {'Esc' if self.keys else 'Ctrl+C'} stops"
        width = max(self.console.width - len(hint) - 1, 1)
        activity = (
            format_activity(waiting, now - self.waiting_since)
            if waiting
            else self.transcript.format_activity(width - 2)
        )
        row = _render_single_row(f"{SPINNER[int(now * 10) % len(SPINNER)]} {activity}", "dim")
        row.truncate(width, overflow="ellipsis", pad=True)
        return row + hint

    def _render_queued_input(self) -> list[Text]:
        entries = [("For the next step", text) for text in list(self._agent.inbox if self._agent else ())]
        entries += [("After this turn", text) for text in (self.keys.queued_lines if self.keys else ())]
        return [
            _render_single_row(f"{label}: {truncate_to_line(text, 200)}", "dim")
            for label, text in entries[-TYPED_ROWS:]
        ]

    def _render_typed_text(self) -> list[Text]:
        """Return the lines around the cursor, which is drawn since the terminal's own is hidden."""
        if not (self.keys and (document := self.keys.document).text):
            return []
        width = self.console.width
        first_row = max(document.cursor_position_row - TYPED_ROWS + 1, 0)
        rows = []
        for index, line in enumerate(document.lines[first_row : first_row + TYPED_ROWS], first_row):
            prefix = "  " if index else "> "
            if index == document.cursor_position_row:
                column = document.cursor_position_col
                before, after = line[max(column - 2 * width, 0) : column], line[column + 1 : column + width]
                cursor = printable(line[column : column + 1] or " ")
                rows.append(Text.assemble(prefix, printable(before), (cursor, "reverse"), printable(after)))
            else:
                rows.append(_render_single_row(prefix + line[:width]))
        return rows


def _render_single_row(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")
