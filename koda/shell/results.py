"""Interprets a command's output bytes and exit codes."""

import re
import signal

from koda.messages import CommandResult
from koda.shell.parsing import get_last_pipeline
from koda.shell.process import Exit
from koda.text import compile_lazily, strip_escapes

# For these, 1 is an answer: nothing matched, or the files differ.
_EXIT_ONE_IS_NORMAL = compile_lazily(r"(\w+=\S* +)*(\S*/)?(xargs |git )?(z?[ef]?grep|rg|ag|pgrep|diff|cmp)\b")
_SIGPIPE_EXIT_CODE = 128 + signal.SIGPIPE
_PROGRESS = compile_lazily(r"\d ?%|(?<![\d/])\d+/\d+(?![\d/])|\d ?[kKMG]i?B|[━█#=]{3}|[⠀-⣿]|^[-\\|/]( |$)")
_COLUMNS = compile_lazily(r"\t|[,;](?! |\d{3}\b)")
_REDRAW = compile_lazily(r"\x1b\[[01]?G|\x1b\[[02]?K(?=\r(?!\n))|(?<=\r)\x1b\[[02]?K")


def build_command_result(command: str, exit: Exit) -> CommandResult:
    failed = {index: code for index, code in enumerate(exit.stages[:-1]) if code not in (0, _SIGPIPE_EXIT_CODE)}
    stages = get_last_pipeline(command) if failed else []
    failed_codes = tuple(
        code
        for index, code in failed.items()
        if not (code == 1 and len(stages) == len(exit.stages) and _EXIT_ONE_IS_NORMAL.match(stages[index]))
    )
    return CommandResult("signaled" if exit.code < 0 else "exited", exit.code, failed_codes)


def render_terminal_output(output: bytes) -> str:
    """Return `output` as a terminal would finally show it, but keep rows that only end in CR."""
    text = strip_escapes(_REDRAW.sub("\r\0", output.decode(errors="replace")))
    if "\r" in text:
        text = "\n".join(_remove_redrawn_rows(line) if "\r" in line else line for line in text.split("\n"))
    return re.sub(r"[^\n]\x08|[\x00-\x08]", "", text).rstrip().lstrip("\n")


def _remove_redrawn_rows(line: str) -> str:
    """`line` is redrawn if it starts with CR, is erased (marked with NUL), or shows progress throughout."""
    rows = line.rstrip("\r\0").split("\r")
    shows_progress = all(_PROGRESS.search(row) and not _COLUMNS.search(row) for row in rows[:-1] if row.strip())
    is_redrawn = not rows[0] or "\0" in line or shows_progress
    return rows[-1] if is_redrawn else "\n".join(rows)
