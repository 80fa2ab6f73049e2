"""Lists the sockets that listen on Linux, and relays streams."""

import os
import socket
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

SocketFactory = Callable[..., socket.socket]
LOOPBACK_ADDRESSES = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_LOCAL_ADDRESSES = ("127.0.0.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1")
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, _ERROR, _DONE, _LISTEN = 4, 20, 0x301, 2, 3, 10
_HEADER = struct.Struct("=IHHII")


def list_listening_ports(create_socket: SocketFactory = socket.socket, pid: int | str = "self") -> set[int]:
    """Return the TCP ports that accept connections on the loopback of process `pid`, where `create_socket` works."""
    try:
        with create_socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            return {port for family in LOOPBACK_ADDRESSES for port in _query_listening_ports(netlink, family)}
    except OSError:  # a kernel without inet_diag. These tables take about 10 ms each
        ports = set()
        for table in ("tcp", "tcp6"):
            with suppress(OSError):
                rows = map(str.split, Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:])
                ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if int(row[3], 16) == _LISTEN}
        return ports


def _query_listening_ports(netlink: socket.socket, family: int) -> Iterator[int]:
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << _LISTEN)
    netlink.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
    while data := netlink.recv(2**16):
        while data:
            length, message_type, *_ = _HEADER.unpack_from(data)
            if message_type == _ERROR or (message_type == _DONE and any(data[_HEADER.size : length])):
                raise OSError("the kernel cannot list sockets")
            if message_type == _DONE:
                return
            port, address = struct.unpack_from("!4xH2x16s", data, _HEADER.size)
            if socket.inet_ntop(family, address[:4] if family == socket.AF_INET else address) in _LOCAL_ADDRESSES:
                yield port
            data = data[(length + 3) & ~3 :]


def list_unix_sockets() -> set[Path]:
    """Return the real paths of the host's Unix sockets."""
    rows = (line.split(maxsplit=7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n")[1:])
    names = {row[7] for row in rows if len(row) == 8 and not row[7].startswith("@")}
    if relative_names := {name for name in names if not name.startswith("/")}:
        directories = {os.path.realpath(f"/proc/{pid}/cwd") for pid in os.listdir("/proc") if _has_readable_cwd(pid)}
        names = (names - relative_names) | {f"{parent}/{name}" for parent in directories for name in relative_names}
    paths = set()
    for name in names:
        with suppress(OSError):
            if stat.S_ISSOCK(os.stat(name).st_mode):
                paths.add(Path(name).resolve())
    return paths


def _has_readable_cwd(pid: str) -> bool:
    return pid.isdigit() and os.path.isdir(f"/proc/{pid}/cwd")


def connect_to_loopback(port: int, create_socket: SocketFactory = socket.socket) -> socket.socket:
    for family, address in LOOPBACK_ADDRESSES.items():
        with suppress(OSError):
            connection = create_socket(family)
            if not connection.connect_ex((address, port)):
                return connection
            connection.close()
    raise ConnectionRefusedError(f"nothing listens on port {port}")


def serve_connections(listener: socket.socket, handle_connection: Callable[[socket.socket], None]) -> None:
    """Handle each connection in a thread of its own until `close_listener`. An OSError only ends that connection."""

    def run_handler(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            handle_connection(connection)

    def accept_connections() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=run_handler, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()


def close_listener(listener: socket.socket) -> None:
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)  # wakes its thread


def relay_streams(client: socket.socket, server: socket.socket) -> None:
    """Copy in both directions until both have ended, then close `server`."""
    with server:
        sending = threading.Thread(target=_copy_stream, args=(client, server), daemon=True)
        sending.start()
        _copy_stream(server, client)
        sending.join()


def _copy_stream(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
