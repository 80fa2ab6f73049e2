# ruff: noqa: E501
import pytest

from koda.syntax.outline import filter_by_symbol, find_definitions
from koda.syntax.validation import find_new_syntax_error

# In each sample, the expected definition is between « and ».
SAMPLES = {
    "a.py": ("Cart.total", "import os\n\n\nclass Cart:\n«    # Sums.\n    @cached\n    def total(self):\n        return (1)»\n\n    def clear(self):\n        pass\n"),
    "a.js": ("Cart.total", "class Cart {\n«  /** Sums. */\n  total() {\n    return (1);\n  }»\n  clear = () => {};\n}\n"),
    "b.js": ("total", "let a = 1; // not its own\n«export const total = async () => {\n  return (1);\n};»\n"),
    "c.js": ("default", "const a = 1;\n«export default function () {\n  return (1);\n}»\n"),
    "a.ts": ("Cart.total", "export class Cart {\n«  // Sums.\n  @cached()\n  total(): number {\n    return (1);\n  }»\n}\n"),
    "b.ts": ("total", "type A = 1;\n«function total(a: string): A;\nfunction total(a: number): A;\nfunction total(a) {\n  return (1);\n}»\n"),
    "a.tsx": ("Cart", "enum E { A }\n«export function Cart() {\n  return <b>{(1)}</b>;\n}»\n"),
    "a.go": ("Cart.Total", "package a\n\ntype Cart struct{}\n\n«// Total sums.\nfunc (c *Cart) Total() int {\n\treturn (1)\n}»"),
    "a.rs": ("Cart::total", "struct Cart;\nimpl<T> Cart<T> {\n«    /// Sums.\n    #[inline]\n    fn total(&self) -> u8 {\n        (1)\n    }»\n}\n"),
    "A.java": ("Cart.total", "class Cart {\n«    /** Sums. */\n    @Override\n    public int total() {\n        return (1);\n    }»\n}\n"),
    "a.c": ("total", "int *total(void);\n\n«/* Sums. */\nstatic int *total(void)\n{\n    return (1);\n}»\n"),
    "a.cpp": ("Cart::total", "namespace shop {\n«template <class T>\nint Cart<T>::total() const {\n    return (1);\n}»\n}\n"),
    "a.cs": ("Cart.Total", "namespace Shop {\n  class Cart {\n«    /// Sums.\n    [Pure]\n    public int Total() {\n      return (1);\n    }»\n  }\n}\n"),
    "a.rb": ("Cart#total", "module Shop\n  class Cart\n«    # Sums.\n    def total\n      (1)\n    end»\n  end\nend\n"),
    "a.php": ("Cart::total", "<?php\nclass Cart {\n«    #[Pure]\n    public function total() {\n        return (1);\n    }»\n}\n"),
    "a.md": ("## Total", "---\ntitle: x\n---\n# Cart\n\n«## Total\n\n```\n# no heading\n```\n\n### Tax\n(1)»\n\n## Clear\n"),
}  # fmt: skip


def get_sample(name):
    symbol, marked = SAMPLES[name]
    return symbol, marked.replace("«", "").replace("»", ""), marked.partition("«")[2].partition("»")[0]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_definition_is_read_and_replaced_whole(run_tool, project, name, start, ending):
    symbol, text, expected = get_sample(name)
    (project / name).write_bytes((start + text.replace("\n", ending)).encode())
    assert run_tool("read_file", path=name, symbol=symbol).text == expected
    result = run_tool("edit_file", path=name, symbol=symbol, new=expected.replace("(1)", "(2)"))
    assert result.text == f"Changed {name}."
    assert (project / name).read_bytes().decode() == start + text.replace("(1)", "(2)").replace("\n", ending)


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"a.md"}))
def test_only_what_an_edit_broke_is_reported_with_its_line(name):
    _, text, _ = get_sample(name)
    broken = text.replace("(1)", "(1")
    assert find_new_syntax_error(name, None, text) == ""
    assert f"line {text[: text.index('(1)')].count(chr(10)) + 1}" in find_new_syntax_error(name, text, broken)
    assert find_new_syntax_error(name, broken, broken.replace("(1", "(2")) == ""


def test_a_missing_brace_points_to_the_change():
    text = "".join(f"function f{number}() {{\n  if (a) {{\n    b();\n  }}\n}}\n" for number in range(9))
    assert "line 4" in find_new_syntax_error("a.ts", text, text.replace("  }\n", "", 1))


def test_second_syntax_error_is_reported_in_a_file_that_has_one():
    text = "def f(:\n    pass\n\n\ndef g():\n    return 1\n"
    assert "line 6" in find_new_syntax_error("a.py", text, text.replace("return 1", "return 1 1 $"))


@pytest.mark.parametrize(
    ("name", "before", "after", "is_broken"),
    [
        ("tsconfig.json", '{\n// why\n"a": "//",\n}', '{\n// why\n"a": 2, /* b */\n}', False),
        ("tsconfig.json", '{"a": 1}', '{"a": 1 // why\n}', False),
        ("any.json", '// why\n{"a": 1}', '// why\n{"a": 2}', False),
        ("any.json", '// why\n{"a": 1}', '// why\n{"a": 2', True),
        ("package.json", '{"a": 1}', '{"a": 1,}', True),
    ],
)
def test_json_may_have_comments_where_they_are_usual(name, before, after, is_broken):
    assert bool(find_new_syntax_error(name, before, after)) == is_broken


@pytest.mark.parametrize("symbol", ["load", "Store.load", "def load(self, a.b)", "Store::load", "(*Store).load"])
def test_a_symbol_may_be_spelled_in_several_ways(symbol):
    definitions = find_definitions("a.py", "class Store:\n    def load(self): ...\n    def unload(self): ...\n")
    assert [definition.name for definition in filter_by_symbol(symbol, definitions)] == ["Store.load"]
