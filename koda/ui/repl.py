"""`koda chat`: commands go to the command table, and everything else to the agent."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr

from koda import __version__
from koda.agent.agent import Agent
from koda.errors import KodaError, UsageError
from koda.system.files import MAX_INPUT_BYTES
from koda.ui.commands.lookup import get_built_in_command, parse_command_line
from koda.ui.commands.turns import start_turn
from koda.ui.failures import EXIT_CODES, diagnose_error
from koda.ui.user_commands import run_shell_command
from koda.ui.view import View


def dispatch_line(agent: Agent, view: View, line: str) -> int:
    """Returns the exit code that this line alone would give."""
    if (typed := parse_command_line(line)) and (command := get_built_in_command(typed.name, agent.workspace)):
        with redirect_stderr(sys.stdout):  # all that a command reports is its output
            return command.run(agent, view, typed.argument) or 0
    if line.startswith("!") and line[1:].strip():
        run_shell_command(agent, view, line[1:].strip())
        return 0
    return EXIT_CODES[view.watch_events(start_turn(agent, line)).outcome]


def _read_plain_line() -> str:
    if sys.stdin.isatty():
        return input("> ")
    if not (line := sys.stdin.readline(MAX_INPUT_BYTES)):
        raise EOFError
    if len(line) == MAX_INPUT_BYTES:
        raise UsageError(f"A line of the input is over the limit of {MAX_INPUT_BYTES >> 20} MB.")
    return line


def _make_line_reader(agent: Agent, view: View, lifetime: ExitStack) -> Callable[[], str]:
    if not view.is_interactive:
        return _read_plain_line
    from koda.agent.prefill.worker import PrefillWorker
    from koda.ui.terminal.editor import Editor
    from koda.ui.terminal.screen import Screen

    assert isinstance(view, Screen)
    prefill_worker = PrefillWorker(agent)
    has_typed = False

    def handle_typing(text: str) -> None:
        nonlocal has_typed
        if not has_typed and agent.config.leads:  # a large project's first index takes seconds
            agent.tool_context.index.begin_update()
        has_typed = True
        prefill_worker.update_typed_text(text)

    editor = Editor(agent, view, handle_typing)
    lifetime.enter_context(view.manage_title())

    def read_line() -> str:
        view.fill = agent.get_fill()
        if line := editor.take_queued_line():
            return line
        with prefill_worker.run_while_waiting():
            return editor.read_line()

    return read_line


def run_repl(agent: Agent, view: View, first_prompt: str = "") -> int:
    """Run the REPL. With piped input, return the exit code of the last failure, since no person saw it."""
    with ExitStack() as lifetime:
        return _run_lines(agent, view, _make_line_reader(agent, view, lifetime), first_prompt)


def _run_lines(agent: Agent, view: View, read: Callable[[], str], first_prompt: str) -> int:
    is_piped = not sys.stdin.isatty()
    failure = 0
    if not is_piped:
        view.print_output(f"koda {__version__} · :help lists the commands", "dim")
        try:
            view.watch_events(agent.connect())
        except KodaError as error:
            view.print_notice(str(error), "warning")
    while True:
        line = ""
        try:
            line, first_prompt = first_prompt.strip(), ""
            if line and view.is_interactive:
                view.print_output(f"> {line}")
            if line := line or read().strip():
                failure = dispatch_line(agent, view, line) or failure
        except EOFError:
            return failure if is_piped else 0
        except KeyboardInterrupt:
            if is_piped:
                raise
            view.print_notice("Stopped. The conversation is kept." if line else "Ctrl+D leaves.", "detail")
        except Exception as error:
            if isinstance(error, BrokenPipeError) or not line:
                raise
            reason, failure = diagnose_error(error)
            view.show_failure(reason)
