"""Facts about one project, one a line, in a file that a person can edit."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from koda.errors import UsageError
from koda.system.files import get_project_directory, make_private_directory, read_document, write_private
from koda.text import extract_words

MAX_FACT_LENGTH = 600  # characters
CHARACTERS_PER_FACT = 200  # of the prompt's budget for facts; a long fact uses several shares


def _parse_fact(line: str) -> str:
    return "" if re.match(r"\s*#+\s", line) else " ".join(re.sub(r"^\s*([-*+•]|\d+[.)])(\s|$)", "", line).split())


def _normalize_fact(fact: str) -> str:
    return fact.casefold().rstrip(".!")


def require_short(fact: str) -> None:
    if len(fact) > MAX_FACT_LENGTH:
        raise UsageError(
            f"Not remembered: a fact may have {MAX_FACT_LENGTH} characters, and this one has {len(fact):,}. "
            "Split it, or put it into AGENTS.md."
        )


class Memory:
    def __init__(self, workspace: Path) -> None:
        self.path = get_project_directory(workspace) / "memory.md"

    def list_facts(self) -> list[str]:
        """Return the facts, oldest first. A repeated fact has the position of its last line."""
        newest_first = filter(None, map(_parse_fact, reversed(read_document(self.path).splitlines())))
        unique: dict[str, str] = {}
        for fact in newest_first:
            unique.setdefault(_normalize_fact(fact), fact)
        return list(reversed(unique.values()))

    def add_fact(self, fact: str) -> None:
        if not (fact := " ".join(fact.split())):
            raise UsageError("There is no fact to remember.")
        require_short(fact)
        with self._edit_lines_without(fact) as lines:
            lines.append(f"- {fact}")

    def remove_fact(self, selector: str) -> str:
        """Remove and return the fact that `selector` identifies: its number, from 1, or text that only it contains."""
        facts = self.list_facts()
        if selector.isdecimal():
            matches = [fact for number, fact in enumerate(facts, 1) if number == int(selector)]
        else:
            matches = [fact for fact in facts if selector and selector.casefold() in fact.casefold()]
        if len(matches) != 1:
            raise UsageError(f"{len(matches) or 'No'} facts match {selector!r}. Give a number from :memory.")
        with self._edit_lines_without(matches[0]):
            return matches[0]

    @contextmanager
    def _edit_lines_without(self, fact: str) -> Iterator[list[str]]:
        from filelock import FileLock

        with FileLock(make_private_directory(self.path.parent) / "memory.lock", mode=0o600):
            lines = read_document(self.path).splitlines()
            lines = [line for line in lines if _normalize_fact(_parse_fact(line)) != _normalize_fact(fact)]
            yield lines
            write_private(self.path, "".join(f"{line}\n" for line in lines).encode())

    def select_facts(self, request: str, window: int) -> tuple[str, ...]:
        """Return the facts that share the most words with `request`, then the newest, in the file's order."""
        facts = self.list_facts()
        terms = extract_words(request)
        max_count = min(max(window // 1024, 4), 20)
        remaining_characters = max_count * CHARACTERS_PER_FACT
        chosen: list[int] = []
        for index in sorted(
            range(len(facts)), key=lambda index: (len(terms & extract_words(facts[index])), index), reverse=True
        ):
            if len(chosen) < max_count and len(facts[index]) <= remaining_characters:
                chosen.append(index)
                remaining_characters -= len(facts[index])
        return tuple(facts[index] for index in sorted(chosen))
