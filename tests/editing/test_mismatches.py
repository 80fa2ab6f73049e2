import pytest

from koda.editing.matching import MatchOptions, apply_edit
from koda.errors import ToolError

TEXT = """\
def load(path):
    with open(path) as file:
        rows = parse(file, strict=True)
    return rows


def load_all(paths):
    with open(path) as file:
        rows = parse_many(file)
    total = len(rows)
    return rows, total
"""


def get_error(old, new="replacement()", text=TEXT, **options):
    with pytest.raises(ToolError) as caught:
        apply_edit(text, old, new, options=MatchOptions(**options))
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        (
            "    with open(path) as file:\n        rows = parse_many(file)\n    total = sum(rows)",
            "starts at line 8.\nLine 10 is: total = len(rows)\nbut old has: total = sum(rows)",
        ),
        ("rows = parse_many(file)\n    return rows, total", "old lacks line 10: total = len(rows)"),
        ("rows = parse_many(file)\n    check(rows)\n    total = len(rows)", "lacks this line of old: check(rows)"),
        (
            "parse(file, strict=False)",
            "Line 3 is: rows = parse(file, strict=True)\nbut old has: parse(file, strict=False)",
        ),
        (
            "as file:\n        rows = parse_many(files)\n    total =",
            "starts at line 8.\nLine 9 is: rows = parse_many(file)\nbut old has: rows = parse_many(files)",
        ),
        ("class Unrelated(Base):", "Read the file, and copy old from it exactly."),
    ],
)
def test_failed_edit_shows_the_line_that_differs(old, expected):
    assert get_error(old).endswith(expected)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("parse(file, strict=False)", "parse(file, strict=True)", 3),
        ("    total = 0\n    return rows", "    total = len(rows)\n    return rows, total", 10),
        ("rows = parse_many(file)", "rows = parse_many(file)\n    total = len(rows)", 9),
        ("    return rows, total", "    total = len(rows)\n    return rows, total", 11),
    ],
)
def test_repeated_edit_is_reported_as_applied(old, new, line):
    assert f"already applied: new is at line {line}." in get_error(old, new)


def test_new_that_occurs_by_chance_is_not_reported_as_applied():
    assert "Line 10 is" in get_error("total = len(row)", "return rows")


def test_secret_is_masked_before_a_long_line_is_clipped():
    secret = "s3cr3t" * 30
    text = f"connect(host='db', {'retry=1, ' * 10}password='{secret}', port=1)\n" * 2
    options = {"text": text, "mask": lambda line: line.replace(secret, "[secret:123456]")}
    assert "s3cr3t" not in get_error(f"connect(host='dc', {'retry=1, ' * 10}password='", **options)
    assert "s3cr3t" not in get_error("port=1", **options)
    result = apply_edit(text, "cr3", "x", True, options=MatchOptions(mask=options["mask"]))
    assert result.annotations == ("Replaced 60 matches, 60 of them inside longer names.",)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("\ntotal += 1", "\n    total += 2", "    total += 2"),
        ("total += 1", "    total += 2", "    total += 2"),
        ("total  += 1", "    total += 2\n    done()", "    total += 2\n    done()"),
        ("\ntotal += 1", "\ntotal += 2", "    total += 2"),
        ("  total += 1", "    total += 2", "    total += 2"),
        ("total += 1", "    total += 1", "        total += 1"),
        ("    total += 1", "        total += 2", "        total += 2"),
    ],
)
def test_indentation_is_added_once(old, new, expected):
    head = "def count(total):\n    if total:\n        log()\n"
    assert apply_edit(f"{head}    total += 1\n", old, new).text == f"{head}{expected}\n"


def test_removal_whose_line_is_misquoted_is_not_reported_as_applied():
    kept = "def load_all(paths):\n    with open(path) as file:\n        rows = parse_many(file)"
    assert "Line 10 is" in get_error(f"{kept}\n    total = len(row)", kept)
