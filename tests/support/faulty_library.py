"""A library with one fault, in a file too large to attach. The test's words do not lead to the faulty function."""

import os
import sys
from pathlib import Path

import pytest

from tests.tools.search.test_outlines_and_hits import write_files

FAULTY_LINE = "return weight // 10"
LIBRARY = f'''\
def compute_total(weight):
    return read_base() + count_units(weight)


def read_base():
    return 5


def count_units(weight):
    """Count the started tens.

    A parcel pays for each.
    """
    # Light parcels are free.
    if weight < 2:
        return 0
    {FAULTY_LINE}
''' + "".join(f"\n\ndef other_{number}(n):\n    return n + {number}\n" for number in range(300))
TESTS = """\
import unittest
from shop import compute_total


class Cases(unittest.TestCase):
    def test_light(self):
        self.assertEqual(compute_total(1), 5)

    def test_heavy(self):
        open("marker", "w").close()
        self.assertEqual(compute_total(11), 7)
"""
REQUEST = "test_shop.py::Cases::test_heavy fails. Fix it."


@pytest.fixture
def faulty_library(project, monkeypatch):
    """A runner script makes koda use unittest, which starts faster than pytest."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write_files(project, {"shop.py": LIBRARY, "test_shop.py": TESTS})
    write_files(project, {"runtests.py": "import unittest\nunittest.main(None)\n", ".gitignore": "marker\n"})
