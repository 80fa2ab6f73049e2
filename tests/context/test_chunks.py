import random

import pytest

from koda.context.chunks import split_into_chunks
from tests.context.test_pruning import count_tokens
from tests.support.checks import generate_source


@pytest.mark.parametrize("seed", range(20))
def test_chunks_fit_and_concatenate_to_the_text(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["\n", "\n\n", "word ", "文" * 900, "@@ -1 +1 @@\n", generate_source(5)], k=300))
    chunks = list(split_into_chunks(text, 200, count_tokens))
    assert "".join(chunk.text for chunk in chunks) == text
    lines = text.split("\n")
    for chunk in chunks:
        assert count_tokens(chunk.text) <= 200
        assert chunk.text.removesuffix("\n") in "\n".join(lines[chunk.first - 1 : chunk.last])


def make_diff(name, lines):
    header = f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -0,0 +1,{lines} @@\n"
    return header + generate_source(lines, "+x")


def test_a_diff_is_split_at_its_files():
    chunks = list(split_into_chunks("".join(make_diff(f"{number}.py", 20) for number in range(20)), 1000, count_tokens))
    assert len(chunks) > 3
    assert all(chunk.text.startswith("diff --git") for chunk in chunks)


def test_chunk_names_the_file_in_which_it_begins():
    chunks = list(split_into_chunks(make_diff("a.py", 5) + make_diff("b.py", 300), 1000, count_tokens))
    assert [chunk.diff_file for chunk in chunks[:3]] == ["", "b.py", "b.py"]


def test_code_is_split_at_its_outermost_definitions():
    body = "    first = 1\n\n    return first\n"
    chunks = list(split_into_chunks("\n".join(f"def f{number}():\n{body}" for number in range(200)), 500, count_tokens))
    assert all(chunk.text.startswith("def ") for chunk in chunks)
