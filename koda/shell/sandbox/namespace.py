"""The user, mount and network namespaces that one conversation's commands share, and the process that holds them."""

import marshal
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from koda.errors import ToolError

# It exits when koda closes the socket or dies. A socket stays in the network where it was made, whichever process
# then holds it. Directories are passed to mount() as descriptors, since its options cannot hold every path.
_HOLDER_SCRIPT = r"""
import _socket, ctypes, marshal, os, sys
libc = ctypes.CDLL(None, use_errno=True)
line = _socket.socket(fileno=0)

def check_result(result):
    if result:
        raise OSError(ctypes.get_errno(), "")

def create_socket(*arguments):
    descriptors.append(_socket.socket(*arguments).detach())
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors[0].to_bytes(4, sys.byteorder))]

def mount_overlay(target, options, *directories):
    for directory in directories:
        descriptors.append(os.open(directory, os.O_PATH | os.O_DIRECTORY))
    upper, work, *lowers = (f"/proc/self/fd/{descriptor}" for descriptor in descriptors)
    options += f",upperdir={upper},workdir={work},lowerdir={':'.join(lowers)}"
    check_result(libc.mount(b"overlay", target, b"overlay", 0, options.encode()))

def unmount_overlay(target):
    check_result(libc.umount2(target, 2))

line.send(b"%d" % os.getpid())
while request := line.recv(65536):
    name, *arguments = marshal.loads(request)
    descriptors = []
    try:
        line.sendmsg([b"0"], globals()[name](*arguments) or [])
    except OSError as error:
        line.send(b"%d" % error.errno)
    for descriptor in descriptors:
        os.close(descriptor)
"""


def find_program(name: str) -> str:
    """Prefer the system's `name`: a project directory may be on the PATH, and a command can write there."""
    return shutil.which(name, path=f"/usr/bin:/bin:{os.environ.get('PATH', '')}") or name


class Namespace:
    """Thread-safe. Only the holder has capabilities in the namespaces; a command that enters them has none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._line, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        options = ["--unshare-user", "--unshare-net", "--cap-add", "ALL", "--dev-bind", "/", "/"]
        with far_end:
            self._holder = subprocess.Popen(
                [find_program("bwrap"), *options, sys.executable, "-I", "-S", "-c", _HOLDER_SCRIPT],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                start_new_session=True,
            )
        if not (reply := self._line.recv(16)):
            raise ToolError(self.close() or "bwrap exited without an error message")
        self.pid = int(reply)

    @property
    def is_alive(self) -> bool:
        return self._holder.poll() is None

    def close(self) -> str:
        """End the holder, and return its error output."""
        with self._lock:
            self._line.close()
        return self._holder.communicate()[1].decode(errors="replace").strip()

    def wrap_command(self, command: Sequence[str], enters_network: bool = True) -> list[str]:
        namespaces = ["-U", "-m", "-n"] if enters_network else ["-U", "-m"]
        return [find_program("nsenter"), "--preserve-credentials", *namespaces, "-t", str(self.pid), *command]

    def get_host_path(self, path: Path) -> Path:
        """Return the path through which koda itself sees `path` with the namespace's mounts."""
        return Path(f"/proc/{self.pid}/root{path}")

    def create_socket(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        (descriptor,) = self._send_request("create_socket", int(family), int(kind), protocol)
        os.set_inheritable(descriptor, False)
        return socket.socket(family, kind, protocol, descriptor)

    def mount_overlay(self, target: Path, lowers: Sequence[Path], upper: Path, work: Path, is_volatile: bool) -> None:
        """`lowers` starts with the top layer. Unless `is_volatile`, unmounting syncs the whole file system."""
        options = "userxattr,volatile" if is_volatile else "userxattr"
        self._send_request("mount_overlay", bytes(target), options, *map(bytes, (upper, work, *lowers)))

    def unmount_overlay(self, target: Path) -> None:
        self._send_request("unmount_overlay", bytes(target))

    def _send_request(self, *request: str | bytes | int) -> list[int]:
        with self._lock:
            self._line.send(marshal.dumps(request))
            try:
                reply, descriptors, _, _ = socket.recv_fds(self._line, 16, 1)
            except KeyboardInterrupt:
                self._line.recv(16)  # or the next request would get this reply
                raise
        if not reply:
            raise ConnectionError("the sandbox has ended")
        if error_number := int(reply):
            raise OSError(error_number, os.strerror(error_number))
        return descriptors
