"""The commands that return to an earlier turn: `:rewind`, `:retry` and `:fork`."""

from koda.agent.agent import Agent
from koda.agent.history import RewindResult
from koda.errors import UsageError
from koda.text import format_count, format_list, truncate_to_line
from koda.ui import questions
from koda.ui.commands.base import Command
from koda.ui.failures import EXIT_CODES
from koda.ui.view import View

MAX_LISTED_TURNS = 50


def rewind_conversation(agent: Agent, view: View, argument: str) -> None:
    count_text, _, option = argument.partition(" ")
    if option.strip() not in ("", "keep") or not (count_text.isdecimal() or not argument):
        raise UsageError("Type :rewind to choose a turn, :rewind N, or :rewind N keep to keep the files.")
    choice = (int(count_text), bool(option)) if argument else _choose_turn(agent, view)
    if choice:
        turn_count, keep_files = choice
        result = agent.rewind(turn_count, keep_files)
        view.print_output(f"Rewound {format_count(turn_count, 'turn')}. :redo reverses that.")
        _report_rewind(view, result)


def _choose_turn(agent: Agent, view: View) -> tuple[int, bool] | None:
    """Return the number of turns to rewind and whether to keep the files, or None if the user chooses nothing."""
    starts = agent.conversation.list_turn_starts()[::-1][:MAX_LISTED_TURNS]
    if not starts:
        raise UsageError("This conversation has no turn to rewind.")
    options = [(str(count), truncate_to_line(start.prompt, 70)) for count, start in enumerate(starts, 1)]
    if not view.is_interactive:
        hint = "Go back to before one of these with :rewind N, or with :rewind N keep to keep the files."
        view.print_output("\n".join([*(f"{count}  {label}" for count, label in options), hint]))
        return None
    if not (count_text := questions.choose_option("Go back to before", options)):
        return None
    change_index = starts[int(count_text) - 1].change_index
    if not (names := agent.tool_context.changes.list_changed_since(change_index or 0)):
        return int(count_text), False
    actions = [("revert", "Revert them"), ("keep", "Keep them")]
    action = questions.choose_option(f"Changed since then: {format_list(names, 4)}", actions)
    return (int(count_text), action == "keep") if action else None


def _report_rewind(view: View, result: RewindResult) -> None:
    if result.restored:
        view.print_output(f"Reverted the changes to {format_list(result.restored)}.")
    for reason in result.skipped:
        view.print_output(f"Not undone: {reason}", "yellow")
    for warning in result.warnings:
        view.print_output(warning, "yellow")
    view.prefill_prompt(result.prompt)


def retry_turn(agent: Agent, view: View, argument: str) -> int:
    if argument:
        raise UsageError(":retry takes no argument. To reword the prompt, use :rewind 1.")
    return EXIT_CODES[view.watch_events(agent.retry()).outcome]


def fork_conversation(agent: Agent, view: View, argument: str) -> None:
    if argument and not argument.isdecimal():
        raise UsageError("Type :fork, or :fork N to leave the last N turns out of the copy.")
    original_id = agent.conversation.id
    result = agent.fork(int(argument or 0))
    view.print_output(f"This is now the copy {agent.conversation.id}. :resume {original_id} returns to the original.")
    if result:
        _report_rewind(view, result)


COMMANDS = {
    "rewind": Command(
        rewind_conversation, "[N [keep]]", "Take back the last N turns and their files.", is_overridable=True
    ),
    "retry": Command(retry_turn, "", "Take back the last turn and run it again.", is_overridable=True),
    "fork": Command(fork_conversation, "[N]", "Go on in a copy, without the last N turns.", is_overridable=True),
}
