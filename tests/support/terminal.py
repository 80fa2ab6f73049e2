"""The real program in a pseudo-terminal, and what its screen shows."""

import os
import sys
from contextlib import suppress

import pexpect
import pyte

from tests.support.checks import poll_until


class Terminal:
    def __init__(self, arguments, directory, columns=80, rows=24, command=(sys.executable, "-m", "koda")):
        self.screen = pyte.HistoryScreen(columns, rows, history=100_000)
        self.child = pexpect.spawn(
            command[0], [*command[1:], *arguments], cwd=directory, env=os.environ, dimensions=(rows, columns)
        )
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.child.send  # answers questions about the cursor, as a terminal does
        self._stream = pyte.ByteStream(self.screen)
        self.raw = b""

    def read_screen(self):
        """Return the scrollback and the screen."""
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                data = self.child.read_nonblocking(2**16, 0.02)
                self.raw += data
                self._stream.feed(data)
        above = ["".join(line[index].data for index in range(self.screen.columns)) for line in self.screen.history.top]
        return "\n".join(line.rstrip() for line in [*above, *self.screen.display]).rstrip()

    def wait_for(self, text, times=1, seconds=30):
        assert poll_until(lambda: self.read_screen().count(text) >= times, seconds), (
            f"No {text!r} in:\n{self.read_screen()}"
        )
        return self.read_screen()

    def wait_for_prompt(self, seconds=30):
        def is_at_prompt():
            self.read_screen()
            cursor = self.screen.cursor
            return (
                not cursor.hidden and self.screen.display[cursor.y].startswith("> ") and "%" in self.screen.display[-1]
            )

        assert poll_until(is_at_prompt, seconds), f"No prompt in:\n{self.read_screen()}"
        return self.read_screen()

    def press_keys(self, keys):
        self.child.send(keys)

    def enter_line(self, line):
        self.wait_for_prompt()
        self.press_keys(f"{line}\r")

    def resize_window(self, columns, rows=24):
        self.screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def wait_for_exit(self):
        assert poll_until(lambda: self.read_screen() is None or not self.child.isalive()), self.read_screen()
        return self.child.exitstatus

    def close(self):
        self.child.close(force=True)
