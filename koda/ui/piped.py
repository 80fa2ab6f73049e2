"""What is piped into `koda ask`."""

import os
import select
import stat
import sys

from koda.errors import UsageError
from koda.system.files import MAX_INPUT_BYTES, decode_text, require_text
from koda.ui.view import View

SILENCE_TIMEOUT_SECONDS = 3


def is_input_piped() -> bool:
    """False for a terminal, and for /dev/null, which means that there is no input."""
    return bool(sys.stdin) and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)


def read_piped_input(view: View) -> str:
    if not is_input_piped():
        return ""
    data = bytearray()
    silence: float | None = SILENCE_TIMEOUT_SECONDS
    while True:
        if not select.select([sys.stdin], [], [], silence)[0]:
            view.print_notice("Waiting for standard input to end. If there is none, add </dev/null.", "detail")
            silence = None
        if not (chunk := os.read(sys.stdin.fileno(), 2**20)):
            break
        data += chunk
        if len(data) > MAX_INPUT_BYTES:
            raise UsageError(f"The input is over the limit of {MAX_INPUT_BYTES >> 20} MB. Save it, and name the file.")
    require_text("The input", bytes(data))
    return decode_text(bytes(data))
