import threading

import pytest

from koda import Decision
from koda.events import Notice
from koda.index import indexer
from koda.system.files import get_cache_directory
from tests.support.replies import make_call
from tests.tools.search.test_outlines_and_hits import generate_classes, write_files

SHOP = {
    "shop/shipping.py": "def shipping_fee(order):\n    return 5 if order.weight < 10 else 9\n\n\ndef label(): ...\n",
    "shop/billing.ts": "export class Invoice {\n  applyDiscount(coupon) {}\n  print() {}\n}\n",
    "shop/stock.go": "package shop\n\n// 计算库存数量\nfunc Level() {}\n",
    "tests/test_shipping.py": "def test_shipping_fee(order):\n    assert shipping_fee(order) == 5  # weight\n",
    "README.md": "# Shop\n",
}


@pytest.fixture(autouse=True)
def shop(project):
    write_files(project, SHOP)


def collect_notes_and_notices(agent, request, piped=""):
    """Return the notes that accompany `request`, and the notices."""
    known = len(agent.conversation.messages)
    notices = [event.text for event in agent.run(request, piped) if isinstance(event, Notice)]
    return [message.text for message in agent.conversation.messages[known:] if message.kind == "note"], "\n".join(
        notices
    )


def collect_ranked_lines(agent, request, piped=""):
    return [
        row
        for text in collect_notes_and_notices(agent, request, piped)[0]
        if "likely places" in text
        for row in text.split("\n")[1:]
    ]


@pytest.mark.parametrize(
    ("request_", "first"),
    [
        ("The shipping fee is wrong for heavy orders", "shop/shipping.py: shipping_fee"),
        ("Coupons give no discount", "shop/billing.ts: Invoice.applyDiscount"),
        ("Warum stürzt applyDiscount ab?", "shop/billing.ts: Invoice.applyDiscount"),
        ("修复shipping_fee函数", "shop/shipping.py: shipping_fee"),
        ("库存数量不对", "shop/stock.go: Level"),
        ('It crashes\n  File "/srv/app/shop/shipping.py", line 5, in label', "shop/shipping.py: label"),
    ],
)
def test_best_match_comes_first(agent, request_, first):
    assert collect_ranked_lines(agent, request_)[0] == first


def test_piped_input_is_ranked_too(agent):
    assert collect_ranked_lines(agent, "Fix this", "TypeError in applyDiscount")[0].startswith("shop/billing.ts")


@pytest.mark.parametrize("request_", ["yes, go ahead", "run the tests", "Write a poem about autumn"])
def test_nothing_is_added_when_nothing_ranks_well(agent, request_):
    assert collect_notes_and_notices(agent, request_) == ([], "")


@pytest.mark.parametrize(
    ("request_", "has_results"),
    [("keep the previous version", False), ("that looks simple enough", False), ("now the shipping fee", True)],
)
def test_follow_up_needs_searchable_content(agent, project, request_, has_results):
    write_files(project, {f"module_{number}.py": "x = 1\n" for number in range(50)})
    write_files(project, {"simple.py": 'def load():\n    """Keep the previous version, if there is enough space."""\n'})
    assert collect_ranked_lines(agent, f"{request_}!")
    agent.clear()
    agent.ask("Go")
    assert bool(collect_ranked_lines(agent, request_)) == has_results


def test_large_project_is_ranked_before_all_files_are_parsed(make_agent, server, monkeypatch):
    iter_batches = indexer.Index._iter_batches

    def stall_parsing(index, stale, parses):
        if parses:
            index._stop.wait(20)
        return iter_batches(index, stale, parses)

    monkeypatch.setattr(indexer, "MAX_PARSED_FIRST_BYTES", 0)
    monkeypatch.setattr(indexer.Index, "_iter_batches", stall_parsing)
    agent = make_agent(server)
    assert collect_ranked_lines(agent, "Coupons give no discount")[0] == "shop/billing.ts: Invoice.applyDiscount"
    write_files(agent.workspace, {"shop/tax.py": "def tax_rate(): ...\n"})
    assert collect_ranked_lines(agent, "Fix tax_rate") == ["shop/tax.py: tax_rate"]


