"""The one table of commands, which dispatch, help and completion all read."""

from koda.agent.agent import Agent
from koda.ui.commands import checks, conversation, extensions, git, project, results, rewind, safety, settings
from koda.ui.commands.base import Command
from koda.ui.view import View

KEYS = """\
@path attaches a file; @ opens a list.
!command runs it on the terminal, and the model sees the result.
Shift+Enter, Alt+Enter or a final \\ starts a new line.
Ctrl+X Ctrl+E opens $EDITOR.
Tab completes. Ctrl+R searches the history.
Ctrl+T changes how much of a turn is shown.
Shift+Tab changes the mode: ask, edits, plan.
During a turn, Enter sends what you typed and Esc stops.
Ctrl+C stops a turn. Ctrl+D leaves."""
WIDE_SCREEN = 76


def show_help(agent: Agent, view: View, _: str) -> None:
    summaries = {f":{name} {command.usage}": command.summary for name, command in COMMANDS.items()}
    width = max(map(len, summaries))
    for usage, summary in summaries.items():
        view.print_output(f"{usage:<{width}}  {summary}" if view.width >= WIDE_SCREEN else f"{usage}\n    {summary}")
    view.print_output(f"\n{KEYS}", "dim")


def exit_repl(agent: Agent, view: View, _: str) -> None:
    raise EOFError


COMMANDS = {
    **conversation.COMMANDS,
    **rewind.COMMANDS,
    **settings.COMMANDS,
    **safety.COMMANDS,
    **checks.COMMANDS,
    **results.COMMANDS,
    **project.COMMANDS,
    **git.COMMANDS,
    **extensions.COMMANDS,
    "help": Command(show_help, "", "List the commands and keys."),
    "quit": Command(exit_repl, "", "Leave."),
}
