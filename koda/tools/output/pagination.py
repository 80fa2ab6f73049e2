"""Text that is too large for the prompt is saved whole, and a part of it goes in."""

import re
from collections.abc import Iterable, Iterator, Sequence

from koda.context.truncation import (
    count_complete_lines,
    find_max_fitting_length,
    fits_token_limit,
    take_head,
    take_tail,
)
from koda.store.artifacts import ArtifactStore
from koda.text import compile_lazily, format_marker
from koda.tools.base import OutputLimit

LONG_LINE = compile_lazily(r"^[^\n]{1000,}", re.MULTILINE)
_PART = compile_lazily(r".{200,400}[ ,;]|.{1,400}")


def wrap_long_lines(text: str) -> str:
    """Wrap very long lines, since a line offset cannot point into them."""
    return LONG_LINE.sub(lambda line: "\n".join(_PART.findall(line[0])), text)


def save_output(text: str, artifacts: ArtifactStore) -> tuple[str, str]:
    """Save `text`, and return it as saved, with its name."""
    text = wrap_long_lines(text)
    return text, artifacts.save_output(text)


def format_read_hint(name: str, line: int) -> str:
    return f"read_file {name} offset={line}" if name else "they could not be saved"


def take_fitting_lines(lines: Sequence[str], indices: Iterable[int], characters: int) -> Iterator[int]:
    """Yield the first `indices` whose lines have at most `characters` in total."""
    for index in indices:
        characters -= len(lines[index]) + 1
        if characters < 0:
            return
        yield index


def paginate_text(
    text: str, output_limit: OutputLimit, artifacts: ArtifactStore, last_lines: int = 0, outliers: Sequence[int] = ()
) -> tuple[str, str]:
    """Return the first page of `text`, and the name of the saved output if there is more.

    The last lines and the lines at `outliers` follow the page, and may each take a quarter of it.
    """
    if fits_token_limit(text, output_limit.tokens, output_limit.count):
        return text, ""
    text, name = save_output(text, artifacts)
    total = text.count("\n") + 1
    lines = text.split("\n") if outliers else []

    def render_page(characters: int) -> str:
        tail_lines = take_tail(text, characters // 4).split("\n")[-last_lines:] if last_lines else []
        surely_shown = text.count("\n", 0, characters // 2)
        further = (index for index in outliers if surely_shown <= index < total - len(tail_lines))
        shown_outliers = sorted(take_fitting_lines(lines, further, characters // 4))
        start = take_head(
            text, characters - sum(map(len, tail_lines)) - sum(len(lines[index]) for index in shown_outliers)
        )
        shown = count_complete_lines(start, text)
        parts = [start, format_marker(f"{total - shown} more lines; {format_read_hint(name, shown + 1)}")]
        if shown_outliers := [index for index in shown_outliers if index >= shown]:
            parts += [
                format_marker("of those, these stand out"),
                *(f"{index + 1}: {lines[index]}" for index in shown_outliers),
            ]
        if tail_lines:
            parts += [format_marker("the last lines"), *tail_lines]
        return "\n".join(parts)

    return render_page(find_max_fitting_length(render_page, len(text), output_limit.tokens, output_limit.count)), name