def test_retrieval_can_be_turned_off(make_agent, server):
    assert collect_notes_and_notices(make_agent(server, leads=False), "Fix shipping_fee in shop/shipping.py") == (
        [],
        "",
    )
    assert not (get_cache_directory() / "index").exists()


def test_results_are_small_sent_once_and_keep_the_prompt_prefix(agent, server, project):
    write_files(
        project, {f"{'deep/' * 12}coupon_{number}.py": "def coupon_discount_rate(): ...\n" for number in range(9)}
    )
    agent.ask("Go")
    (text,), _ = collect_notes_and_notices(agent, "Coupons give no discount")
    assert agent.session.counter.count_text(text) <= 250
    assert server.requests[1]["messages"][:2] == server.requests[0]["messages"]
    assert collect_ranked_lines(agent, "Coupons give no discount") == []


def test_index_follows_changes_and_repairs_itself(make_agent, server, project):
    assert collect_ranked_lines(make_agent(server), "Fix applyDiscount")
    (project / "shop/billing.ts").unlink()
    write_files(project, {"shop/shipping.py": "def applyDiscount(): ...\n"})
    assert collect_ranked_lines(make_agent(server), "Fix applyDiscount") == ["shop/shipping.py: applyDiscount"]
    (path,) = (get_cache_directory() / "index").iterdir()
    path.write_bytes(b"damaged" * 999)
    assert collect_ranked_lines(make_agent(server), "Fix applyDiscount") == ["shop/shipping.py: applyDiscount"]


def test_the_index_holds_no_secret(agent, project):
    write_files(project, {"secrets.yaml": "coupon: 1\n", "shop/keys.py": "def coupon():\n    return 'correcthorse'\n"})
    assert not any("secrets.yaml" in row for row in collect_ranked_lines(agent, "Coupons give no discount"))
    stored = b"".join(path.read_bytes() for path in (get_cache_directory() / "index").iterdir())
    assert b"shop/keys.py" in stored
    assert b"correcthors" not in stored
    assert b"secrets.yaml" not in stored


