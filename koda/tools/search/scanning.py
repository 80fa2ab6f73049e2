"""Finds the lines that match. ripgrep only rules files out, so the results are the same without it."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from koda.syntax.file_text import open_as_utf8
from koda.syntax.notebooks import is_notebook
from koda.system.cancellation import CancellationToken
from koda.system.files import SNIFFED_BYTES, decode_text
from koda.text import compile_lazily
from koda.tools.search.readings import Reading
from koda.workspace.walk import SkippedPath, SkipReason

MAX_MATCHES = 5000
SEARCH_TIMEOUT_SECONDS = 60
PATTERN_TIMEOUT_SECONDS = 2  # for one match in one block
BLOCK_BYTES = 2**20
BATCH_SIZE = 1000
MIN_FOR_RIPGREP = 50  # files
# What ripgrep and Python are known to read alike.
_COMMON_SYNTAX = compile_lazily(
    r"(\(\?i\))?([\w ,:;=<>'\"@#%/!.*+|^$)-]|\((?!\?)|\\[bdsw.()\[\]*+?|$^{}\\]|\[\^?[\w-]+\])*", re.ASCII
)
_NOT_PLAIN_ASCII = r"(?-u:[\x00\x80-\xff])|\r."  # the two programs decode and fold case differently


class Hit(NamedTuple):
    line: int
    text: str
    start: int  # of the match in `text`
    end: int


class Scan:
    """One search, with one deadline for all its patterns. `notes` and `skipped` record why it may be incomplete."""

    def __init__(self, ignores_case: bool, cancellation: CancellationToken) -> None:
        self.notes: list[str] = []
        self.skipped: list[SkippedPath] = []
        self.has_stopped = False
        self.syntax_errors: dict[str, str] = {}  # by expression
        self._flag = "(?i)" if ignores_case else ""
        self._cancellation = cancellation
        self._deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
        self._tried_expressions: set[str] = set()

    def find_hits(self, reading: Reading, files: Iterable[str]) -> dict[str, list[Hit]]:
        """Return no hits for an expression that is invalid or that this scan has tried."""
        import regex

        expression = reading.expression
        if self.has_stopped or expression in self._tried_expressions:
            return {}
        self._tried_expressions.add(expression)
        try:
            if re.search(r"(?<!\\)\{\d*,?\d{5}", expression):  # compiling it would exhaust the memory
                raise regex.error("a repeat count is too large")
            self._pattern = regex.compile(self._flag + expression, regex.MULTILINE)
        except (regex.error, RecursionError) as error:
            self.syntax_errors[expression] = str(error)
            return {}
        self._spans_lines = reading.spans_lines or bool(re.search(r"\n|(?<![\\^])\\n", expression))
        return self._collect_hits(iter(files))

    def _collect_hits(self, files: Iterator[str]) -> dict[str, list[Hit]]:
        hits_by_file: dict[str, list[Hit]] = {}
        remaining = MAX_MATCHES
        try:
            for file in self._filter_candidates(files):
                for hit in self._scan_file(file):
                    hits_by_file.setdefault(file, []).append(hit)
                    remaining -= 1
                    if not remaining:
                        self._stop_scan(f"stopped at {MAX_MATCHES:,} matches; narrow the pattern or the path")
                        return hits_by_file
        except TimeoutError:
            self._stop_scan("stopped: this search is too slow; use a simpler pattern or a narrower path")
        return hits_by_file

    def _stop_scan(self, reason: str) -> None:
        self.notes.append(reason)
        self.has_stopped = True

    def _check_time(self) -> None:
        self._cancellation.raise_if_cancelled()
        if time.monotonic() > self._deadline:
            raise TimeoutError

    def _filter_candidates(self, files: Iterator[str]) -> Iterator[str]:
        pattern = self._pattern.pattern
        ripgrep = shutil.which("rg") if _COMMON_SYNTAX.fullmatch(pattern) else None
        while batch := list(islice(files, BATCH_SIZE)):
            self._check_time()
            if ripgrep and len(batch) > MIN_FOR_RIPGREP:
                command = [ripgrep, "--no-config", "-la0", "--crlf", "-Enone", "-e", _NOT_PLAIN_ASCII, "-e", pattern]
                command += ["--multiline"] * self._spans_lines
                with suppress(OSError, subprocess.TimeoutExpired):
                    done = subprocess.run([*command, "--", *batch], capture_output=True, timeout=SEARCH_TIMEOUT_SECONDS)
                    if done.returncode in (0, 1):
                        hits = set(os.fsdecode(done.stdout).split("\0"))
                        batch = [file for file in batch if file in hits or is_notebook(file)]
            yield from batch

    def _scan_file(self, path: str) -> Iterator[Hit]:
        lines_before = 0
        try:
            with open_as_utf8(path) as file:
                if b"\0" in file.peek(SNIFFED_BYTES)[:SNIFFED_BYTES]:
                    if self._may_match(file.read(BLOCK_BYTES + 1)):
                        self.skipped.append(SkippedPath(path, SkipReason.BINARY))
                    return
                while data := file.read(BLOCK_BYTES) + file.readline(16 * BLOCK_BYTES):
                    self._check_time()
                    yield from self._scan_block(decode_text(data), lines_before + 1)
                    lines_before += data.count(b"\n")
        except (PermissionError, FileNotFoundError):
            self.skipped.append(SkippedPath(path, SkipReason.UNREADABLE))

    def _may_match(self, binary: bytes) -> bool:
        if len(binary) > BLOCK_BYTES:
            return True
        return bool(
            self._pattern.search(binary.replace(b"\0", b"").decode(errors="ignore"), timeout=PATTERN_TIMEOUT_SECONDS)
        )

    def _scan_block(self, text: str, number: int) -> Iterator[Hit]:
        offset = 0
        while offset < len(text) and (match := self._pattern.search(text, offset, timeout=PATTERN_TIMEOUT_SECONDS)):
            start = text.rfind("\n", 0, match.start()) + 1
            if start == len(text):
                return
            end = text.find("\n", match.start())
            line = text[start:end] if end >= 0 else text[start:]
            number += text.count("\n", offset, start)
            if self._spans_lines:
                yield Hit(number, line, match.start() - start, match.end() - start)
            elif in_line := self._pattern.search(line, timeout=PATTERN_TIMEOUT_SECONDS):
                yield Hit(number, line, *in_line.span())
            number += 1
            offset = start + len(line) + 1
