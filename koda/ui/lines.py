"""Formats events as text, the same on a terminal and in a log."""

from typing import Literal

from koda.events import Compacted, Cut, Event, Finished, Notice, ToolFinished, Waiting
from koda.text import MARKER, truncate_to_line

Level = Literal["plain", "detail", "info", "warning", "error", "heading"]

LAST_LINES = 6
MAX_LINE_LENGTH = 300  # characters
PHASES = {
    "loading": "Loading the model",
    "reading": "Reading the prompt",
    "summarising": "Summarising the conversation",
    "downloading": "Downloading",
    "preparing": "Preparing",
}


def format_duration(seconds: float, decimals: int = 1) -> str:
    if seconds < 10:
        return f"{seconds:.{decimals}f} s"
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60:.0f} s"


def format_gauge(share: float, cells: int) -> str:
    full = round(min(max(share, 0), 1) * cells)
    return "█" * full + "░" * (cells - full)


def format_progress(waiting: Waiting, elapsed: float) -> str:
    """Return a progress bar if the server reports progress, otherwise an estimate from its measured speed."""
    if waiting.done is not None and waiting.total:
        return f"{format_gauge(waiting.done / waiting.total, 10)} {min(waiting.done / waiting.total, 1):.0%}"
    if waiting.seconds - elapsed >= 1:
        return f"about {format_duration(waiting.seconds - elapsed, decimals=0)} left"
    return f"{elapsed:.0f} s"


def format_activity(waiting: Waiting, elapsed: float) -> str:
    if not waiting.label:
        return f"{PHASES[waiting.phase]} {format_progress(waiting, elapsed)}"
    has_progress = waiting.total or max(waiting.seconds, elapsed) >= 1
    return f"{waiting.label} · {format_progress(waiting, elapsed)}" if has_progress else waiting.label


def list_detail_lines(event: Event) -> list[str]:
    """Return the lines to show under a result: a to-do list, a command's last line, or more of a failed one."""
    if not isinstance(event, ToolFinished):
        return []
    if event.name == "todo_write" and event.ok:
        lines = event.brief.splitlines()
    elif event.name == "run_command" and event.text != event.brief:
        lines = [line for line in event.text.split("\n") if line.strip() and not MARKER.match(line)]
        lines = lines[-1:] if event.ok else lines[-LAST_LINES:]
    else:
        return []
    return [f"  {line[:MAX_LINE_LENGTH]}" for line in lines]


def format_turn_statistics(end: Finished) -> str:
    cached = f"{'~' if end.cache_estimated else ''}{end.cached_tokens / max(end.prompt_tokens, 1):.0%} cached"
    return f"{format_duration(end.seconds)} · {end.prompt_tokens:,} + {end.generated_tokens:,} tokens · {cached}"


def format_event(event: Event, width: int = 1000) -> tuple[str, Level] | None:
    """Return the line for `event`, and its level. A subject is shortened to keep the outcome within `width`."""
    match event:
        case ToolFinished("todo_write", _, True):
            return "✓ todo_write", "info"
        case ToolFinished(name, subject, ok, _, summary, diff):
            outcome = f" · {truncate_to_line(summary, 160)}" if summary else ""
            level: Level = (
                "error" if not ok else "warning" if summary and diff else "info"
            )  # an edit's brief is a warning
            subject_width = min(max(width - len(name) - len(outcome) - 3, 30), 100) if ok else 100
            return f"{'✓' if ok else '✗'} {name} {truncate_to_line(subject, subject_width)}{outcome}", level
        case Cut(before, after, description):
            return f"Pruned from {before:,} to {after:,} tokens: {description}.", "detail"
        case Compacted(before, after):
            return f"Compacted from {before:,} to {after:,} tokens: {max(before - after, 0):,} freed.", "detail"
        case Notice(text):
            return text, event.level
    return None
