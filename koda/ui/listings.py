"""The text of the lists and reports that commands print."""

from collections.abc import Sequence

from koda.agent.context_report import build_context_report
from koda.agent.session import Session
from koda.backends.discovery import DiscoveredServer
from koda.config import AgentConfig
from koda.settings import format_setting_value
from koda.store.catalog import SavedConversation
from koda.text import truncate_to_line
from koda.ui.lines import format_gauge

MAX_PRUNED_LISTED = 12


def format_context_report(session: Session) -> str:
    window, budget, usage, pruned = build_context_report(session)
    is_on = session.config.auto_compact_at > 0
    lines = [
        f"Window:      {window.tokens:,} tokens  ({window.source})",
        f"Compact at:  {budget.compaction_threshold:,} tokens",
        f"Keep recent: ~{budget.keep_recent:,} tokens",
        f"Auto-compact: {'ON' if is_on else 'OFF'}",
    ]
    if is_on and budget.reserve_sets_threshold:
        reserve = window.tokens - budget.compaction_threshold
        lines.append(f"The reserve of {reserve:,} tokens sets the threshold, not auto_compact_at.")
    lines.append("")
    for name, tokens in {**usage, "total": sum(usage.values())}.items():
        lines.append(
            f"{name:<13}{tokens:>7,} {format_gauge(tokens / window.tokens, 12)} {tokens / window.tokens:>4.0%}"
        )
    if pruned:
        more = [f"and {len(pruned) - MAX_PRUNED_LISTED} more"] if len(pruned) > MAX_PRUNED_LISTED else []
        lines += [
            "",
            "Pruned from the prompt, but still saved:",
            *(f"  {item}" for item in pruned[:MAX_PRUNED_LISTED] + more),
        ]
    return "\n".join(lines)


def format_models(servers: Sequence[DiscoveredServer]) -> str:
    lines = []
    for server, models in servers:
        lines.append(f"{server.kind} at {server.http.url}")
        width = max((len(model.name) for model in models), default=0)
        for model in models:
            facts = [
                "loaded" if model.loaded else "",
                f"window {model.window:,}" if model.window else "",
                f"trained for {model.trained:,}" if model.trained else "",
            ]
            lines.append(f"  {model.name:<{width}}  {', '.join(filter(None, facts))}".rstrip())
    return "\n".join(lines)


def format_conversation(saved: SavedConversation) -> str:
    return f"{saved.id}  {saved.changed:%b %d %H:%M}  {saved.title}"


def format_setting(config: AgentConfig, key: str, width: int = 50) -> str:
    return f"{key} = {truncate_to_line(format_setting_value(config, key), width)}".rstrip()
