import pytest

from koda.testing.diagnostics.comparison import format_diagnostics
from koda.testing.diagnostics.python_changes import PythonChange

PACKAGE = {"shop/__init__.py": "", "shop/prices.py": "def total():\n    return 1\n"}


def create_change(project, before, changes):
    """`changes` maps a path to its new text, or to None if it is deleted."""
    after = {path: text for path, text in (before | changes).items() if text is not None}
    for path, text in after.items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text(text)

    def create_reader(files):
        return lambda path: files[path].encode() if path in files else None

    return PythonChange(project, create_reader(before), create_reader(after)), list(after)


def describe_errors(project, before, changes):
    change, files = create_change(project, before, changes)
    return format_diagnostics(change.find_new_errors([*changes, *change.find_importers(list(changes), lambda: files)]))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def f():\n    return gone + gone\n", "shop/cart.py:2: undefined name 'gone'"),
        ("from shop.prices import sum_up\n", "shop/cart.py:1: cannot import 'sum_up' from 'shop.prices'"),
        ("def f():\n    from .prices import totl\n", "shop/cart.py:2: cannot import 'totl' from '.prices'"),
        ("from . import taxes\n", "shop/cart.py:1: cannot import 'taxes' from '.'"),
        ("import shop.taxes\n", "shop/cart.py:1: cannot find module 'shop.taxes'"),
        ("from .taxes import rate\n", "shop/cart.py:1: cannot find module '.taxes'"),
    ],
)
def test_reports_a_new_error(project, source, expected):
    assert describe_errors(project, PACKAGE, {"shop/cart.py": source}) == expected


@pytest.mark.parametrize(
    "source",
    [
        "from shop import prices\nfrom .prices import total, __doc__\nimport os, requests\n",
        "try:\n    from .speedups import total\nexcept ImportError:\n    pass\n",
        "from os.path import *\nprint(join)\n",
        "print(injected)  # noqa: F821\n",
        "print(_('hello'))\n",
        "from prices import other\n",  # inside a package, this is not the sibling module
        "def broken(:\n",
        "from ....beyond import name\n",
    ],
)
def test_accepts_code_that_may_resolve(project, source):
    assert describe_errors(project, PACKAGE, {"shop/cart.py": source}) == ""


@pytest.mark.parametrize(
    "provider",
    [
        "from os import *\n",
        "def __getattr__(name):\n    return 1\n",
        "globals()['rate'] = 1\n",
        "def load():\n    global rate\n    rate = 1\n",
        "if True:\n    for rate in (1,):\n        pass\n",
    ],
)
def test_accepts_a_name_that_is_bound_dynamically_or_conditionally(project, provider):
    assert describe_errors(project, {"taxes.py": provider}, {"cart.py": "from taxes import rate\n"}) == ""


def test_accepts_an_extension_module(project):
    assert describe_errors(project, PACKAGE | {"shop/fast.pyx": ""}, {"shop/cart.py": "from .fast import f\n"}) == ""


def test_ignores_another_use_of_a_name_that_was_undefined_before(project):
    assert describe_errors(project, {"a.py": "print(injected)\n"}, {"a.py": "\nprint(injected, injected)\n"}) == ""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"src/prices.py": "def add_up():\n    pass\n"}, "tests/use.py:1: cannot import 'total' from 'prices'"),
        ({"src/prices.py": None}, "tests/use.py:1: cannot find module 'prices'"),
    ],
)
def test_reports_an_unchanged_importer_of_a_removed_name(project, changes, expected):
    before = {"src/prices.py": "def total():\n    pass\n", "tests/use.py": "from prices import (\n    total,\n)\n"}
    assert describe_errors(project, before, changes) == expected


def test_reports_only_new_imports_that_the_virtual_environment_lacks(project):
    site = ".venv/lib/python3.12/site-packages"
    before = {
        ".venv/pyvenv.cfg": "include-system-site-packages = false\n",
        f"{site}/present/__init__.py": "",
        f"{site}/linked.pth": f"{project}/elsewhere\n",
        "elsewhere/linked.py": "",
        "a.py": "import old\n",
    }
    change, _ = create_change(project, before, {"a.py": "import old, present, linked, json\nimport absent.part\n"})
    assert format_diagnostics(change.find_uninstalled_imports("a.py")) == "a.py:2: module 'absent' is not installed"


def test_reports_no_missing_package_without_a_virtual_environment(project):
    change, _ = create_change(project, {}, {"a.py": "import absent\n"})
    assert change.find_uninstalled_imports("a.py") == []
