"""What fills the window now."""

from typing import NamedTuple

from koda.agent.session import Session
from koda.backends.servers.base import Window
from koda.context.budget import Budget
from koda.text import truncate_to_line


class ContextReport(NamedTuple):
    window: Window
    budget: Budget
    usage: dict[str, int]  # tokens, by what takes them
    pruned: list[str]


def build_context_report(session: Session) -> ContextReport:
    """Describe the next request, without doing the pruning that it may need."""
    counter = session.counter
    history = session.conversation.history
    sizes = {part.name: counter.count_unscaled(part.text) for part in session.prompt.list_sent_parts()}
    tools = min(sizes["tools"], counter.fixed_tokens)
    memory = sizes.get("memory", 0)
    usage = {"prompt": max(counter.fixed_tokens - tools - memory, 0), "tools": tools, "memory": memory}
    usage |= dict.fromkeys(("summary", "conversation", "results"), 0)
    plan = session.preview_plan()
    for message in plan.build_messages(history):
        category = "summary" if message.kind == "summary" else "results" if message.role == "tool" else "conversation"
        usage[category] += counter.count_message(message)
    pruned = [plan.describe_pruning()] if plan.describe_pruning() else []
    for entry in plan.entries:
        if entry.state in ("superseded", "squeezed"):
            metadata = history[entry.message_index].metadata
            label = "truncated" if entry.state == "squeezed" else entry.state
            subject = metadata.subject if metadata else history[entry.message_index].text
            pruned.append(f"{label}: {truncate_to_line(subject, 60)}")
    return ContextReport(session.model.window, session.budget, usage, pruned)
