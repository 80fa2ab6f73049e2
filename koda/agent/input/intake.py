"""Converts the user's input to messages that fit the window."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from koda.agent.input.attachments import Attachment, gather_attachments, store_attachment
from koda.agent.input.chunked_reading import MAX_CHUNKS, ChunkedReader, split_input
from koda.agent.prefill.speculative_compaction import adopt_prepared
from koda.agent.session import Session
from koda.agent.system_prompt import format_time
from koda.context.budget import GAP_NOTE_TOKENS
from koda.context.inputs import Input, InputCoverage
from koda.context.pruning import find_in_flight_start
from koda.context.truncation import count_tokens_up_to, fits_token_limit, keep_head_and_tail
from koda.events import Events, Notice
from koda.messages import Message, ResultMetadata, make_note
from koda.text import format_marker, replace_surrogates
from koda.tools.output.pagination import format_read_hint, save_output, wrap_long_lines

CLOCK_STEP = timedelta(hours=1)
POLICY_NOTE_TOKENS = 250  # tokens that policies may add before the first request
NOTE_HEADING_TOKENS = 30  # tokens around the text of one note


class _RequestInput(NamedTuple):
    """Input that accompanies a request. Unlike the request it may be pruned, since it can be read again."""

    source: Input
    attachment: Attachment | None = None


def store_request(
    session: Session, prompt: str, piped: str, provided: Mapping[str, bytes] | None = None
) -> Events[None]:
    """Store a request. Its attachments are read first, so that a bad one leaves no partial turn."""
    yield from adopt_prepared(session)
    attachments = yield from gather_attachments(session, prompt, provided)
    piped = session.tool_context.secrets.mask_text(replace_surrogates(piped))
    request, inputs = _split_request(session, prompt, piped)
    session.conversation.append_message(Message("user", request))
    _update_time_note(session)
    for attachment in attachments:
        if attachment.images:
            store_attachment(session, attachment, attachment.text)
        else:
            inputs.append(_convert_attachment(session, attachment))
    if inputs:
        yield from _store_inputs(session, inputs, request)


def _split_request(session: Session, prompt: str, piped: str) -> tuple[str, list[_RequestInput]]:
    budget = session.budget
    count = session.counter.count_text
    together = "\n\n".join(filter(None, (prompt, piped)))
    if fits_token_limit(together, budget.conversation_tokens // 3, count):
        return together, []
    request = prompt or piped
    inputs = []
    if not fits_token_limit(request, budget.request_tokens, count):
        if prompt:
            session.conversation.save_input(prompt)
        message = _save_input(session, "the message", request)
        request, _, _ = keep_head_and_tail(
            message.text, budget.min_output_tokens, count, lambda line: format_read_hint(message.name, line)
        )
        inputs.append(_RequestInput(message))
    if prompt and piped:
        inputs.append(_RequestInput(_save_input(session, "the input", piped)))
    return request, inputs


def _save_input(session: Session, title: str, text: str) -> Input:
    text, name = save_output(text, session.tool_context.artifacts)
    return Input(title, name, text)


def _convert_attachment(session: Session, attachment: Attachment) -> _RequestInput:
    text = session.tool_context.secrets.mask_text(attachment.text)
    metadata = attachment.metadata
    title = f"the file {attachment.name}"
    if metadata and metadata.first:
        return _RequestInput(Input(title, metadata.subject, text, metadata.first), attachment)
    return _RequestInput(Input(title, "", text), attachment)


def _update_time_note(session: Session) -> None:
    conversation = session.conversation
    now = datetime.now().astimezone()
    if abs(now - conversation.last_reported_time) > CLOCK_STEP or now.date() != conversation.last_reported_time.date():
        conversation.last_reported_time = now
        conversation.append_message(make_note(f"the time is now {format_time(now)}"))


def _store_inputs(session: Session, inputs: list[_RequestInput], request: str) -> Events[None]:
    """Store `inputs` whole if they all fit. Otherwise store the small ones whole, and read the others in chunks."""
    token_budget = _count_free_tokens_after_pruning(session)
    sizes = [
        count_tokens_up_to(material.source.text, token_budget, session.counter.count_text) + NOTE_HEADING_TOKENS
        for material in inputs
    ]
    remaining = token_budget if sum(sizes) <= token_budget else token_budget // 3
    whole = set()
    for index in sorted(range(len(inputs)), key=sizes.__getitem__):
        if sizes[index] <= remaining:
            whole.add(index)
            remaining -= sizes[index]
    for index in sorted(whole):
        _store_whole(session, inputs[index])
    large = [_ensure_readable(session, material.source) for index, material in enumerate(inputs) if index not in whole]
    for number, source in enumerate(large):
        if session.budget.compaction_threshold - session.count_tokens() < session.budget.conversation_tokens // 2:
            yield from session.prune_if_needed(force=True)
        free = max(
            session.budget.compaction_threshold - session.count_tokens() - session.budget.min_output_tokens,
            session.budget.preview_tokens,
        )
        share = free // (len(large) - number) - NOTE_HEADING_TOKENS
        if chunks := split_input(session, source.text, source.first):
            yield from ChunkedReader(session, source, request, share).read_input(chunks)
        else:
            yield from _store_both_ends(session, source, min(share, session.budget.output_tokens))


def _count_free_tokens_after_pruning(session: Session) -> int:
    """Return the tokens available for the inputs of the request that has just been stored."""
    budget = session.budget
    history = session.conversation.history
    plan = session.preview_plan(force=True)
    images = sum(image.tokens for message in history[find_in_flight_start(history) :] for image in message.images)
    return (
        budget.conversation_tokens
        - plan.unprunable_tokens
        - budget.activity_log_tokens
        - GAP_NOTE_TOKENS
        - images
        - POLICY_NOTE_TOKENS
    )


def _store_whole(session: Session, request_input: _RequestInput) -> None:
    source = request_input.source
    if request_input.attachment:
        store_attachment(session, request_input.attachment, request_input.attachment.text)
    else:
        metadata = ResultMetadata("read", source.name, first=1, last=source.text.count("\n") + 1)
        session.conversation.append_message(make_note(source.title, source.text, metadata))


def _ensure_readable(session: Session, source: Input) -> Input:
    """Return `source` with a name and line numbers that `read_file` can use."""
    if source.name and wrap_long_lines(source.text) == source.text:
        return source
    return _save_input(session, source.title, source.text)


def _store_both_ends(session: Session, source: Input, tokens: int) -> Events[None]:
    def format_hint(line: int) -> str:
        return format_read_hint(source.name, source.first + line - 1)

    shown, first_truncated, last_truncated = keep_head_and_tail(
        source.text, tokens, session.counter.count_text, format_hint
    )
    coverage = InputCoverage(source)
    coverage.record_read(source.first, source.first + first_truncated - 2)
    coverage.record_read(source.first + last_truncated, source.first + coverage.total)
    session.state.input_coverages.append(coverage)
    hint = format_marker(f"too long to read through; use search with path={source.name}") if source.name else ""
    session.conversation.append_message(make_note(source.title, f"{shown}\n{hint}"))
    rest = f"can search the rest as {source.name}" if source.name else "the rest could not be saved"
    yield Notice(
        f"{source.heading} is too large for the window, and for reading in {MAX_CHUNKS} parts: "
        f"the model gets its start and end, and {rest}."
    )
