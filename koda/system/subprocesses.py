"""Child processes that cannot outlive koda."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

# The watcher blocks on a pipe that only koda holds, so the group ends even when koda gets `kill -9`.
_WATCHDOG_SCRIPT = (
    'exec 3<&0 </dev/null; ( (trap "" INT TERM; read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec 3<&-; exec "$@"'
)


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    directory: Path
    pass_fds: tuple[int, ...] = ()


@contextmanager
def start_managed_process(
    command: Sequence[str],
    env: Mapping[str, str],
    output: int | IO[bytes],
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` with no input and no terminal, and end its whole process group on the way out."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        env=env,
        pass_fds=pass_fds,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if process.poll() is None:  # give it a moment to remove its lock files
                    os.killpg(process.pid, signal.SIGINT)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.3)
                os.killpg(process.pid, signal.SIGKILL)
