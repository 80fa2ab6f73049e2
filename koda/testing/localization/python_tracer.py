"""Records the project lines that each test executes, and how it fails. PYTEST_DONT_REWRITE

This file runs as `sitecustomize` in the project's interpreter, so it uses only the standard library and the syntax of
Python 3.6. It appends one JSON line for each test to a file in its own directory, so a killed run keeps its results.
A test that already has a line there does not run again, unless it has failed and finished.
"""

import atexit
import glob
import json
import os
import re
import signal
import sys
import threading
import traceback
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

TYPE_CHECKING = False  # importing `typing` would slow down every subprocess
if TYPE_CHECKING:
    from collections.abc import Generator, Iterable
    from types import CodeType, FrameType
    from typing import Any

# The tests may run in a copy of the project, and still import the original through an editable install.
ROOT_VARIABLES = ("KODA_TRACE_COPY", "KODA_TRACE_ROOT")
FILTER_VARIABLE = "KODA_TRACE_FILTER"  # JSON lists of words: a test runs if its name has all words of one list
TEST_VARIABLE = "KODA_TRACE_TEST"  # attributes a subprocess's lines to the test that started it
TEST_CPU_SECONDS = 10  # a test that takes longer is reported as still running, which exposes an endless loop
MAX_TRACED_CALLS = 50  # of one function in one test; later calls seldom reach new lines
MAX_FRAMES = 40
MAX_MESSAGE_LENGTH = 20000
MAX_VALUE_LENGTH = 100  # a longer value is omitted: a truncated secret would escape redaction
_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
_TIMEOUT_MESSAGE = f"The test was stopped while still running, after {TEST_CPU_SECONDS} s of CPU time."
_PLUGIN_NAME = "_koda_tracer"


