"""Turns events into rows for the scrollback, and into the live rows below them."""

import time
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.text import Text

from koda.config import AgentConfig
from koda.events import (
    CallDelta,
    Event,
    Finished,
    OutputDelta,
    ReasoningDelta,
    StepFinished,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Waiting,
)
from koda.text import format_count, printable, strip_escapes, truncate_to_line
from koda.ui.lines import LAST_LINES, Level, format_event, format_turn_statistics, list_detail_lines
from koda.ui.terminal.call_preview import CallPreview
from koda.ui.terminal.diffs import render_diff

if TYPE_CHECKING:
    from koda.ui.terminal.markdown import MarkdownStream

DIFF_LINES = 40
LIVE_CHARACTERS = 4000  # of a running command's output: more than its last lines can show
LEVEL_STYLES = {"plain": "", "detail": "dim", "info": "cyan", "warning": "yellow", "error": "red", "heading": "bold"}
_CHECK_STYLES = {"passed": "green", "failed": "red", "none": "yellow"}


def make_styled_text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


class Transcript:
    def __init__(self, console: Console, config: AgentConfig, shows_answers: bool) -> None:
        self.console = console
        self.config = config
        self.shows_answers = shows_answers
        self.finished: list[RenderableType] = []  # waiting to be printed
        self.approved_diff = ""
        self._markdown: MarkdownStream | None = None
        self._buffered_rows: list[RenderableType] = []
        self._call = CallPreview()
        self._written = ""  # the text of the latest reply
        self._printed = ""  # that of the latest one that went to the scrollback
        self._folded: list[RenderableType] = []  # that text, if it led to a call and was not printed
        self._output = ""  # the end of what the running command has printed
        self._reasoning: list[str] = []  # the latest, in lines; the last is open
        self._reasoning_shown = 0
        self._activity = self._detail = ""
        self._started = time.monotonic()
        self._chunk_count = 0

    def add_event(self, event: Event) -> None:
        match event:
            case ReasoningDelta(text):
                if self._activity != "Thinking":
                    self._reasoning = [""]
                    self._reasoning_shown = 0
                self._set_activity("Thinking", text)
                self._reasoning[-1:] = (self._reasoning[-1] + text).split("\n")
                self.expand_reasoning()
            case TextDelta(text):
                self._set_activity("Writing")
                self._write_text(text)
            case CallDelta(text):
                self._set_activity("Writing a call")
                self._call.feed_text(text)
            case OutputDelta(text):
                self._output = (self._output + text)[-LIVE_CHARACTERS:]
            case ToolStarted(name, subject):
                self.end_step()
                if self.config.thinking != "off" and not self.shows_answers and name != "check":
                    self.flush_before_question()
                self._set_activity("Running", subject if name == "run_command" else f"{name} {subject}")
            case ToolFinished() | StepFinished():
                self.end_step()
            case Waiting():
                self.end_step()
                self._folded = []
                self._written = ""
            case Finished(answer=answer, reason=reason):
                self._finish_answer(answer)
                if reason:
                    self.finished.append(make_styled_text(reason, "red"))
                if event.verdict:
                    self.finished.append(make_styled_text(event.verdict, _CHECK_STYLES[event.checks]))
                self.finished.append(make_styled_text(format_turn_statistics(event), "dim"))
        if line := format_event(event, 1000 if self.config.thinking == "verbose" else self.console.width):
            self.finished.append(self._render_line(*line, is_tool_result=isinstance(event, ToolFinished)))
        if isinstance(event, ToolFinished):
            self._add_result_detail(event)

    def _finish_answer(self, answer: str) -> None:
        """Print the part of `answer` that is not on the screen yet. koda may have extended it, or run checks since."""
        shown = self._written.strip() if self._markdown else self._printed
        if rest := answer.removeprefix(shown):
            self._write_text(rest)
        self.end_step(keep=bool(answer))
        self._printed = self._written = ""

    def _render_line(self, line: str, level: Level, is_tool_result: bool) -> Text:
        text = make_styled_text(line, LEVEL_STYLES[level])
        if is_tool_result and level == "info" and self.config.thinking != "verbose":  # warnings and errors may wrap
            text.truncate(self.console.width, overflow="ellipsis")
        return text

    def _add_result_detail(self, result: ToolFinished) -> None:
        verbose = self.config.thinking == "verbose"
        if result.diff and result.diff != self.approved_diff and self.config.thinking != "off":
            rows = render_diff(result.diff)
            if not verbose and (more := len(rows) - DIFF_LINES) > 1:
                rows[DIFF_LINES:] = [Text(f"… {format_count(more, 'more line')}; :diff shows all", "dim")]
            self.finished += rows
        elif verbose:
            self.finished.append(make_styled_text(result.text, "dim"))
        else:
            rows = [make_styled_text(line, "dim") for line in list_detail_lines(result)]
            if result.ok and result.name == "run_command":
                rows = [] if self.config.thinking == "off" else rows
                for row in rows:
                    row.truncate(self.console.width, overflow="ellipsis")
            self.finished += rows

    def _set_activity(self, activity: str, detail: str = "") -> None:
        if activity != self._activity:
            if self._activity == "Thinking":
                if self._reasoning[-1]:
                    self._reasoning.append("")
                self.expand_reasoning()
            self._activity = activity
            self._detail = ""
            self._started = time.monotonic()
            self._chunk_count = 0
        self._chunk_count += 1
        self._detail = (self._detail + detail)[-400:]

    def expand_reasoning(self) -> None:
        if self.config.thinking == "verbose":
            self.finished += (
                make_styled_text(line, "dim italic") for line in self._reasoning[self._reasoning_shown : -1]
            )
            self._reasoning_shown = max(len(self._reasoning) - 1, 0)

    def _write_text(self, text: str) -> None:
        if not self.shows_answers:
            self._written += text
            return
        if not self._markdown:
            from koda.ui.terminal.markdown import MarkdownStream

            self._markdown = MarkdownStream(self.console)
            text = text.lstrip("\n")
        self._written += text
        self._buffered_rows += self._markdown.feed_text(text)
        if self.config.thinking != "off":
            self.finished += self._buffered_rows
            self._buffered_rows = []

    def end_step(self, keep: bool = False) -> None:
        self._set_activity("")
        if self._markdown and (keep or self.config.thinking != "off"):
            self.finished += self._buffered_rows + self._markdown.close()
            self._printed = self._written.strip()
        elif self._markdown:
            self._folded = self._buffered_rows + self._markdown.close()
        self._markdown = None
        self._buffered_rows = []
        self._call = CallPreview()
        self._output = ""

    def flush_before_question(self) -> None:
        """Print the text that the model wrote before a call, which the user needs in order to judge the call."""
        if not self.shows_answers and self._written.strip():
            self._folded = [make_styled_text(self._written.strip())]
        self.finished += self._folded
        self._folded = []
        self._written = ""

    def render_pending(self) -> list[RenderableType]:
        if self._activity == "Thinking" and self.config.thinking == "verbose" and self._reasoning[-1]:
            return [make_styled_text(self._reasoning[-1][-4 * self.console.width :], "dim italic")]
        if self._markdown and self.config.thinking != "off":
            return self._markdown.render_pending()
        return self._render_live_output() if self.config.thinking != "off" else []

    def _render_live_output(self) -> list[RenderableType]:
        lines = (line.rstrip("\r").rpartition("\r")[2] for line in strip_escapes(self._output).split("\n"))
        shown = [line for line in lines if line.strip()][-LAST_LINES:]
        return [Text(f"  {printable(line)}", "dim", no_wrap=True, overflow="ellipsis") for line in shown]

    def format_activity(self, width: int) -> str:
        elapsed = time.monotonic() - self._started
        if self._activity in ("", "Running"):
            return f"{self._activity or 'Working'} {elapsed:.0f} s {truncate_to_line(self._detail, 200)}"
        line = self._call.format_activity() if self._activity == "Writing a call" else self._activity
        line += f" · {(self._chunk_count - 1) / elapsed:.0f} tokens/s" if elapsed > 0.5 else ""
        available_width = width - len(line) - 3
        shows_detail = self.config.thinking == "normal" and self._detail and available_width > 10
        return f"{line} · {' '.join(self._detail.split())[-available_width:]}" if shows_detail else line
