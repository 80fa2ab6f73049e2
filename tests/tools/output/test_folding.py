"""What the model gets of a command's output."""

import random
import re

import pytest

from koda.backends.token_counting import estimate_tokens
from koda.store.artifacts import ArtifactStore
from koda.text import MARKER
from koda.tools.base import OutputLimit
from koda.tools.output.folding import fit_output
from tests.support.checks import generate_source

WORDS = "parse load save merge split cache token window reply table index fetch".split()  # noqa: SIM905


def generate_name(number):
    return "_".join(random.Random(number).sample(WORDS, 4))


def fit_lines(lines, tokens=2400, fold=True):
    artifacts = ArtifactStore("test")
    text = "\n".join(lines)
    shown, saved = fit_output(text, OutputLimit(tokens, estimate_tokens), artifacts, fold)
    assert estimate_tokens(shown) <= tokens
    assert shown == text or artifacts.get_output_path(saved).read_text() == text
    assert [line for line in shown.split("\n") if not MARKER.match(line)][-1] == lines[-1]
    return shown


@pytest.mark.parametrize("tokens", [1000, 5000])
@pytest.mark.parametrize(
    ("usual", "outlier"),
    [
        (
            "tests/test_a.py::test_error_{n} PASSED  [{percent:3}%]",
            "Traceback (most recent call last):\n  File a.py, line 3\nKeyError: 'x'",
        ),
        ("test_{name} PASSED [{percent:3}%]", "test_other XPASS [ 50%]"),
        ("ok {n} - {name}\n  ---\n  duration_ms: 0.{n}\n  ...", "not ok 7 - sums\n  error: 'off by 1'"),
        ("# Subtest: doubles {n}\nok {n} - doubles {n}", "not ok 7 - doubles 7"),
        ("   Compiling {name} v1.0.{n}", "error[E0308]: mismatched types\n  --> src/a.rs:4:5"),
        ("test module::{name} ... ok", "test module::other ... FAILED"),
        ("  ✓ renders item {n} (3 ms)", "  ✕ renders the list (5 ms)"),
        ("[ 42%] Building C object a{n}.o", "a.c:3:1: warning: unused variable"),
        ("--- PASS: TestCase{n} (0.00s)", "--- FAIL: TestOther (0.00s)\n    a_test.go:9: got 1"),
        ("Checking host{n:03} ... up", "Checking host999 ... UNREACHABLE"),
        ("Checking host{n:03} ... up", "Checking host999 ... up but its disk is full"),
        ("Fetching /page/{n} -> 200", "Fetching /page/17 -> 500"),
        ("Fetching /{name} in {n}ms", "Fetching /slow in timeout"),
        ("Datensatz {n} wurde gespeichert", "Datensatz 7 wurde verworfen"),
        ("ERROR the queue is full", "ERROR the disk is full"),
    ],
)
def test_fold_keeps_a_sample_and_the_outlier_whatever_its_words(usual, outlier, tokens):
    lines = [usual.format(n=n, name=generate_name(n), percent=n // 9) for n in range(900)]
    shown = fit_lines(["first line", *lines[:450], outlier, *lines[450:], "last line"], tokens)
    assert shown.startswith(f"first line\n{lines[0]}")
    assert outlier in shown
    assert "like lines folded, see out:1" in shown
    assert len(shown) < 900


def test_tests_of_many_names_fold_together():
    lines = [f"tests/test_{n // 30}.py::test_{generate_name(n // 3)}[{n}-x] PASSED [{n // 3:3}%]" for n in range(300)]
    assert fit_lines(lines).count("PASSED") == 3


def test_one_bad_status_stays_among_several_usual_ones():
    lines = [f"Fetching /{generate_name(n)} -> {(200, 200, 200, 304, 301)[n % 5]}" for n in range(60)]
    lines[31] = "Fetching /page -> 500"
    assert lines[31] in fit_lines(lines)


def test_a_failure_in_the_middle_of_data_arrives_but_code_about_errors_is_only_code():
    lines = [f"{'  ' * (n % 3)}{generate_name(n).replace('_', ' ', n % 4)}" for n in range(3000)]
    lines[1500] = "class ParseError(Exception):"
    lines[2000] = "KeyError: 'x'"
    shown = fit_lines(lines)
    assert "2001: KeyError: 'x'" in shown
    assert "ParseError" not in shown


def test_a_rare_result_stays_each_time():
    lines = [f"Checking host{n} ... {'down' if n % 20 == 7 else 'up'}" for n in range(400)]
    assert fit_lines(lines).count("... down") == 20


@pytest.mark.parametrize(
    "lines",
    [
        [f"Checking host{n:02} ... up" for n in range(40)],
        [f"{n * 7919:07x} adding {generate_name(n)}" for n in range(100)],
        generate_source(100).splitlines(),
        [f"a.py:{n}:def {generate_name(n)}(self):" for n in range(100)],
    ],
)
def test_what_is_short_or_holds_something_on_each_line_arrives_whole(lines):
    assert fit_lines(lines) == "\n".join(lines)


@pytest.mark.parametrize(
    "lines",
    [
        [str(n) for n in range(9000)],
        [f"{n},{generate_name(n)},{n * 37 % 101}" for n in range(3000)],
        ["@@ -0,0 +1,3000 @@", *(f"+check {n} ok" for n in range(3000))],
    ],
)
def test_data_is_paged_from_the_top_and_still_ends_with_its_last_lines(lines):
    shown = fit_lines(lines)
    offset = int(re.search(r"offset=(\d+)", shown)[1])
    assert offset > 50
    assert shown.startswith("\n".join(lines[: offset - 1]))


def test_late_outlier_in_data_is_kept():
    lines = [str(n) for n in range(9000)]
    lines[8000] = "kaputt"
    assert "kaputt" in fit_lines(lines)


def test_with_folding_off_a_log_is_paged():
    assert "test_200 " in fit_lines([f"test_{n} PASSED" for n in range(3000)], fold=False)


@pytest.mark.parametrize(
    "warning",
    [
        "a.c: In function ‘f{n}’:\na.c:{n}:7: warning: unused variable ‘v{n}’\n  {n} |   int v{n};\n      |       ^~",
        "warning: unused variable: `v{n}`\n --> a.c:{n}:9\n  |\n{n} |     let v{n} = 1;\n  |         ^^\n",
        "a.c:{n}:1: F401 'mod{n}' imported but unused",
    ],
)
def test_similar_warnings_fold_with_their_locations_and_cannot_hide_an_error(warning):
    warnings = [warning.format(n=n) for n in range(1, 51)]
    shown = fit_lines([*warnings[:30], "b.c:7: error: no such type", *warnings[30:], "stopped"])
    assert shown.count(warnings[0].strip()) == 1
    assert f"49 more warnings like this, at a.c:{','.join(map(str, range(2, 51)))}]" in shown
    assert "b.c:7: error: no such type" in shown
    assert warnings[20] not in shown


def test_the_name_of_the_command_makes_no_difference(run_tool, project):
    passes = "".join(f"test_{n} PASSED\n" for n in range(900))
    (project / "log").write_text(f"{passes}test_late FAILED\n{passes}1 failed\n")
    for command in ("ls && cat log", "cat log | grep -v X", "for n in $(seq 1); do cat log; done"):
        shown = run_tool("run_command", command=command).text
        assert "test_late FAILED" in shown
        assert shown.endswith("1 failed")
