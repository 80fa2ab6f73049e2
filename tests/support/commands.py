"""Runs commands as the model's tool does, with no model."""

import threading
from contextlib import contextmanager

import pytest

from koda import Agent, AgentConfig, Decision
from koda.backends.token_counting import estimate_tokens
from koda.events import Notice, OutputDelta
from koda.shell.sandbox.sandbox import find_sandbox_problem
from koda.tools.base import OutputLimit
from koda.tools.command.runner import CommandRequest, run_request
from koda.tools.command.tool import RunCommand, run_command

YES, ALWAYS = Decision(True), Decision(True, always=True)
PAUSE = "echo paused; until [ -e $SIGNALS/resume ]; do sleep 0.01; done; rm $SIGNALS/resume"


class CommandUser:
    """Gives the prepared answers in order, then no. An answer may be a function, which is called for it."""

    def __init__(self, root, has_overlay=True, has_approver=True, **settings):
        self.root = root
        self.answers = []
        self.questions = []
        self.notices = []
        self.agent = Agent(AgentConfig(**settings), root, self.answer_question if has_approver else None)
        self.config = self.agent.config
        self.context = self.agent.tool_context
        self.changes = self.context.changes
        self.changes.begin_turn()
        if problem := find_sandbox_problem() or (has_overlay and self.context.sandbox.overlay_problem):
            self.close()
            pytest.skip(problem)
        if not has_overlay:
            self.context.sandbox.overlay_problem = "it is turned off"

    def close(self):
        self.agent.close()

    def answer_question(self, permission):
        self.questions.append(permission)
        answer = self.answers.pop(0) if self.answers else Decision(False)
        return answer() if callable(answer) else answer

    def run_command(self, command, **arguments):
        self.context.approvals.begin_step()
        call = RunCommand(command=command, **arguments)
        return self._drain_events(run_command(call, self.context, OutputLimit(2000, estimate_tokens)))

    def run_request(self, command, during_pause=None, **fields):
        """`during_pause` is called when `command` reaches PAUSE."""
        (signals := self.root.parent / "signals").mkdir(exist_ok=True)

        def resume_command():
            during_pause()
            (signals / "resume").touch()

        variables = {"SIGNALS": str(signals)}
        request = CommandRequest(command, self.root, 60, environment=variables, output_directory=signals, **fields)
        return self._drain_events(run_request(request, self.context), resume_command)

    def _drain_events(self, events, on_pause=None):
        while True:
            try:
                event = next(events)
            except StopIteration as end:
                return end.value
            if isinstance(event, Notice):
                self.notices.append(event.text)
            elif isinstance(event, OutputDelta) and on_pause and "paused" in event.text:
                on_pause()


@contextmanager
def serve_in_thread(server):
    """Run a `socketserver` server for the duration of the block."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
