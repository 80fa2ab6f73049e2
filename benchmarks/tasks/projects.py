"""The small projects that the tasks are set in. Tuning tasks use only SHOP."""

SHOP = {
    "README.md": "# shop\n\nPrices and stock for a small web shop.\n",
    "settings.py": 'CURRENCY = "EUR"\nTAX_PERCENT = 19\nFREE_SHIPPING_FROM = 75\nSUPPORT_EMAIL = "help@shop.example"\n',
    "pricing.py": """\
from settings import TAX_PERCENT


def with_tax(net):
    return round(net * (1 + TAX_PERCENT / 100), 2)


def discount(price, percent):
    return price + price * percent / 100
""",
    "cart.py": """\
from pricing import with_tax


def cart_total(items):
    return with_tax(sum(price * count for price, count in items))


def item_count(items):
    return len(items)
""",
    "stock.py": """\
LEVELS = {"mug": 12, "cap": 0}


def in_stock(name):
    return LEVELS.get(name, 0) > 0


def restock(name, count):
    LEVELS[name] = LEVELS.get(name, 0) + count
""",
    "checkout.py": """\
from stock import in_stock


def can_order(names):
    return all(in_stock(name) for name in names)
""",
    "test_pricing.py": """\
from pricing import discount


def test_discount():
    assert discount(200, 10) == 180
""",
    "test_cart.py": """\
from cart import item_count


def test_item_count():
    assert item_count([(5, 2), (3, 4)]) == 6
""",
}

WEATHER = {
    "README.md": "# weather\n\nCollects readings from stations. Readings are kept for 45 days.\n",
    "config.toml": '[server]\nhost = "0.0.0.0"\nport = 8642\n\n[polling]\ninterval_seconds = 300\n',
    "units.py": """\
def to_fahrenheit(celsius):
    return celsius * 9 / 5 + 23


def to_knots(kmh):
    return kmh / 1.852
""",
    "stats.py": """\
def mean(values):
    return sum(values) / len(values)


def spread(values):
    return min(values) - max(values)
""",
    "report.py": """\
from stats import mean


def daily_line(day, readings):
    return f"{day}: {mean(readings):.1f}"
""",
    "stations.py": """\
class Station:
    def __init__(self, code):
        self.code = code


def load_codes(text):
    return [line.strip() for line in text.splitlines() if line.strip()]
""",
    "main.py": """\
from stations import Station, load_codes


def build(text):
    return [Station(code) for code in load_codes(text)]
""",
    "test_units.py": """\
from units import to_fahrenheit


def test_boiling():
    assert to_fahrenheit(100) == 212


def test_freezing():
    assert to_fahrenheit(0) == 32
""",
    "test_stats.py": """\
from stats import spread


def test_spread():
    assert spread([3, 9, 5]) == 6
""",
}

LIBRARY = {
    "CHANGELOG.md": "# Changes\n\n## 2.7.1\n- Fix late fees.\n\n## 2.7.0\n- Add reservations.\n",
    "library/__init__.py": "",
    "library/rules.py": "LOAN_DAYS = 21\nMAX_RENEWALS = 3\nFEE_PER_DAY = 2\n",
    "library/fees.py": """\
from library.rules import FEE_PER_DAY


def late_fee(days_late):
    return days_late * FEE_PER_DAY
""",
    "library/loans.py": """\
from library.rules import LOAN_DAYS


def is_overdue(days_out):
    return days_out < LOAN_DAYS
""",
    "library/titles.py": """\
def tidy(title):
    return " ".join(title.split())


def slug(title):
    return title.replace(" ", "-")
""",
    "library/catalog.py": """\
from library.titles import tidy


def add_book(books, title):
    books.append(tidy(title))


def find_by_prefix(books, prefix):
    return [title for title in books if title.startswith(prefix)]
""",
    "test_loans.py": """\
from library.loans import is_overdue


def test_overdue():
    assert is_overdue(30)
    assert not is_overdue(5)
""",
    "test_titles.py": """\
from library.titles import slug


def test_slug_is_lower_case():
    assert slug("Moby Dick") == "moby-dick"
""",
}
