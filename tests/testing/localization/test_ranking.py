import pytest

from koda.testing.localization.named_tests import NamedTests, build_test_filter, find_named_tests
from koda.testing.localization.ranking import rank_functions
from koda.testing.localization.sources import SourceCache
from koda.testing.localization.traces import Frame, Trace, build_trace
from koda.testing.report import CaseResult
from koda.workspace.mentions import FileSuffixIndex

FILES = {
    "shop.py": "def alpha():\n    pass\ndef beta():\n    def inner():\n        pass\ndef gamma():\n    return coupon\n",
    "shop.js": "function outer() {\n  inner();\n}\nfunction inner() {\n  throw 1;\n}\n",
    "test_shop.py": "def test_it():\n    run()\n",
}


def rank_names(failure, other_traces=(), request=""):
    suspects = rank_functions([failure], other_traces, SourceCache(lambda path: FILES.get(path, "")), request)
    return [suspect.function.definition.name for suspect in suspects]


def make_trace(outcome, *lines, name="test_it", **fields):
    return Trace(name, outcome, {"shop.py": set(lines), "test_shop.py": {2}}, **fields)


def test_function_that_fewest_passing_tests_execute_is_first():
    passing = [make_trace("passed", 2, 7), make_trace("passed", 2), make_trace("skipped", 5)]
    assert rank_names(make_trace("failed", 2, 5, 7), passing) == ["beta", "gamma", "alpha"]


def test_initialization_that_a_second_run_skips_is_last():
    assert rank_names(make_trace("failed", 2, 7), [make_trace("failed", 7)]) == ["gamma", "alpha"]


def test_only_executed_non_test_functions_are_ranked():
    assert rank_names(make_trace("failed", 2), request="gamma is wrong") == ["alpha"]


@pytest.mark.parametrize(
    ("fields", "request_"),
    [
        ({"frames": (Frame("shop.py", 2), Frame("shop.py", 7))}, ""),
        ({"calls": (("shop.py", 1), ("shop.py", 6))}, ""),
        ({"name": "test_coupon"}, ""),
        ({}, "gamma seems wrong"),
    ],
)
def test_each_other_signal_breaks_a_tie(fields, request_):
    assert rank_names(make_trace("failed", 2, 7)) == ["alpha", "gamma"]
    assert rank_names(make_trace("failed", 2, 7, **fields), request=request_) == ["gamma", "alpha"]


def test_traceback_of_another_language_ranks_its_deepest_frame_first():
    details = "Error\n    at inner (/app/shop.js:5:3)\n    at outer (/app/shop.js:2:3)\n    at run (node:test:1:1)"
    trace = build_trace(CaseResult("works", "failed", "Error", details=details), FileSuffixIndex(FILES), {})
    assert rank_names(trace) == ["inner", "outer"]


@pytest.mark.parametrize(
    ("request_", "files", "filters"),
    [
        ("tests/test_a.py::Cases::test_one[x y] fails", ["tests/test_a.py"], [["Cases", "test_one"]]),
        ("test_a.py is red", ["tests/test_a.py"], []),
        ("test_one fails", ["tests/test_a.py"], [["test_one"]]),
        ("test_both in test_b.py fails", ["tests/test_b.py"], [["test_both"]]),
        ("tests.test_b.CartTests.test_both fails", ["tests/test_b.py"], [["test_both"]]),
        ("CartTests fails", ["tests/test_b.py"], [["CartTests"]]),
        ("tests.test_a fails", ["tests/test_a.py"], []),
        ("test_a.py::test_one and test_b.py fail", ["tests/test_a.py", "tests/test_b.py"], []),
        ("Add test_three, and fix test_connection in conftest.py", [], []),
    ],
)
def test_request_names_tests(request_, files, filters):
    definitions = {
        "tests/test_a.py": ["test_one", "test_both"],
        "tests/test_b.py": ["CartTests", "test_both"],
        "tests/conftest.py": [],
        "database.py": ["test_connection"],
    }
    named_files = list(FileSuffixIndex(definitions).find_mentions(request_))

    def find_defining_files(name):
        return [path for path, names in definitions.items() if name in names]

    assert find_named_tests(request_, named_files, list(definitions), find_defining_files) == NamedTests(files, filters)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tests/test_a.py::Cases::test_one[test_case]", ["test_one"]),
        ("tests.test_a.Cases.test_one", ["test_one"]),
        ("example.test/shop.TestHeavy/eleven_kilos", ["TestHeavy"]),
        ("adds a fee", []),
    ],
)
def test_filter_selects_the_function_of_a_reported_test(name, expected):
    assert build_test_filter(name) == expected
