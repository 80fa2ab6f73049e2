"""Attaches what a request names after an @."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from koda.agent.input.media import build_image_notes, decode_content, fetch_attached_pages
from koda.agent.session import Session
from koda.editing.symbols import find_symbol
from koda.errors import ToolError, UsageError
from koda.events import Events, Notice
from koda.messages import Image, Message, ResultMetadata, make_note
from koda.syntax.outline import find_definitions, find_enclosing_definition
from koda.system.files import MAX_INPUT_BYTES
from koda.text import compile_lazily, format_count, replace_surrogates, truncate_to_line
from koda.tools.files.maps import format_directory_map
from koda.tools.web.fetch import is_url
from koda.workspace.approval_reasons import ApprovalReason
from koda.workspace.locations import MAX_PATH_LENGTH, Location
from koda.workspace.mentions import MAX_SCANNED_CHARACTERS, FileSuffixIndex
from koda.workspace.read_tracker import hash_file
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import is_own
from koda.workspace.workspace import Workspace

# A terminal drops a path in quotes, or with a backslash before each space.
_MENTION = compile_lazily(
    r"""(?<![A-Za-z0-9_@/.+-])@(?:"([^"\n]+)"(\S*)|'([^'\n]+)'(\S*)|((?:\\.|[^\s@])(?:\\.|\S)*))"""
)
# Where a name may end and the sentence go on: at punctuation, or where Chinese or Japanese follows with no space.
_NAME_END = compile_lazily(r"[^\w./-]|\.(?![\w/])|(?<=[A-Za-z0-9])[^\0-\x7f]|(?<=/)[^\0-\x7f](?!.*\.\w)|$")
CONTEXT_LINES = 20
MAX_MENTIONS = 200
MAX_FILES = 50_000  # that are looked through for a name without its directories


class Attachment(NamedTuple):
    name: str  # such as a.py, a.py:10-20 or src/
    text: str
    metadata: ResultMetadata | None = None
    images: tuple[Image, ...] = ()
    digest: str = ""  # of the file on disk, if `text` is its whole content


