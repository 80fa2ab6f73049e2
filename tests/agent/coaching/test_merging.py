import pytest

from koda.agent.coaching.merging import merge_block
from koda.syntax.grammars import get_grammar

FILE = '''\
"""About."""

from maths import mean

LIMIT = 2


def first(a):
    return mean(a)


class Box:
    def put(self):
        return 1

    def take(self):
        return 2
'''


def merge_into_file(block, text=FILE, name="a.py"):
    return merge_block(name, get_grammar(name), text, block)


@pytest.mark.parametrize(
    ("block", "old", "new"),
    [
        ("def first(a):\n    return 0\n", "return mean(a)", "return 0"),
        ("LIMIT = 3\n", "LIMIT = 2", "LIMIT = 3"),
        ("OTHER = 2\n", "LIMIT = 2", "LIMIT = 2\nOTHER = 2"),
        ("    def take(self):\n        return 3\n", "return 2", "return 3"),
        ("class Box:\n    def take(self):\n        return 3\n", "return 2", "return 3"),
        (
            "class Box:\n    def n(self):\n        return 3\n",
            "return 2",
            "return 2\n\n    def n(self):\n        return 3",
        ),
        ("def start(a):\n    return mean(a)\n", "def first", "def start"),
        (
            "def last(a):\n    return mean(a) + 1\n",
            "return 2\n",
            "return 2\n\n\ndef last(a):\n    return mean(a) + 1\n",
        ),
        ("from maths import average\ndef first(a):\n    return average(a)\n", "mean", "average"),
        ("from maths import spread\n", "import mean", "import mean\nfrom maths import spread"),
        (FILE.replace("return 1", "return 5"), "return 1", "return 5"),
    ],
)
def test_what_the_block_leaves_out_stays(block, old, new):
    assert merge_into_file(block) == (FILE.replace(old, new), ())


def test_a_usage_example_is_left_out_and_named():
    assert merge_into_file("LIMIT = 3\nprint(LIMIT)\n") == (FILE.replace("= 2", "= 3"), ("print(LIMIT)",))


def test_a_scripts_own_statement_is_rewritten():
    script = "def f(n):\n    return n\n\n\nprint(f(1))\n"
    assert merge_into_file("print(f(2))\n", script).text == script.replace("f(1)", "f(2)")


def test_a_first_import_comes_before_all_code():
    script = '"""About."""\n\nprint(math.pi)\n\n\ndef f():\n    pass\n'
    assert merge_into_file("import math\n", script).text == script.replace("print", "import math\n\n\nprint")


def test_merges_javascript():
    text = "export function a() {\n  return 1;\n}\n\nfunction b() {}\n"
    assert merge_into_file("function a() {\n  return 2;\n}\n", text, "a.js").text == text.replace("1", "2")


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("def put(self):\n    return 3\n", '"""Puts.\n\n        More."""\n        return 3'),
        ("def put(self):\n    'New.'\n    return 3\n", "'New.'\n        return 3"),
    ],
)
def test_a_docstring_that_the_block_leaves_out_stays(block, expected):
    text = FILE.replace("return 1", '"""Puts.\n\n        More."""\n        return 1')
    assert merge_into_file(block, text).text == FILE.replace("return 1", expected)
