"""The base of every job. The model rereads whatever its prompt no longer shows, so bad pruning has a cost."""

import re
import shlex
from collections import Counter
from collections.abc import Generator
from pathlib import Path

from benchmarks.costs.model import Action, Edit, MissingContentError, Model, Read, Shell

RULE = "Never rename a public function (ticket K-7341)."
TRIES = 3


def find_unique_lines(path: Path) -> dict[int, str]:
    """Lines that occur once in the file and that no agent's quoting would change."""
    lines = [line.strip() for line in path.read_text().splitlines()]
    whole = "\n".join(lines)
    counts = Counter(lines)
    return {
        number: line
        for number, line in enumerate(lines, 1)
        if counts[line] == 1 and re.fullmatch(r"[\w .,:=()\[\]+*#-]{24,}", line) and whole.count(line) == 1
    }


class Job:
    programs: tuple[str, ...] = ()  # that it runs
    later_requests: tuple[str, ...] = ()
    piped: Path | None = None  # into the agent
    model = Model

    def __init__(self, root: Path) -> None:
        self.root = root
        self.needed: list[str] = []  # text that any agent has to show once
        self.edits = []
        self.figures = {}  # its own

    def prepare_files(self, window, encode) -> None:
        """For a job whose size follows the window."""

    def record_edit(self, path: Path, old: str, new: str) -> Edit:
        self.edits.append(Edit(path, old, new))
        return self.edits[-1]

    def run_command(self, command: str, expected: str) -> Generator[Action, str, str]:
        self.needed.append(expected)
        prompt = yield Shell(command)
        return (
            yield from self.ensure_in_prompt(
                expected, prompt, Shell(f"{command} 2>&1 | grep -F {shlex.quote(expected)}")
            )
        )

    def read_all_lines(
        self, path: Path, first: int | None = None, count: int | None = None
    ) -> Generator[Action, str, str]:
        """Page through a file, or a range of it, until every line has been shown once."""
        lines = path.read_text().splitlines()
        start = first or 1
        end = first + count if first and count else len(lines) + 1
        self.needed.append("\n".join(lines[start - 1 : end - 1]))
        unread = {n: text for n, text in find_unique_lines(path).items() if start <= n < end}
        read = Read(path, first, count)
        misses = 0
        while True:
            prompt = yield read
            missing = {n: text for n, text in unread.items() if text not in prompt}
            if not missing:
                return prompt
            misses = misses + 1 if min(missing) == min(unread) else 0
            if misses > TRIES:
                raise MissingContentError(f"{path.name} line {min(missing)}")
            unread = missing
            resume = max(1, min(missing) - 1)
            read = Read(path, resume, min(max(missing) + 1 - resume, 80 >> misses if misses else end))

    @staticmethod
    def ensure_in_prompt(text: str, prompt: str, fetch: Action) -> Generator[Action, str, str]:
        """Fetch `text` again if the prompt no longer shows it."""
        for _ in range(TRIES):
            if text in prompt:
                return prompt
            prompt = yield fetch
        raise MissingContentError(text)
