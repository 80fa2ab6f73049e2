"""The sandbox on macOS. It has no network of its own, so a command connects only to the loopback ports it is given."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from koda.shell.sandbox.access import Confinement, Rights, get_access
from koda.system.subprocesses import Launch

PROGRAM = "/usr/bin/sandbox-exec"
# Not `kern.procargs2`, which holds the environment of any process of the user.
_SYSCTL_PREFIXES = ("hw.", "machdep.cpu.", "kern.os", "kern.proc.pid.", "kern.proc.pgrp.", "net.routetable.")
_SYSCTL_NAMES = """
    kern.argmax kern.boottime kern.hostname kern.maxfiles kern.maxfilesperproc kern.maxproc kern.ngroups
    kern.secure_kernel kern.usrstack64 kern.version sysctl.proc_cputype sysctl.proc_translated vm.loadavg
""".split()  # noqa: SIM905
_START = """(version 1)
(deny default)
(allow process-fork process-exec file-read* ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow system-socket (socket-domain AF_UNIX))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow file-write-data file-ioctl (require-all (regex #"^/dev/ttys[0-9]+") (extension "com.apple.sandbox.pty")))
"""
_RULES = {
    "hidden": "(deny file-read-data file-write* (subpath {0}))",
    "read": "(allow file-read-data (subpath {0}))\n(deny file-write* (subpath {0}))",
    "write": "(allow file-read-data file-write* (subpath {0}))\n(deny file-write-unlink (literal {0}))",
}


def _quote_path(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def build_profile(confinement: Confinement, socket_directory: Path) -> str:
    """Return the Seatbelt profile. A later rule wins, so deeper paths come last."""
    rights = confinement.rights
    filters = [f'(sysctl-name-prefix "{name}")' for name in _SYSCTL_PREFIXES]
    filters += [f'(sysctl-name "{name}")' for name in _SYSCTL_NAMES]
    rules = [f"(allow sysctl-read {' '.join(filters)})"]
    rules += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in confinement.ports]
    sockets = f"(subpath {_quote_path(socket_directory)})"
    rules += [f"(allow network-bind (local unix-socket {sockets}))"]
    rules += [f"(allow network-outbound (remote unix-socket {sockets}))"]
    rules += [
        _RULES[rights[path]].format(_quote_path(path)) for path in sorted(rights, key=lambda path: len(path.parts))
    ]
    # Runtimes such as Bun list each parent of the working directory.
    parents = {parent for path in rights if rights[path] == "write" for parent in path.parents}
    hidden_parents = sorted(parent for parent in parents if get_access(parent, rights) == "hidden")
    rules += [f"(allow file-read-data (literal {_quote_path(parent)}))" for parent in hidden_parents]
    return _START + "\n".join(rules)


class Seatbelt:
    def __init__(self, temporary: Path, cache: Path) -> None:
        self._temporary = temporary
        self._cache = cache

    @staticmethod
    def find_missing_requirement() -> str:
        return "" if os.path.exists(PROGRAM) else f"{PROGRAM} is missing."

    def close(self) -> None:
        """There is nothing to release."""

    @contextmanager
    def confine_launch(self, launch: Launch, confinement: Confinement) -> Iterator[Launch]:
        """Seatbelt cannot substitute a path. So a secret file is hidden, and /tmp is shared with the host."""
        rights: Rights = {Path("/tmp").resolve(): "write"}
        rights = confinement.rights | rights | {self._temporary: "write", self._cache: "write"}
        rights |= dict.fromkeys(confinement.substitutes, "hidden")
        caches = {"XDG_CACHE_HOME": self._cache, "GOCACHE": self._cache / "go", "npm_config_cache": self._cache / "npm"}
        moved = {name: str(path) for name, path in (caches | {"TMPDIR": self._temporary}).items()}
        command = [PROGRAM, "-p", build_profile(confinement._replace(rights=rights), self._temporary), *launch.command]
        yield launch._replace(command=command, environment=launch.environment | moved)
