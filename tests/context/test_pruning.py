import random

import pytest

from koda.context.budget import make_budget
from koda.context.plan import PlanEntry, PruningPlan
from koda.context.pruning import needs_pruning, prune_history
from koda.context.superseded_reads import find_superseded_reads
from koda.errors import UsageError
from koda.messages import CommandResult, Message, ResultMetadata, ToolCall, make_note
from tests.support.checks import generate_source


def count_tokens(text):
    return len(text) // 3


def count_message_tokens(message):
    return count_tokens(message.text + "".join(call.arguments for call in message.calls)) + 5


def build_budget(window):
    return make_budget(window).reserve_fixed_tokens(500)


def make_step(number, metadata, text, arguments="{}"):
    tool_call = ToolCall(f"c{number}", "tool", arguments)
    return [Message("assistant", "", (tool_call,)), Message("tool", text, call_id=tool_call.id, metadata=metadata)]


def make_read_step(number, path, lines=100, first=1, ok=True):
    return make_step(
        number, ResultMetadata("read", path, ok, first, first + lines - 1), generate_source(lines, f"r{number}")
    )


def force_pruning(history, window=8192):
    return prune_history(history, build_budget(window), PruningPlan(), count_message_tokens, count_tokens, force=True)


@pytest.mark.parametrize(
    ("arguments", "threshold", "keep_recent"),
    [
        ((16384,), 13108, 6553),
        ((4096,), 3072, 1638),
        ((200_000,), 170_000, 24576),
        ((200_000, 0, 0, 0), 183_616, 24576),
        ((16384, 8000, 99), 8384, 99),
    ],
)
def test_the_budget_follows_the_window(arguments, threshold, keep_recent):
    assert make_budget(*arguments)[1:3] == (threshold, keep_recent)


def test_a_window_too_small_says_so():
    with pytest.raises(UsageError, match="too small"):
        make_budget(2048).reserve_fixed_tokens(1300)


def generate_messages(rng, number, budget):
    if rng.random() < 0.15:
        return [
            Message("assistant", "Done. " * rng.randrange(40)),
            Message("user", f"Task {number} " * rng.randint(1, 30)),
        ]
    if rng.random() < 0.05:
        return [make_note("the user ran: make", generate_source(rng.randrange(30)))]
    size = rng.choice([2, 20, 300, budget.window * 4 if rng.random() < 0.1 else 2])
    calls = tuple(ToolCall(f"c{number}-{index}", "tool", "a" * size) for index in range(rng.randint(1, 3)))
    results = []
    for tool_call in calls:
        metadata = ResultMetadata(
            rng.choice(["read", "read", "change", "command"]), rng.choice("abcd"), rng.random() < 0.9, 1, 9
        )
        text = generate_source(
            rng.choice([0, 3, 30, budget.output_tokens // 12, budget.window // 8 if rng.random() < 0.1 else 1])
        )
        results.append(Message("tool", text, call_id=tool_call.id, metadata=metadata))
    return [Message("assistant", "", calls), *results]


@pytest.mark.parametrize("seed", range(40))
def test_view_fits_stays_paired_keeps_history_and_only_appends_between_prunings(seed):
    rng = random.Random(seed)
    budget = build_budget(rng.choice([2048, 4096, 8192, 32768]))
    history = [Message("user", "hi", kind="chat"), Message("assistant", "Hello."), Message("user", "The opening")]
    plan = PruningPlan(budget.window)
    before = []
    for number in range(80):
        for _ in range(rng.choice([1, 1, 1, 30]) if number == 0 else 1):
            history += generate_messages(rng, len(history), budget)
        copy = list(history)
        was_due = needs_pruning(history, budget, plan, count_message_tokens)
        view, plan = prune_history(history, budget, plan, count_message_tokens, count_tokens)
        assert history == copy
        assert sum(map(count_message_tokens, view)) <= budget.conversation_tokens
        assert history[2] in view
        assert next(message for message in reversed(history) if message.is_request) in view
        calls = [tool_call for message in view for tool_call in message.calls]
        assert [tool_call.id for tool_call in calls] == [message.call_id for message in view if message.role == "tool"]
        assert set(calls) <= {tool_call for message in history for tool_call in message.calls}
        assert was_due or view[: len(before)] == before
        before = view


def test_a_larger_window_brings_the_detail_back():
    history = [
        Message("user", "Go"),
        *(message for number in range(8) for message in make_read_step(number, f"{number}.py")),
    ]
    small, plan = prune_history(history, build_budget(4096), PruningPlan(), count_message_tokens, count_tokens)
    assert small != history == prune_history(history, build_budget(32768), plan, count_message_tokens, count_tokens)[0]


@pytest.mark.parametrize(
    ("later", "is_superseded"),
    [
        (make_read_step(2, "a.py", 200), True),
        (make_step(2, ResultMetadata("change", "a.py"), "Changed."), True),
        (make_read_step(2, "a.py", 20, first=150), False),
        (make_read_step(2, "a.py", 200, ok=False), False),
        (make_step(2, ResultMetadata("change", "a.py", ok=False), "No."), False),
        (make_read_step(2, "b.py", 200), False),
    ],
)
def test_only_a_covering_read_or_a_change_supersedes(later, is_superseded):
    history = [Message("user", "Go"), *make_read_step(1, "a.py", 200), *later]
    assert [entry.message_index for entry in find_superseded_reads(history, list(map(PlanEntry, range(5))))] == (
        [2] if is_superseded else []
    )


def test_pruning_stops_at_the_first_sufficient_pass():
    history = [
        Message("user", "Go"),
        *make_read_step(1, "a.py", 500),
        *make_read_step(2, "b.py", 40),
        *make_step(3, ResultMetadata("change", "a.py"), ""),
    ]
    view, _ = force_pruning(history)
    assert view[2].text == "[koda: the file has been changed since]"
    assert view[3:] == history[3:]


def test_what_the_request_names_keeps_more():
    history = [Message("user", "Fix a_b.py"), *make_read_step(1, "a_b.py"), *make_read_step(2, "c.py", 300)]
    history += [message for number in range(3, 7) for message in make_read_step(number, "d.py", 2, first=number * 9)]
    view, _ = force_pruning(history)
    assert "lines cut" in view[2].text
    assert len(view[2].text) > 1.6 * len(view[4].text)


def test_activity_log_names_changes_and_exit_statuses():
    history = [Message("user", "Go"), *make_step(0, ResultMetadata("change", "a.py"), "Changed.", "x" * 3000)]
    history += make_step(
        1,
        ResultMetadata("command", "make test", False, command_result=CommandResult("exited", 2)),
        generate_source(300),
        "y" * 3000,
    )
    history += [message for number in range(2, 9) for message in make_read_step(number, f"{number}.py")]
    activity_log = force_pruning(history, 4096)[0][1].text
    assert "Changed: a.py" in activity_log
    assert "make test (exit 2)" in activity_log
