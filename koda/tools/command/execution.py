"""Starts one command and streams its output. Approval, confinement and undo are the callers' concern."""

import time
from codecs import getincrementaldecoder
from collections.abc import Callable

from koda.backends.servers.hosted import copy_environment_without_keys
from koda.errors import ToolError
from koda.events import Events, OutputDelta
from koda.messages import MAX_OUTPUT_BYTES, MAX_OUTPUT_LINES, CommandResult
from koda.shell.process import Confine, Shell
from koda.shell.results import build_command_result, render_terminal_output
from koda.testing.environment import build_command_variables
from koda.tools.command.job_control import wait_for_first_output
from koda.tools.command.request import INTERRUPTED, CommandOutcome, CommandRequest
from koda.tools.context import ToolContext

POLL_SECONDS = 0.005


def build_environment(request: CommandRequest, context: ToolContext, activates_project: bool = True) -> dict[str, str]:
    environment = copy_environment_without_keys()
    if activates_project:
        environment = build_command_variables(context.workspace.root, request.directory, request.command, environment)
    return environment | dict(request.environment)


def execute_command(
    request: CommandRequest,
    context: ToolContext,
    outcome: CommandOutcome,
    environment: dict[str, str],
    confine: Confine | None = None,
    poll: Callable[[], None] = lambda: None,
) -> Events[None]:
    """`poll` is called regularly while the command runs. The time that it takes counts toward no timeout."""
    try:
        shell = Shell(request.command, request.directory, environment, confine, request.is_job)
    except OSError as error:
        raise ToolError(f"The command could not be started: {error.strerror}.") from error
    if not confine:
        context.secrets.request_rescan()
    if request.is_job:
        yield from _start_job(request, shell, context, outcome, confine is not None, poll)
        return
    with shell:
        yield from _stream_output(request, shell, context, outcome, poll)


def _stream_output(
    request: CommandRequest, shell: Shell, context: ToolContext, outcome: CommandOutcome, poll: Callable[[], None]
) -> Events[None]:
    output = bytearray()
    lines = 0
    last_output_time = time.monotonic()
    deadline = last_output_time + request.seconds
    decoder = getincrementaldecoder("utf-8")("replace")
    result = None
    try:
        while not result:
            context.cancellation.raise_if_cancelled()
            block, exit = shell.read_output(POLL_SECONDS)
            output += block
            lines += block.count(b"\n")
            if block:
                yield OutputDelta(decoder.decode(block))
                last_output_time = time.monotonic()
            poll_start = time.monotonic()
            poll()
            paused_seconds = time.monotonic() - poll_start
            deadline, last_output_time = deadline + paused_seconds, last_output_time + paused_seconds
            if exit:
                result = build_command_result(request.command, exit)
                if exit.leaves_processes:
                    outcome.annotations.append("what it left running was ended; background=true keeps a command alive")
            elif len(output) > MAX_OUTPUT_BYTES or lines > MAX_OUTPUT_LINES:
                result = CommandResult("output_limit")
            elif time.monotonic() > deadline:
                result = CommandResult("timeout", timeout_seconds=request.seconds)
            elif 0 < request.quiet_seconds < time.monotonic() - last_output_time:
                result = CommandResult("idle_timeout", timeout_seconds=request.quiet_seconds)
    except KeyboardInterrupt:
        result = INTERRUPTED
    outcome.result = result
    outcome.output = render_terminal_output(bytes(output))


def _start_job(
    request: CommandRequest,
    shell: Shell,
    context: ToolContext,
    outcome: CommandOutcome,
    is_confined: bool,
    poll: Callable[[], None],
) -> Events[None]:
    job = context.jobs.add_job(request.command, shell, is_confined)
    try:
        outcome.output, is_running = yield from wait_for_first_output(job, context, poll)
    except KeyboardInterrupt:
        job.stop_process()
        job.is_exit_reported = True
        return
    if is_running:
        outcome.job, outcome.result = job, CommandResult("running", job_number=job.number)
    else:
        outcome.result = CommandResult("exited", job.exit.code) if job.exit else CommandResult("stopped")
    job.is_exit_reported = not is_running
