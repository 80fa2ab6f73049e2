import pytest

SHOP = {
    "shop/prices.py": "def fee(weight):\n    return weight * 2\n\n\ndef total(weight):\n    return fee(weight) + 1\n",
    "shop/orders.py": "from shop.prices import fee\n\n\n"
    "def pay(order):\n    # fee(1)\n    return fee(\n        order.weight,\n    )\n",
    "shop/cart.py": "from shop import prices as p\n\nprint(p.fee(1), 'fee(2)')\nprint(bank.fee(3), f(fee=4))\n",
    "bank.py": "def fee():\n    return 0\n\n\nfee()\n",
}
SHAPES = {
    "base.py": "class Shape:\n    def __init__(self):\n        pass\n\n    def area(self):\n        return 0\n",
    "round.py": "from base import Shape\n\n\nclass Round(Shape):\n    pass\n",
    "circle.py": "from round import Round\n\n\nclass Circle(Round):\n    def area(self):\n        return 3\n",
    "main.py": "from base import Shape\n\nshape: Shape\nshape = Shape()\nshape.area()\n",
    "land.py": "class Plot:\n    def area(self):\n        return 1\n\n\nPlot().area()\n",
}


def list_locations(result):
    return [line.partition(": ")[0] for line in result.text.split("\n")[2:]]


def test_new_parameter_lists_the_callers(execute, write_files):
    write_files(SHOP)
    result = execute("edit_file", path="shop/prices.py", old="def fee(weight)", new="def fee(weight, zone)")
    assert result.text.split("\n") == [
        "Changed shop/prices.py.",
        "fee has a new signature. Not yet changed:",
        "shop/prices.py:6 in total: return fee(weight) + 1",
        "shop/cart.py:3: print(p.fee(1), 'fee(2)')",
        "shop/orders.py:6 in pay: return fee(",
    ]
    assert result.metadata.symbols == ("fee",)


def test_only_this_turns_changes_take_a_caller_off_the_list(execute, write_files, offline_agent):
    write_files(SHOP)
    execute("edit_file", path="shop/cart.py", old="p.fee(1)", new="p.fee(5)")
    offline_agent.tool_context.changes.begin_turn()
    execute("edit_file", path="shop/orders.py", old="order.weight,", new="order.weight,\n        order.zone,")
    result = execute("edit_file", path="shop/prices.py", old="fee(weight)", new="fee(weight, zone)", all=True)
    assert list_locations(result) == ["shop/cart.py:3"]


def test_renamed_and_removed_definitions_list_their_uses(execute, write_files):
    write_files(SHOP)
    result = execute("edit_file", path="shop/prices.py", old="fee(", new="charge(", all=True)
    assert "fee is now charge" in result.text
    assert list_locations(result) == ["shop/cart.py:3", "shop/orders.py:1", "shop/orders.py:6 in pay"]
    result = execute("edit_file", path="shop/prices.py", symbol="charge", new="")
    assert list_locations(result) == ["shop/prices.py:2 in total"]


@pytest.mark.parametrize(
    ("old", "new"), [("* 2", "* 3"), ("def fee(weight):", "def fee(\n    weight,  # in grams\n):")]
)
def test_unchanged_signature_lists_nothing(execute, write_files, old, new):
    write_files(SHOP)
    assert execute("edit_file", path="shop/prices.py", old=old, new=new).text == "Changed shop/prices.py."


def test_method_lists_overrides_and_callers_and_only_counts_namesakes(execute, write_files):
    write_files(SHAPES)
    result = execute("edit_file", path="base.py", old="area(self)", new="area(self, unit)")
    assert list_locations(result) == [
        "circle.py:5, Circle.area",
        "main.py:5",
        "1 use of .area, perhaps of another type, in land.py",
    ]
    assert result.metadata.symbols == ("Shape.area",)
    result = execute("edit_file", path="base.py", old="__init__(self)", new="__init__(self, name)")
    assert list_locations(result) == ["main.py:4"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.ts": "export const fee = (w) => 1;\n", "b.tsx": "import { fee } from './a';\nfee(1);\n"}, ["b.tsx:2"]),
        (
            {"a.go": "package a\nfunc (c *Cart) fee(w int) {}\n", "b.go": "package a\nfunc g(c Cart) { c.fee(1) }\n"},
            ["b.go:2 in g"],
        ),
        ({"a.rs": "pub fn fee(w: u8) {}\n", "b.rs": "fn g() {\n    a::fee(1);\n}\n"}, ["b.rs:2 in g"]),
        (
            {"a.rs": "trait T {\n    fn fee(w: u8);\n}\n", "b.rs": "impl T for B {\n    fn fee(w: u8) {}\n}\n"},
            ["b.rs:2, B.fee"],
        ),
        (
            {"a.c": "int fee(w) { return 1; }\n", "a.h": "int fee(int);\n", "b.c": "int g() { return fee(1); }\n"},
            ["a.h:1, declaration", "b.c:1 in g"],
        ),
        (
            {
                "A.java": "interface A {\n  int fee(w a);\n}\n",
                "B.java": "class B implements A {\n  int fee(w a) { return 1; }\n  int g() { return fee(1); }\n}\n",
            },
            ["B.java:2, B.fee", "B.java:3 in B.g"],
        ),
        ({"a.rb": "class A\n  def fee(w)\n    1\n  end\nend\n", "b.rb": "A.new.fee 1\n"}, ["b.rb:1"]),
        (
            {"a.php": "<?php\nclass A { function fee(w $a) {} }\n", "b.php": "<?php\n$a->fee(1);\n$fee = 1;\n"},
            ["b.php:2"],
        ),
    ],
)
def test_callers_are_found_in_other_languages(execute, write_files, files, expected):
    write_files(files)
    assert list_locations(execute("edit_file", path=next(iter(files)), old="(w", new="(width")) == expected


def test_long_list_is_counted(execute, write_files):
    write_files({"a.py": "def f(a):\n    pass\n" + "".join(f"f({number})\n" for number in range(30))})
    assert execute("edit_file", path="a.py", old="f(a)", new="f(a, b)").text.endswith("and 22 more in a.py")


def test_moved_function_and_removed_override_list_nothing(execute, write_files):
    write_files(SHOP | SHAPES)
    old = "def fee(weight):\n    return weight * 2"
    result = execute("edit_file", path="shop/prices.py", old=old, new="from shop.fees import fee")
    assert result.text == "Changed shop/prices.py.\nThis removed fee."
    result = execute("edit_file", path="circle.py", old="def area(self):\n        return 3", new="pass")
    assert result.text == "Changed circle.py.\nThis removed Circle.area."
