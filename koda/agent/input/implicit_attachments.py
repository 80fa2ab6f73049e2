"""Which files, or parts of them, go with a request that has no @ for them."""

from contextlib import suppress
from itertools import takewhile

from koda.agent.input.attachments import Attachment, slice_attachment
from koda.agent.session import Session
from koda.context.allocation import allocate_tokens
from koda.context.budget import MAX_OUTPUT_TOKENS
from koda.context.truncation import count_tokens_up_to, fits_token_limit
from koda.errors import KodaError
from koda.messages import Message
from koda.text import replace_surrogates
from koda.tools.files.read import read_outline, read_parsable_text
from koda.workspace.locations import Location
from koda.workspace.read_tracker import hash_file

MAX_ATTACHED = 4
GUESSED_TOKENS = 600
MIN_OUTLINE_TOKENS = 150  # tokens
MAX_OUTLINE_TOKENS = 1500


def get_attachment_budget(session: Session) -> int:
    return min(session.budget.output_tokens, MAX_OUTPUT_TOKENS)


def is_small_file(session: Session, name: str) -> bool:
    """Return whether a weak model gets all of the file `name`, and not one of its definitions."""
    return fits_whole_file(session, name, _get_guessing_budget(session))


def fits_whole_file(session: Session, name: str, token_budget: int) -> bool:
    file = read_whole_file(session, Location(name))
    return file is not None and fits_token_limit(file.text, token_budget, session.counter.count_text)


def _get_guessing_budget(session: Session) -> int:
    return min(GUESSED_TOKENS, session.budget.output_tokens // 2)


def load_named_files(session: Session, locations: list[Location], token_budget: int) -> list[Attachment]:
    """Load `locations` within `token_budget`, except files that are in context or were attached with @."""
    already_attached = _list_attached_paths(session.get_messages())
    reads = session.tool_context.reads
    unread_locations = [
        location
        for location in locations
        if location.path not in already_attached and not reads.is_fully_read(location.path)
    ]
    files = {
        location: file for location in unread_locations[:MAX_ATTACHED] if (file := read_whole_file(session, location))
    }
    needs = [count_tokens_up_to(file.text, token_budget, session.counter.count_text) for file in files.values()]
    attachments = []
    for (location, file), need, share in zip(files.items(), needs, allocate_tokens(needs, token_budget), strict=True):
        attachment = (
            slice_attachment(file, Location(location.path))
            if need <= share
            else _abridge_file(session, file, location, share)
        )
        if attachment and not reads.has_result(attachment.metadata):
            attachments.append(attachment)
    return attachments


def load_guessed_files(session: Session, locations: list[Location], attached: list[Attachment]) -> list[Attachment]:
    """Load small files, or one definition of a large file, for a weak model, which rarely reads first."""
    reads, count = session.tool_context.reads, session.counter.count_text
    taken = _list_attached_paths(session.get_messages()) | {
        attachment.metadata.subject for attachment in attached if attachment.metadata
    }
    token_budget = _get_guessing_budget(session)
    attachments = []
    for location in locations:
        if location.path in taken or reads.is_fully_read(location.path):
            continue
        if file := read_whole_file(session, location):
            is_small = fits_token_limit(file.text, token_budget, count)
            part = (
                slice_attachment(file, Location(location.path))
                if is_small
                else _select_fitting_part(session, file, location, token_budget)
            )
            if part and not reads.has_result(part.metadata):
                attachments.append(part)
                token_budget -= count(part.text)
    return attachments


def _list_attached_paths(view: list[Message]) -> set[str]:
    since_request = takewhile(lambda message: not message.is_request, reversed(view))
    return {message.metadata.subject for message in since_request if message.metadata}


def read_whole_file(session: Session, location: Location) -> Attachment | None:
    path = session.tool_context.workspace.resolve_path(location.path)
    try:
        text = read_parsable_text(path, location.path)
    except (KodaError, OSError):  # nobody asked for it, and read_file would say why
        return None
    session.tool_context.secrets.scan_file(path)
    return Attachment(replace_surrogates(location.path), text.removesuffix("\n"), digest=hash_file(path))


def _select_fitting_part(session: Session, file: Attachment, location: Location, tokens: int) -> Attachment | None:
    if location.first or location.symbol:
        with suppress(KodaError):
            if fits_token_limit((part := slice_attachment(file, location)).text, tokens, session.counter.count_text):
                return part
    return None


def _abridge_file(session: Session, file: Attachment, location: Location, tokens: int) -> Attachment | None:
    """Return the part of `file` that the request points to, otherwise its outline."""
    if part := _select_fitting_part(session, file, location, tokens):
        return part
    if tokens < MIN_OUTLINE_TOKENS:
        return None
    path = session.tool_context.workspace.resolve_path(location.path)
    outline = read_outline(
        path, file.name, session.tool_context, session.get_output_limit(min(tokens, MAX_OUTLINE_TOKENS))
    )
    return Attachment(f"{file.name} (outline)", outline.text, outline.metadata) if outline else None
