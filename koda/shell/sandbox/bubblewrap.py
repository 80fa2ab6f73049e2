"""The sandbox on Linux."""

import errno
import json
import os
import platform
import shutil
import socket
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from koda.checkpoints.states import remove_tree
from koda.shell.process import wait_until_readable
from koda.shell.sandbox.access import TEMPORARY, Confinement, Rights, get_access
from koda.shell.sandbox.namespace import Namespace, find_program
from koda.system.files import make_private_directory
from koda.system.subprocesses import Launch

# The architecture as seccomp names it; then the call socket; then those of the kernel's key store.
_MACHINES = {
    "x86_64": (0xC000003E, 41, (248, 249, 250)),
    "aarch64": (0xC00000B7, 198, (217, 218, 219)),
}
EXIT_TIMEOUT_SECONDS = 5
# In the home directory. Installers must write there, so each gets an overlay whose upper directory the project keeps.
_PACKAGE_CACHES = (".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle/caches", ".nuget/packages")
_TOOL_DIRECTORIES = {".cargo": "cargo", "go": "go", ".m2": "mvn", ".gradle": "gradle", ".nuget": "dotnet"}
_TOOL_VARIABLES = {".cargo": "CARGO_HOME", "go": "GOPATH"}
_IO_URING_SETUP = 425  # it could create sockets that bypass the filter
_FOREIGN_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_GREATER_EQUAL, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


def _build_seccomp_filter() -> bytes:
    """Refuse the socket families that no namespace isolates, such as VSOCK, and the kernel's key store."""
    architecture, make_socket, key_store = _MACHINES[platform.machine()]

    def branch_if_equal(value: int, then: list[bytes]) -> list[bytes]:
        return [encode_instruction(_IF_EQUAL, value, if_not=len(then)), *then]

    def encode_instruction(code: int, value: int, if_so: int = 0, if_not: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_so, if_not, value)

    allow, refuse = encode_instruction(_RETURN, _ALLOW), encode_instruction(_RETURN, _REFUSE)
    by_family = [encode_instruction(_LOAD, _FIRST_ARGUMENT)]
    for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK, socket.AF_UNIX):
        by_family += branch_if_equal(family, [allow])
    program = [encode_instruction(_LOAD, _ARCHITECTURE), encode_instruction(_IF_EQUAL, architecture, if_so=1), refuse]
    program += [
        encode_instruction(_LOAD, _CALL),
        encode_instruction(_IF_GREATER_EQUAL, _FOREIGN_CALLS, if_not=1),
        refuse,
    ]
    for call in (_IO_URING_SETUP, *key_store):
        program += branch_if_equal(call, [refuse])
    program += branch_if_equal(make_socket, [*by_family, refuse])
    return b"".join([*program, allow])


