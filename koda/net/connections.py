"""HTTP connections to one host."""

import os
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakSet, proxy

import requests
import urllib3
from requests.adapters import HTTPAdapter

from koda.net.urls import is_local

# requests derives its exceptions from OSError, and does not wrap those of `Response.raw`.
NETWORK_ERRORS = (OSError, ValueError, urllib3.exceptions.HTTPError)
Timeout = tuple[float, float] | tuple[float, None]  # seconds to connect, and to wait for each read


class Connections(HTTPAdapter):
    """Used without a `requests.Session`, which is what follows redirects, stores cookies and reads ~/.netrc."""

    def __init__(self, on_connect: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self._on_connect = on_connect
        self._sockets: WeakSet[socket.socket] = WeakSet()

    def open_response(
        self, url: str, headers: Mapping[str, str], body: bytes | None, timeout: Timeout
    ) -> requests.Response:
        """Closing the response early disconnects, which stops a server's generation."""
        request = requests.Request("GET" if body is None else "POST", url, headers, data=body).prepare()
        proxies = {} if is_local(url) else requests.utils.get_environ_proxies(url)
        ca_bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
        return self.send(request, stream=True, timeout=timeout, verify=ca_bundle or True, proxies=proxies)

    def interrupt_reads(self) -> None:
        """Unblock reads in other threads, also before the response headers arrive, where `close` has no effect."""
        for open_socket in list(self._sockets):
            with suppress(OSError):  # already closed
                open_socket.shutdown(socket.SHUT_RDWR)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        base = type(pool).ConnectionCls
        adapter = proxy(self)  # a reference cycle would keep idle sockets open until the next garbage collection

        def connect_and_track(connection: Any) -> None:
            base.connect(connection)
            adapter._sockets.add(connection.sock)
            adapter._on_connect()

        if pool.ConnectionCls is base:
            pool.ConnectionCls = type(base.__name__, (base,), {"connect": connect_and_track})
        return pool
