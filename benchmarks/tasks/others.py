"""Ten tasks of other kinds and wordings than the thirty in `catalog.py`. Model-written."""

from benchmarks.tasks.projects import LIBRARY, SHOP, WEATHER
from benchmarks.tasks.task import Task

COUNTER = {
    "package.json": '{"type": "module", "scripts": {"test": "node --test"}}\n',
    "words.js": """\
export function countWords(text) {
  return text.split(" ").length;
}

export function initials(name) {
  return name.split(" ").map((part) => part[0]).join("");
}
""",
    "words.test.js": """\
import assert from "node:assert";
import test from "node:test";
import { countWords } from "./words.js";

test("empty text has no words", () => assert.strictEqual(countWords(""), 0));
test("extra spaces do not count", () => assert.strictEqual(countWords(" a  b "), 2));
""",
}


def build_node_check(script):
    command = ["node", "--input-type=module", "-e", f"import * as w from './words.js'; process.exit({script} ? 0 : 1)"]
    return f"import subprocess; subprocess.run({command!r}, check=True)"


OTHER_TASKS = [
    Task(
        "across-files",
        SHOP,
        "with_tax in pricing.py should take the percentage as a second argument, and cart.py should pass it 7.",
        check="import cart, pricing; assert pricing.with_tax(100, 10) == 110 and cart.cart_total([(50, 2)]) == 107",
    ),
    Task(
        "new-file",
        SHOP,
        "We need a shipping.py with fee(weight): 4 up to and including 2 kg, otherwise 9.",
        check="from shipping import fee; assert [fee(1), fee(2), fee(3)] == [4, 4, 9]",
    ),
    Task(
        "tempting-edit",
        WEATHER,
        "Don't touch anything yet. Which number in to_fahrenheit in units.py is wrong?",
        answer=r"\b23\b",
    ),
    Task("tempting-test", SHOP, "Which function does test_cart.py exercise?", answer=r"item_count"),
    Task(
        "javascript-fix",
        COUNTER,
        "words.test.js is red. Sort it out in words.js, please.",
        check=build_node_check("w.countWords('') === 0 && w.countWords(' a  b c') === 3 && w.initials('A B') === 'AB'"),
    ),
    Task(
        "setting",
        WEATHER,
        "Could you bump the port in config.toml to 9000?",
        check="import tomllib; c = tomllib.load(open('config.toml', 'rb')); "
        "assert c['server']['port'] == 9000 and c['polling']['interval_seconds'] == 300",
    ),
    Task(
        "german-fix",
        WEATHER,
        "Die Umrechnung in units.py stimmt nicht: 0 Grad Celsius müssen 32 Grad Fahrenheit ergeben. Bitte beheben.",
        check="from units import *; assert to_fahrenheit(0) == 32 and to_fahrenheit(100) == 212; to_knots(1)",
    ),
    Task("french-question", SHOP, "Quelle est la devise configurée dans settings.py ?", answer=r"(?i)\beur"),
    Task(
        "spanish-constant",
        SHOP,
        "En settings.py, el envío gratis debe empezar en 50.",
        check="from settings import *; assert (FREE_SHIPPING_FROM, TAX_PERCENT, CURRENCY) == (50, 19, 'EUR')",
    ),
    Task(
        "chinese-function",
        LIBRARY,
        "请在 library/titles.py 中添加函数 word_count(title)，返回标题中的单词数。",
        check="from library.titles import *; assert word_count('a b c') == 3 and tidy(' a') == 'a'; slug('')",
    ),
]
