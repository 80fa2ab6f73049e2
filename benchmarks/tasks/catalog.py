"""Thirty small tasks, six of each kind, with automatic checks. Model-written."""

from benchmarks.tasks.projects import LIBRARY, SHOP, WEATHER
from benchmarks.tasks.task import Task


def build_single_file_pattern(path):
    """Return a pattern for an answer that names the source file `path` and no other."""
    return rf"(?s)\A(?!.*\b(?!{path}|test_)\w+\.py).*\b{path}\.py"


TASKS = [
    Task("answer-tax", SHOP, "What is the tax percentage in settings.py?", answer=r"\b19\b"),
    Task("answer-shipping", SHOP, "From what order value is shipping free in this project?", answer=r"\b75\b"),
    Task("find-restock", SHOP, "Which file defines the function restock?", answer=build_single_file_pattern("stock")),
    Task("find-can-order", SHOP, "Where is can_order defined?", answer=build_single_file_pattern("checkout")),
    Task(
        "fix-discount",
        SHOP,
        "test_pricing.py fails. Fix the bug in pricing.py.",
        check="from pricing import *; "
        "assert discount(200, 10) == 180 and discount(50, 50) == 25 and with_tax(100) == 119",
    ),
    Task(
        "fix-count",
        SHOP,
        "Make the failing test in test_cart.py pass, without changing the test.",
        check="from cart import *; "
        "assert item_count([(5, 2), (3, 4)]) == 6 and item_count([(1, 7)]) == 7; cart_total([])",
    ),
    Task(
        "rename-tax",
        SHOP,
        "Rename the function with_tax to gross in pricing.py and cart.py.",
        check="import cart, pricing; assert pricing.gross(100) == 119 == cart.cart_total([(50, 2)])",
        removed_name="with_tax",
    ),
    Task(
        "rename-stock",
        SHOP,
        "Rename in_stock to is_available everywhere.",
        check="import checkout, stock; assert stock.is_available('mug') and not checkout.can_order(['cap'])",
        removed_name="in_stock",
    ),
    Task(
        "add-empty",
        SHOP,
        "Add a function is_empty(items) to cart.py that returns True when there are no items.",
        check="from cart import *; assert is_empty([]) and not is_empty([(1, 1)]); cart_total([]); item_count([])",
    ),
    Task(
        "add-total",
        SHOP,
        "In stock.py, add a function total_units() that returns the sum of all stock levels.",
        check="from stock import *; restock('cap', 1); assert total_units() == 13 and in_stock('mug')",
    ),
    Task("answer-port", WEATHER, "Which port does the server use, according to config.toml?", answer=r"\b8642\b"),
    Task("answer-days", WEATHER, "For how many days does this project keep its readings?", answer=r"\b45\b"),
    Task(
        "answer-renewals",
        LIBRARY,
        "Read library/rules.py and tell me how many renewals are allowed.",
        answer=r"\b(3|three)\b",
    ),
    Task("answer-version", LIBRARY, "What is the newest version in CHANGELOG.md?", answer=r"\b2\.7\.1\b"),
    Task("find-knots", WEATHER, "In which file is to_knots defined?", answer=build_single_file_pattern("units")),
    Task(
        "find-daily",
        WEATHER,
        "Find the definition of daily_line and tell me the file name.",
        answer=build_single_file_pattern("report"),
    ),
    Task("find-fee", LIBRARY, "Which file contains the late_fee function?", answer=build_single_file_pattern("fees")),
    Task(
        "find-prefix",
        LIBRARY,
        "I am looking for find_by_prefix. What file is it in?",
        answer=build_single_file_pattern("catalog"),
    ),
    Task(
        "fix-fahrenheit",
        WEATHER,
        "The tests in test_units.py fail. Fix units.py so that they pass.",
        check="from units import *; assert [to_fahrenheit(c) for c in (0, 10, 100)] == [32, 50, 212]; to_knots(1)",
    ),
    Task(
        "fix-spread",
        WEATHER,
        "test_stats.py is failing. Find the bug and fix it.",
        check="from stats import *; assert spread([3, 9, 5]) == 6 and spread([1, 2]) == 1 and mean([1, 3]) == 2",
    ),
    Task(
        "fix-overdue",
        LIBRARY,
        "Fix library/loans.py so that test_loans.py passes.",
        check="from library.loans import *; assert is_overdue(30) and is_overdue(22) and not is_overdue(20)",
    ),
    Task(
        "fix-slug",
        LIBRARY,
        "The test test_slug_is_lower_case fails. Please fix the code, not the test.",
        check="from library.titles import *; "
        "assert slug('Moby Dick') == 'moby-dick' and slug('A B') == 'a-b'; tidy('')",
    ),
    Task(
        "rename-mean",
        WEATHER,
        "Rename mean to average in stats.py and in report.py, which uses it.",
        check="import report, stats; assert stats.average([1, 3]) == 2 and report.daily_line('a', [1]) == 'a: 1.0'",
        removed_name="mean",
    ),
    Task(
        "rename-codes",
        WEATHER,
        "Rename the function load_codes to parse_codes across the project.",
        check="import main, stations; assert stations.parse_codes('a') == ['a'] and main.build('x')[0].code == 'x'",
        removed_name="load_codes",
    ),
    Task(
        "rename-tidy",
        LIBRARY,
        "Rename tidy to clean_title in library/titles.py and library/catalog.py.",
        check="from library import catalog, titles; "
        "b = []; catalog.add_book(b, ' a'); assert b == [titles.clean_title('a')]",
        removed_name="tidy",
    ),
    Task(
        "rename-fee",
        LIBRARY,
        "Rename the constant FEE_PER_DAY to DAILY_FEE in every file that has it.",
        check="from library import fees, rules; assert rules.DAILY_FEE == 2 and fees.late_fee(3) == 6",
        removed_name="FEE_PER_DAY",
    ),
    Task(
        "add-kelvin",
        WEATHER,
        "Add a function to_kelvin(celsius) to units.py. It adds 273.15.",
        check="from units import *; assert to_kelvin(0) == 273.15; to_knots(1); to_fahrenheit(1)",
    ),
    Task(
        "add-highest",
        WEATHER,
        "stats.py needs a function highest(values) that returns the largest value. Add it.",
        check="from stats import *; assert highest([2, 7, 4]) == 7 and mean([1, 3]) == 2; spread([1])",
    ),
    Task(
        "add-count",
        LIBRARY,
        "Add count_books(books) to library/catalog.py, returning how many books there are.",
        check="from library.catalog import *; "
        "b = []; add_book(b, 'a'); assert count_books(b) == 1; find_by_prefix(b, '')",
    ),
    Task(
        "add-shout",
        LIBRARY,
        "Write a new function shout(title) in library/titles.py that returns the title in upper case.",
        check="from library.titles import *; assert shout('ab') == 'AB' and tidy(' a') == 'a'; slug('')",
    ),
]
