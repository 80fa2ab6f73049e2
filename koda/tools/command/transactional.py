"""Runs a command on an overlay of the project, then applies or discards exactly what it wrote."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from koda.checkpoints.baseline import list_baseline_changes, write_old_states
from koda.checkpoints.states import list_display_names
from koda.checkpoints.transaction import Transaction, WriteSet, get_staging_name, move_file
from koda.errors import format_error
from koda.events import Events, Notice
from koda.permissions.approvals import DeclinedError, NoApproverError
from koda.shell.sandbox.bubblewrap import Bubblewrap
from koda.text import format_list
from koda.tools.command.change_report import report_changes
from koda.tools.command.confinement import ProjectView, execute_confined
from koda.tools.command.execution import build_environment, execute_command
from koda.tools.command.request import INTERRUPTED, CommandOutcome, CommandRequest
from koda.tools.command.review import Review
from koda.tools.context import ToolContext
from koda.workspace.path_types import PathKind, split_git_path


def run_in_transaction(request: CommandRequest, context: ToolContext) -> Events[CommandOutcome]:
    outcome, sandbox = CommandOutcome(), context.sandbox
    with _begin_transaction(context) as transaction:
        with _mount_overlays(transaction, request, context, is_confined=True) as overlays:
            view = ProjectView(dict.fromkeys(sandbox.list_large_packs(), "read"), overlays)
            yield from execute_confined(request, context, outcome, build_environment(request, context), view)
        if request.discards_writes:
            return outcome
        will_apply = context.config.approve != "plan"
        write_set = transaction.collect_writes(
            sandbox.list_control_paths(), context.placeholders.restore_values, will_apply
        )
        if not will_apply:
            _keep_output_apart(write_set, transaction, context)
            yield from _report_discarded(write_set, "in plan mode nothing may change", outcome)
        elif reason := _find_discard_reason(write_set, context, outcome):
            yield from _report_discarded(write_set, reason, outcome)
        else:
            yield from _apply_writes(write_set, transaction, context, outcome)
    return outcome


def run_isolated_outside(
    request: CommandRequest, context: ToolContext, environment: dict[str, str]
) -> Events[CommandOutcome]:
    """Discard the writes of an unconfined command. A baseline needs the same access as the run it is compared to."""
    outcome, platform = CommandOutcome(), context.sandbox.platform
    assert isinstance(platform, Bubblewrap)
    with (
        _begin_transaction(context) as transaction,
        _mount_overlays(transaction, request, context, is_confined=False) as overlays,
    ):
        isolate = partial(platform.isolate_launch, substitutes=overlays)
        yield from execute_command(request, context, outcome, environment, isolate)
    return outcome


def _begin_transaction(context: ToolContext) -> Transaction:
    return Transaction(context.changes, context.artifacts.directory.name, context.sandbox.list_overlaid_directories())


@contextmanager
def _mount_overlays(
    transaction: Transaction, request: CommandRequest, context: ToolContext, is_confined: bool
) -> Iterator[dict[Path, Path]]:
    """Yield the merged directory for each overlaid one. Each tree of layers holds files under their absolute paths."""
    root, trees = context.workspace.root, []
    if is_confined:
        trees.append(context.placeholders.get_copy(Path("/")))
    if request.change_index is not None:
        trees.append(tree := transaction.directory.resolve() / "baseline")
        changes = list_baseline_changes(context.changes, request.change_index, request.current_names)
        write_old_states(changes, context.changes.blobs, root, tree / root.relative_to("/"), is_layer=True)
    elif context.config.approve == "plan":
        trees.append(_get_output_tree(context))
    with ExitStack() as stack:
        for overlay in transaction.overlays:
            layers = [layer for tree in trees if (layer := tree / overlay.lower.relative_to("/")).is_dir()]
            stack.enter_context(context.sandbox.mount_overlay(overlay, layers))
        yield {overlay.lower: overlay.merged for overlay in transaction.overlays}


def _get_output_tree(context: ToolContext) -> Path:
    return context.sandbox.directory / "plan-output"


def _keep_output_apart(write_set: WriteSet, transaction: Transaction, context: ToolContext) -> None:
    """Keep caches and build output in a layer, so that the next command in plan mode can use them."""
    for write in write_set.writes:
        if write.kind is PathKind.OUTPUT and not split_git_path(write.change.name):
            path = _get_output_tree(context) / write.path.lstrip("/")
            with suppress(OSError):
                if path.parent.resolve() != path.parent:
                    continue  # an earlier command left a symlink in the layer
                path.parent.mkdir(parents=True, exist_ok=True)
                if not write.source:
                    path.rmdir() if path.is_dir() else path.unlink()
                elif write.change.new and write.change.new.kind == "folder":
                    path.mkdir(exist_ok=True)
                else:
                    move_file(write.source, os.fspath(path), get_staging_name(transaction.batch))


def _find_discard_reason(write_set: WriteSet, context: ToolContext, outcome: CommandOutcome) -> str:
    review = Review(write_set, context)
    if not review.is_approval_needed():
        return ""
    if outcome.result == INTERRUPTED:
        return "it was interrupted"
    try:
        review.ask_for_approval()
    except (DeclinedError, NoApproverError) as refusal:
        outcome.refusal = refusal
        return "the user did not want them" if isinstance(refusal, DeclinedError) else "nobody can approve them"
    return ""


def _report_discarded(write_set: WriteSet, reason: str, outcome: CommandOutcome) -> Events[None]:
    changes = write_set.list_changes(*(kind for kind in PathKind if kind is not PathKind.LOG))
    if names := format_list(list_display_names(changes)):
        outcome.result = outcome.result._replace(is_reverted=True)
        outcome.annotations.append(f"its changes to {names} were discarded: {reason}")
        yield Notice(f"Discarded the command's changes to {names}: {reason}.")


def _apply_writes(
    write_set: WriteSet, transaction: Transaction, context: ToolContext, outcome: CommandOutcome
) -> Events[None]:
    try:
        applied = transaction.apply_writes(write_set)
    except OSError as error:
        yield from _report_discarded(write_set, f"applying them failed ({format_error(error)})", outcome)
        return
    report_changes(applied.list_changes(), context, outcome)
    if applied.conflicts:
        names = format_list(list_display_names(applied.conflicts))
        text = f"{names} changed while the command ran, so the command's version was discarded"
        if applied.postponed:
            text += f", and with it the changes to {format_list(list_display_names(applied.postponed))}"
        outcome.annotations.append(text)
        yield Notice(f"Conflict: {text}.")
