"""Chooses how a command runs: on an overlay, in the sandbox without one, or outside with the user's approval."""

import os
import shutil

from koda.events import Events
from koda.shell.sandbox.sandbox import find_sandbox_problem
from koda.tools.command import transactional, unattributed
from koda.tools.command.confinement import prepare_secrets
from koda.tools.command.execution import build_environment
from koda.tools.command.request import CommandOutcome as CommandOutcome
from koda.tools.command.request import CommandRequest as CommandRequest
from koda.tools.context import ToolContext


def run_request(request: CommandRequest, context: ToolContext) -> Events[CommandOutcome]:
    approvals = context.approvals
    approvals.set_turn(context.changes.turn)
    if request.is_outside:
        approvals.approve_command(request.command, "outside the sandbox" if context.is_sandboxed() else "")
    elif not approvals.allows_command(request.command):
        if outcome := (yield from _run_confined(request, context)):
            return outcome
        approvals.approve_command(request.command)
    return (yield from _run_unconfined(request, context))


def _run_confined(request: CommandRequest, context: ToolContext) -> Events[CommandOutcome | None]:
    """Return None, having run nothing, if the command cannot be confined."""
    if not context.config.sandbox:
        return None
    if problem := find_sandbox_problem():
        yield from context.report_once(f"Every command asks, because no sandbox works here. {problem}")
        return None
    if not context.is_sandboxed():
        reason = context.checkpoints.get_skip_reason()
        yield from context.report_once(f"Commands are not confined, and :undo does not cover them: {reason}.")
        return None
    prepare_secrets(request, context)
    if request.is_job:
        return (yield from unattributed.run_job(request, context))
    if not (problem := context.sandbox.overlay_problem):
        return (yield from transactional.run_in_transaction(request, context))
    yield from context.report_once(
        f"Commands run without an overlay, so a file that you save during one counts as its change: {problem}."
    )
    if request.discards_writes:
        return (yield from unattributed.run_in_copy(request, context, build_environment(request, context), True))
    return (yield from unattributed.run_without_overlay(request, context))


def _run_unconfined(request: CommandRequest, context: ToolContext) -> Events[CommandOutcome]:
    environment = build_environment(request, context)
    if context.config.approve != "all" and context.config.sandbox and (name := _find_shadowed_program(environment)):
        yield from context.report_once(
            f"Outside the sandbox, the project's environment is not activated: it has its own {name}."
        )
        environment = build_environment(request, context, activates_project=False)
    if not request.discards_writes:
        return (yield from unattributed.run_outside(request, context, environment))
    if context.config.sandbox and not (find_sandbox_problem() or context.sandbox.overlay_problem):
        return (yield from transactional.run_isolated_outside(request, context, environment))
    return (yield from unattributed.run_in_copy(request, context, environment, False))


def _find_shadowed_program(environment: dict[str, str]) -> str:
    """Sandboxed commands can write a virtualenv. An approved `git push` must not run a `git` that they put there."""
    directory = environment.get("PATH", "").partition(os.pathsep)[0]
    if directory in os.get_exec_path() or not os.path.isdir(directory):
        return ""
    names = (name for name in os.listdir(directory) if not name.startswith(("py", "pip", "wheel", "idle", "2to3")))
    return next((name for name in names if shutil.which(name, path=os.defpath)), "")
