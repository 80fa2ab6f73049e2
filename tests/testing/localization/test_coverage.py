"""The tracer and the coverage readers, with the real runners."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from koda.testing.localization.coverage import instrument_command, read_python_traces, read_run_coverage
from koda.testing.localization.traces import Frame
from koda.workspace.mentions import FileSuffixIndex
from tests.tools.search.test_outlines_and_hits import write_files

PYTHON = f"{shlex.quote(sys.executable)} -B"
LIBRARY = """\
def get_first(items):
    return items[0]


def get_size(items):
    return len(items)


class Box:
    def __repr__(self):
        return f"Box({get_size([])})"
"""
UNIT_TESTS = """\
import unittest
from library import get_first, get_size


class Cases(unittest.TestCase):
    def test_empty(self):
        with self.subTest():
            get_first([])

    def test_size(self):
        self.assertEqual(get_size([]), 0)

    @unittest.skip("unfinished")
    def test_later(self):
        pass
"""
PYTEST_TESTS = """
import subprocess, sys
from library import Box


def test_box():
    assert Box() == 1


def test_subprocess():
    subprocess.run([sys.executable, "-c", "import library; library.get_first([1])"], check=True)
"""


@pytest.fixture
def output_directory(tmp_path, project):
    write_files(project, {"library.py": LIBRARY, "test_library.py": UNIT_TESTS})
    (directory := tmp_path / "trace output").mkdir()
    return directory


@pytest.fixture
def run_traced(project, output_directory):
    def run_command(command, test_filter=()):
        instrumented = instrument_command(command, project, output_directory, test_filter)
        subprocess.run(["bash", "-c", instrumented], cwd=project, capture_output=True, timeout=120)
        return {trace.name.replace("::", ".").split(".")[-1]: trace for trace in read_python_traces(output_directory)}

    return run_command


def assert_unit_test_traces(traces):
    assert [traces[name].outcome for name in ("test_empty", "test_size", "test_later")] == [
        "failed",
        "passed",
        "skipped",
    ]
    assert (traces["test_empty"].lines["library.py"], traces["test_size"].lines["library.py"]) == ({2}, {6})
    assert traces["test_empty"].frames == (Frame("test_library.py", 8), Frame("library.py", 2, "items=[]"))
    assert traces["test_empty"].message.startswith("IndexError: list index")


@pytest.mark.parametrize("command", [f"{PYTHON} -m unittest", f"PYTHONPATH=. {PYTHON} runtests.py"])
def test_unittest_and_runner_scripts_are_traced(run_traced, project, command):
    (project / "runtests.py").write_text("import unittest\nunittest.main('test_library')\n")
    assert_unit_test_traces(run_traced(command))


@pytest.mark.parametrize("version", ["3.6", "3.8", "3.13"])
def test_other_python_versions_are_traced(run_traced, version):
    program = shutil.which(f"python{version}")
    if not program or subprocess.run([program, "-V"], capture_output=True).returncode:
        pytest.skip(f"python{version} is not installed")
    assert_unit_test_traces(run_traced(f"{program} -B -m unittest"))


def test_pytest_traces_subprocesses_but_not_its_own_repr_calls(run_traced, project):
    (project / "test_library.py").write_text(UNIT_TESTS + PYTEST_TESTS)
    traces = run_traced(f"{PYTHON} -m pytest -W error")
    assert_unit_test_traces(traces)
    assert "assert Box(0) == 1" in traces["test_box"].message
    assert "library.py" not in traces["test_box"].lines
    assert traces["test_subprocess"].lines["library.py"] == {2}


def test_filter_selects_tests_and_only_failures_run_again(run_traced, output_directory):
    assert list(run_traced(f"{PYTHON} -m unittest", [["Cases", "test_empty"], ["test_size"]])) == [
        "test_empty",
        "test_size",
    ]
    run_traced(f"{PYTHON} -m unittest")
    assert sorted(trace.outcome for trace in read_python_traces(output_directory)) == [
        "failed",
        "failed",
        "passed",
        "skipped",
    ]


def test_endless_loop_is_recorded_with_its_stack(run_traced, project):
    (project / "library.py").write_text(
        "import signal\n"
        "def get_first(items):\n"
        "    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)\n"  # shortens the tracer's own timer
        "    while not items: pass\n"
        "get_size = len\n"
    )
    trace = run_traced(f"{PYTHON} -m unittest")["test_empty"]
    assert "still running" in trace.message
    assert trace.frames[-1].path == "library.py"


def test_the_projects_own_sitecustomize_still_runs(run_traced, project):
    (project / "sitecustomize.py").write_text("open('marker', 'w').close()\n")
    assert run_traced(f"PYTHONPATH=. {PYTHON} -m unittest")
    assert (project / "marker").exists()


def test_damaged_output_is_ignored(output_directory):
    (output_directory / "1.jsonl").write_text('{"name": "a", "outcome": "passed"}\n[1]\n{"name": "b", "outc')
    os.mkfifo(output_directory / "2.jsonl")
    assert [trace.name for trace in read_python_traces(output_directory)] == ["a"]


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_node_reports_called_functions(run_traced, project, output_directory):
    source = "// 🙂🙂🙂🙂🙂🙂\nfunction unused() {}\nfunction used() {}\nmodule.exports = {used};\n"
    write_files(project, {"lib.js": source, "main.js": "require('./lib').used();\n"})
    run_traced("node main.js")
    assert read_run_coverage(output_directory, project, FileSuffixIndex(["lib.js"])) == {"lib.js": {3}}


def test_go_profile_gives_the_executed_blocks(project, output_directory):
    profile = "mode: set\nexample.test/shop/fee/fee.go:3.20,5.2 1 1\nexample.test/shop/fee/fee.go:7.20,9.2 1 0\n"
    (output_directory / "go.cover").write_text(profile)
    assert read_run_coverage(output_directory, project, FileSuffixIndex(["fee/fee.go"])) == {"fee/fee.go": {3}}
