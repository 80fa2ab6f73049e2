"""One shell command as it runs: its output, and how it ended."""

import os
import select
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from koda.system.subprocesses import Launch, start_managed_process

Confine = Callable[[Launch], AbstractContextManager[Launch]]
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "SUDO_ASKPASS"), "false"),
    "GIT_ASKPASS": "",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",  # or a time limit would lose what was printed
}
# As it exits, bash reports the codes of its last pipe and what it leaves running. `pipefail` would change how it runs.
_REPORT = """trap 'echo "${{PIPESTATUS[*]}};$(jobs -rp)" >&{0}' EXIT; """
_WAIT_FOR_ALL = '\nkoda_code=$?; [ $koda_code = 0 ] && [ -n "$!" ] && { wait $!; koda_code=$?; }; wait; exit $koda_code'
_DISABLE_DISOWN = "disown() { :; }; "  # a disowned process would still die with the shell, but go unreported


class Exit(NamedTuple):
    code: int
    stages: tuple[int, ...] = ()  # the codes of the last pipe
    leaves_processes: bool = False


class Shell:
    """Leaving its `with` block ends the command and all that it started."""

    def __init__(
        self, command: str, directory: Path, environment: dict[str, str], confine: Confine | None, is_job: bool = False
    ) -> None:
        with ExitStack() as stack:
            # koda keeps the pipes open itself: only the shell's end counts, not that of children left behind.
            self._output, output = _open_pipe(stack)
            self._report, report = _open_pipe(stack)
            bash = shutil.which("bash")
            if is_job:
                command += _WAIT_FOR_ALL
            elif bash:
                command = _REPORT.format(report) + command
            command = _DISABLE_DISOWN + command
            launch = Launch([bash or "sh", "-c", command], environment | _UNATTENDED, directory, (report,))
            if confine:
                launch = stack.enter_context(confine(launch))
            self._process = stack.enter_context(
                start_managed_process(launch.command, launch.environment, output, launch.directory, launch.pass_fds)
            )
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> "Shell":
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    def read_output(self, seconds: float) -> tuple[bytes, Exit | None]:
        """Return new output, waiting up to `seconds` for it. The exit status is returned with the last output."""
        code = self._process.poll()
        output = _read_available(self._output, seconds if code is None else 0)
        if code is None:
            return output, None
        stages, _, running = _read_available(self._report, 0).decode(errors="replace").partition(";")
        return output, Exit(
            code, tuple(int(stage) for stage in stages.split() if stage.isdigit()), bool(running.strip())
        )


def _open_pipe(stack: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        stack.callback(os.close, end)
    return ends


def wait_until_readable(descriptor: int, seconds: float) -> bool:
    poller = select.poll()  # select() fails for descriptors from 1024 on
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def _read_available(pipe: int, seconds: float) -> bytes:
    return os.read(pipe, 2**20) if wait_until_readable(pipe, seconds) else b""
