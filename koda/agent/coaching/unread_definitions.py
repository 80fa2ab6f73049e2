"""A weak model seldom reads before it writes, so in a large file koda has it read the definition first."""

import json

from koda.agent.checks.runs import CheckRun
from koda.agent.session import Session
from koda.backends.wire import generate_call_id
from koda.messages import ToolCall
from koda.syntax.outline import Definition, find_definitions
from koda.tools.files.read import read_parsable_text
from koda.workspace.locations import Location
from koda.workspace.test_files import is_test_file


def read_masked_text(session: Session, name: str) -> str:
    """Return the text of `name` as the model sees it, or an empty string if the file does not exist."""
    path = session.tool_context.workspace.resolve_path(name)
    return session.tool_context.secrets.mask_text(read_parsable_text(path, name)) if path.exists() else ""


def build_read_call(location: Location) -> ToolCall:
    arguments = {"path": location.path} | ({"symbol": location.symbol} if location.symbol else {})
    return ToolCall(generate_call_id(), "read_file", json.dumps(arguments, ensure_ascii=False))


def find_unread_suspect(session: Session, run: CheckRun) -> Location | None:
    """Return the definition that the failure in `run` points to, unless the model has read it."""
    evidence = f"{' '.join(sorted(run.failing))}\n{run.output}"
    ranked_files = session.tool_context.index.rank_files(evidence, lambda path: not is_test_file(path))
    if not (ranked_files and ranked_files[0].definitions):
        return None
    name, unit = ranked_files[0].path, ranked_files[0].definitions[0]
    text = read_masked_text(session, name)
    return _find_first_unread(
        session, name, text, [definition for definition in find_definitions(name, text) if definition.name == unit.name]
    )


def find_unread_overwritten_symbol(session: Session, name: str, before: str, after: str) -> Location | None:
    """Return a definition that the change would replace, and that the model knows at most by name."""
    unchanged = {(item.name, *lines) for item, lines in _pair_with_lines(after, find_definitions(name, after))}
    innermost = [
        definition for definition in find_definitions(name, before) if definition.kind in ("function", "variable")
    ]
    changed = [item for item, lines in _pair_with_lines(before, innermost) if (item.name, *lines) not in unchanged]
    return _find_first_unread(session, name, before, changed)


def _pair_with_lines(text: str, definitions: list[Definition]) -> list[tuple[Definition, list[str]]]:
    lines = text.split("\n")
    return [(definition, lines[definition.line - 1 : definition.last]) for definition in definitions]


def _find_first_unread(session: Session, name: str, text: str, definitions: list[Definition]) -> Location | None:
    """Return the first of `definitions` not in context. Lines are compared by text, since edits renumber them."""
    if session.tool_context.reads.is_fully_read(name):
        return None
    shown = "\n".join(message.text for message in session.get_messages())
    unread = (
        item for item, lines in _pair_with_lines(text, definitions) if any(line.strip() not in shown for line in lines)
    )
    return next((Location(name, symbol=definition.name) for definition in unread), None)
