import pytest

from koda.testing.diagnostics.comparison import Diagnostic, find_new_diagnostics
from koda.testing.diagnostics.tool_output import parse_diagnostics


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("> tsc\n\nsrc/a.ts(3,5): error TS2554: Expected 2.\n", ("src/a.ts", 3, "error TS2554: Expected 2.")),
        ("src/a.ts:3:5 - error TS2554: Expected 2.\n\nFound 1 error.", ("src/a.ts", 3, "error TS2554: Expected 2.")),
        ("a.py:7: error: Bad  [misc]\na.py:7: note: See the manual\n", ("a.py", 7, "error: Bad [misc]")),
        ("a.py:9: error: Defined on line 4\n", ("a.py", 9, "error: Defined on another line")),
        ("/p/a.py\n  /p/a.py:2:1 - error: Bad\n  /p/a.py:3:1 - warning: Odd\n", ("/p/a.py", 2, "error: Bad")),
        ("# shop\nvet: ./a.go:4:2: undefined: x\n", ("a.go", 4, "undefined: x")),
        ("warning: unused\n --> b.rs:1:1\nerror[E1]: no x\n  --> a.rs:2:5\n", ("a.rs", 2, "error[E1]: no x")),
        ("/p/a.js\n  1:7  error    Unused  no-unused\n  2:1  warning  Odd\n", ("/p/a.js", 1, "error Unused no-unused")),
    ],
)
def test_parses_errors_and_skips_warnings(output, expected):
    assert parse_diagnostics(output) == [Diagnostic(*expected)]


def test_a_moved_error_is_not_new():
    assert find_new_diagnostics([Diagnostic("a", 1, "bad")], [Diagnostic("a", 5, "bad")]) == []


def test_a_second_occurrence_of_an_old_error_is_new():
    old, new = Diagnostic("a", 1, "bad"), Diagnostic("a", 9, "bad")
    assert find_new_diagnostics([old], [old, new]) == [new]
