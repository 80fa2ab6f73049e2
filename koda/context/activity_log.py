"""A short log of what pruned steps did, built without a model."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from koda.context.budget import TokenCountFunction
from koda.context.truncation import find_max_fitting_length
from koda.messages import Message, ResultMetadata
from koda.text import format_list, truncate_to_line

LATEST_COMMANDS = 3
MAX_SYMBOLS = 8  # for each file
CURRENT_CHANGES_SHARE = 0.75  # of the log, for which this turn's changes have priority


class Activity(NamedTuple):
    """Each list is ordered newest first."""

    changed: dict[str, list[str]]  # in the current turn: the changed symbols by file
    changed_earlier: list[str]
    ran: list[str]
    read: list[str]


def _get_changed_files(metadata: ResultMetadata) -> tuple[str, ...]:
    if metadata.kind == "change" and metadata.ok:
        return metadata.files or (metadata.subject,)
    return metadata.files if metadata.kind == "command" else ()


def collect_activity(history: Sequence[Message], dropped: Container[int]) -> Activity:
    """Collect the activity at the `dropped` indices. The rest of `history` may invalidate some of it."""
    changed: dict[str, list[str]] = {}
    changed_earlier: dict[str, None] = {}
    turn_start = next((index for index in reversed(range(len(history))) if history[index].starts_turn), 0)
    read: dict[str, None] = {}
    ran: dict[str, str] = {}
    restored: set[str] = set()
    files_changed_later = False
    for index in reversed(range(len(history))):
        if not (metadata := history[index].metadata):
            continue
        if metadata.kind == "undo":
            restored.update(metadata.files)
        elif metadata.command_result:
            age = ", before the last change" if files_changed_later else ""
            status = metadata.command_result.format_status()
            ran.setdefault(
                metadata.subject,
                f"{truncate_to_line(metadata.subject, 80)} ({status}{age})" if index in dropped else "",
            )
        elif metadata.kind == "read" and metadata.ok and index in dropped:
            read[metadata.subject] = None
        names = _get_changed_files(metadata)
        for name in (name for name in names if index in dropped and name not in restored):
            if index < turn_start or not metadata.subject:  # a compaction's log of finished turns has no subject
                changed_earlier[name] = None
            else:
                symbols = changed.setdefault(name, [])
                symbols += [symbol for symbol in metadata.symbols if name == metadata.subject and symbol not in symbols]
        if names or metadata.kind == "undo":
            files_changed_later = True
    only_read = [name for name in read if name not in changed and name not in changed_earlier]
    return Activity(changed, list(changed_earlier), list(filter(None, ran.values())), only_read)


def _format_change(name: str, symbols: list[str]) -> str:
    if len(symbols) > MAX_SYMBOLS:  # a class stands for its methods
        symbols = list(dict.fromkeys(symbol.partition(".")[0] for symbol in symbols))
    return f"{name} ({format_list(symbols, MAX_SYMBOLS)})" if symbols else name


def format_activity_log(activity: Activity, limit: int, count: TokenCountFunction) -> str:
    """Return as many whole entries as fit `limit` tokens."""
    sections = {
        "Changed in earlier turns": activity.changed_earlier,
        "Changed": [_format_change(name, symbols) for name, symbols in activity.changed.items()],
        "Ran": activity.ran[: LATEST_COMMANDS + limit // 300],
        "Read": activity.read[: LATEST_COMMANDS + limit // 50],
    }

    def render_sections(characters: int) -> str:
        """Fill the sections round-robin, newest items first, so that a long section does not displace the others."""
        item_counts = dict.fromkeys(sections, 0)
        shared_characters = characters * (1 - CURRENT_CHANGES_SHARE)
        for item in sections["Changed"]:
            if characters - len(item) - 2 < shared_characters:
                break
            characters -= len(item) + 2
            item_counts["Changed"] += 1
        for rank in range(max(map(len, sections.values()))):
            for title, items in sections.items():
                if item_counts[title] == rank < len(items) and len(items[rank]) + 2 <= characters:
                    characters -= len(items[rank]) + 2
                    item_counts[title] += 1
        lines = []
        for title, items in sections.items():
            if shown := items[: item_counts[title]]:
                more = f"({len(items) - len(shown)} more) " if title.startswith("Changed") and shown != items else ""
                lines.append(f"{title}: {more}{'; '.join(reversed(shown))}")
        return "\n".join(lines)

    return render_sections(
        find_max_fitting_length(
            render_sections, sum(len(item) + 2 for items in sections.values() for item in items), limit, count
        )
    )
