"""One conversation's view in an editor. It runs on the turn's thread, and hands each update to the event loop."""

import asyncio
import threading
import time
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp import Client, RequestError, schema

from koda.config import AgentConfig
from koda.events import (
    Event,
    Fill,
    Finished,
    OutputDelta,
    ReasoningDelta,
    StepFinished,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from koda.permissions.approvals import Decision, Permission
from koda.store.catalog import wrap_in_code_fence
from koda.system.cancellation import CancellationToken
from koda.system.futures import wait_for_any
from koda.text import printable, strip_escapes
from koda.tools.registry import ToolRegistry
from koda.ui.acp import updates
from koda.ui.lines import Level, format_event
from koda.ui.view import View

OUTPUT_INTERVAL_SECONDS = 0.3  # between two showings of a running command's output
OUTPUT_CHARACTERS = 4000


class EditorView(View):
    can_ask = False

    def __init__(self, config: AgentConfig, workspace: Path, editor: Client, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(config)
        self.session_id = ""
        self.cancellation = CancellationToken()
        self.tool_registry = ToolRegistry(())
        self._workspace = workspace
        self._editor = editor
        self._loop = loop
        self._call_id = ""  # of the call under way. koda makes its own, since servers repeat theirs
        self._streamed = ""  # of the latest reply
        self._is_new_reply = True
        self._has_text = False  # since the last call
        self._output = ""
        self._output_shown = 0.0
        self._listing: list[str] = []

    def send_update(self, update: Any) -> None:
        sending = asyncio.run_coroutine_threadsafe(self._editor.session_update(self.session_id, update), self._loop)
        try:
            sending.result()
        except (ConnectionError, CancelledError):  # the editor has disconnected
            self.cancellation.cancel()

    def print_output(self, text: str, style: str = "") -> None:
        """Buffer `text`. A command's lines are laid out for a terminal, so they are sent as one code block."""
        self._listing.append(printable(text))

    def print_notice(self, text: str, level: Level = "plain") -> None:
        if level == "detail":
            self.send_update(updates.build_thought_chunk(f"\n\n{printable(text)}\n\n"))
        else:
            self._send_paragraph(printable(text))

    def _send_paragraph(self, text: str) -> None:
        self.send_update(updates.build_message_chunk(f"\n\n{text}" if self._has_text else text))
        self._has_text = True

    def show_event(self, event: Event) -> None:
        self.track_event(event)
        match event:
            case TextDelta(text) if self._is_new_reply:
                self._send_paragraph(text)
                self._streamed = text
                self._is_new_reply = False
            case TextDelta(text):
                self.send_update(updates.build_message_chunk(text))
                self._streamed += text
            case ReasoningDelta(text):
                self.send_update(updates.build_thought_chunk(text))
            case StepFinished():
                self._is_new_reply = True
            case Fill(used, window):
                self.send_update(schema.UsageUpdate(session_update="usage_update", used=used, size=window))
            case ToolStarted(name, subject):
                self._start_call(name, subject)
            case OutputDelta(text):
                self._show_output(text)
            case ToolFinished(_, _, ok, text, _, diff):
                content = [*updates.convert_diff(diff, self._workspace), updates.build_output_content(text)]
                self._end_call("completed" if ok else "failed", content)
            case Finished():
                self.show_finished(event)
            case _ if line := format_event(event):
                self.print_notice(*line)
                self._is_new_reply = True

    def _start_call(self, name: str, subject: str) -> None:
        self._call_id = uuid.uuid4().hex
        self._output = ""
        self._has_text = False
        self.send_update(updates.build_call_start(self._call_id, name, subject, self._workspace, self.tool_registry))

    def _show_output(self, text: str) -> None:
        self._output = (self._output + text)[-OUTPUT_CHARACTERS:]
        if self._call_id and time.monotonic() - self._output_shown > OUTPUT_INTERVAL_SECONDS:
            self._output_shown = time.monotonic()
            content = [updates.build_output_content(strip_escapes(self._output))]
            self.send_update(updates.build_call_progress(self._call_id, "in_progress", content))

    def _end_call(self, status: schema.ToolCallStatus, content: list[Any]) -> None:
        if self._call_id:
            self.send_update(updates.build_call_progress(self._call_id, status, content))
        self._call_id = ""

    def show_finished(self, end: Finished) -> None:
        if end.answer.strip() not in self._streamed:
            self._send_paragraph(end.answer)
        for line in filter(None, (end.reason, end.verdict)):
            self.print_notice(line)

    def end_turn(self) -> None:
        """Flush and reset the view, however the turn ended."""
        self._end_call("failed", [updates.build_output_content("Stopped.")])
        if self._listing:
            self._send_paragraph(wrap_in_code_fence("\n".join(self._listing)))
        self._listing = []
        self._streamed = ""
        self._is_new_reply = True
        self._has_text = False

    def request_approval(self, permission: Permission) -> Decision:
        self.waiting = None
        is_outside_call = not self._call_id  # as for an attachment
        if is_outside_call:
            self._start_call(permission.action, permission.subject)
        decision = self._ask_editor(permission)
        if is_outside_call:
            self._end_call("completed" if decision.allowed else "failed", [])
        return decision

    def _ask_editor(self, permission: Permission) -> Decision:
        approval_reason = f" ({permission.concern})" if permission.concern else ""
        subject = printable(permission.subject)
        content: list[Any] = updates.convert_diff(permission.diff, self._workspace)
        call = schema.ToolCallUpdate(
            tool_call_id=self._call_id,
            title=f"{permission.action.capitalize()}{printable(approval_reason)}: {subject}",
            content=content or [updates.build_output_content(printable(permission.diff) or subject)],
        )
        options = [schema.PermissionOption(option_id="yes", name="Allow", kind="allow_once")]
        if permission.always:
            always = f"Always allow {printable(permission.always)}"
            options.append(schema.PermissionOption(option_id="always", name=always, kind="allow_always"))
        options.append(schema.PermissionOption(option_id="no", name="Reject", kind="reject_once"))
        asking = self._editor.request_permission(session_id=self.session_id, tool_call=call, options=options)
        answer = asyncio.run_coroutine_threadsafe(asking, self._loop)
        try:
            wait_for_any([answer], self.cancellation, threading.TIMEOUT_MAX)
        finally:
            answer.cancel()
        with suppress(RequestError, ConnectionError, CancelledError, ValueError):
            if not isinstance(outcome := answer.result().outcome, schema.AllowedOutcome):
                self.cancellation.cancel()
                self.cancellation.raise_if_cancelled()
            else:
                return Decision(outcome.option_id in ("yes", "always"), always=outcome.option_id == "always")
        return Decision(False, reason="the editor could not ask")
