"""An HTTP proxy, through which sandboxed commands reach the hosts that the user has granted."""

import base64
import ipaddress
import re
import socket
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from koda.shell.sandbox.destinations import Destination
from koda.shell.sandbox.sockets import connect_to_loopback, relay_streams

MAX_HEAD_BYTES = 2**16
CONNECT_TIMEOUT_SECONDS = 30
_STANDARD_PORTS = (80, 443)
# `is_private` would include the ranges for documentation and benchmarks, which transparent proxies hand out.
_PRIVATE_NETWORKS = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16
    224.0.0.0/3 ::/96 64:ff9b:1::/48 fc00::/7 fe80::/9 ff00::/8
""".split()  # noqa: SIM905


def is_private_address(text: str) -> bool:
    """Return False also if `text` is no IP address."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ipaddress.ip_network(network) for network in _PRIVATE_NETWORKS)


class _ProxyRequest(NamedTuple):
    method: str
    url: SplitResult
    host: str
    port: int
    version: str
    headers: list[str]

    def encode_head(self, upstream: SplitResult | None) -> bytes:
        """One connection carries one request, or a later one could name another host."""
        is_tunnel = self.method == "CONNECT"
        headers = [header for header in self.headers if not header.lower().startswith(("proxy-", "connection:"))]
        if not is_tunnel:
            headers.append("Connection: close")
        if upstream and upstream.username:
            credentials = unquote(f"{upstream.username}:{upstream.password or ''}").encode()
            headers.append(f"Proxy-Authorization: Basic {base64.b64encode(credentials).decode()}")
        authority = Destination(self.host, self.port).authority
        path = (self.url.path or "/") + (f"?{self.url.query}" if self.url.query else "")
        target = authority if is_tunnel else f"http://{authority}{path}" if upstream else path
        return "\r\n".join([f"{self.method} {target} {self.version}", *headers, "", ""]).encode("latin-1")


def serve_proxy_request(request_access: Callable[[Destination], bool], client: socket.socket) -> None:
    data = b""
    while b"\r\n\r\n" not in data and len(data) < MAX_HEAD_BYTES and (chunk := client.recv(2**14)):
        data += chunk
    head, _, body = data.partition(b"\r\n\r\n")
    try:
        request = _parse_request(head.decode("latin-1"))
        server, upstream = _connect_to_server(request, request_access)
    except ValueError:
        _send_error(client, "400 Bad Request", "expected CONNECT HOST:PORT or an http:// URL")
    except _RefusedError as error:
        _send_error(client, "403 Forbidden", f"the user has not allowed {error}")
    except OSError as error:
        _send_error(client, "502 Bad Gateway", str(error))
    else:
        with server:
            server.settimeout(None)
            if request.method == "CONNECT" and not upstream:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                body = request.encode_head(upstream) + body
            server.sendall(body)
            relay_streams(client, server)


class _RefusedError(Exception):
    pass


def _parse_request(head: str) -> _ProxyRequest:
    request_line, *headers = head.split("\r\n")
    method, target, version = request_line.split()
    url = urlsplit(f"http://{target}" if method == "CONNECT" else target)
    host = (url.hostname or "").removesuffix(".")
    if url.scheme != "http" or not re.fullmatch(r"[a-z0-9_.:-]{1,253}", host):
        raise ValueError(target)
    return _ProxyRequest(method, url, host, url.port or 80, version, headers)


def _connect_to_server(
    request: _ProxyRequest, request_access: Callable[[Destination], bool]
) -> tuple[socket.socket, SplitResult | None]:
    """Return the connection, and the user's own proxy if it leads there."""

    def require_access(destination: Destination) -> None:
        if not request_access(destination):
            raise _RefusedError(destination.format_name())

    host, port = request.host, request.port
    if host in ("localhost", "127.0.0.1", "::1", "0.0.0.0"):
        require_access(Destination("", port))
        return connect_to_loopback(port), None
    destination = Destination(host, 0 if port in _STANDARD_PORTS else port, host if is_private_address(host) else "")
    require_access(destination)  # before the lookup, which itself sends the name away
    if upstream := _find_upstream_proxy(request):
        return socket.create_connection((upstream.hostname, upstream.port or 80), CONNECT_TIMEOUT_SECONDS), upstream
    failure = OSError(f"{host} has no address")
    for address in dict.fromkeys(str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)):
        if is_private_address(address) and not destination.private_address:
            require_access(destination._replace(private_address=address))
        try:  # by address, since a second lookup could give another one
            return socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS), None
        except OSError as error:
            failure = error
    raise failure


def _find_upstream_proxy(request: _ProxyRequest) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    url = proxies.get("https" if request.method == "CONNECT" else "http") or proxies.get("all")
    if not url or proxy_bypass(request.host):
        return None
    upstream = urlsplit(url if "://" in url else f"http://{url}")
    if upstream.scheme != "http":
        raise OSError(f"the sandbox can use only an http:// proxy, not {upstream.scheme}://")
    return upstream


def _send_error(client: socket.socket, status: str, reason: str) -> None:
    body = f"koda's sandbox: {reason}\n".encode()
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)
