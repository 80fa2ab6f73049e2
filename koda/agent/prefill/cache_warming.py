"""Prefills the server's cache with the start of the next request."""

import time
from os.path import commonprefix

from koda.agent.model.connected_model import ConnectedModel
from koda.agent.session import Session
from koda.backends.servers.managed import use_saved_cache
from koda.backends.wire import Request
from koda.events import drain
from koda.messages import Message
from koda.text import compile_lazily

FIRST_CHUNK_CHARACTERS = 500  # characters
CHUNK_SECONDS = 1.5  # the longest that an unrelated message should wait for a server that cannot be interrupted
_LINE_START = compile_lazily(r"\n(?=\S)")  # no token spans it


def warm_cache(session: Session, is_cache_known: bool) -> None:
    """Prefill the next request of `session`.

    `is_cache_known` means that the server holds this run's last request, or nothing. Only then is the text sent in
    chunks, since a chunk would truncate a longer cached prefix.
    """
    with use_saved_cache(session.model.server, session.conversation.id, is_prefill=True) as was_restored:
        _prefill_next_request(session, is_cache_known and not was_restored)


def _prefill_next_request(session: Session, is_cache_known: bool) -> None:
    model = session.model
    request = session.build_request(session.get_messages())
    last = model.throughput.last if is_cache_known else None
    if last == request:
        return
    start = _render_certain_prefix(model, request)
    cached_text = render_request(model, last) if start and last else ""
    if last and cached_text and start.startswith(cached_text) and _is_only_reply_added(model, last, request):
        return
    model.throughput.begin_prefill()
    already_read = len(find_common_prefix(cached_text, start)) if is_cache_known else len(start)
    if not (start and _prefill_in_chunks(model, start, already_read)):
        drain(
            model.request_reply(
                drain(model.strip_unsupported_content(_append_user_message(request, ".")))._replace(max_tokens=1)
            )
        )
    model.throughput.record_cached_request(request, session.counter.count_prompt(request.messages))


def _append_user_message(request: Request, text: str) -> Request:
    return request._replace(messages=[*request.messages, Message("user", text)])


def find_common_prefix(one: str, other: str) -> str:
    return commonprefix([one, other])  # noqa: RUF071 (these are no paths)


def render_request(model: ConnectedModel, request: Request) -> str:
    return model.server.render_prompt(model.apply_protocol(drain(model.strip_unsupported_content(request))))


def _render_certain_prefix(model: ConnectedModel, request: Request) -> str:
    """Return the prompt up to the user's next word. A hybrid model could not rewind from a placeholder word."""
    if any(message.images for message in request.messages):
        return ""
    one = render_request(model, _append_user_message(request, "A"))
    return one and find_common_prefix(one, render_request(model, _append_user_message(request, "B"))).rstrip(" ")


def _is_only_reply_added(model: ConnectedModel, last: Request, request: Request) -> bool:
    """Return whether `request` only adds the server's own reply to `last`, and so is already cached."""
    if list(request.messages[:-1]) != list(last.messages):
        return False
    reply = request.messages[-1] if request.messages else None
    return bool(reply and reply.role == "assistant" and (not reply.reasoning or model.reasoning_replay != "none"))


def _prefill_in_chunks(model: ConnectedModel, text: str, offset: int) -> bool:
    """Prefill `text` from `offset`. Return False if the server accepts no raw text."""
    size = FIRST_CHUNK_CHARACTERS
    while True:
        line = _LINE_START.search(text, offset + size)
        offset = line.end() if line else len(text)
        started = time.monotonic()
        if not model.server.prefill_text(text[:offset]):
            return False
        if offset == len(text):
            return True
        faster = CHUNK_SECONDS / max(time.monotonic() - started, CHUNK_SECONDS / 4)
        size = max(round(size * faster), FIRST_CHUNK_CHARACTERS // 2)
