"""A small unittest project, and helpers for the tests of checks."""

from koda.events import ToolStarted
from tests.support.replies import ScriptedReply, make_call

DONE = ScriptedReply("Done.")


def format_test_module(module, **assertions):
    """Return a test file for `module`, with one test for each expression in `assertions`."""
    methods = "".join(f"\n    def test_{name}(self):\n        assert {code}\n" for name, code in assertions.items())
    return f"import unittest\n\nimport {module}\n\n\nclass Cases(unittest.TestCase):{methods}"


PROJECT_FILES = {
    "a.py": "def get_one():\n    return 1\n",
    "b.py": "def get_two():\n    return 2\n",
    "test_a.py": format_test_module("a", one="a.get_one() == 1"),
    "test_b.py": format_test_module("b", two="b.get_two() == 2"),
}
HARMLESS_EDIT = make_call("edit_file", path="a.py", old="return 1", new="return 0 + 1")
BREAKING_EDIT = make_call("edit_file", path="a.py", old="return 1", new="return 7")


def make_command(command):
    return make_call("run_command", command=command)


def list_check_commands(events):
    return [event.subject for event in events if isinstance(event, ToolStarted) and event.name == "check"]
