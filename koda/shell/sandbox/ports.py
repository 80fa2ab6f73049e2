"""Forwards ports on the sandbox's loopback to the host's. The sandbox cannot connect outward through them."""

import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from koda.shell.sandbox.namespace import Namespace
from koda.shell.sandbox.sockets import (
    close_listener,
    connect_to_loopback,
    list_listening_ports,
    relay_streams,
    serve_connections,
)

POLL_INTERVAL_SECONDS = 0.1


class PortForwarder:
    def __init__(
        self, namespace: Namespace, lock: threading.RLock, list_own_ports: Callable[[], Collection[int]]
    ) -> None:
        """`list_own_ports` returns the ports on which koda itself listens in the sandbox. `lock` guards those."""
        self._namespace = namespace
        self._lock = lock
        self._list_own_ports = list_own_ports
        self._listeners: dict[int, socket.socket] = {}
        self._is_closed = threading.Event()
        threading.Thread(target=self._poll_ports, daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()
        self.update_forwarded_ports()

    def update_forwarded_ports(self) -> dict[int, int]:
        """Return the host port for each sandbox port. It is the same number unless that is in use."""
        with self._lock:
            inside = set()
            if not self._is_closed.is_set():
                inside = list_listening_ports(self._namespace.create_socket, self._namespace.pid)
                inside.difference_update(self._list_own_ports())
            for port in self._listeners.keys() - inside:
                close_listener(self._listeners.pop(port))
            for port in inside - self._listeners.keys():
                try:
                    listener = socket.create_server(("127.0.0.1", port))
                except OSError:
                    listener = socket.create_server(("127.0.0.1", 0))
                self._listeners[port] = listener
                serve_connections(listener, partial(self._relay_connection, port))
            return {port: listener.getsockname()[1] for port, listener in sorted(self._listeners.items())}

    def _poll_ports(self) -> None:
        while not self._is_closed.wait(POLL_INTERVAL_SECONDS):
            with suppress(OSError):
                self.update_forwarded_ports()

    def _relay_connection(self, port: int, outside: socket.socket) -> None:
        relay_streams(outside, connect_to_loopback(port, self._namespace.create_socket))
