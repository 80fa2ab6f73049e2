"""Applies an approved change, and reports what follows from it."""

from koda.editing.definition_changes import compare_definitions
from koda.errors import ToolError
from koda.messages import ResultMetadata
from koda.syntax.validation import find_new_syntax_error
from koda.system.files import compute_digest, replace_file
from koda.text import replace_surrogates
from koda.tools.base import OutputLimit, PendingChange, Result
from koda.tools.context import ToolContext
from koda.tools.files.references import format_affected_code

MAX_SYMBOLS = 20


def describe_whole_file(metadata: ResultMetadata, content: bytes) -> ResultMetadata:
    line_count = content.count(b"\n") + 1
    return metadata._replace(first=1, last=line_count, line_count=line_count, digest=compute_digest(content))


def apply_file_change(first: PendingChange, context: ToolContext, output_limit: OutputLimit) -> Result:
    changes = first.list_changes()
    for change in changes:
        if (change.path.read_bytes() if change.path.exists() else None) != change.before:
            raise ToolError(f"Not written: {change.name} changed while the user was being asked. Read it again.")
    change_index = context.changes.get_change_index()
    try:
        for change in changes:
            _write_change(change, context)
    except OSError:
        if first.following:
            context.changes.roll_back_to(change_index)
        raise
    lines, summaries, symbols = [], [], []
    for change in changes:
        annotations = list(change.annotations)
        definitions = compare_definitions(change.name, change.before_text, change.after_text)
        symbols += [f"{change.name}::{name}" if first.following else name for name in definitions.names]
        if problem := _find_syntax_error(change, context):
            annotations.append(f"This broke its syntax: {problem}")
        if change.is_scratch and change.before is None:
            annotations.append("It is in the sandbox's own /tmp, which only your tools see, until koda exits.")
        verb = "Created" if change.before is None else "Deleted" if change.after is None else "Changed"
        lines.append(" ".join([f"{verb} {change.name}.", *annotations]))
        summaries += annotations
        if not problem:  # definitions seem to vanish from a file that cannot be parsed
            lines += format_affected_code(change, definitions.interfaces, context)
    logged = [change for change in changes if not change.is_scratch]
    subject = (logged or changes)[0]
    metadata = ResultMetadata(
        "change" if logged else "other",
        subject.name,
        files=tuple(change.name for change in logged) if first.following else (),
        digest=compute_digest(subject.after or b""),
        previous_digest=compute_digest(subject.before or b""),
        symbols=tuple(symbols[:MAX_SYMBOLS]),
    )
    if subject.is_whole_file:
        metadata = describe_whole_file(metadata, subject.after or b"")
    diff = "\n".join(change.diff for change in changes)
    return Result(replace_surrogates("\n".join(lines)), metadata, " ".join(summaries), diff)


def _write_change(change: PendingChange, context: ToolContext) -> None:
    """A scratch file stays out of the change log, like one that a command writes: checks and undo ignore it."""
    if change.is_scratch and change.after is None:
        change.path.unlink()
    elif change.after is None:
        context.changes.delete_file(change.path, change.before or b"")
    elif change.is_scratch:
        change.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(change.path, change.after)
    else:
        context.changes.write_file(change.path, change.before, change.after, change.mode)


def _find_syntax_error(change: PendingChange, context: ToolContext) -> str:
    if change.after is None:
        return ""
    root, mask = context.workspace.root, context.secrets.mask_text
    return find_new_syntax_error(change.name, change.before_text, change.after_text, root, mask)
