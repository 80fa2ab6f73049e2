"""The sandbox's way out: a proxy for hosts, and a listener for each port that is open on the user's loopback."""

import os
import re
import socket
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from koda.shell.sandbox.destinations import Destination
from koda.shell.sandbox.namespace import Namespace
from koda.shell.sandbox.ports import PortForwarder
from koda.shell.sandbox.proxy import serve_proxy_request
from koda.shell.sandbox.sockets import (
    LOOPBACK_ADDRESSES,
    close_listener,
    connect_to_loopback,
    list_listening_ports,
    relay_streams,
    serve_connections,
)

MAX_PENDING_DESTINATIONS = 32
_LOCAL_HOSTS = "localhost,127.0.0.1,::1,0.0.0.0"


class Gateway:
    """A connection that no grant covers waits until the thread that runs commands has asked the user."""

    def __init__(self, namespace: Namespace | None, directory: Path, is_granted: Callable[[Destination], bool]) -> None:
        """Without a `namespace`, the sandbox shares the host's loopback. `is_granted` must be thread-safe."""
        self.namespace = namespace
        self.forwarder: PortForwarder | None = None
        self._directory = directory
        self._is_granted = is_granted
        self._lock = threading.RLock()
        self._pending: dict[Destination, Future[bool]] = {}
        self._is_attended = False
        self._listeners: dict[int, list[socket.socket]] = {}
        self._unix_listeners: dict[Path, tuple[Path, socket.socket]] = {}
        self._proxy = self._listen_in_sandbox(socket.AF_INET, 0)
        self.proxy_port: int = self._proxy.getsockname()[1]
        serve_connections(self._proxy, partial(serve_proxy_request, self._request_access))

    def close(self) -> None:
        if self.forwarder:
            self.forwarder.close()
        unix_listeners = [listener for _, listener in self._unix_listeners.values()]
        for listeners in ([self._proxy], unix_listeners, *self._listeners.values()):
            for listener in listeners:
                close_listener(listener)

    def build_proxy_variables(self) -> dict[str, str]:
        url = f"http://127.0.0.1:{self.proxy_port}"
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": _LOCAL_HOSTS}
        variables |= {name.upper(): value for name, value in variables.items()}
        java_options = " ".join(
            f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={self.proxy_port}" for scheme in ("http", "https")
        )
        for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
            variables[name] = f"{os.environ.get(name, '')} {java_options}".strip()
        return variables

    def start_forwarder(self) -> PortForwarder | None:
        if self.namespace and not self.forwarder:
            self.forwarder = PortForwarder(self.namespace, self._lock, lambda: [self.proxy_port, *self._listeners])
        return self.forwarder

    def update_port_listeners(self) -> None:
        """Listen in the sandbox on each port of the user's loopback, unless a sandboxed program already does."""
        if not self.namespace:
            return
        with self._lock:
            forwarded = self.forwarder.update_forwarded_ports() if self.forwarder else {}
            ports = list_listening_ports() - forwarded.keys() - set(forwarded.values())
            for port in self._listeners.keys() - ports:
                for listener in self._listeners.pop(port):
                    close_listener(listener)
            for port in ports - self._listeners.keys():
                relay = partial(self._relay_connection, port, partial(connect_to_loopback, port))
                for family in LOOPBACK_ADDRESSES:
                    with suppress(OSError):
                        listener = self._listen_in_sandbox(family, port)
                        self._listeners.setdefault(port, []).append(listener)
                        serve_connections(listener, relay)

    def substitute_database_sockets(self, host_sockets: Iterable[Path]) -> dict[Path, Path]:
        """Return a substitute for each PostgreSQL socket, which its clients use by default. It counts as its port."""
        substitutes = {}
        for path in host_sockets:
            if not (match := re.fullmatch(r"\.s\.PGSQL\.(\d+)", path.name)):
                continue
            with suppress(OSError):  # the path of a socket must be short
                if path not in self._unix_listeners:
                    substitute = self._directory / f"socket-{len(self._unix_listeners)}"
                    listener = socket.create_server(str(substitute), family=socket.AF_UNIX)
                    self._unix_listeners[path] = (substitute, listener)
                    connect = partial(_connect_to_path, path)
                    serve_connections(listener, partial(self._relay_connection, int(match[1]), connect))
                substitutes[path] = self._unix_listeners[path][0]
        return substitutes

    @contextmanager
    def attend_requests(self) -> Iterator[None]:
        """Outside this block nobody can be asked, so a connection is refused at once, but stays pending."""
        with self._lock:
            self._is_attended = True
        try:
            yield
        finally:
            with self._lock:
                self._is_attended = False
                for destination in list(self._pending):
                    self.answer_request(destination, False)

    def list_pending(self) -> list[Destination]:
        with self._lock:
            return list(self._pending)

    def answer_request(self, destination: Destination, is_allowed: bool) -> None:
        with self._lock:
            self._pending.pop(destination).set_result(is_allowed)

    def _request_access(self, destination: Destination) -> bool:
        with self._lock:
            if self._is_granted(destination):
                return True
            if destination not in self._pending and len(self._pending) >= MAX_PENDING_DESTINATIONS:
                return False
            answer = self._pending.setdefault(destination, Future())
            if not self._is_attended:
                return False
        return answer.result()

    def _listen_in_sandbox(self, family: socket.AddressFamily, port: int) -> socket.socket:
        listener = self.namespace.create_socket(family) if self.namespace else socket.socket(family)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((LOOPBACK_ADDRESSES[family], port))
            listener.listen()
        except OSError:
            listener.close()
            raise
        return listener

    def _relay_connection(self, port: int, connect: Callable[[], socket.socket], client: socket.socket) -> None:
        if self._request_access(Destination("", port)):
            relay_streams(client, connect())
        else:  # a reset, so that the client sees an error and not an empty reply
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _connect_to_path(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    if error_number := connection.connect_ex(str(path)):
        connection.close()
        raise OSError(error_number, os.strerror(error_number))
    return connection
