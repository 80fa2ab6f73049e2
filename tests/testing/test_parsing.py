import os
import random
import shutil
from pathlib import Path

import pytest

from koda.testing.parsing import parse_test_report, read_test_report, render_test_output
from koda.testing.report import merge_reports
from tests.support.trees import write_files
from tests.testing.sample_projects import PROJECTS, SAMPLES, create_project, run_shell_command

ROOT = Path("/project")
SAMPLE_NAMES = sorted(path.stem for path in SAMPLES.glob("*.txt"))
FAST_RUNNERS = ("pytest", "script", "node", "rspec", "phpunit")
FAILING_TESTS = {name: sample.failing_test for name, sample in PROJECTS.items()} | {
    "dotnet": "Shop.CalcTests.Adds",
    "node.console": "adds",  # the spec reporter omits the suite from its list of failures
}


def read_sample(name):
    return (SAMPLES / f"{name}.txt").read_text()


def get_counts(report):
    return report.passed_count, report.failed_count, report.skipped_count


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_recorded_output_gives_counts_and_the_failing_test(name):
    report = parse_test_report(read_sample(name), ROOT)
    assert get_counts(report) == (1, 1, 1)
    assert [failure.name for failure in report.failures] == [
        FAILING_TESTS.get(name) or FAILING_TESTS[name.split(".")[0]]
    ]
    assert not report.load_errors
    assert report.is_complete == (name != "cargo.console")  # without --no-fail-fast, cargo stops at a failing binary


@pytest.mark.parametrize("name", [name for name in SAMPLE_NAMES if name.endswith(".selected") and "ctest" not in name])
def test_failure_has_a_message_and_a_location_in_the_project(name):
    [failure] = parse_test_report(read_sample(name), ROOT).failures
    assert failure.message
    assert failure.line > 0
    files = PROJECTS[name.split(".")[0]].files if name != "dotnet.selected" else ["CalcTests.cs"]
    assert any(path.endswith(failure.path.removeprefix("./")) for path in files)


@pytest.mark.parametrize("name", PROJECTS)
def test_selected_command_runs_with_the_real_runner(name, project):
    if not shutil.which(PROJECTS[name].program) or not (name in FAST_RUNNERS or os.environ.get("ALL_TEST_RUNNERS")):
        pytest.skip("the runner is not installed, or is slow and ALL_TEST_RUNNERS is not set")
    report = read_test_report(run_shell_command(create_project(PROJECTS[name], project), project), project)
    assert get_counts(report) == (1, 1, 1)
    assert report.failures[0].name == PROJECTS[name].failing_test


@pytest.mark.parametrize(
    ("name", "line_count"),
    [("pytest", 1), ("script", 3), ("jest", 5), ("vitest", 5), ("cargo", 4), ("minitest", 8), ("phpunit", 2)],
)
def test_counts_survive_tail_and_missing_names_are_reported(name, line_count):
    report = parse_test_report("\n".join(read_sample(f"{name}.console").splitlines()[-line_count:]))
    assert get_counts(report) == (1, 1, 1)
    assert not report.names_all_failures


@pytest.mark.parametrize(
    "output",
    [
        "ok  \tshop/z\t0.1s\nFAIL",
        "test result: ok. 1 passed; 0 failed; 0 ignored\n\nerror: 1 target failed:\n    `--lib`",
    ],
)
def test_tail_that_omits_a_failing_package_is_incomplete(output):
    assert not parse_test_report(output).is_complete


def test_truncated_output_never_raises_or_hides_the_failure():
    generator = random.Random(0)
    for name in SAMPLE_NAMES:
        output = read_sample(name)
        for _ in range(10):
            start, end = sorted(generator.sample(range(len(output)), 2))
            read_test_report(output[start:end]).format_summary()
        lines = output.splitlines(keepends=True)
        for line_count in range(1, min(len(lines), 25)):
            report = parse_test_report("".join(lines[-line_count:]))
            assert not (report and report.is_complete and report.run_count and not report.failed_count), name


@pytest.mark.parametrize(
    "output",
    [
        "",
        "ERROR: could not connect\nFAILED to start",
        "ok 1 file copied",
        "3 passed the exam in 2019",
        "error[E0425]: cannot find value\n --> src/lib.rs:1:1",
        '{"numTotalTestSuites": 1, "testResults": [1]}',
    ],
)
def test_other_output_is_no_test_run(output):
    assert parse_test_report(output) is None


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("\nRan 0 tests in 0.000s\n\nOK", "no test was collected"),
        ("no tests ran in 0.01s", "no test was collected"),
        ("== 2 skipped in 0.01s ==", "every test was skipped"),
        ("running 0 tests\n\ntest result: ok. 0 passed; 0 failed; 0 ignored", "no test was collected"),
        ("?   \tshop\t[no test files]\nok  \tshop/a\t0.1s [no tests to run]", "no test was collected"),
        ("/usr/bin/python: No module named pytest", "No module named pytest"),
        ("bash: line 1: jest: command not found", "jest: command not found"),
    ],
)
def test_run_without_tests_gives_the_reason(output, reason):
    report = read_test_report(output)
    assert reason in report.no_test_reason
    assert not report.load_errors


