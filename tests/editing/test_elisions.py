import pytest

from koda.editing.elisions import find_elision

FIRST = "def add(a, b):\n    return a + b\n"
SECOND = "def scale(values, factor):\n    result = [value * factor for value in values]\n    return result\n"
THIRD = "def report(values):\n    result = ', '.join(values)\n    return result\n"
MODULE = f"{FIRST}\n\n{SECOND}\n\n{THIRD}"
CHANGED = FIRST.replace("a + b", "int(a) + int(b)")
SCRIPT = "function a() {\n  return 1;\n}\n\nfunction b(items) {\n  log(items);\n  return items.length;\n}\n"


@pytest.mark.parametrize(
    "placeholder",
    [
        "# ... rest of the file unchanged ...",
        "# ... existing code ...",
        "# ...",
        "...",
        "# …",
        "# Rest of the code remains the same",
        "# (other functions unchanged)",
        "# scale and report stay as before",
        "# remaining functions omitted for brevity",
        "# Keep the existing functions here",
        "# [unchanged]",
        "# rest as before",
        "# The other two functions are not modified",
        "# everything else stays the same",
        "# ... el resto igual",
        "# Der Rest bleibt unverändert",
        "# le reste du fichier est identique",
        "# 其余代码保持不变",
        '"""... rest of the module ..."""',
    ],
)
def test_placeholder_for_dropped_functions_is_found(placeholder):
    elision = find_elision("a.py", MODULE, f"{CHANGED}\n\n{placeholder}\n")
    assert elision.placeholder == placeholder


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.py", MODULE, f"# ... existing code ...\n\n{THIRD}"),
        ("a.py", MODULE, f"{THIRD}\n# ... rest of the file unchanged ...\n"),
        ("a.py", MODULE, f"# ... rest of the file unchanged ...\n{CHANGED}"),
        ("a.py", MODULE, f"{CHANGED}\n# ... existing code ...\n{THIRD}"),
        ("a.py", MODULE, f"{CHANGED}\ndef scale(values, factor):\n    ...\n\n{THIRD}"),
        ("a.py", MODULE, f"{FIRST}\ndef scale(values, factor):\n    pass  # unchanged\n\n{THIRD}"),
        ("a.py", MODULE, f"{FIRST}\ndef scale(values, factor):\n    # same as before\n    pass\n\n{THIRD}"),
        ("a.py", SECOND, "def scale(values, factor):\n    check(factor)\n    ...\n"),
        ("a.py", FIRST + THIRD, FIRST + "# ... existing code ...\n" + SECOND + SECOND.replace("scale", "grow")),
        ("a.js", SCRIPT, "function a() {\n  return 2;\n}\n\n// ... rest of the code\n"),
        ("a.js", SCRIPT, "function a() {\n  return 2;\n}\n\nfunction b(items) { /* unchanged */ }\n"),
        ("a.js", SCRIPT, "function a() {\n  return 2;\n}\n\nfunction b(items) { ... }\n"),
        ("a.js", SCRIPT, "function a() {\n  return 2;\n}\n\n/*\n * Other functions remain unchanged.\n */\n"),
        ("a.tsx", "<ul>\n  <li>One</li>\n  <Footer />\n</ul>\n", "<ul>\n  <li>1</li>\n  {/* ... */}\n</ul>\n"),
        ("a.html", "<h1>A</h1>\n<p>Text</p>\n<footer>End</footer>\n", "<h1>B</h1>\n<!-- rest of the page -->\n"),
        ("a.sql", "SELECT 1;\nDROP VIEW totals;\n", "SELECT 2;\n-- ... remaining statements ...\n"),
        ("a.yaml", "name: a\njobs:\n  build: make\n", "name: b\n# existing jobs\n"),
        ("a.lisp", "(defun a () 1)\n(print-all items)\n", "(defun a () 2)\n;; rest unchanged\n"),
        ("a.md", "# Title\n\nIntro.\n\n## Usage\n\nRun it.\n", "# Name\n\nIntro.\n\n[... rest of the document ...]\n"),
    ],
)
def test_placeholders_in_other_positions_and_languages_are_found(name, before, after):
    assert find_elision(name, before, after)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.py", "", f"{FIRST}# ... rest of the file unchanged ...\n"),
        ("a.py", MODULE, f"{MODULE}# ... rest of the file unchanged ...\n"),
        ("a.py", MODULE, MODULE.replace(FIRST, f"{CHANGED}# the rest of the file is unchanged\n")),
        ("a.py", f"{MODULE}# ...\n", f"{FIRST}# ...\n"),
        ("a.py", MODULE, f"{FIRST}\n# scale and report moved to formatting.py\n"),
        ("a.py", MODULE, f"{FIRST}\n# The other functions were removed in 2.0.\n"),
        ("a.py", MODULE, f"# ...\n{THIRD}\n{SECOND}\n{FIRST}"),
        ("a.py", SECOND, "def scale(values, factor):\n    # return the values unchanged\n    return values\n"),
        ("a.py", SECOND, "def scale(values, factor):\n    # existing items\n    yield from values\n"),
        ("a.py", SECOND, "def scale(values, factor):\n    return values[..., 0]  # unchanged\n"),
        ("a.py", MODULE, MODULE.replace("return a + b", "...")),
        ("a.pyi", MODULE, "def add(a: int, b: int) -> int: ...\ndef scale(values, factor):\n    ...\n"),
        (
            "a.py",
            "class Store:\n    def load(self):\n        raise NotImplementedError\n",
            "class Store(Protocol):\n    size: int\n    def load(self) -> str:\n        ...\n",
        ),
        (
            "a.py",
            "class Store(Base):\n    def load(self):\n        return None\n",
            "class Store:\n    size = 1\n    @abstractmethod\n    def load(self):\n        '''A'''\n        ...\n",
        ),
        ("a.py", "try:\n    run()\nexcept OSError:\n    log()\n", "try:\n    run(1)\nexcept OSError:\n    ...\n"),
        ("a.py", "a = 1\nrest = a\nother = b\nsame = c\n", "a = 1\n# rest = a\n# other = b\n# same = c\n"),
        ("a.js", "f(1);\nstop(all);\n", "f(1);\n// ...and then wait for each job\nawait jobs.join();\n"),
        ("a.js", "f({\n  one: 1,\n  two: 2,\n});\n", "f({\n  ...rest,\n});\n"),
        ("a.c", "int f(\n  int count,\n  char *text\n);\n", "int f(\n  int count,\n  ...\n);\n"),
        ("a.py", "x = 1\nprint('Loading', end='')\n", "x = 1\nprint('# ...')\n"),
    ],
)
def test_honest_comments_and_real_ellipses_pass(name, before, after):
    assert find_elision(name, before, after) is None