class Bubblewrap:
    """Its commands share a private loopback."""

    def __init__(self, temporary: Path, cache: Path) -> None:
        self._temporary = temporary
        self._cache = cache
        self._namespace: Namespace | None = None
        self._package_caches: dict[Path, Path] | None = None
        self._exit_stack = ExitStack()

    @staticmethod
    def find_missing_requirement() -> str:
        if platform.machine() not in _MACHINES:
            return f"koda has no system call filter for {platform.machine()}."
        for program, package in (("bwrap", "bubblewrap"), ("nsenter", "util-linux"), ("bash", "bash")):
            if not shutil.which(program):
                return f"{program} is missing: install the package {package}."
        return ""

    def close(self) -> None:
        if self._namespace:
            self._namespace.close()
            self._namespace = None
        self._exit_stack.close()

    def get_namespace(self) -> Namespace:
        if not (self._namespace and self._namespace.is_alive):
            self.close()
            self._namespace = Namespace()
            self._package_caches = None
        return self._namespace

    def _substitute_home_directories(self, rights: Rights) -> dict[Path, Path]:
        """Return a writable directory of the project's own for each one in which tools store downloads."""
        home = Path.home().resolve()
        if get_access(home, rights) != "hidden":
            return {}
        if self._package_caches is None:
            names = [".cache", *(name for name, program in _TOOL_DIRECTORIES.items() if shutil.which(program))]
            self._package_caches = {home / name: make_private_directory(self._cache / "home" / name) for name in names}
            self._package_caches |= self._mount_package_caches(home)
        return {
            path: source
            for path, source in self._package_caches.items()
            if get_access(path, rights) == "hidden" or (source.name == "merged" and get_access(path, rights) == "read")
        }

    def _mount_package_caches(self, home: Path) -> Iterator[tuple[Path, Path]]:
        """Yield each package cache and its overlay. One that cannot be mounted stays read-only."""
        for name in _PACKAGE_CACHES:
            tool, _, part = name.partition("/")
            lower = Path(os.environ.get(_TOOL_VARIABLES.get(tool, "")) or home / tool) / part
            if not (lower.is_absolute() and os.path.isdir(lower)):
                continue
            with suppress(OSError):
                upper = make_private_directory(self._cache / "packages" / name)
                directory = Path(tempfile.mkdtemp(dir=self._cache / "packages"))
                self._exit_stack.callback(remove_tree, directory)
                merged, work = (make_private_directory(directory / name) for name in ("merged", "work"))
                self.get_namespace().mount_overlay(merged, [lower], upper, work, is_volatile=False)
                yield lower.resolve(), merged

    @contextmanager
    def confine_launch(self, launch: Launch, confinement: Confinement) -> Iterator[Launch]:
        """Leave the block after killing the command. It then waits until none of its processes can write any more."""
        namespace = self.get_namespace()
        # It has no terminal already. A session of its own would only take it out of the group that koda ends.
        options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"]
        options += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *self._build_mount_options(confinement)]
        with open(os.memfd_create("filter"), "w+b", 0) as seccomp, open(os.memfd_create("info"), "w+b", 0) as info:
            seccomp.write(_build_seccomp_filter())
            seccomp.seek(0)
            options += ["--seccomp", str(seccomp.fileno()), "--info-fd", str(info.fileno())]
            command = [find_program("bwrap"), *options, "--chdir", str(launch.directory), "--", *launch.command]
            environment = launch.environment | {"TMPDIR": "/tmp", "npm_config_cache": f"{Path.home()}/.cache/npm"}
            environment.pop("XDG_CACHE_HOME", None)
            descriptors = (*launch.pass_fds, seccomp.fileno(), info.fileno())
            try:
                yield Launch(namespace.wrap_command(command), environment, Path("/"), descriptors)
            finally:
                _wait_for_init_exit(os.pread(info.fileno(), 4096, 0))

    @contextmanager
    def isolate_launch(self, launch: Launch, substitutes: dict[Path, Path]) -> Iterator[Launch]:
        """Show the command `substitutes`, and confine nothing else."""
        mounts = [word for path, source in substitutes.items() for word in ("--bind", str(source), str(path))]
        options = ["--dev-bind", "/", "/", *mounts, "--chdir", str(launch.directory), "--"]
        command = [find_program("bwrap"), *options, *launch.command]
        yield launch._replace(command=self.get_namespace().wrap_command(command, enters_network=False))

    def _build_mount_options(self, confinement: Confinement) -> list[str]:
        rights = dict(confinement.rights)
        substitutes = {Path(name).resolve(): self._temporary for name in TEMPORARY if os.path.isdir(name)}
        substitutes = {path: source for path, source in substitutes.items() if get_access(path, rights) == "hidden"}
        substitutes |= self._substitute_home_directories(rights)
        rights |= dict.fromkeys(substitutes, "write")
        substitutes |= confinement.substitutes
        mounts, sealed = [], []
        for path in sorted(rights.keys() | substitutes.keys(), key=lambda path: len(path.parts)):
            access = rights.get(path, "read")
            if access == "hidden":
                mounts += ["--tmpfs", str(path)]
                sealed += ["--remount-ro", str(path)]  # or a write there would seem to work
            elif not (path.is_symlink() and get_access(path.parent, confinement.rights) != "hidden"):
                option = "--bind-try" if access == "write" else "--ro-bind-try"
                mounts += [option, str(substitutes.get(path, path)), str(path)]
        return mounts + sealed


def _wait_for_init_exit(info: bytes) -> None:
    """The first process of a PID namespace is the last to exit. bwrap reports its ID in `info`."""
    with suppress(OSError, ValueError, KeyError):
        descriptor = os.pidfd_open(json.loads(info)["child-pid"])
        try:
            wait_until_readable(descriptor, EXIT_TIMEOUT_SECONDS)
        finally:
            os.close(descriptor)
