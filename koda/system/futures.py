"""Waits for work on another thread, with cancellation and a timeout."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from koda.system.cancellation import CancellationToken

if TYPE_CHECKING:
    from concurrent.futures import Future


def wait_for_any(futures: Iterable["Future[Any]"], cancellation: CancellationToken, seconds: float) -> bool:
    """Wait for one of `futures`. Return False if `seconds` elapse first."""
    done = threading.Event()
    for future in futures:
        future.add_done_callback(lambda _: done.set())
    with cancellation.interrupt_with(done.set):
        return done.wait(seconds)