@pytest.mark.parametrize(
    ("output", "path", "line"),
    [
        ("error[E0425]: cannot find value `c`\n --> src/lib.rs:4:9\n  |\n\nerror: could not compile", "src/lib.rs", 4),
        ("[ERROR] /project/src/Calc.java:[2,45] cannot find symbol", "src/Calc.java", 2),
        ("/project/src/Calc.java:2: error: cannot find symbol", "src/Calc.java", 2),
        ("/project/Calc.cs(5,9): error CS0103: The name 'c' does not exist", "Calc.cs", 5),
        ("/project/calc.c:1:25: error: 'c' undeclared", "calc.c", 1),
        ("# shop\n./calc.go:3:9: undefined: c\nFAIL\tshop [build failed]", "./calc.go", 3),
        ('Traceback (most recent call last):\n  File "/project/a.py", line 7, in <module>\nNameError: c', "a.py", 7),
        (" Exception during run: Error: no\n    at Object.<anonymous> (/project/a.js:3:1)", "a.js", 3),
    ],
)
def test_build_failure_is_a_located_load_error(output, path, line):
    report = read_test_report(output, ROOT)
    assert [(error.path, error.line) for error in report.load_errors] == [(path, line)]
    assert (report.failed_count, report.run_count) == (0, 0)


def test_module_that_does_not_compile_is_reported_beside_passing_modules():
    output = "[INFO] Tests run: 2, Failures: 0, Errors: 0, Skipped: 0\n[ERROR] /project/b/B.java:[1,5] no symbol"
    assert parse_test_report(output, ROOT).format_summary() == "2 passed, 1 load error"


EDGE_CASES = {
    "test_broken.py": "import no_such_module\n",
    "test_cases.py": """import unittest

class Subtests(unittest.TestCase):
    def test_each(self):
        for number in range(3):
            with self.subTest(number=number):
                self.assertEqual(number, 0)

    def test_ok(self):
        print("noise")

class Fixture(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        raise OSError("no database")

    def test_unreached(self):
        pass
""",
}


@pytest.mark.parametrize("command", ["python -m unittest", "python -m pytest -q --continue-on-collection-errors"])
def test_import_errors_subtests_and_fixture_errors_are_kept_apart(command, project):
    write_files(project, EDGE_CASES)
    report = read_test_report(run_shell_command(command, project), project)
    assert [error.message for error in report.load_errors] == ["ModuleNotFoundError: No module named 'no_such_module'"]
    assert (report.failed_count, len(report.failures)) == (2, 2)


def test_pytest_names_keep_their_parameters():
    output = "FAILED t.py::test_a[a - b] - assert 1\nPASSED t.py::test_a[c d]\n1 failed, 1 passed in 0.1s"
    assert [result[:3] for result in parse_test_report(output).results] == [
        ("t.py::test_a[a - b]", "failed", "assert 1"),
        ("t.py::test_a[c d]", "passed", ""),
    ]


def test_default_format_of_minitest_reporters_names_the_failure():
    output = (
        "Failure:\nCalcTest#test_adds [t.rb:4]\nExpected: 3\n\n2 tests, 1 assertions, 1 failures, 0 errors, 0 skips"
    )
    assert parse_test_report(output).failures[0].format_line() == "CalcTest#test_adds (t.rb:4): Expected: 3"


def test_later_passing_run_does_not_hide_an_earlier_failure():
    report = parse_test_report(read_sample("pytest.console") + "\n4 passed in 0.1s\n" + read_sample("rspec.console"))
    assert get_counts(report) == (6, 2, 2)


def test_merged_reports_count_a_named_test_once():
    report = parse_test_report(read_sample("jest.selected"))
    assert get_counts(merge_reports([report, report])) == (1, 1, 1)


def test_rendered_output_has_the_failure_without_structured_data():
    text = render_test_output(read_sample("jest.selected"), ROOT)
    assert text.startswith("FAILED test/calc.test.js > calc > adds\n")
    assert text.endswith("\n1 passed, 1 failed, 1 skipped")
    assert "node_modules" not in text
    assert "numTotalTests" not in text
