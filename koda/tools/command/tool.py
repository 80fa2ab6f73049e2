"""`run_command`. A command always comes back."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from koda.errors import ToolError
from koda.events import Events
from koda.messages import ResultMetadata
from koda.permissions.approvals import NoApproverError
from koda.redaction.redactor import PLACEHOLDER
from koda.shell.parsing import ends_with_ampersand
from koda.text import format_marker
from koda.tools.base import Aliases, Arguments, OutputLimit, Result, Tool
from koda.tools.context import ToolContext
from koda.tools.output.folding import fit_output, shorten_locations

if TYPE_CHECKING:
    from koda.tools.command.runner import CommandOutcome

MAX_TIMEOUT_SECONDS = 3600  # seconds; the setting command_timeout may allow more


def _join_command(command: object) -> object:
    return shlex.join(map(str, command)) if isinstance(command, list) else command


class RunCommand(Arguments):
    command: Annotated[str, BeforeValidator(_join_command), Aliases("cmd script")]
    background: Annotated[bool, Aliases("run_in_background is_background")] = False
    timeout: Annotated[SkipJsonSchema[float], Field(ge=0), Aliases("timeout_s timeout_seconds")] = 0
    timeout_ms: Annotated[SkipJsonSchema[float], Field(ge=0)] = 0
    quiet_seconds: Annotated[SkipJsonSchema[float], Field(ge=0)] = 0
    cwd: Annotated[SkipJsonSchema[str], Aliases("workdir working_directory directory dir")] = ""
    outside: Annotated[SkipJsonSchema[bool], Aliases("dangerously_disable_sandbox with_escalated_permissions")] = False
    secrets: SkipJsonSchema[bool] = False
    writable: SkipJsonSchema[bool] = False


def run_command(arguments: RunCommand, context: ToolContext, output_limit: OutputLimit) -> Events[Result]:
    from koda.shell.jobs import MAX_JOBS
    from koda.tools.command import job_control, runner

    command = arguments.command
    if not command.strip() or "\0" in command:
        raise ToolError("command must be a shell command.")
    if hidden := context.secrets.masked.intersection(PLACEHOLDER.findall(command)):
        raise ToolError(f"Not run: {min(hidden)} stands for a secret only in edit_file and write_file.")
    requested_timeout = arguments.timeout or arguments.timeout_ms / 1000 or context.config.command_timeout
    seconds = min(requested_timeout, max(MAX_TIMEOUT_SECONDS, context.config.command_timeout))
    if job_control.is_control(command, context):
        return _run_job_control(command, seconds, context, output_limit)
    is_job = arguments.background or ends_with_ampersand(command)
    if is_job and len(context.jobs.list_running()) >= MAX_JOBS:
        raise ToolError(f"{MAX_JOBS} jobs are running already. `jobs` lists them, and `kill %N` stops one.")
    directory = _resolve_working_directory(arguments.cwd, context)
    request = runner.CommandRequest(command, directory, seconds, is_job, arguments.outside, arguments.quiet_seconds)
    request = request._replace(needs_secrets=arguments.secrets, needs_writes=arguments.writable)
    outcome = yield from runner.run_request(request, context)
    if seconds < requested_timeout and outcome.result.is_timeout:
        outcome.annotations.append(f"timeout is in seconds, and at most {seconds:g}")
    outcome.annotations += job_control.collect_job_notices(
        context, outcome.job, outcome.ok and "no such job" not in outcome.output
    )
    return build_result(command, outcome, context, output_limit)


def _run_job_control(command: str, seconds: float, context: ToolContext, output_limit: OutputLimit) -> Result:
    from koda.tools.command.connections import attend_connections
    from koda.tools.command.job_control import run_control_command
    from koda.tools.command.request import CommandOutcome

    outcome = CommandOutcome()
    with attend_connections(context, outcome, may_ask=True) as answer_requests:
        text, is_running = run_control_command(command, seconds, context, answer_requests)
    text, saved = _mask_and_fit(text, context, output_limit)
    metadata = ResultMetadata("other", command, status="job_running" if is_running else None, saved=saved)
    return _add_refusal(Result("\n".join([text, *map(format_marker, outcome.annotations)]), metadata), outcome)


def _add_refusal(result: Result, outcome: "CommandOutcome") -> Result:
    if not (refusal := outcome.refusal):
        return result
    result = result._replace(text=f"{result.text}\n{refusal}")
    if isinstance(refusal, NoApproverError):
        return result._replace(metadata=result.metadata._replace(ok=False), error=refusal)
    return result._replace(metadata=result.metadata._replace(declined=True, reason=refusal.reason))


def run_approved(command: str, context: ToolContext, output_limit: OutputLimit) -> Events[Result]:
    """Run the user's own `command`, which is not confined and not covered by :undo."""
    from koda.tools.command.execution import build_environment, execute_command
    from koda.tools.command.request import CommandOutcome, CommandRequest

    outcome = CommandOutcome()
    request = CommandRequest(
        command, context.workspace.root, context.config.command_timeout, ends_with_ampersand(command)
    )
    yield from execute_command(request, context, outcome, build_environment(request, context))
    return build_result(command, outcome, context, output_limit)


