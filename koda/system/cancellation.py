"""Cancellation of blocking work from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet


class Cancelled(KeyboardInterrupt):
    """Unwinds as Ctrl+C does, so that one code path cleans up after both."""


class CancellationToken:
    """The cancellation state of one operation. It is never reset."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._callbacks: list[Callable[[], object]] = []

    @property
    def is_cancelled(self) -> bool:
        return self._event.is_set()

    def cancel(self) -> None:
        """Thread-safe."""
        self._event.set()
        for callback in list(self._callbacks):
            callback()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.raise_if_cancelled()

    @contextmanager
    def interrupt_with(self, callback: Callable[[], object]) -> Iterator[None]:
        """Wrap work that `callback` unblocks. An error that follows a cancellation is raised as `Cancelled`."""
        self._callbacks.append(callback)
        try:
            self.raise_if_cancelled()
            yield
        except Exception:
            self.raise_if_cancelled()
            raise
        finally:
            self._callbacks.remove(callback)
        self.raise_if_cancelled()


class Operations:
    """Issues a token for each operation. Long-lived services read the running operation's from `token`."""

    def __init__(self) -> None:
        self._idle_token = CancellationToken()  # never cancelled
        self._issued_tokens: WeakSet[CancellationToken] = WeakSet()
        self._lock = threading.RLock()
        self._skippable_token: CancellationToken | None = None
        self.token = self._idle_token

    def create_token(self) -> CancellationToken:
        with self._lock:
            self._issued_tokens.add(token := CancellationToken())
        return token

    def cancel_all(self) -> None:
        """Cancel every operation created so far, whether or not it has started. Thread-safe."""
        with self._lock:
            tokens = list(self._issued_tokens)
        for token in tokens:
            token.cancel()

    @contextmanager
    def activate_token(self, token: CancellationToken) -> Iterator[None]:
        self.token = token
        try:
            yield
        finally:
            if self.token is token:  # an abandoned generator may be closed during a later operation
                self.token = self._idle_token

    @contextmanager
    def allow_skip(self) -> Iterator[None]:
        """Wrap optional work. `skip_or_cancel` ends only that work, and the operation continues after the block."""
        parent_token = self.token
        self.token = self._skippable_token = token = self.create_token()
        try:
            with suppress(Cancelled):
                parent_token.raise_if_cancelled()
                yield
        finally:
            self._skippable_token = None
            if self.token is token:
                self.token = parent_token
        parent_token.raise_if_cancelled()

    def skip_or_cancel(self) -> None:
        """Skip the optional work in progress, or else cancel every operation. Thread-safe."""
        if (token := self._skippable_token) and not token.is_cancelled:
            token.cancel()
        else:
            self.cancel_all()