def gather_attachments(
    session: Session, prompt: str, provided: Mapping[str, bytes] | None = None
) -> Events[list[Attachment]]:
    """Return the untruncated attachments of `prompt`, and the files `provided` by a program such as an editor."""
    workspace = session.tool_context.workspace
    contents = {name: decode_content(name, data) for name, data in (provided or {}).items()}
    contents |= fetch_attached_pages(session, prompt)
    images = {name: content for name, content in contents.items() if isinstance(content, bytes)}
    attachments = [Attachment(name, content) for name, content in contents.items() if isinstance(content, str)]
    indices, unknown = _resolve_mentions(workspace, prompt)
    for location in indices:
        name = replace_surrogates(workspace.get_display_name(workspace.resolve_path(location.path)))
        try:
            content = _read_attachment(session, location, name)
            if isinstance(content, bytes):
                images[name] = content
            else:
                attachments.append(content)
        except (ToolError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            yield Notice(f"{name} is not attached. {reason}")
    if unknown:
        yield Notice(f"Nothing is attached for {truncate_to_line('; '.join(unknown), 300)}.")
    for name, message in zip(images, build_image_notes(session, images) if images else (), strict=True):
        attachments.append(Attachment(name, message.text, images=message.images))
    attachments = list({attachment.name: attachment for attachment in attachments}.values())
    if attachments:
        yield Notice(f"Attached {', '.join(attachment.name for attachment in attachments)}.", level="info")
    return attachments


def store_attachment(session: Session, attachment: Attachment, shown: str) -> None:
    """Store `shown`, the part of `attachment` that the model gets. Only a complete attachment counts as read."""
    if attachment.images:
        session.conversation.append_message(Message("user", attachment.text, kind="note", images=attachment.images))
        return
    metadata = attachment.metadata if shown == attachment.text else None
    kind = "folder" if attachment.name.endswith("/") else "file"
    session.conversation.append_message(make_note(f"the {kind} {attachment.name}", shown, metadata))


def _resolve_mentions(workspace: Workspace, prompt: str) -> tuple[list[Location], list[str]]:
    """Return the mentioned locations that exist, and an explanation for each mention that matches none."""
    indices: dict[Location, None] = {}
    unknown: dict[str, None] = {}
    files = cache(lambda: FileSuffixIndex(workspace.list_files(MAX_FILES)))
    for match in islice(_MENTION.finditer(prompt[:MAX_SCANNED_CHARACTERS]), MAX_MENTIONS):
        if is_url(match[0][1:]):
            continue
        interpretations = [
            workspace.parse_location(reading) for reading in _iter_interpretations(match) if "\0" not in reading
        ]
        if location := next(
            (location for location in interpretations if os.path.exists(workspace.resolve_path(location.path))), None
        ):
            indices[location] = None
            continue
        pathlike = (location for location in interpretations if "." in location.path or "/" in location.path)
        candidates = [
            location._replace(path=file)
            for location in pathlike
            for file in files().find_by_suffix(location.path.removeprefix("./"))
        ]
        names = list(dict.fromkeys(location.path for location in candidates))
        if len(names) == 1:
            indices[candidates[0]] = None
        else:
            reason = f"it may be {' or '.join(names[:3])}" if names else "there is no such file"
            unknown[f"{truncate_to_line(replace_surrogates(match[0]), 80)}: {reason}"] = None
    return list(indices), list(unknown)


def _iter_interpretations(match: re.Match[str]) -> Iterator[str]:
    """Yield the paths that a mention may mean, longest first."""
    quoted = match[1] or match[3] or ""
    rest = match[2] or match[4] or match[5] or ""
    if not quoted:
        line = match.string[match.start() + 1 : match.start() + MAX_PATH_LENGTH].partition("\n")[0]
        if spaced := re.match(r"[^\s.]+( [^\s@]+){1,6}?\.[A-Za-z0-9]+", line):
            yield spaced[0]
        rest = unquote(rest.removeprefix("file://")) if rest.startswith("file://") else rest
    rest = rest[:MAX_PATH_LENGTH]
    for end in sorted({boundary.start() for boundary in _NAME_END.finditer(rest)} | {0}, reverse=True)[-20:]:
        if name := quoted + rest[:end]:
            yield from dict.fromkeys((name, re.sub(r"\\(.)", r"\1", name)))


def _read_attachment(session: Session, location: Location, name: str) -> Attachment | bytes:
    """Read `location`. The user named it, so only a secret needs approval: pasted text may name one by accident."""
    context = session.tool_context
    path = context.workspace.resolve_path(location.path)
    if is_secret(name) or is_secret(location.path) or is_own(path):
        context.approve_read(name, ApprovalReason.SECRET_FILE)
    if path.is_dir():
        return Attachment(
            f"{name}/", format_directory_map(path, context, session.get_output_limit()), ResultMetadata("read", name)
        )
    context.workspace.require_file(name, path)
    if path.stat().st_size > MAX_INPUT_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_INPUT_BYTES >> 20} MB to attach. Leave out the @.")
    context.secrets.scan_file(path)
    content = decode_content(name, path.read_bytes(), path)
    return (
        content
        if isinstance(content, bytes)
        else slice_attachment(Attachment(name, content, digest=hash_file(path)), location)
    )


def slice_attachment(file: Attachment, location: Location) -> Attachment:
    """Return the part of `file` at `location`. A single line selects its definition or the lines around it."""
    total = file.text.count("\n") + 1
    first, last = _resolve_line_range(file, location, total)
    metadata = ResultMetadata("read", file.name, first=first, last=last, digest=file.digest, line_count=total)
    if (first, last) == (1, total):
        return file._replace(metadata=metadata)
    text = "\n".join(file.text.split("\n", last)[first - 1 : last])
    return Attachment(f"{file.name}:{first}-{last}", text, metadata)


def _resolve_line_range(file: Attachment, location: Location, total: int) -> tuple[int, int]:
    if location.symbol:
        matches = find_symbol(file.name, file.text, location.symbol)
        return matches[0].first, max(definition.last for definition in matches)
    if location.first > total:
        raise ToolError(f"It has only {format_count(total, 'line')}.")
    if location.last:
        first, last = sorted((location.first, location.last))
        return max(first, 1), min(last, total)
    if not location.first:
        return 1, total
    around = find_enclosing_definition(location.first, find_definitions(file.name, file.text))
    if around and around.kind == "function" and around.last - around.first <= 4 * CONTEXT_LINES:
        return around.first, around.last
    return max(location.first - CONTEXT_LINES, 1), min(location.first + CONTEXT_LINES, total)
