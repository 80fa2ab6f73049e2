"""Finds the secret files of a project, and the secret values in such a file or in an environment variable."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from koda.redaction.assignments import find_assigned_secrets
from koda.redaction.patterns import Secret, find_secrets_by_form, is_dummy_value, is_random_looking
from koda.text import compile_lazily
from koda.workspace.path_types import find_repository_root, is_non_source_directory
from koda.workspace.secret_names import NameKind, classify_name, is_secret
from koda.workspace.walk import walk_directories

MAX_ENTRIES = 20_000  # of the project's directories that are visited, the nearest first
MIN_UNNAMED_LENGTH = 12  # of a value that is redacted although its name denotes no secret

_DOTENV_NAME = compile_lazily(r"\.(env|flaskenv|dev\.vars).*|.*\.env(\..*)?~?", re.IGNORECASE)
_PAIR = compile_lazily(
    r"""(?<![\w.-])(?P<key>[A-Za-z_][\w.-]{0,80}+)(?P<between>["']?[ \t]*+[=:](?!//)[ \t]*+|(?<=password)[ \t]++)"""
    r"""(?:"(?P<double>(?:[^"\\\n]|\\.)++)"|'(?P<single>[^'\n]++)'|(?P<bare>[^\s"'{\[]\S*+))"""
)
_WHOLE_LINE_PAIR = compile_lazily(
    r"""^[ \t]*+(?P<key>[\w.-]++)(?:[ \t]*+=|:[ \t])[ \t]*+(?P<bare>[^\s"'{\[|>][^\n]*?)(?:[ \t]+#.*)?[ \t]*$""",
    re.MULTILINE,
)
_BEFORE_VALUE = compile_lazily(r"""\s*(?:export\s+)?([^=]*=[ \t]*(["']?))""")
_NUMBER = compile_lazily(r"[\d.]{1,9}[a-z]{0,2}")
_PATH = compile_lazily(r"~?\.{0,2}/[\w./-]*")
# A word, a host, an address, a dotted name, a path or a URL; or a list of them.
_SETTING = compile_lazily(r"[\w.:/@~*?=&%+\[\]${}-]*([,;] ?[\w.:/@~*?=&%+\[\]${}-]+)*")


def iter_project_entries(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and entry of each file and directory, ignored ones included, outside dependencies."""
    remaining = MAX_ENTRIES
    for directory in walk_directories(root, breadth_first=True):
        for name, entry in directory.entries.items():
            if (remaining := remaining - 1) < 0:
                return
            if entry.is_dir(follow_symlinks=False) and not is_non_source_directory(name):
                directory.subdirectories.append(name)
            yield directory.prefix + name, entry


def find_secret_files(root: Path) -> Iterator[Path]:
    """Include ignored files, and those in the parents of `root` up to the repository root."""
    top = find_repository_root(root)
    for above in root.parents:
        if top and above.is_relative_to(top):
            with suppress(OSError):
                yield from (above / name for name in os.listdir(above) if is_secret(name) and (above / name).is_file())
    yield from (Path(entry.path) for name, entry in iter_project_entries(root) if is_secret(name) and entry.is_file())


def is_secret_value(name: str, value: str) -> bool:
    """Return whether the variable or setting `name` holds a secret, judging by both `name` and `value`."""
    kind = classify_name(name)
    if kind is NameKind.ORDINARY or is_dummy_value(value):
        return False
    if kind is NameKind.PASSWORD:
        return True
    if _NUMBER.fullmatch(value) or (_PATH.fullmatch(value) and not is_random_looking(value)):
        return False
    return kind > NameKind.RELATED or is_random_looking(value) or not _SETTING.fullmatch(value)


def is_secret_variable(name: str, value: str) -> bool:
    return is_secret_value(name, value) or any(find_secrets_by_form(value))


def find_secret_file_values(file_name: str, text: str) -> Iterator[Secret]:
    """Yield the secrets in `text`, the content of a file that is known to contain secrets."""
    yield from find_secrets_by_form(text)
    yield from find_assigned_secrets(text)
    if _DOTENV_NAME.fullmatch(file_name):
        pairs = _iter_dotenv_pairs(text)
    else:  # in a shell history, a command follows the value
        pairs = _iter_pairs(text, to_line_end=not file_name.endswith("_history"))
    for name, prefix, value in pairs:
        yield from find_setting_secrets(name, prefix, value)
    for line in text.split("\n"):
        fields = line.strip().split(":")
        is_only_a_value = len(fields) in (1, 5) and " " not in fields[-1] and "=" not in line.rstrip("=")
        if is_only_a_value and (is_random_looking(fields[-1]) or file_name == ".pgpass") and fields[-1]:
            yield Secret(fields[-1], line.strip().removesuffix(fields[-1]))  # a token file, or a line of .pgpass


def find_setting_secrets(name: str, prefix: str, value: str) -> Iterator[Secret]:
    """Yield the secrets in a `value` from a secret file or variable. `prefix` is the text that precedes it there."""
    if inner_secrets := list(find_secrets_by_form(value)):
        yield from inner_secrets
        if "://" in value or "PRIVATE KEY" in value:  # the rest is a host or a delimiter, which programs need
            return
    is_local = False
    if not is_secret_value(name, value):
        if len(value) < MIN_UNNAMED_LENGTH or is_dummy_value(value) or _PATH.fullmatch(value):
            return
        if not is_random_looking(value) and _SETTING.fullmatch(value):
            return
        is_local = not is_random_looking(value)
    for line in value.split("\n"):  # line by line, so that redaction keeps the line count
        if line.strip():
            yield Secret(line, prefix, is_local)
        prefix += f"{line}\n"


def _iter_dotenv_pairs(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each name, prefix and value: as written, and as a program receives it."""
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        source = binding.original.string
        if not binding.key or not (before := _BEFORE_VALUE.match(source)):
            # A commented-out setting, or a line that only a shell or another dialect reads.
            line = source.strip().lstrip("# ")
            yield from _iter_pairs(line)
            if binding.error and (before := _BEFORE_VALUE.match(line)):
                yield before[1].partition("=")[0], before[1], line[before.end() :]
            continue
        if not binding.value:
            continue
        prefix, quote = before.groups()
        yield binding.key, prefix, binding.value
        if quote and (written := re.match(rf"(?:\\.|[^\\{quote}])*", source[before.end() :], re.DOTALL)):
            yield binding.key, prefix, written[0]


def _iter_pairs(text: str, to_line_end: bool = True) -> Iterator[tuple[str, str, str]]:
    """Yield each name, prefix and value of JSON, YAML, TOML, INI, a shell history or .netrc."""
    for pattern in (_WHOLE_LINE_PAIR, _PAIR) if to_line_end else (_PAIR,):
        for match in pattern.finditer(text):
            group = match.lastgroup or "bare"
            yield match["key"], text[match.start("key") : match.start(group)], match[group]
