"""`:check`."""

from koda.agent.agent import Agent
from koda.agent.checks.manual import run_manual_check
from koda.ui.commands.base import Command
from koda.ui.view import View

_STYLES = {"passed": "green", "failed": "red", "none": "yellow"}


def run_check(agent: Agent, view: View, _: str) -> None:
    end = view.watch_events(run_manual_check(view.watch_events(agent.prepare_session())))
    if end.reason:
        view.print_output(end.reason)
    view.print_output(end.verdict, _STYLES[end.checks])


COMMANDS = {"check": Command(run_check, "", "Run the project's check now.")}
