"""`:output` and `:copy`."""

from contextlib import suppress

from koda.agent.agent import Agent
from koda.errors import UsageError
from koda.events import ToolFinished
from koda.store.artifacts import OUTPUT_NAME
from koda.system.files import decode_text
from koda.text import MARKER, truncate_to_line
from koda.ui.commands.base import Command
from koda.ui.view import View


def load_saved_results(agent: Agent, view: View) -> None:
    """Replace the results that `view` has seen with those of the open conversation."""
    view.results.clear()
    names: dict[str, str] = {}
    for message in agent.conversation.messages:
        names |= {call.id: call.name for call in message.calls}
        if message.role == "tool" and (metadata := message.metadata):
            view.results.append(
                ToolFinished(names.get(message.call_id, ""), metadata.subject, metadata.ok, message.text)
            )


def _read_saved_output(agent: Agent, name: str) -> str | None:
    if path := agent.tool_context.artifacts.get_output_path(name):
        with suppress(OSError):
            return decode_text(path.read_bytes())
    return None


def _get_whole_text(agent: Agent, result: ToolFinished) -> str:
    """A shortened result names its saved original in a marker."""
    names = (match[0] for marker in MARKER.findall(result.text) for match in OUTPUT_NAME.finditer(marker))
    return _read_saved_output(agent, next(names, "")) or result.text


def _format_heading(result: ToolFinished) -> str:
    return f"{'✓' if result.ok else '✗'} {result.name} {truncate_to_line(result.subject, 100)}"


def show_output(agent: Agent, view: View, argument: str) -> None:
    if OUTPUT_NAME.fullmatch(argument):
        if (text := _read_saved_output(agent, argument)) is None:
            raise UsageError(f"There is no saved output {argument}.")
        view.page_output(text)
        return
    results = {str(number): result for number, result in enumerate(reversed(view.results), 1)}
    if not results:
        raise UsageError("There is no result to show yet.")
    if argument == "list":
        view.page_output("\n".join(f"{key:>3} {_format_heading(results[key])}" for key in reversed(results)))
    elif result := results.get(argument or "1"):
        view.print_output(_format_heading(result), "dim")
        if result.diff:
            view.print_diff(result.diff)
        view.page_output(_get_whole_text(agent, result))
    else:
        raise UsageError(f":output takes list, or a number from 1 (the latest result) to {len(results)}.")


def copy_answer(agent: Agent, view: View, _: str) -> None:
    replies = (message for message in reversed(agent.conversation.active_messages) if message.role == "assistant")
    if not (answer := next((reply.text.strip() for reply in replies if reply.text.strip() and not reply.calls), "")):
        raise UsageError("There is no answer to copy yet.")
    view.copy_text(answer)


COMMANDS = {
    "output": Command(
        show_output, "[N|list]", "Show the latest result whole, or the Nth latest.", lambda _: ("list",), True
    ),
    "copy": Command(copy_answer, "", "Copy the last answer to the clipboard.", is_overridable=True),
}
