"""The commands that show and manage the conversation."""

from pathlib import Path

from koda.agent.agent import Agent
from koda.errors import UsageError
from koda.store.catalog import format_as_markdown, list_conversations
from koda.store.memory import MAX_FACT_LENGTH
from koda.text import format_count, truncate_to_line
from koda.ui import questions
from koda.ui.commands.base import Command
from koda.ui.commands.results import load_saved_results
from koda.ui.listings import format_context_report, format_conversation
from koda.ui.view import View

RECALLED_CHARACTERS = 300


def show_context(agent: Agent, view: View, size: str) -> None:
    if size:
        view.watch_events(agent.connect())
        view.watch_events(agent.configure({"context_tokens": size}))
    view.print_output(format_context_report(view.watch_events(agent.prepare_session())))


def compact_conversation(agent: Agent, view: View, focus: str) -> None:
    view.watch_events(agent.compact(focus))


def clear_conversation(agent: Agent, view: View, _: str) -> None:
    agent.clear()
    view.results.clear()
    view.print_output("A new conversation begins. :resume brings back the old one.")


def resume_conversation(agent: Agent, view: View, name: str) -> None:
    others = [
        conversation for conversation in list_conversations(agent.workspace) if conversation.id != agent.conversation.id
    ]
    if not name and not others:
        raise UsageError("This directory has no other saved conversation.")
    if not name and view.is_interactive:
        labels = [
            (conversation.id, f"{conversation.changed:%b %d %H:%M}  {conversation.title}")
            for conversation in others[:50]
        ]
        if not (name := questions.choose_option("Resume", labels)):
            return
    elif not name:
        view.print_output("\n".join([*map(format_conversation, others), "Choose one with :resume ID."]))
        return
    agent.resume(name)
    show_resumed(agent, view)


def show_resumed(agent: Agent, view: View) -> None:
    conversation = agent.conversation
    load_saved_results(agent, view)
    for notice in agent.services.notices.flush_notices():
        view.show_event(notice)
    view.print_notice(f"Resumed {conversation.id}: {format_count(len(conversation.messages), 'message')}.", "detail")
    answer = ""
    for message in reversed(conversation.messages):
        if message.role == "assistant" and not message.calls:
            answer = answer or message.text
        elif message.starts_turn:
            view.print_notice(f"> {truncate_to_line(message.text, RECALLED_CHARACTERS)}", "detail")
            view.print_notice(truncate_to_line(answer, RECALLED_CHARACTERS) or "(not answered)", "detail")
            break


def export_conversation(agent: Agent, view: View, name: str) -> None:
    conversation = agent.conversation
    path = agent.workspace / Path(name or f"koda-{conversation.id}.md").expanduser()
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(format_as_markdown(conversation.messages))
    view.print_output(f"Wrote {path}.")


def manage_memory(agent: Agent, view: View, argument: str) -> None:
    action, _, rest = argument.partition(" ")
    if action == "add":
        agent.tool_context.memory.add_fact(rest)
        view.print_output("Remembered.")
    elif action == "forget":
        view.print_output(f"Forgot: {agent.tool_context.memory.remove_fact(rest.strip())}")
    elif action in ("", "list"):
        facts = [_format_fact(number, fact) for number, fact in enumerate(agent.tool_context.memory.list_facts(), 1)]
        view.print_output("\n".join(facts) or "Nothing is remembered about this project. Use :memory add FACT.")
        view.print_output(f"The file is {agent.tool_context.memory.path}.", "dim")
        return
    else:
        raise UsageError("Use :memory, :memory add FACT or :memory forget NUMBER.")
    agent.conversation.facts_are_stale = True


def _format_fact(number: int, fact: str) -> str:
    warning = (
        f" (over {MAX_FACT_LENGTH} characters: a small window leaves it out)" if len(fact) > MAX_FACT_LENGTH else ""
    )
    return f"{number}. {fact}{warning}"


def show_prompt(agent: Agent, view: View, _: str) -> None:
    session = view.watch_events(agent.prepare_session())
    for part in session.prompt.list_sent_parts():
        view.print_output(f"── {part.name}: {format_count(session.counter.count_unscaled(part.text), 'token')}", "bold")
        view.print_output(part.text)
    view.print_output(
        f"── in all, with the chat template: {format_count(session.counter.fixed_tokens, 'token')}", "bold"
    )


def _list_saved_ids(agent: Agent) -> list[str]:
    return [saved.id for saved in list_conversations(agent.workspace)]


COMMANDS = {
    "context": Command(
        show_context, "[16k|auto]", "Show what fills the window, or pin it.", lambda _: ("8k", "16k", "auto")
    ),
    "compact": Command(compact_conversation, "[FOCUS]", "Replace the older turns with a summary."),
    "clear": Command(clear_conversation, "", "Begin a new conversation."),
    "new": Command(clear_conversation, "", "The same as :clear.", is_overridable=True),
    "resume": Command(resume_conversation, "[ID]", "Go on with a saved conversation.", _list_saved_ids),
    "export": Command(export_conversation, "[FILE]", "Write the conversation as Markdown."),
    "memory": Command(
        manage_memory, "[add|forget …]", "List, add or forget project facts.", lambda _: ("add", "forget")
    ),
    "prompt": Command(show_prompt, "", "Show the system prompt and its tokens."),
}
