"""The rules of git's ignore files."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from koda.workspace.path_types import list_enclosing_directories

_Patterns = tuple[re.Pattern[str], list[tuple[re.Pattern[str], bool]]]


@dataclass(frozen=True)
class IgnoreFile:
    prefix_length: int  # of the directory that the patterns are relative to, with its trailing slash
    text: str

    @cached_property
    def _patterns(self) -> _Patterns:
        return _compile_patterns(self.text)

    def match_path(self, path: str) -> bool | None:
        """Return whether `path` is ignored, or None if no pattern matches it."""
        prefilter, patterns = self._patterns
        if prefilter.search(relative := path[self.prefix_length :]):
            for regex, is_exclusion in reversed(patterns):
                # A pattern that matches only a parent directory was already applied to that directory.
                if (match := regex.search(relative)) and (match.lastindex is None or match.end() == len(relative)):
                    return is_exclusion
        return None


IgnoreRules = tuple[IgnoreFile, ...]  # the nearest file first


@lru_cache
def _compile_patterns(text: str) -> _Patterns:
    from pathspec import GitIgnoreSpec

    patterns: list[tuple[re.Pattern[str], bool]] = []
    for line in text.splitlines():
        with suppress(ValueError, re.error):  # git skips a malformed line too
            spec = GitIgnoreSpec.from_lines([re.sub(r"/\*\*$", "/**/*", line)])  # not the directory itself
            patterns += [(pattern.regex, bool(pattern.include)) for pattern in spec.patterns if pattern.regex]
    # Most paths match no pattern, and one alternation rejects them faster than many expressions.
    return re.compile("|".join(re.sub(r"\?P<\w+>", "?:", regex.pattern) for regex, _ in patterns)), patterns


def read_ignore_rules(directory: Path) -> IgnoreRules:
    texts = []
    for file in (directory / ".gitignore", directory / ".git/info/exclude"):
        with suppress(OSError):
            if file.is_file():
                texts.append(file.read_text("utf-8-sig", "surrogateescape"))
    return tuple(IgnoreFile(len(os.path.join(directory, "")), text) for text in texts)


def read_inherited_rules(directory: Path) -> IgnoreRules:
    """Return the rules of the parents of `directory`, except those that ignore all of it."""
    rules: IgnoreRules = ()
    for child in reversed(list_enclosing_directories(directory)[:-1]):
        rules = read_ignore_rules(child.parent) + rules
        if is_ignored(rules, str(child), is_directory=True):
            rules = ()
    return rules


def is_ignored(rules: IgnoreRules, path: str, is_directory: bool) -> bool:
    """`path` is absolute."""
    for file in rules:
        if (is_excluded := file.match_path(f"{path}/" if is_directory else path)) is not None:
            return is_excluded
    return False
