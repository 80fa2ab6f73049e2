import io
import random
import re

import pytest
from rich.console import Console

from koda.ui.terminal.markdown import MarkdownStream
from tests.support.replies import split_chunks


def render_markdown(text, size=3, width=40):
    stream = MarkdownStream(console := Console(file=io.StringIO(), width=width))
    for row in [row for chunk in split_chunks(text, size) for row in stream.feed_text(chunk)] + stream.close():
        console.print(row)
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "List<String> and <b>x</b>",
        "[red]a[/red] :smile: &#27;",
        "__init__.py and a**2 + b**2",
        "[site](http://a.b)",
        "    f(*a, **b)",
        "| no table",
    ],
)
def test_text_stays_text(text):
    assert render_markdown(text) == text


def test_renders_blocks():
    text = (
        "# Title\n- one **two** "
        + "word " * 7
        + "\n\n| a | b |\n|---|---|\n| `1` | 2 | 3 |\n````md\n```\n\x1b[2J\n````\nEnd"
    )
    lines = render_markdown(text).split("\n")
    assert lines[:4] == ["Title", "• one two word word word word word word", "  word", ""]
    assert lines[6].split() == ["1", "2", "3"]
    assert lines[7:] == ["```", r"\x1b[2J", "End"]


@pytest.mark.parametrize("seed", range(20))
def test_no_word_is_lost_or_repeated_whatever_the_chunks(seed):
    rng = random.Random(seed)
    gaps = [" "] * rng.choice([5, 500]) + ["\n", "\n\n", "\n- ", "\n```python\n", "\n```\n", "\r\n", '\t"""']
    text = "".join(f"w{number}{rng.choice(gaps)}" for number in range(600))
    assert re.findall(r"w\d+", render_markdown(text, rng.randint(1, 50))) == [f"w{number}" for number in range(600)]
