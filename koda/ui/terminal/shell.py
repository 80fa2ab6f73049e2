"""Runs the user's own command on a pseudo-terminal, so that it is interactive and its output can be recorded."""

import fcntl
import math
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from koda.backends.servers.hosted import copy_environment_without_keys
from koda.messages import MAX_OUTPUT_BYTES

POLL_SECONDS = 0.05
_ALTERNATE_SCREEN = rb"(?s)\x1b\[\?(?:1049|47)h.*?(?:\x1b\[\?(?:1049|47)l|\Z)"


def run_on_terminal(command: str, directory: Path) -> tuple[bytes, int]:
    """Return the output of `command` and its exit code. What a full-screen program draws is left out."""
    with ExitStack() as stack:
        controller, device = os.openpty()
        stack.callback(os.close, controller)  # which hangs up whatever the command left running
        stack.callback(os.close, device)
        termios.tcsetattr(device, termios.TCSANOW, termios.tcgetattr(sys.stdin))

        def copy_window_size(*_: object) -> None:
            termios.tcsetwinsize(device, termios.tcgetwinsize(sys.stdout))

        copy_window_size()
        stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, copy_window_size))
        environment = copy_environment_without_keys()
        stack.enter_context(_enter_raw_mode())
        process = subprocess.Popen(
            [shutil.which("bash") or "sh", "-c", command],
            stdin=device,
            stdout=device,
            stderr=device,
            cwd=directory,
            env=environment | {"PAGER": "cat", "GIT_PAGER": "cat"},  # or the model would get only the pages viewed
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        output = _relay_streams(controller, process)
    if output and not output.endswith(b"\n"):
        print(flush=True)
    return re.sub(_ALTERNATE_SCREEN, b"", output), process.wait()


@contextmanager
def _enter_raw_mode() -> Iterator[None]:
    """Pass every key on, Ctrl+C included."""
    previous_mode = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal was closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, previous_mode)


def _relay_streams(controller: int, process: "subprocess.Popen[bytes]") -> bytes:
    """Return the last MAX_OUTPUT_BYTES that `process` wrote."""
    output, unsent_keys = bytearray(), b""
    keyboard = sys.stdin.fileno()
    os.set_blocking(controller, False)
    drain_deadline = math.inf  # a background child may go on writing after the exit
    while time.monotonic() < drain_deadline:
        if has_exited := process.poll() is not None:
            drain_deadline = min(drain_deadline, time.monotonic() + 1)
        readable, writable, _ = select.select(
            [controller] if has_exited else [controller, keyboard],
            [controller] if unsent_keys else [],
            [],
            0 if has_exited else POLL_SECONDS,
        )
        if controller in readable and (block := os.read(controller, 2**16)):
            sys.stdout.buffer.write(block)
            sys.stdout.buffer.flush()
            output += block
            del output[:-MAX_OUTPUT_BYTES]
        elif has_exited:
            break
        if writable:
            with suppress(BlockingIOError):
                unsent_keys = unsent_keys[os.write(controller, unsent_keys) :]
        if keyboard in readable:
            if not (keys := os.read(keyboard, 4096)):
                raise EOFError
            unsent_keys += keys
    return bytes(output)