class Tracer:
    def __init__(self) -> None:
        self.roots = [os.path.join(os.path.realpath(os.environ.get(name, ".")), "") for name in ROOT_VARIABLES]
        self.test_id = ""
        self.record: dict[str, Any] = {}
        self._paths: dict[str, str] = {}  # relative to the root; empty for code outside the project
        self._lines: dict[str, set[int]] = {}
        self._call_counts: dict[CodeType, int] = {}
        self._previous_trace: Any = None
        self._filters = [set(words) for words in json.loads(os.environ.get(FILTER_VARIABLE, "[]"))]
        self._finished_ids: set[str] = set()

    def load_finished_tests(self) -> None:
        for path in glob.glob(os.path.join(glob.escape(_DIRECTORY), "*.jsonl")):
            with open(path) as file:
                records = [json.loads(line) for line in file if line.endswith("\n")]
            self._finished_ids.update(
                record["name"] for record in records if record.get("message", _TIMEOUT_MESSAGE) == _TIMEOUT_MESSAGE
            )

    def is_selected(self, test_id: str) -> bool:
        words = set(re.findall(r"\w+", test_id.partition("[")[0]))
        is_included = not self._filters or any(required <= words for required in self._filters)
        return is_included and test_id not in self._finished_ids

    def get_project_path(self, filename: str) -> str:
        if filename not in self._paths:
            self._paths[filename] = ""  # also stops recursion, if the test has replaced a function of os.path
            try:
                path = os.path.realpath(filename)
                name = next((path[len(root) :] for root in self.roots if path.startswith(root)), "")
                self._paths[filename] = "" if filename.startswith("<") or "site-packages" in name else name
            except Exception:
                return ""
        return self._paths[filename]

    def _trace_call(self, frame: "FrameType", _event: str, _argument: object) -> "Any":
        code = frame.f_code
        path = self._paths.get(code.co_filename)
        if path is None:
            path = self.get_project_path(code.co_filename)
        if not path or not code.co_flags & 1:  # CO_OPTIMIZED: a function, and not the body of a module or class
            return None
        if code.co_name == "__repr__" and frame.f_back and not self.get_project_path(frame.f_back.f_code.co_filename):
            return self._suspend_until_return()  # the runner describes a failed assertion
        call_count = self._call_counts[code] = self._call_counts.pop(code, 0) + 1  # ordered by the latest call
        if call_count > MAX_TRACED_CALLS:
            return None
        add_line = self._lines.setdefault(path, set()).add

        def trace_line(frame: "FrameType", _event: str, _argument: object) -> "Any":
            add_line(frame.f_lineno)
            return trace_line

        return trace_line

    def _suspend_until_return(self) -> "Any":
        def resume_on_return(_frame: "FrameType", event: str, _argument: object) -> "Any":
            if event == "return":
                sys.settrace(self._trace_call)
            return resume_on_return

        sys.settrace(lambda *_: None)
        return resume_on_return

    def start_test(self, test_id: str, outcome: str = "passed") -> None:
        self.test_id = os.environ[TEST_VARIABLE] = test_id.replace("\0", "")
        self.record = {"name": self.test_id, "outcome": outcome}
        self._lines, self._call_counts = {}, {}
        self._previous_trace = sys.gettrace()
        if outcome and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGVTALRM, self._handle_timeout)  # unlike SIGALRM, test suites do not use it
            signal.setitimer(signal.ITIMER_VIRTUAL, TEST_CPU_SECONDS)
        threading.settrace(self._trace_call)
        sys.settrace(self._trace_call)

    def finish_test(self) -> None:
        sys.settrace(self._previous_trace)
        threading.settrace(self._previous_trace)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.test_id = ""
        os.environ.pop(TEST_VARIABLE, None)
        self.record["lines"] = {path: list(filter(None, lines.copy())) for path, lines in self._lines.copy().items()}
        with open(os.path.join(_DIRECTORY, f"{os.getpid()}.jsonl"), "a") as file:
            file.write(json.dumps(self.record) + "\n")

    def record_failure(self, message: str, stack: "Iterable[tuple[FrameType, int]]") -> None:
        """Keep a test's first failure. `stack` has the outermost frame first."""
        if self.record["outcome"] == "failed":
            return
        sys.settrace(None)  # the __repr__ methods that are called here are no part of the test
        frames = [(frame, line) for frame, line in stack if self.get_project_path(frame.f_code.co_filename)]
        if len(frames) > MAX_FRAMES:
            frames = frames[: MAX_FRAMES // 2] + frames[-MAX_FRAMES // 2 :]
        self.record.update(outcome="failed", message=message[:MAX_MESSAGE_LENGTH])
        calls = list(self._call_counts)
        self.record["calls"] = [[self.get_project_path(code.co_filename), code.co_firstlineno] for code in calls]
        self.record["frames"] = [
            [self.get_project_path(frame.f_code.co_filename), line, _format_arguments(frame)] for frame, line in frames
        ]

    def record_exception(self, error: BaseException) -> None:
        sys.settrace(None)
        stack = list(traceback.walk_tb(error.__traceback__))
        cause = error.__cause__ or error.__context__
        if cause:  # it was raised below the frame that handled it
            stack += list(traceback.walk_tb(cause.__traceback__))[1:]
        messages = ("".join(traceback.format_exception_only(type(item), item)) for item in (error, cause) if item)
        self.record_failure("caused by ".join(messages), stack)

    def _handle_timeout(self, _signal_number: int, frame: "FrameType | None") -> None:
        self.record_failure(_TIMEOUT_MESSAGE, reversed(list(traceback.walk_stack(frame))))
        self.finish_test()
        os._exit(1)


def _format_arguments(frame: "FrameType") -> str:
    """Format the parameters of `frame` with their current values."""
    code, arguments = frame.f_code, []
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        try:
            value = "" if name in ("self", "cls") else repr(frame.f_locals[name])
        except Exception:
            continue
        if 0 < len(value) <= MAX_VALUE_LENGTH and not value.startswith("<") and "\n" not in value:
            arguments.append(f"{name}={value}")
    return ", ".join(arguments)


class PytestPlugin:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer

    def pytest_collection_modifyitems(self, items: "list[Any]") -> None:
        items[:] = [item for item in items if self.tracer.is_selected(item.nodeid)]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.tracer.start_test(nodeid)

    def pytest_runtest_makereport(self, call: "Any") -> "Generator[None, Any, None]":
        trace = sys.gettrace()
        sys.settrace(None)  # formatting a report calls the project's code, and is slow when traced
        outcome = yield
        sys.settrace(trace)
        report = outcome.get_result()
        if report.failed and call.excinfo:
            self.tracer.record_exception(call.excinfo.value)
        elif report.failed:
            self.tracer.record_failure(str(report.longrepr), [])
        elif report.skipped and self.tracer.record["outcome"] == "passed":
            self.tracer.record["outcome"] = "skipped"

    def pytest_runtest_logfinish(self) -> None:
        self.tracer.finish_test()


def _list_other_plugins() -> "list[str]":
    return [name for name in os.environ.get("PYTEST_PLUGINS", "").split(",") if name not in ("", _PLUGIN_NAME)]


def pytest_configure(config: "Any") -> None:
    import pytest

    os.environ["PYTEST_PLUGINS"] = ",".join(_list_other_plugins())  # a subprocess may be unable to import this one
    is_distributing = getattr(config.option, "numprocesses", None) and not hasattr(config, "workerinput")
    if not (_tracer.test_id or is_distributing):
        pytest.hookimpl(hookwrapper=True)(PytestPlugin.pytest_runtest_makereport)
        config.pluginmanager.register(PytestPlugin(_tracer))


def _patch_unittest(tracer: Tracer) -> None:
    """Trace `TestCase.run`, through which unittest, Django and most runner scripts run each test."""
    import unittest

    run_test = unittest.TestCase.run

    def wrap_method(name: str, method: "Any") -> "Any":
        def report_outcome(*arguments: "Any") -> "Any":
            if name in ("addSkip", "addExpectedFailure"):
                tracer.record["outcome"] = tracer.record["outcome"].replace("passed", "skipped")
            elif arguments[-1]:  # a subtest that passes has None
                tracer.record_exception(arguments[-1][1].with_traceback(arguments[-1][2]))
            return method(*arguments)

        return report_outcome

    def run_traced(self: unittest.TestCase, result: "Any" = None) -> "Any":
        if tracer.test_id or not hasattr(result, "__dict__"):
            return run_test(self, result)
        if not tracer.is_selected(self.id()):
            return result
        names = ("addError", "addFailure", "addSubTest", "addSkip", "addExpectedFailure")
        wrappers = {
            name: wrap_method(name, getattr(result, name))
            for name in names
            if hasattr(result, name) and name not in vars(result)
        }
        vars(result).update(wrappers)
        tracer.start_test(self.id())
        try:
            return run_test(self, result)
        finally:
            tracer.finish_test()
            for name in wrappers:
                delattr(result, name)

    unittest.TestCase.run = run_traced  # type: ignore[method-assign]


def _run_shadowed_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if os.path.abspath(path) != _DIRECTORY])
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_shadowed_sitecustomize()
    _tracer = Tracer()
    if os.environ.get(TEST_VARIABLE):
        _tracer.start_test(os.environ[TEST_VARIABLE], outcome="")
        atexit.register(_tracer.finish_test)
    else:
        _tracer.load_finished_tests()
        sys.modules[_PLUGIN_NAME] = sys.modules[__name__]
        os.environ["PYTEST_PLUGINS"] = ",".join([*_list_other_plugins(), _PLUGIN_NAME])
        _patch_unittest(_tracer)
