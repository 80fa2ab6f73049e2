"""Errors that keep a runner from reporting on some or all of its tests."""

import re

from koda.testing.parsers.common import build_failure
from koda.testing.parsers.python import find_exception
from koda.testing.report import CaseResult
from koda.text import compile_lazily

MAX_DETAIL_CHARACTERS = 2000
_COMPILER_ERROR = compile_lazily(
    r"""^error(?:\[E\d+\])?:\ (?P<rust_message>.+)\n\ +-->\ (?P<rust_path>[^\s:]+):(?P<rust_line>\d+)
      | ^(?:\[ERROR\]\ (?=\S+:\[)|e:\ (?:file://)?|(?=\S+\ (?:fatal\ )?error\b))
         (?P<path>[^\s:(]+\.\w+)[:(]\[?(?P<line>\d+)\S*\ (?:(?:fatal\ )?error:?\ )?(?P<message>.+)""",
    re.MULTILINE | re.VERBOSE,
)
_UNCAUGHT_ERROR = compile_lazily(
    r"^(?: ?Exception during run: )?\w*Error\b.*(?=(?:\n.*){0,12}\n +at )"  # Node.js
    r"|^PHP (?:Fatal|Parse) error: .*|^\S+:\d+:in .*\([\w:]+Error\)$|^.*: undefined reference to .*",
    re.MULTILINE,
)


def parse_compiler_errors(output: str) -> list[CaseResult]:
    """Return the first error of each file."""
    errors: dict[str, CaseResult] = {}
    for match in _COMPILER_ERROR.finditer(output):
        path, line = match["path"] or match["rust_path"], int(match["line"] or match["rust_line"])
        details = re.split(r"\n\n|\n\[INFO\]", output[match.start() : match.start() + MAX_DETAIL_CHARACTERS])[0]
        message = match["message"] or match["rust_message"]
        errors.setdefault(path, CaseResult(path, "load_error", message, path, line, details))
    return list(errors.values())


def parse_uncaught_error(output: str) -> list[CaseResult]:
    """Return the exception that ended the runner itself, if any."""
    if exception := find_exception(output):
        details = output[output.rfind("Traceback (most recent call last):") :]
        return [build_failure("the test suite", details, exception, "load_error", is_innermost_last=True)]
    if error := _UNCAUGHT_ERROR.search(output):
        details = output[max(output.rfind("\n\n\n", 0, error.start()), error.start() - 300, 0) :]
        return [build_failure("the test suite", details[:MAX_DETAIL_CHARACTERS], error[0], "load_error")]
    return []
