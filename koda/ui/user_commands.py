"""Runs the user's own shell commands."""

from koda.agent.agent import Agent
from koda.events import Events, ToolFinished, ToolStarted
from koda.shell.parsing import ends_with_ampersand
from koda.tools.base import Result
from koda.ui.view import View


def run_shell_command(agent: Agent, view: View, command: str) -> bool:
    """Run `command`, on the terminal if there is one, and tell the model its result. Return whether it succeeded."""
    if view.is_interactive and not ends_with_ampersand(command):
        from koda.ui.terminal.shell import run_on_terminal

        output, exit_code = run_on_terminal(command, agent.workspace)
        result = agent.record_user_command(command, output, exit_code)
        if exit_code:
            view.print_notice(result.summary, "error")
    else:
        result = view.watch_events(_run_without_terminal(agent, command))
        view.print_output(result.text)
    view.results.append(ToolFinished("run_command", command, result.metadata.ok, result.text))
    return result.metadata.ok


def _run_without_terminal(agent: Agent, command: str) -> Events[Result]:
    yield ToolStarted("run_command", command)
    return (yield from agent.run_user_command(command))
