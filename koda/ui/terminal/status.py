"""The status bar, which the prompt and a running turn both show."""

from koda.config import AgentConfig
from koda.events import Fill
from koda.text import printable, truncate_to_line
from koda.ui.lines import format_gauge


def get_next_in_cycle(value: str, cycle: tuple[str, ...]) -> str:
    return cycle[(cycle.index(value) + 1) % len(cycle)] if value in cycle else cycle[0]


def format_status_bar(model: str, fill: Fill | None, config: AgentConfig, width: int) -> str:
    """`fill` is None until the window has been read."""
    share = fill.used / fill.window if fill else 0
    percent = f"{share:.0%}" if fill else "--%"
    if width < 76:
        rest = f" {format_gauge(share, 5)} {percent} {config.approve} {config.thinking}/{config.reasoning_effort}"
    else:
        size = f" of {fill.window / 1024:.0f}k" if fill else ""
        rest = f"  {format_gauge(share, 10)} {percent}{size}  mode {config.approve}"
        rest += f"  thinking {config.thinking}  reason {config.reasoning_effort}"
    return truncate_to_line(printable(model.rpartition("/")[2] or "no model"), max(width - len(rest) - 1, 4)) + rest
