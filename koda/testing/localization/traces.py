"""What a test executed and how it ended, whichever language recorded it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from koda.index.ranking import is_deepest_frame_first
from koda.testing.report import CaseResult
from koda.workspace.mentions import FileSuffixIndex


class Frame(NamedTuple):
    path: str  # relative to the workspace
    line: int
    arguments: str = ""  # the function's parameters, with their values at the failure


@dataclass(frozen=True)
class Trace:
    name: str  # of the test
    outcome: str  # passed, failed or skipped; empty for a subprocess of the test
    lines: dict[str, set[int]] = field(default_factory=dict)  # the executed lines, by path
    message: str = ""
    frames: tuple[Frame, ...] = ()  # the project's, outermost first
    calls: tuple[tuple[str, int], ...] = ()  # the path and first line of each function called, the latest last


def build_trace(failure: CaseResult, files: FileSuffixIndex, lines: dict[str, set[int]]) -> Trace:
    """Build a trace from the text of `failure`, for a run that recorded no frames."""
    text = failure.details or failure.message
    mentions = files.find_mentions(f"{failure.path}:{failure.line}\n{text}" if failure.path not in text else text)
    frames = [Frame(mention.path, mention.first) for mention in mentions if mention.first]
    ordered_frames = tuple(reversed(frames) if is_deepest_frame_first(text) else frames)
    return Trace(failure.name, "failed", lines, failure.message or text, ordered_frames)
