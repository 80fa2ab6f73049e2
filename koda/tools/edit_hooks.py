"""Runs the `after_edit` hooks on an edited file, and accounts for what they change in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from koda.events import Notice
from koda.system.files import compute_digest, decode_text
from koda.text import format_marker
from koda.tools.base import PendingChange, Result
from koda.tools.context import PreHookContent, ToolContext


def run_edit_hooks(change: PendingChange, result: Result, context: ToolContext) -> Result:
    """Return `result`, amended for the model with what the hooks did. `change` has been applied."""
    path, name = change.path, change.name
    if (
        change.after is None
        or change.is_scratch
        or not (context.hooks.find_hooks("after_edit", name) and path.is_file())
    ):
        return result
    failures = ["interrupted"]
    try:
        with _record_other_changes(name, context):
            failures = context.hooks.run_hooks("after_edit", name, path=str(path), diff=change.diff)
    finally:
        content = _record_hook_change(path, change.after, context, has_failed=bool(failures))
    lines = [result.text, *(f"{format_marker('a hook failed on this file')}\n{failure}" for failure in failures)]
    if content != change.after:
        lines.append(format_marker("a hook reformatted it; your own version still works as old"))
        context.pre_hook_contents[path] = PreHookContent(change.after, content)
    else:
        context.pre_hook_contents.pop(path, None)
    digest = compute_digest(content) if name == result.metadata.subject else result.metadata.digest
    return result._replace(text="\n".join(lines), metadata=result.metadata._replace(digest=digest))


@contextmanager
def _record_other_changes(edited_name: str, context: ToolContext) -> Iterator[None]:
    """A hook may format the whole project. It runs unconfined, so only a checkpoint shows what it changed."""
    from koda.checkpoints.checkpoint import CheckpointError

    try:
        checkpoint = context.checkpoints.create_checkpoint(False, context.cancellation.raise_if_cancelled)
    except CheckpointError as error:
        checkpoint = None
        context.changes.record_uncovered(f"what hooks did to other files ({error})")
    try:
        yield
    finally:
        if checkpoint:
            checkpoint.record_changes(edited_name)
            checkpoint.finalize_checkpoint()


def _record_hook_change(path: Path, written: bytes, context: ToolContext, has_failed: bool) -> bytes:
    """Log what the hooks did to the file, or revert it if one failed, since it may have left half of a file.

    Return the file's content.
    """
    content = path.read_bytes() if path.is_file() else None
    if content == written:
        return written
    if content is not None and not has_failed:
        context.changes.write_file(path, written, content)
        return content
    context.changes.write_file(path, content, written)
    saved_name = context.artifacts.save_output(decode_text(content)) if content else ""
    saved_hint = f" What the hook left is saved as {saved_name}." if saved_name else ""
    name = context.workspace.get_display_name(path)
    context.notices.add_notice(Notice(f"{name} is restored to the model's version.{saved_hint}"))
    return written
