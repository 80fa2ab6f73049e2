"""The tests that a request names, and whether it says that they fail."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from koda.text import compile_lazily
from koda.workspace.locations import Location
from koda.workspace.mentions import MAX_SCANNED_CHARACTERS, extract_paths
from koda.workspace.test_files import is_runnable_test

MAX_NAMES = 10
MAX_FILES_PER_NAME = 3  # a name that more files define identifies no test
_TEST_NAME = compile_lazily(r"(?<![\w/])(?:test_\w+|[Tt]est[A-Z]\w*|[A-Z]\w+Test(?:s|Case)?)(?![\w/])", re.ASCII)
_FAILURE_WORD = compile_lazily(
    r"\b(?:fail(?:s|ed|ing|ures?)?|red|broken?|breaks|crash\w*|hangs?|fix|repair|debug|pass(?:es|ing)?|green|errors?"
    r"|raises|throws|traceback)\b",
    re.IGNORECASE,
)


class NamedTests(NamedTuple):
    files: list[str]
    filters: list[list[str]]  # the words of each test's name; empty if some file is named as a whole


def find_named_tests(
    request: str, named_files: Sequence[Location], files: Sequence[str], find_defining_files: Callable[[str], list[str]]
) -> NamedTests:
    """Find the tests that `request` names by path, by node id, by dotted label or by their own name."""
    paths = [location.path for location in named_files if is_runnable_test(location.path)]
    symbols = [
        (path, re.findall(r"\w+", mention.symbol))
        for mention in extract_paths(request)
        for path in paths
        if mention.symbol and PurePosixPath(mention.path).name == PurePosixPath(path).name
    ]
    names = list(dict.fromkeys(_TEST_NAME.findall(request[:MAX_SCANNED_CHARACTERS])))[:MAX_NAMES]
    test_files = list(filter(is_runnable_test, files)) if names and not paths else []
    modules = paths or [path for path in test_files if PurePosixPath(path).stem in names]
    names = [name for name in names if all(name != PurePosixPath(path).stem for path in modules)]
    if not symbols:
        definitions: dict[str, list[str]] = {}
        for name in names:
            defining = [path for path in find_defining_files(name) if is_runnable_test(path)]
            defining = [path for path in defining if path in modules] if modules else defining
            for path in defining if len(defining) <= MAX_FILES_PER_NAME else ():
                definitions.setdefault(path, []).append(name)
        for path, defined in definitions.items():  # a class that is named beside its method only qualifies it
            methods = [name for name in defined if name.startswith("test")]
            symbols += [(path, [name]) for name in methods or defined]
    filtered_paths = list(dict.fromkeys(path for path, _ in symbols))
    if any(path not in filtered_paths for path in paths):
        return NamedTests(paths, [])
    if filtered_paths:
        return NamedTests(filtered_paths, [words for _, words in symbols])
    return NamedTests(modules if len(modules) <= MAX_FILES_PER_NAME else [], [])


def build_test_filter(name: str) -> list[str]:
    """Return the word that selects the test `name` of a report, with all its parameters and subtests."""
    words = re.findall(r"\w+", name.partition("[")[0])
    return [word for word in words if word.lower().startswith("test")][-1:]


def mentions_failure(request: str) -> bool:
    """A hint that only tunes optional help. No check or verdict depends on it."""
    return bool(_FAILURE_WORD.search(request[:MAX_SCANNED_CHARACTERS]))


def is_question(request: str) -> bool:
    return request.rstrip().endswith(("?", "？", "؟"))