def build_user_result(
    command: str, output: bytes, exit_code: int, context: ToolContext, output_limit: OutputLimit
) -> Result:
    """Build the result of the user's own `command`, which the user interface has run."""
    from koda.shell.process import Exit
    from koda.shell.results import build_command_result, render_terminal_output
    from koda.tools.command.request import CommandOutcome

    context.secrets.request_rescan()
    outcome = CommandOutcome(render_terminal_output(output), build_command_result(command, Exit(exit_code)))
    return build_result(command, outcome, context, output_limit)


def _resolve_working_directory(raw_path: str, context: ToolContext) -> Path:
    directory = context.workspace.resolve_path(raw_path or ".")
    if not directory.is_relative_to(context.workspace.root):
        raise ToolError("cwd must be inside the workspace. To work elsewhere, begin the command with cd.")
    if not directory.is_dir():
        raise ToolError(f"There is no folder {raw_path or directory}.")
    return directory


def _mask_and_fit(text: str, context: ToolContext, output_limit: OutputLimit) -> tuple[str, str]:
    """Mask `text` before fitting it, since truncation could leave a secret that no longer matches its pattern."""
    text = shorten_locations(context.secrets.mask_text(text), context.workspace.root)
    return fit_output(text, output_limit, context.artifacts, context.config.fold_output)


def build_result(command: str, outcome: "CommandOutcome", context: ToolContext, output_limit: OutputLimit) -> Result:
    output, saved = _mask_and_fit(outcome.output, context, output_limit)
    result = outcome.result
    lines = [output] if output else []
    if not (result.is_success and output):
        status = result._replace(is_reverted=False).format_status()  # an annotation reports the revert
        lines.append(format_marker(status if output else f"{status}, no output"))
    lines += map(format_marker, outcome.annotations)
    ok = outcome.ok and not result.is_reverted
    metadata = ResultMetadata("command", command, ok, command_result=result, saved=saved, files=outcome.files)
    summary = "" if ok and result.is_success else result.format_status()
    is_interrupted = result.termination == "interrupted"
    return _add_refusal(Result("\n".join(lines), metadata, summary, outcome.diff, interrupted=is_interrupted), outcome)


RUN_COMMAND = Tool(
    "run_command",
    "Run a shell command.",
    RunCommand,
    run_command,
    subject=("command",),
    category="execute",
    aliases=(
        "run",
        "bash",
        "shell",
        "exec",
        "execute",
        "execute_bash",
        "exec_command",
        "execute_command",
        "run_shell",
        "run_shell_command",
        "terminal",
    ),
)
