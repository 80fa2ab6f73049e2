"""What a turn has done to the project's files so far."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from koda.checkpoints.change_log import ChangeIndex
from koda.syntax.outline import encode_text, find_definitions
from koda.system.files import compute_digest, decode_text
from koda.text import compile_lazily
from koda.tools.context import ToolContext
from koda.workspace.test_files import is_prose, is_runnable_test

FilesState = tuple[tuple[str, str], ...]  # each changed file with a digest of its content; empty as the turn began

MAX_ANALYZED_FILES = 50  # a generator, a formatter or git may change thousands
_IMPORT_LINE = compile_lazily(r"(from|import|use|using|require|#include)\b|.*\brequire\(|[\w\s,]*$|\)$|\} from ")
_EXECUTED_ARGUMENTS = compile_lazily(
    r"(?:\b(?:python[\d.]*|pytest|node|tsx|ruby|php|bash|sh|go run) |(?:^|[;&] *)\./)([^\n;&|]*)"
)


class TurnChangeTracker:
    def __init__(self, context: ToolContext, start: ChangeIndex) -> None:
        self.tool_context = context
        self.start = start
        self._known: tuple[ChangeIndex, FilesState] = (start, ())
        self._touched_files: dict[str, None] = {}
        self._commands: list[str] = []  # that the model ran

    def get_state(self) -> FilesState:
        changes = self.tool_context.changes
        if (now := changes.get_change_index()) != self._known[0]:
            names = sorted(changes.list_changed_since(self.start))
            self._known = (now, tuple((name, compute_digest(self.read_current(name) or b"")) for name in names))
            self._touched_files |= dict.fromkeys(names)
        return self._known[1]

    def list_changed_files(self) -> list[str]:
        return [name for name, _ in self.get_state()]

    def list_touched_files(self) -> list[str]:
        """Return the changed files, and those that the turn has changed and then restored or deleted."""
        self.get_state()
        return list(self._touched_files)

    def record_command(self, command: str) -> None:
        self._commands.append(command)

    def read_original(self, name: str) -> bytes | None:
        return self._read_content(self.start, name)

    def read_current(self, name: str) -> bytes | None:
        return self._read_content(self.tool_context.changes.get_change_index(), name)

    def _read_content(self, change_index: ChangeIndex, name: str) -> bytes | None:
        with suppress(OSError):
            return self.tool_context.changes.read_content_at(change_index, name)
        return None

    def is_new_file(self, name: str) -> bool:
        return name in self.list_touched_files() and self.read_original(name) is None

    def is_state_current(self, state: FilesState, command: str) -> bool:
        """Return whether the result of `command` on `state` still holds.

        It does if the only later changes are to prose, or deletions of scripts that the turn created and ran.
        """
        names = {name for name, _ in set(state) ^ set(self.get_state())}
        if command != self.tool_context.config.check_command:
            names = {name for name in names if not is_prose(name)}
        if any(name in dict(self.get_state()) or not self.is_new_file(name) for name in names):
            return False
        return names == set(self._filter_executed(names)) and not filter_mentioned_files(names, command)

    def _filter_executed(self, names: Iterable[str]) -> list[str]:
        """Return the `names` that were an argument of an interpreter or a test runner in a command of the model."""
        arguments = (match[1] for command in self._commands for match in _EXECUTED_ARGUMENTS.finditer(command))
        return filter_mentioned_files(names, "\n".join(arguments))

    def find_scratch_files(self, request: str, list_files: Callable[[], list[str]]) -> list[str]:
        """Return new scripts that the model ran, and that neither `request` nor another changed file refers to.

        This is a hint for the user, and decides nothing. A turn that only creates files has no scratch files.
        """
        changed_files = self.list_changed_files()
        new_files = [name for name in changed_files if self.is_new_file(name)]
        candidates = self._filter_executed(new_files) if len(new_files) < len(changed_files) else []
        if not candidates:
            return []
        texts = [decode_text(self.read_current(name) or b"") for name in changed_files if name not in candidates]
        used_files = filter_mentioned_files(candidates, "\n".join([request, *texts]))
        test_directories = {
            PurePosixPath(name).parent for name in filter(is_runnable_test, list_files()) if name not in new_files
        }

        def is_project_test(name: str) -> bool:
            directory = PurePosixPath(name).parent
            return is_runnable_test(name) and (
                directory in test_directories or not test_directories or bool(directory.name)
            )

        return [name for name in candidates if name not in used_files and not is_project_test(name)]

    def has_altered_tests(self, name: str) -> bool:
        """Return whether the test file `name` lost a line other than an import, or one of its functions changed."""
        before, after = self.read_original(name), self.read_current(name) or b""
        if before is None:
            return False
        removed_lines = Counter(map(bytes.strip, before.splitlines())) - Counter(map(bytes.strip, after.splitlines()))
        if not all(_IMPORT_LINE.match(decode_text(line)) for line in removed_lines):
            return True
        return not _collect_definitions(name, before, "function") <= _collect_definitions(name, after, "function")

    def find_changed_definitions(self) -> set[str]:
        """Return the definitions that changed in existing files. No existing test can refer to a new file's."""
        old_files = (name for name in self.list_changed_files() if not self.is_new_file(name))
        before, after = self._collect_both_versions(old_files)
        return {name for name, _ in before ^ after}

    def find_removed_definitions(self) -> set[str]:
        before, after = self._collect_both_versions(self.list_changed_files())
        return set(dict(before)) - set(dict(after))

    def _collect_both_versions(self, names: Iterable[str]) -> tuple[set[tuple[str, bytes]], set[tuple[str, bytes]]]:
        names = list(islice(names, MAX_ANALYZED_FILES))
        return (
            {item for name in names for item in _collect_definitions(name, self.read_original(name))},
            {item for name in names for item in _collect_definitions(name, self.read_current(name))},
        )


def _collect_definitions(name: str, content: bytes | None, kind: str = "") -> set[tuple[str, bytes]]:
    """Return the name and the code, with decorators, of each definition of `kind` (default: any) in `content`."""
    text = decode_text(content or b"")
    source = encode_text(text)
    return {
        (definition.own_name, source[definition.span.decorators : definition.span.end].strip())
        for definition in find_definitions(name, text)
        if kind in ("", definition.kind)
    }


def filter_mentioned_files(names: Iterable[str], text: str) -> list[str]:
    """Return the `names` whose stem is a word of `text`."""
    return [name for name in names if re.search(rf"(?<![\w-]){re.escape(PurePosixPath(name).stem)}(?![\w-])", text)]
