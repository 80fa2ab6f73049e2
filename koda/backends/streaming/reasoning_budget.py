"""Ends reasoning at its budget with a sentence. After plain truncation, models answer worse than with none."""

import re
from collections.abc import Generator
from contextlib import closing

from koda.backends.servers.base import Server
from koda.backends.wire import CLOSING_SENTENCE, ReplyChunk, Request, Usage
from koda.messages import Message
from koda.text import compile_lazily

_JUST_CLOSED = compile_lazily(rf"{re.escape(CLOSING_SENTENCE.strip())}\s*(</think>|\[/THINK\]|<channel\|>)\s*\Z")


def stream_with_reasoning_budget(server: Server, request: Request) -> Generator[ReplyChunk, None, None]:
    """Stream the reply to `request`. At the reasoning budget, disconnect and continue from the closed reasoning."""
    reasoning_chunks: list[str] = []  # servers stream one token per chunk
    continued: Request | None = None
    is_watching = bool(request.reasoning_budget and server.capabilities.supports_continuation and not request.schema)
    with closing(server.stream_chunks(request)) as chunks:
        for chunk in chunks:
            yield chunk
            if chunk.text or chunk.calls or chunk.finish:
                is_watching = False
            if is_watching and chunk.reasoning:
                reasoning_chunks.append(chunk.reasoning)
                if len(reasoning_chunks) == request.reasoning_budget and (
                    continued := _build_continuation_request(server, request, reasoning_chunks)
                ):
                    break
    if not continued:
        return
    yield ReplyChunk(reasoning=CLOSING_SENTENCE)
    with closing(server.stream_chunks(continued)) as chunks:
        for chunk in chunks:
            usage = chunk.usage and Usage(generated=len(reasoning_chunks) + (chunk.usage.generated or 0))
            yield chunk._replace(reasoning="", usage=usage)  # a server may echo the prefilled reasoning


def _build_continuation_request(server: Server, request: Request, reasoning_chunks: list[str]) -> Request | None:
    """Return `request` with the reasoning closed, or None if the rendered template does not end right after it."""
    # with empty text, the model keeps reasoning
    partial_reply = Message("assistant", "\n", reasoning="".join(reasoning_chunks) + CLOSING_SENTENCE)
    continued = request._replace(messages=[*request.messages, partial_reply], reasoning_budget=0)
    return continued if _JUST_CLOSED.search(server.render_prompt(continued)) else None
