"""Sends a directory's instruction files with the first result from that directory."""

import json
import os
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from koda.agent.policy import Policy, ResultAnnotation, TurnState
from koda.agent.session import Session
from koda.agent.system_prompt import format_too_large_notice, truncate_instructions
from koda.context.truncation import fits_token_limit
from koda.errors import UsageError, format_error
from koda.events import Events, Notice
from koda.messages import Message, ToolCall
from koda.system.notices import NoticeQueue
from koda.text import format_marker
from koda.tools.base import Result
from koda.workspace.ignore_rules import is_ignored, read_ignore_rules, read_inherited_rules
from koda.workspace.instructions import INSTRUCTION_FILES, read_instructions

WINDOW_SHARE = 12  # of the window, for all that comes with one result


class NestedInstructions(Policy):
    """The conversation shows which instructions the model has, so they are sent again after being pruned."""

    def begin_turn(self, turn: TurnState) -> Events[None]:
        """Send the instructions for the attached files, which count as results."""
        session = turn.session
        with_request = takewhile(lambda message: not message.is_request, reversed(session.conversation.history))
        if text := self._format_new_instructions(
            session, [message.metadata.subject for message in with_request if message.metadata]
        ):
            session.conversation.append_message(Message("user", text, kind="note"))
        yield from ()

    def handle_result(self, turn: TurnState, call: ToolCall, result: Result) -> ResultAnnotation:
        if not result.metadata.ok:
            return ResultAnnotation()
        arguments = json.loads(call.arguments)
        raw_paths = [arguments[key] for key in ("path", "cwd") if isinstance(arguments.get(key), str)]
        if result.metadata.kind in ("read", "change"):
            raw_paths.append(result.metadata.subject)
        return ResultAnnotation(self._format_new_instructions(turn.session, raw_paths))

    def _format_new_instructions(self, session: Session, raw_paths: Iterable[str]) -> str:
        workspace = session.tool_context.workspace
        paths = [workspace.resolve_path(raw_path) for raw_path in dict.fromkeys(raw_paths)]
        files = dict(
            self._iter_instruction_files(filter(os.path.exists, paths), workspace.root, session.tool_context.notices)
        )
        if not files:
            return ""
        unique: dict[str, str] = {}
        for name, text in files.items():
            if name not in dict(session.project.instructions):  # an import may be in the system prompt already
                unique.setdefault(text, name)
        view = session.get_messages()
        new = {
            name: text
            for text, name in unique.items()
            if not any(_format_heading(name) in message.text for message in view)
        }
        blocks = []
        for name, text in new.items():
            token_budget = session.budget.window // WINDOW_SHARE // len(new)
            if not fits_token_limit(text, token_budget, session.counter.count_text):
                text = truncate_instructions(text, name, token_budget, session.counter.count_text)
                session.tool_context.notices.add_once(Notice(format_too_large_notice(name)))
            blocks.append(f"{_format_heading(name)}\n{text}")
        return "\n".join(blocks)

    def _iter_instruction_files(
        self, paths: Iterable[Path], root: Path, notices: NoticeQueue
    ) -> Iterator[tuple[str, str]]:
        """Yield the instruction files above `paths`, outermost first. Those of `root` are in the system prompt."""
        for path in paths:
            for directory in reversed((path, *path.parents)):
                if directory == root or not directory.is_relative_to(root):
                    continue
                try:
                    instructions, problems = read_instructions(directory, root)
                except (UsageError, OSError) as error:
                    instructions, problems = [], [format_error(error)]
                if (instructions or problems) and _is_ignored(directory, root):  # such as a dependency's own
                    break
                for problem in problems:
                    notices.add_once(Notice(problem))
                yield from (instruction for instruction in instructions if root / instruction[0] != path)


def _is_ignored(directory: Path, root: Path) -> bool:
    rules = read_inherited_rules(root)
    above = root
    for name in directory.relative_to(root).parts:
        rules = read_ignore_rules(above) + rules
        above /= name
        if is_ignored(rules, str(above), is_directory=True):
            return True
    return False


def _format_heading(name: str) -> str:
    if os.path.basename(name) not in INSTRUCTION_FILES:
        return format_marker(f"instructions imported from {name}")
    return format_marker(f"instructions for {os.path.dirname(name)}/, from {os.path.basename(name)}")
