"""User input that is too large for one prompt, and how much of it the model has read."""

from typing import NamedTuple


class Input(NamedTuple):
    title: str  # "the input", "the file a.py"
    name: str  # as `read_file` takes it
    text: str
    first: int = 1  # the number of its first line there

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]


class InputCoverage:
    def __init__(self, source: Input) -> None:
        self.title = source.title
        self.name = source.name
        self.total = source.text.removesuffix("\n").count("\n") + 1
        self.lost_notes = False  # the model's notes did not all fit the prompt
        self.is_in_use = True  # by the current turn
        self._unread_ranges = [range(source.first, source.first + self.total)]

    def record_read(self, first: int, last: int) -> None:
        before = (range(line_range.start, min(line_range.stop, first)) for line_range in self._unread_ranges)
        after = (range(max(line_range.start, last + 1), line_range.stop) for line_range in self._unread_ranges)
        self._unread_ranges = [line_range for line_range in (*before, *after) if line_range]

    @property
    def unread_line_count(self) -> int:
        return sum(map(len, self._unread_ranges))

    @property
    def percent_read(self) -> int:
        """Rounded down, so that it is never 100 while a line is missing."""
        return (self.total - self.unread_line_count) * 100 // self.total

    def format_caveat(self) -> str:
        """Return a warning about unread input, or an empty string if the model has read all of it."""
        if self.unread_line_count:
            share = f"{self.percent_read}%" if self.percent_read else "under 1%"
            seen = f"{self.total - self.unread_line_count:,} of {self.total:,} lines"
            return f"The model read {share} of {self.title} ({seen}), apart from what it searched for."
        if self.lost_notes:
            return f"The model read 100% of {self.title}, but its notes did not all fit the window for this answer."
        return ""
