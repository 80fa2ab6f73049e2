"""The window title, notifications, the clipboard and the pager."""

import os
import shutil
import signal
import subprocess
from base64 import b64encode
from contextlib import suppress

from koda.text import printable, truncate_to_line

SAVE_TITLE, RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"
CLIPBOARD_TIMEOUT_SECONDS = 3
_NOTIFYING_TERMINALS = ("iTerm.app", "WezTerm", "ghostty", "xterm-kitty")  # they display OSC 9
# Each command, and the variable that shows that it has a display to talk to.
_CLIPBOARD_COMMANDS = (
    (["pbcopy"], "HOME"),
    (["wl-copy"], "WAYLAND_DISPLAY"),
    (["xclip", "-selection", "clipboard"], "DISPLAY"),
    (["xsel", "--clipboard", "--input"], "DISPLAY"),
)


def _format_osc(code: int, text: str) -> str:
    return f"\x1b]{code};{printable(truncate_to_line(text, 120))}\x1b\\"


def format_title(text: str) -> str:
    return _format_osc(2, text)


def format_notification(text: str) -> str:
    """Return a bell, after a desktop notification where the terminal has them."""
    can_notify = any(os.environ.get(name) in _NOTIFYING_TERMINALS for name in ("TERM_PROGRAM", "TERM"))
    return (_format_osc(9, f"koda: {text}") if can_notify else "") + "\a"


def format_clipboard_request(text: str) -> str:
    return f"\x1b]52;c;{b64encode(text.encode()).decode()}\x1b\\"


def copy_with_program(text: str) -> bool:
    """Return whether a clipboard program took `text`. Over SSH, its clipboard would be the wrong machine's."""
    for command, variable in () if "SSH_CONNECTION" in os.environ else _CLIPBOARD_COMMANDS:
        if os.environ.get(variable):
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(
                    command,
                    input=text.encode(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=CLIPBOARD_TIMEOUT_SECONDS,
                    check=True,
                )
                return True
    return False


def get_pager_command() -> str:
    return os.environ.get("PAGER", "less" if shutil.which("less") else "")


def run_pager(command: str, text: str) -> bool:
    """Return False if the shell could not start `command`."""
    previous_handler = signal.signal(signal.SIGINT, lambda number, frame: None)  # Ctrl+C belongs to the pager
    try:
        environment = {**os.environ, "LESS": f"{os.environ.get('LESS', 'FX')} -R"}
        return subprocess.run(command, shell=True, input=text.encode(), env=environment).returncode not in (126, 127)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
