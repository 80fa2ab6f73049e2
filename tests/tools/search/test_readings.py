import json

import pytest

from tests.support.trees import write_files

SOURCE = """def fee(weight):
    return rates[zone] * weight + $base
total = sum(a,
            b)
class HttpClient: ...
ignored = "*.log"
"""


@pytest.mark.parametrize(
    ("pattern", "line", "reading"),
    [
        ("fee(weight)", 1, "it as plain text"),
        ("rates[zone] * weight", 2, "it as plain text"),
        ("$base", 2, "it as plain text"),
        ("*.log", 6, "it as plain text"),
        ("sum(a", 3, "it as plain text"),
        (r"fee\(weight)", 1, "it as plain text without the backslashes"),
        (r"nothing\|HttpClient", 5, "it in grep's basic syntax"),
        (r"\<total\>", 3, "it in grep's basic syntax"),
        (r"fee(w\w+)", 1, "it with its brackets as plain text"),
        (r"def\\s+fee", 1, "it with single backslashes"),
        ("\btotal\b", 3, r"it with \b for its backspace characters"),
        ("nothing()x|] * weight + $", 2, "one of its alternatives as plain text"),
        ("/^CLASS/i", 5, "it without its delimiters"),
        ("'fee(weight)'", 1, "it without its delimiters"),
        ("sum(a, b)", 3, "it as plain text with other spacing"),
        ("HTTPClient", 5, "it in another case"),
    ],
)
def test_another_reading_finds_the_text_and_is_named(run_tool, project, pattern, line, reading):
    write_files(project, {"a.txt": SOURCE})
    name, hit, note = run_tool("search", pattern=pattern).text.split("\n")
    assert (name, hit) == ("a.txt", f"{line}: {SOURCE.splitlines()[line - 1].strip()}")
    assert note.endswith(f"these match {reading}]")


def test_explicit_options_and_a_matching_expression_get_no_other_reading(run_tool, project):
    write_files(project, {"a.txt": SOURCE, "b.txt": "feeweight\n"})
    assert run_tool("search", pattern="fee(weight)").text == "b.txt\n1: feeweight"
    assert run_tool("search", pattern="^CLASS", case_sensitive=True).text == "No matches."
    assert run_tool("search", pattern=r"def\s+fee", literal=True).text == "No matches."


@pytest.mark.parametrize("other_file_count", [0, 60])  # ripgrep filters only a larger number of files
def test_notebooks_and_declared_encodings_are_searched_as_text(run_tool, project, other_file_count):
    image = {"output_type": "display_data", "metadata": {}, "data": {"image/png": "QUJD" * 50}}
    cell = {"cell_type": "code", "metadata": {}, "source": ["def f():\n", '    x = "Tschüß"\n'], "outputs": [image]}
    write_files(project, {f"{number}.txt": "other\n" for number in range(other_file_count)})
    write_files(project, {"n.ipynb": json.dumps({"nbformat": 4, "metadata": {}, "cells": [cell]}), "s.txt": SOURCE})
    (project / "l.py").write_bytes('# coding: latin-1\nx = "Tschüß"\n'.encode("latin-1"))
    (project / "w.txt").write_bytes('x = "Tschüß"\r\n'.encode("utf-16"))
    hits = 'l.py\n2: x = "Tschüß"\nn.ipynb\n4 in f: x = "Tschüß"\nw.txt\n1: x = "Tschüß"'
    assert sorted(run_tool("search", pattern='x = "T').text.split("\n")) == sorted(hits.split("\n"))
    assert "QUJD" not in run_tool("search", pattern="QUJD").text
    assert "3: total" in run_tool("search", pattern="sum(a, b)").text


def test_saved_hits_are_redacted_and_a_variable_is_not(run_tool, project):
    write_files(project, {f"{name}.py": "DB_PASSWORD = 'hunter2'\n" * 200 for name in "ab"})
    write_files(project, {"c.py": "def f(entered):\n    password = entered\n"})
    assert "out:1" in run_tool("search", pattern="DB_PASSWORD").text
    assert "No matches" in run_tool("search", pattern="hunter2", path="out:1").text
    assert "password = entered" in run_tool("search", pattern="password =").text
