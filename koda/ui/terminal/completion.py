"""Completes commands and their arguments, the project's files after an @, and paths everywhere else."""

import heapq
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from koda.agent.agent import Agent
from koda.errors import KodaError
from koda.text import compile_lazily, printable
from koda.ui.commands import COMMANDS
from koda.ui.commands.lookup import list_command_summaries

MAX_COMPLETIONS = 50
MAX_WALKED_FILES = 5000  # in a larger project, the rest come from the index
MAX_FILES_WITHOUT_INDEX = 30_000
_COMMAND = compile_lazily(r"[:/]((?:\w[\w:-]*)?)(?: +([^\s@]\S*|))?")
_MENTION = compile_lazily(r'(?<![\w@/.+-])@([^\s@"]{0,200})\Z')


def should_open_menu(document: Document) -> bool:
    """An argument's choices may need a request to the server, so those wait for Tab."""
    command = _COMMAND.fullmatch(document.text_before_cursor)
    return bool((command and command[2] is None) or _MENTION.search(document.current_line_before_cursor))


def rank_paths(query: str, paths: Sequence[str]) -> list[str]:
    """Return the `paths` that best match `query`: by name, then by substring, then by subsequence."""
    query = query.lower()
    matches = [path for path in paths if query in path.lower()]
    if len(matches) < MAX_COMPLETIONS:
        subsequence = re.compile("".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, query)))
        matches = [path for path in paths if subsequence.match(path.lower())]

    def compute_sort_key(path: str) -> tuple[bool | int | str, ...]:
        lowercase = path.lower()
        name = lowercase.rstrip("/").rpartition("/")[2]
        is_prefix = name.startswith(query) or lowercase.startswith(query)
        depth = lowercase.rstrip("/").count("/")
        return not is_prefix, query not in name, query not in lowercase, path[0] == ".", depth, lowercase

    return heapq.nsmallest(MAX_COMPLETIONS, (path for path in matches if path.lower() != query), compute_sort_key)


class ReplCompleter(Completer):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._path_completer = PathCompleter(get_paths=lambda: [str(agent.workspace)], expanduser=True)

    def clear_cache(self) -> None:
        for name in ("_project_paths", "_command_summaries"):
            vars(self).pop(name, None)

    @cached_property
    def _project_paths(self) -> list[str]:
        """The files that are not ignored, and their directories with a trailing slash."""
        context = self.agent.tool_context
        files = context.workspace.list_files(MAX_WALKED_FILES)
        if len(files) == MAX_WALKED_FILES:
            files += context.index.paths or context.workspace.list_files(MAX_FILES_WITHOUT_INDEX)
        paths = {file for file in files if file.isprintable()}
        for directory in {path.rpartition("/")[0] for path in paths}:
            while directory:
                paths.add(f"{directory}/")
                directory = directory.rpartition("/")[0]
        return list(paths)

    @cached_property
    def _command_summaries(self) -> dict[str, str]:
        return list_command_summaries(self.agent)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        command = _COMMAND.fullmatch(document.text_before_cursor)
        with suppress(KodaError, OSError):
            if command and command[2] is None:
                for name, summary in self._command_summaries.items():
                    if name.startswith(command[1]):
                        yield Completion(name, -len(command[1]), display_meta=printable(summary))
            elif command and command[1] in COMMANDS and (choices := COMMANDS[command[1]].choices):
                for choice in choices(self.agent):
                    if choice.startswith(command[2]):
                        yield Completion(choice, -len(command[2]))
            elif mention := _MENTION.search(document.current_line_before_cursor):
                yield from self._complete_mention(mention[1], complete_event)
            else:
                yield from self._complete_path(document.get_word_before_cursor(WORD=True).lstrip("!"), complete_event)

    def _complete_mention(self, query: str, complete_event: CompleteEvent) -> Iterator[Completion]:
        """Fall back to the file system for a path that is ignored or outside the project."""
        if query in self._project_paths and not query.endswith("/"):
            return
        paths = [] if query.startswith(("/", "~", "./", "../")) else rank_paths(query, self._project_paths)
        for path in paths:
            yield Completion(f'"{path}"' if " " in path else path, -len(query), display=path)
        if query and not paths:
            yield from self._complete_path(query, complete_event)

    def _complete_path(self, word: str, complete_event: CompleteEvent) -> Iterator[Completion]:
        for completion in self._path_completer.get_completions(Document(word), complete_event):
            is_directory = os.path.isdir(self.agent.workspace / os.path.expanduser(word + completion.text))
            yield Completion(f"{completion.text}/" if is_directory else completion.text, display=completion.display)
