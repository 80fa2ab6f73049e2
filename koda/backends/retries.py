"""Handles a rejected request: waits, applies a workaround, or fails with advice."""

import re
from collections.abc import Callable

from koda.backends.capabilities import Compatibility
from koda.backends.server_errors import UnparsableCallError, is_cache_pool_full
from koda.backends.servers.base import Server
from koda.backends.servers.llamacpp import is_loading
from koda.errors import KodaError, ServerError, TooLongError, UnreachableError
from koda.events import Events, Notice, T

BACKOFF_SECONDS = (1, 2, 4, 8, 16)
# The first is for a kept connection that the server has just closed. The others outlast a restart.
RECONNECT_SECONDS = (0, 1, 2, 4, 4, 4)
MAX_WAIT_SECONDS = 300
# The error pattern, and the flag that avoids that error. The first match whose flag is not yet set applies.
WORKAROUNDS = {
    r"think value .* not supported": Compatibility.OMIT_EFFORT_LEVEL,
    r"reasoning.effort|support thinking": Compatibility.OMIT_EFFORT,
    r"tools with reasoning_effort": Compatibility.DISABLE_REASONING,
    r"reasoning_content.*passed back": Compatibility.SEND_REASONING,
    r"\breasoning(_content)?\b.*(unsupported|not permitted|extra_forbidden)": Compatibility.OMIT_REASONING,
    r"thought.signature": Compatibility.SEND_THOUGHT_SIGNATURES,
    r"single tool.calls": Compatibility.SPLIT_PARALLEL_CALLS,
    r"length of 9|length 9": Compatibility.SHORTEN_CALL_IDS,
    r"system role (is )?not supported": Compatibility.OMIT_SYSTEM_ROLE,
    r"stream_options": Compatibility.OMIT_STREAM_OPTIONS,
    r"chat_template(_kwargs)?\b.*(not supported|not permitted|unsupported)": Compatibility.OMIT_TEMPLATE_OPTIONS,
    r"max_completion_tokens": Compatibility.USE_MAX_COMPLETION_TOKENS,
}
_NOTICES = {
    Compatibility.OMIT_EFFORT_LEVEL: "This model thinks, but has no levels of effort.",
    Compatibility.OMIT_EFFORT: "The server refused the reasoning effort, so it is left out.",
    Compatibility.DISABLE_REASONING: "This model takes tools only with reasoning off.",
}
_ADVICE = {
    401: "Check the API key; KODA_API_KEY goes only to a URL given with --base-url.",
    402: "Check the account's credit.",
    403: "Check the API key and what it may use.",
    404: "Check --base-url and --model; `koda models` lists what there is.",
}


class ToolsRefusedError(ServerError):
    """The model takes no tools here, whatever else is asked for."""


def retry_request(server: Server, attempt: Callable[[], Events[T]]) -> Events[T]:
    """Repeat `attempt` if it is rejected, or if the server restarts."""
    backoff = iter(BACKOFF_SECONDS)
    reconnect = iter(RECONNECT_SECONDS)
    notice = ""
    while True:
        try:
            result = yield from attempt()
        except UnparsableCallError:
            raise
        except ServerError as error:
            is_pool_full = server.capabilities.shares_cache_pool and is_cache_pool_full(error)
            if isinstance(error, TooLongError) and not is_pool_full:
                raise
            wait: float | None = None
            if is_loading(error) or isinstance(error, UnreachableError):
                yield from server.wait_until_ready()
            if isinstance(error, UnreachableError):
                wait = next(reconnect, None)
            elif not error.status:  # the response broke off
                if _is_restarting(server) and next(backoff, None) is not None:
                    yield Notice(f"{server.http.url} went down during the reply, so koda requests it again.")
                    continue
            elif is_pool_full:
                if (wait := next(backoff, None)) is None:
                    raise KodaError(
                        f"Other requests keep the server's shared cache full ({error}). Start llama-server with -np 1."
                    ) from error
            elif _is_transient(server, error):
                if (wait := next(backoff, None)) is not None and error.retry_after is not None:
                    wait = error.retry_after
            elif error.status and (flag := _add_workaround(server, error)):
                notice = _NOTICES.get(flag, notice)
                continue
            if wait is None or wait > MAX_WAIT_SECONDS:
                raise
            if wait or error.status:
                yield Notice(f"{_describe_server_error(error)} Trying again in {wait:.0f} s.")
            server.http.operations.token.sleep(wait)
        else:
            if notice:  # only now is it known to be true
                yield Notice(notice)
            return result


def _is_restarting(server: Server) -> bool:
    """Probe twice, since a server that shuts down may close its connections before its port."""
    for seconds in RECONNECT_SECONDS[:2]:
        server.http.operations.token.sleep(seconds)
        try:
            server.http.request_json("/health")
        except ServerError as error:
            if isinstance(error, UnreachableError) or is_loading(error):
                return True
    return False


def _is_transient(server: Server, error: ServerError) -> bool:
    """A local server's 500 is not transient: it comes from the template or the model, and would recur."""
    return error.status in (408, 429, 502, 503, 504, 529) or (error.status == 500 and not server.is_local)


def _add_workaround(server: Server, error: ServerError) -> Compatibility:
    """Set and return a new flag that avoids `error`, or return NONE."""
    text = str(error)
    if Compatibility.DISABLE_REASONING in server.flags and re.search(r"reasoning.effort|'none'", text):
        server.flags &= ~(Compatibility.DISABLE_REASONING | Compatibility.OMIT_EFFORT)
        raise ToolsRefusedError(text, error.status) from error
    applied = server.flags
    if server.config.reasoning_effort == "off" and "tools with" in text:  # the request already omits the effort
        applied |= Compatibility.OMIT_EFFORT
    for pattern, flag in WORKAROUNDS.items():
        if flag not in applied and re.search(pattern, text, re.IGNORECASE):
            server.flags |= flag
            return flag
    return Compatibility.NONE


def _describe_server_error(error: ServerError) -> str:
    if not error.status:
        return str(error)
    return f"The server {'failed' if error.status == 200 else f'answered {error.status}'}: {str(error).rstrip('.')}."


def add_advice(error: ServerError) -> KodaError:
    if isinstance(error, UnreachableError):
        return KodaError(f"{error} Start the server or correct the URL, then try again.")
    advice = _ADVICE.get(error.status, "Check the server's log, then try again.") if error.status else ""
    return KodaError(f"{_describe_server_error(error)} {advice}".strip())