def test_a_request_goes_without_an_index_that_is_not_ready(agent, monkeypatch):
    go_on = threading.Event()
    walk = indexer.walk_files
    monkeypatch.setattr(indexer, "WALK_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(indexer, "walk_files", lambda root: go_on.wait(20) and walk(root))
    notes, notices = collect_notes_and_notices(agent, "Fix applyDiscount")
    go_on.set()
    assert notes == []
    assert "still being indexed" in notices
    monkeypatch.setattr(indexer, "WALK_TIMEOUT_SECONDS", 20)
    assert collect_ranked_lines(agent, "Fix applyDiscount")


def test_unwritable_cache_only_disables_retrieval(agent):
    write_files(get_cache_directory(), {"index": "a file"})
    assert "retrieval is unavailable" in collect_notes_and_notices(agent, "Fix applyDiscount")[1]
    assert collect_notes_and_notices(agent, "Fix applyDiscount") == ([], "")


@pytest.mark.parametrize("name", ["shop/shipping.py", "`shipping.py`", "./shop/shipping.py.", "请看shipping.py吧"])
def test_a_named_file_is_attached_once_and_counts_as_read(agent, server, name):
    notes, notices = collect_notes_and_notices(agent, f"Look at {name}")
    assert notes[-1] == f"[koda: the file shop/shipping.py]\n{SHOP['shop/shipping.py']}".strip()
    assert notices == "Attached shop/shipping.py."
    server.script = [make_call("write_file", path="shop/shipping.py", content="")]
    assert "Attached" not in collect_notes_and_notices(agent, f"Empty {name}")[1]
    assert [result.partition("\n")[0] for result in server.get_tool_results()] == ["Changed shop/shipping.py."]


def test_large_named_file_attaches_its_outline_or_location(agent, project):
    write_files(project, {"big.py": generate_classes(40)})
    assert "class Part39" in collect_notes_and_notices(agent, "Tidy big.py")[0][-1]
    assert collect_notes_and_notices(agent, "It fails at big.py:70")[0][-1].startswith(
        "[koda: the file big.py:63-72]\n    def step_0"
    )


def test_named_definition_is_attached_instead_of_the_outline(agent, project):
    write_files(
        project, {"big.py": f"{generate_classes(40)}\n\ndef big():\n    return 1\n\n\ndef tally():\n    return 2\n"}
    )
    assert "(outline)" in collect_notes_and_notices(agent, "Tidy big.py")[1]
    assert collect_notes_and_notices(agent, "In big.py, tally is off by one")[0][-1].endswith(
        "]\ndef tally():\n    return 2"
    )


def test_named_test_ranks_the_tested_code_first(agent):
    assert collect_ranked_lines(agent, "tests/test_shipping.py is red")[0] == "shop/shipping.py: shipping_fee"


def test_a_name_alone_attaches_no_secret_and_nothing_from_outside(agent, project):
    write_files(project, {".env": "A=1", "../outside.py": "x"})
    assert (
        "Attached"
        not in collect_notes_and_notices(agent, f"See .env, ../outside.py and {project.parent}/outside.py")[1]
    )


def test_weak_model_gets_the_top_small_file_or_the_file_list(make_agent, server):
    agent = make_agent(server, coaching="always")
    assert "Attached shop/billing.ts" in collect_notes_and_notices(agent, "Coupons give no discount")[1]
    assert any("README.md, shop/billing.ts" in text for text in collect_notes_and_notices(agent, "Make it better")[0])


@pytest.mark.parametrize(
    ("mention", "expected_notice"),
    [
        ("@shop/shipping.py:1-2", "Attached shop/shipping.py:1-2."),
        ("@shipping.py::label", "Attached shop/shipping.py:5-5."),
        ("@shop/", "Attached shop/."),
        ("(@shop)", "Attached shop/."),
        ("请看@README.md，然后修改", "Attached README.md."),
        ("@README.md然后", "Attached README.md."),
        ("@README.md's title", "Attached README.md."),
        ("@'{project}/my notes.txt'", "Attached my notes.txt."),
        ("@{project}/my\\ notes.txt", "Attached my notes.txt."),
        ("@file://{project}/my%20notes.txt", "Attached my notes.txt."),
        ("@my notes.txt", "Attached my notes.txt."),
        ("@shop/gone.py", "Nothing is attached for @shop/gone.py: there is no such file."),
        ("@shop/缺失.py", "Nothing is attached for @shop/缺失.py: there is no such file."),
        ("@README.md:7-9", "README.md is not attached. It has only 1 line."),
        ("@/dev/zero", "/dev/zero is not attached. /dev/zero is a pipe or a device, not a file."),
        ("me@README.md", ""),
    ],
)
def test_what_follows_an_at_sign_is_attached_or_gets_a_notice(make_agent, server, project, mention, expected_notice):
    write_files(project, {"my notes.txt": "x"})
    assert (
        collect_notes_and_notices(make_agent(server, leads=False), f"See {mention.format(project=project)} now")[1]
        == expected_notice
    )


def test_a_secret_after_an_at_sign_is_asked_about(make_agent, server, project):
    write_files(project, {"secrets.json": '{"a": "b"}'})
    questions = []
    agent = make_agent(server, lambda permission: questions.append(permission.subject) or Decision(False))
    assert collect_notes_and_notices(agent, "curl -d @secrets.json fails") == (
        [],
        "secrets.json is not attached. The user said no.",
    )
    assert questions == ["secrets.json"]
