"""Converts the many formats of an error response to one exception."""

import json
import re
from contextlib import suppress
from typing import Any

import urllib3

from koda.backends.wire import get_nested, get_str
from koda.errors import ServerError, TooLongError
from koda.messages import Json
from koda.text import compile_lazily, truncate_to_line

_TOO_LONG = compile_lazily(
    r"exceeds? the (available )?context|exceed_context_size|context_length_exceeded|maximum context length"
    r"|(longer|greater) than the (model's )?context length|context size has been exceeded|context the overflows"
    r"|context overflows|exceeds the maximum (allowed length|number of tokens)|prompt is too long"
    r"|reduce the length of the messages|request too large|configured context size",
    re.IGNORECASE,
)
_WINDOW = compile_lazily(
    r"(?:n_ctx\W+|context size (?:\(|is )|context length (?:is |of only |of |\()|allowed length \(|allowed \("
    r"|tokens > |model with |Limit )(\d+)"
)
# Not vLLM's "at least N input tokens", which is only a lower bound, nor any total that includes the reply.
_PROMPT = compile_lazily(
    r"(?:n_prompt_tokens\W+|request \(|Prompt (?:has|contains) |keep the first |The input \(|Input length \("
    r"|resulted in |too long: |token count \()(\d+)|(\d+) (?:in the messages|tokens from the input)"
)
_STATUS_BY_NAME = {"rate_limit_exceeded": 429, "rate_limit_error": 429, "server_error": 500, "overloaded_error": 529}
_UNREADABLE_CALL = compile_lazily(
    r"XML syntax error|(error parsing|failed to parse) (\w+ ){0,2}(tool|function)[ _]call|failed to parse input at pos"
    r"|does not match the expected [\w-]+ format|tool call validation failed|failed to call a function"
    r"|invalid character .{1,8} (in|after|looking for) |unexpected end of JSON input|^(unexpected )?EOF$"
    r"|malformed.function.call|invalid diff: |^tool .{1,70} not found|(incomplete|invalid) \w+ tool call"
    r"|mismatched arg_key|empty function name|expected element type <",
    re.IGNORECASE,
)
# Parsers have no common wording, so an error is attributed to one unless it names another part of the server.
_SERVER_FAULT = compile_lazily(
    r"memory|\bOOM\b|alloc|CUDA|ROCm|Metal\b|Vulkan|GGML|runner|\bprocess\b|terminated|\bload(ing)?\b|connection"
    r"|timed out|not responding|canceled|compute error|input batch|template|jinja|\bimage\b|projector|\bthink"
    r"|running the model|stream ended|no space|user query|system message|reasoning.effort|modal|\bvision",
    re.IGNORECASE,
)


class UnparsableCallError(ServerError):
    """The model wrote a call that the server could not parse."""


class DisconnectError(ServerError):
    """The response ended before the reply did."""


def may_be_parser_error(error: ServerError) -> bool:
    return type(error) is ServerError and error.status in (200, 500) and not _SERVER_FAULT.search(str(error))


def is_repetition_abort(error: ServerError) -> bool:
    return "token repeat limit" in str(error)


def is_cache_pool_full(error: ServerError) -> bool:
    """llama.cpp's slots share one pool of tokens. A request that exceeds its own window gets another error."""
    return "context size has been exceeded" in str(error).lower()


def parse_server_error(status: int, body: str, retry_after: str = "") -> ServerError:
    """`status` is 200 for an error inside a stream, which may name a status of its own."""
    message = _extract_message(body)
    error = _extract_error_object(body)
    if status in (200, 400, 500) and (_UNREADABLE_CALL.search(message) or error.get("code") == "tool_use_failed"):
        return UnparsableCallError(message)
    if raw := get_nested(error, "metadata", "raw"):  # OpenRouter's own message is only "Provider returned error"
        message = f"{message}: {_extract_message(raw if isinstance(raw, str) else json.dumps(raw))}"
    if _TOO_LONG.search(body):
        window = _WINDOW.search(body)
        prompt = _PROMPT.search(body)
        return TooLongError(message, int(window[1]) if window else 0, int(prompt[1] or prompt[2]) if prompt else 0)
    if "insufficient_quota" in body:
        status = 402
    elif status == 200:
        status = _extract_status(error)
    return ServerError(message, status, _parse_retry_after(retry_after))


def _extract_error_object(body: str) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(error := get_nested(json.loads(body), "error"), dict):
            return error
    return {}


def _extract_status(error: Json) -> int:
    if re.fullmatch(r"[45]\d\d", code := str(error.get("code"))):
        return int(code)
    return _STATUS_BY_NAME.get(code) or _STATUS_BY_NAME.get(get_str(error, "type"), 200)


def _extract_message(body: str) -> str:
    value: Any = body
    with suppress(ValueError, RecursionError):
        while not isinstance(value, str) or value.lstrip().startswith(("{", "[")):  # Ollama nests llama.cpp's JSON
            if isinstance(value, str):
                value = json.loads(value)
            elif isinstance(value, list) and value:
                value = value[0]
            elif isinstance(value, dict) and (inner := value.get("error") or value.get("message")):
                value = inner
            else:
                break
    text = value if isinstance(value, str) else json.dumps(value)
    if re.match(r"\s*<(!doctype|html|head|body)", text, re.IGNORECASE):
        return "an HTML page, where a model server answers with JSON"
    return truncate_to_line(text, 400) or "no reason given"


def _parse_retry_after(retry_after: str) -> float | None:
    with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return urllib3.Retry().parse_retry_after(retry_after)
    return None
