"""The project's files and definitions that a text names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from koda.text import compile_lazily
from koda.workspace.locations import Location, parse_location

MAX_SCANNED_CHARACTERS = 100_000
# Chinese and Japanese set no space around a path, so a name is either all ASCII or bounded by other signs.
_PATHS = [
    compile_lazily(
        r"(?<![\w./\\@~-])(?P<path>[\w./\\~-]{1,400}+)"
        r'(?:(?P<part>(?::|#L)\d+(?:-L?\d+)?|::[\w.:]*\w)|", line (?P<line>\d{1,9}))?',
        flags,
    )
    for flags in (re.ASCII, re.UNICODE)
]


def extract_paths(text: str) -> list[Location]:
    """Return everything in `text` that has the form of a path, in order."""
    locations: dict[tuple[int, str], Location] = {}
    for pattern in _PATHS:
        for match in pattern.finditer(text[:MAX_SCANNED_CHARACTERS]):
            path = match["path"].replace("\\", "/").rstrip(".").removeprefix("./")
            if re.search(r"\w[./]\w|^\.\w|^[A-Z]\w+file$", path):  # such as Makefile
                location = parse_location(path + (match["part"] or ""))
                locations[match.start(), path] = location._replace(first=location.first or int(match["line"] or 0))
    return list(dict.fromkeys(locations[key] for key in sorted(locations)))


def contains_definition_name(text: str, definition: str) -> bool:
    """Return whether `text` contains the name of `definition` as a word, and not just as part of a path."""
    own_name = re.escape(definition.rpartition(".")[2])
    return bool(re.search(rf"(?<![\w/]){own_name}(?![\w/]|\.\w)", text[:MAX_SCANNED_CHARACTERS], re.ASCII))


class FileSuffixIndex:
    """Finds files by the end of their paths."""

    def __init__(self, files: Iterable[str]) -> None:
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        for file in files:
            self._by_last_part[file.rpartition("/")[2]].append(file)

    def find_by_suffix(self, suffix: str) -> list[str]:
        candidates = self._by_last_part.get(suffix.rpartition("/")[2], [])
        return [suffix] if suffix in candidates else [file for file in candidates if file.endswith(f"/{suffix}")]

    def find_mentions(self, text: str) -> Iterator[Location]:
        """Yield every file that a path in `text` may refer to."""
        for location in extract_paths(text):
            for file in self.find_by_suffix(location.path) or self._find_by_shared_suffix(location.path):
                yield location._replace(path=file)

    def _find_by_shared_suffix(self, path: str) -> list[str]:
        """Match the last components of `path`. A traceback from another machine shares only those with the project."""
        parts = path.split("/")
        for start in range(max(len(parts) - 12, 1), len(parts) - 1):
            if files := self.find_by_suffix("/".join(parts[start:])):
                return files
        return [file for file in self.find_by_suffix(os.path.basename(path)) if "/" not in file]
