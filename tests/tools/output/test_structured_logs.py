"""Output of test runners and installers."""

import subprocess
import sys
from pathlib import Path

import pytest

from koda.backends.token_counting import estimate_tokens
from koda.testing.parsing import parse_test_report
from koda.tools.output.folding import shorten_locations
from tests.support.trees import write_files
from tests.tools.output.test_folding import fit_lines

SHOP = "import json\ndef parse_price(text):\n    return json.loads(text)\n"
CASES = "".join(f"    ('{number}', {number}),\n" for number in range(12))
PYTEST_FILE = f"""import pytest
from shop import parse_price
@pytest.mark.parametrize(("text", "expected"), [\n{CASES}    ("a", 1),\n    ("b", 2),\n])
def test_price(text, expected):
    print("parsing", text)
    assert parse_price(text) == expected
"""
UNITTEST_FILE = """import unittest
from shop import parse_price
class Prices(unittest.TestCase):
    def test_a(self): parse_price("a")
    def test_b(self): self.assertEqual(parse_price("1"), 2)
    def test_c(self):
        for number in range(3):
            with self.subTest(number): parse_price("c")
for number in range(12):
    setattr(Prices, f"test_passes_{number}", lambda self: None)
"""


def run_tests(project, source, *arguments):
    write_files(project, {"shop.py": SHOP, "test_shop.py": source})
    command = [sys.executable, "-m", *arguments]
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=project, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode().strip()


def test_two_pytest_failures_shrink_to_about_a_quarter(project):
    output = run_tests(project, PYTEST_FILE, "pytest")
    shown = fit_lines(output.split("\n"))
    assert estimate_tokens(shown) < 0.3 * estimate_tokens(output)
    assert shown.count("return json.loads(text)") == 1
    assert "raw_decode" not in shown
    for line in ("text = 'b', expected = 2", "assert parse_price(text) == expected", "parsing a", "parsing b"):
        assert line in shown
    assert "E           json.decoder.JSONDecodeError: Expecting value" in shown
    assert parse_test_report(shown).format_summary() == "12 passed, 2 failed"


def test_unittest_shows_each_distinct_failure_once(project):
    shown = fit_lines(run_tests(project, UNITTEST_FILE, "unittest", "-v").split("\n"))
    assert shown.count("JSONDecodeError") == 1
    assert shown.count("the same failure as in") == 3
    assert 'parse_price("c")' in shown
    assert "AssertionError: 1 != 2" in shown
    assert shown.count("... ok") == 1


def test_library_frames_of_jest_are_left_out():
    frames = [f"      at run{number} (node_modules/jest-circus/build/run.js:{number}:9)" for number in range(1, 30)]
    failure = ["  ● cart › sums", "    Expected: 3", "    Received: 4", "      at sum (src/cart.js:4:9)"]
    summary = ["Test Suites: 1 failed, 1 total", "Tests:       1 failed, 1 total"]
    shown = fit_lines(["FAIL src/cart.test.js", *failure, *frames, *summary])
    assert shown.split("\n")[:-1] == ["FAIL src/cart.test.js", *failure, *summary]


def test_the_import_system_is_left_out_of_any_traceback():
    frames = [f'  File "<frozen importlib._bootstrap>", line {number}, in _find_and_load' for number in range(7)]
    own = ["Traceback (most recent call last):", '  File "a.py", line 1, in <module>', f"    import b  # {'b ' * 400}"]
    error = "ModuleNotFoundError: No module named 'c'"
    assert fit_lines([*own, *frames, error]).split("\n")[:-1] == [*own, error]


def test_only_locations_become_relative():
    locations = ['  File "{}a.py", line 1', "    at f ({}a.js:1:2)", "{}a.py:3:x = 1", "{}a.py-4-y", "{}a.c:1:2: error"]
    others = ["/work/shop/a.py", "ROOT = '/work/shop/a.py'", "/work/shop2/a.py:3:x"]
    text = "\n".join([*(line.format("/work/shop/") for line in locations), *others])
    assert shorten_locations(text, Path("/work/shop")).split("\n") == [
        *(line.format("") for line in locations),
        *others,
    ]


PIP_PROGRESS = [
    line.format(f"package{letter}")
    for letter in "abcdefgh"
    for line in (
        "Collecting {}>=1.0 (from flask)",
        "  Downloading {}-1.2-py3-none-any.whl (70 kB)",
        "     ━━━━━━━━━━━━━━━━━━━━ 70.7/70.7 kB 107.0 MB/s eta 0:00:00",
        "Requirement already satisfied: {}x in ./.venv/lib/python3.11/site-packages (3.1)",
    )
]


@pytest.mark.parametrize(
    ("progress", "result"),
    [
        (PIP_PROGRESS, "Successfully installed flask-3.1.3"),
        ([f"npm warn deprecated {'p' * n}@1.0.0: use another package" for n in range(1, 40)], "added 312 packages"),
        ([f"Installing {'g' * n} 1.2.3 with native extensions" for n in range(1, 40)], "Bundle complete!"),
    ],
)
def test_a_successful_installation_takes_two_lines(progress, result):
    expected = [result, f"[koda: read_file out:1 has the {len(progress)} progress lines]"]
    assert fit_lines([*progress, result]).split("\n") == expected


def test_a_failed_installation_keeps_the_package_and_the_error():
    failure = ["Collecting psycopg2", "  error: subprocess-exited-with-error", "      pg_config not found"]
    assert fit_lines([*PIP_PROGRESS, *failure]).split("\n")[:-1] == failure
