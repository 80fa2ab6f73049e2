"""Parses the errors that type checkers, compilers and linters print."""

import re

from koda.testing.diagnostics.comparison import Diagnostic
from koda.text import compile_lazily

_PATH = r"(?P<path>[^\s:(][^:(\n]*\.\w+)"
_LOCATED_FORMATS = (
    # tsc and MSBuild
    compile_lazily(rf"^(?:\S+ \S+: )?{_PATH}\((?P<line>\d+),\d+\): (?P<message>.+)$", re.MULTILINE),
    # mypy, pyright, pretty tsc, go vet, gcc, and the concise formats of ruff and cargo
    compile_lazily(rf"^(?:vet:)? *{_PATH}:(?P<line>\d+)(?::\d+)?(?::| -) (?P<message>.+)$", re.MULTILINE),
    # rustc, ruff and ty put the location below the message
    compile_lazily(rf"^(?P<message>\S.*)\n *--> {_PATH}:(?P<line>\d+):\d+$", re.MULTILINE),
)
_STYLISH_BLOCK = compile_lazily(rf"^{_PATH}\n(?P<rows>(?: +\d+:\d+ .+\n?)+)", re.MULTILINE)  # ESLint
_STYLISH_ROW = compile_lazily(r" +(\d+):\d+ +(.+)")
_NON_ERROR_SEVERITY = compile_lazily(r"(note|warning|information|info|hint|help)\b")
_LINE_REFERENCE = compile_lazily(r"\bline \d+")


def parse_diagnostics(output: str) -> list[Diagnostic]:
    """Return the errors in `output`, without warnings and notes."""
    rows = [
        (match["path"], match["line"], match["message"])
        for pattern in _LOCATED_FORMATS
        for match in pattern.finditer(output)
    ]
    rows += (
        (block["path"], line, message)
        for block in _STYLISH_BLOCK.finditer(output)
        for line, message in _STYLISH_ROW.findall(block["rows"])
    )
    return [
        Diagnostic(path.removeprefix("./"), int(line), _normalize_message(message))
        for path, line, message in dict.fromkeys(rows)
        if not _NON_ERROR_SEVERITY.match(message)
    ]


def _normalize_message(message: str) -> str:
    """Remove what changes when unrelated lines move: column padding and references to other lines."""
    return _LINE_REFERENCE.sub("another line", " ".join(message.split()))
