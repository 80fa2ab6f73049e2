"""Asks the user about each host and port that a sandboxed command tries to reach, while the command waits."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from koda.permissions.approvals import DeclinedError, NoApproverError
from koda.shell.sandbox.destinations import Destination
from koda.text import format_list
from koda.tools.command.request import CommandOutcome
from koda.tools.context import ToolContext

PORT_REFRESH_SECONDS = 1
SLOW_ANSWER_SECONDS = 2  # the shortest connect timeout of common clients


@contextmanager
def attend_connections(context: ToolContext, outcome: CommandOutcome, may_ask: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that answers the waiting connections. Call it regularly while a command runs."""
    if not (gateway := context.get_gateway()):
        yield lambda: None
        return
    last_refresh = time.monotonic()
    slow_names: list[str] = []

    def answer_requests() -> None:
        nonlocal last_refresh
        for destination in gateway.list_pending():
            start_time, name = time.monotonic(), destination.format_name()
            is_allowed = may_ask and _ask_to_connect(destination, context, outcome)
            gateway.answer_request(destination, is_allowed)
            if not (is_allowed or name in outcome.blocked):
                outcome.blocked.append(name)
            elif is_allowed and time.monotonic() - start_time > SLOW_ANSWER_SECONDS:
                slow_names.append(name)
        if time.monotonic() - last_refresh > PORT_REFRESH_SECONDS:
            last_refresh = time.monotonic()
            gateway.update_port_listeners()

    with gateway.attend_requests():
        yield answer_requests
    if outcome.blocked:
        reason = "plan mode allows none" if context.config.approve == "plan" else "the user has not allowed it"
        outcome.annotations.append(f"the connection to {format_list(outcome.blocked)} was refused: {reason}")
    if slow_names and not outcome.ok:
        outcome.annotations.append(
            f"it waited for the user to allow {format_list(slow_names)}; if that timed out, run it again"
        )


def _ask_to_connect(destination: Destination, context: ToolContext, outcome: CommandOutcome) -> bool:
    withheld_names = "" if context.approvals.allows_secrets() else format_list(context.placeholders.list_names())
    try:
        return context.approvals.approve_connection(destination, withheld_names)
    except (DeclinedError, NoApproverError) as refusal:
        outcome.refusal = outcome.refusal or refusal
        return False
