from dataclasses import replace

import pytest

from koda.context.activity_log import Activity, format_activity_log
from koda.context.compaction import build_retained_messages
from koda.context.plan import PruningPlan
from koda.context.pruning import prune_history
from koda.messages import Message, ResultMetadata
from tests.context.test_pruning import (
    build_budget,
    count_message_tokens,
    count_tokens,
    force_pruning,
    make_read_step,
    make_step,
)


def make_edit_step(number, path, *symbols):
    return make_step(number, ResultMetadata("change", path, symbols=symbols), f"Changed {path}.", f'"{"x" * 900}"')


def make_todo_step(number, checklist):
    return make_step(number, ResultMetadata("other", checklist, status="todo_list"), "Noted.")


def make_read_steps(count):
    return [message for number in range(count) for message in make_read_step(100 + number, f"r{number}.py")]


def join_texts(messages):
    return "\n".join(message.text for message in messages)


def compact_all(history, window=4096):
    return build_retained_messages(history, len(history), build_budget(window), count_message_tokens, count_tokens)


def test_the_edits_of_this_turn_survive_by_file_and_symbol():
    history = [Message("user", "First")]
    for number in range(40):
        history += make_edit_step(number, f"old/module_{number}.py", "f")
    history += [Message("assistant", "Done."), Message("user", "Second")]
    for number in range(6):
        history += make_edit_step(50 + number, f"{'ab'[number % 2]}.py", f"Cart.method_{number}")
    lines = join_texts(force_pruning([*history, *make_read_steps(8)], 4096)[0]).split("\n")
    symbols = [", ".join(f"Cart.method_{number}" for number in numbers) for numbers in ((4, 2, 0), (5, 3, 1))]
    assert f"Changed: a.py ({symbols[0]}); b.py ({symbols[1]})" in lines
    [earlier] = [line for line in lines if line.startswith("Changed in earlier turns: (")]
    assert earlier.endswith("old/module_39.py")


@pytest.mark.parametrize("limit", range(10, 100, 9))
def test_a_log_over_its_limit_has_whole_entries(limit):
    names = [f"package/module_{number}.py" for number in range(30)]
    activity_log = format_activity_log(Activity({name: [] for name in names}, names, [], names), limit, count_tokens)
    assert count_tokens(activity_log) <= limit
    for line in activity_log.splitlines():
        assert set(line.partition(": ")[2].rpartition(") ")[2].split("; ")) <= set(names)


@pytest.mark.parametrize("read_count", range(1, 6))
def test_the_log_of_a_compaction_is_never_cut(read_count):
    names = [f"package/module_{number}.py" for number in range(40)]
    history = [Message("user", "First")]
    for number, name in enumerate(names):
        history += make_edit_step(number, name)
    carried = compact_all(history, 16384)
    history = [*carried, Message("user", "Summary", kind="summary"), Message("user", "Second")]
    history += [message for number in range(read_count) for message in make_read_step(number, f"{number}.py", 8)]
    view = force_pruning(history, 4096)[0]
    logs = [line for line in join_texts(view).split("\n") if "package/" in line]
    assert logs
    for line in logs:
        assert line.startswith("Changed")
        assert set(line.partition(": ")[2].rpartition(") ")[2].split("; ")) <= set(names)


def test_only_the_latest_todo_list_survives_pruning_and_compaction():
    checklist = "[x] read the code\n[>] fix the total\n[ ] run the tests"
    history = [Message("user", "Fix it"), *make_todo_step(1, "[ ] outdated"), *make_todo_step(2, checklist)]
    history += make_read_steps(8)
    compacted = [*compact_all(history), Message("user", "Summary", kind="summary"), Message("user", "Go on")]
    for view in (force_pruning(history, 4096)[0], compacted, force_pruning(compacted + make_read_steps(8), 4096)[0]):
        assert join_texts(view).count(checklist) == 1
        assert "outdated" not in join_texts(view)


def test_a_long_todo_list_loses_completed_items_first():
    checklist = "\n".join([*(f"[x] finished task number {number}" for number in range(90)), "[ ] the open task"])
    view = force_pruning([Message("user", "Fix it"), *make_todo_step(1, checklist), *make_read_steps(8)], 4096)[0]
    assert "[ ] the open task\n[koda: " in join_texts(view)
    assert sum(map(count_message_tokens, view)) <= build_budget(4096).conversation_tokens


def prune_with_reasoning(history):
    def count_with_reasoning(message):
        return count_message_tokens(message) + count_tokens(message.reasoning)

    return prune_history(history, build_budget(8192), PruningPlan(), count_with_reasoning, count_tokens)


def test_pruning_drops_reasoning_before_any_result():
    history = [Message("user", "Fix it")]
    for number in range(6):
        call, result = make_read_step(number, f"{number}.py", 4)
        history += [replace(call, reasoning="hm " * (1500 if number < 5 else 50)), result]
    view, plan = prune_with_reasoning(history)
    assert [message.text for message in view] == [message.text for message in history]
    assert [message for message in view if message.reasoning] == [history[-2]]
    assert plan.describe_pruning() == "reasoning left out: 5"


def test_the_reasoning_in_flight_does_not_displace_notes():
    history = [Message("user", "Fix it"), *make_read_steps(4)]
    history[1] = replace(history[1], text="finding " * 500)
    history[-2] = replace(history[-2], reasoning="hm " * 4300)
    assert history[1].text.strip() in join_texts(prune_with_reasoning(history)[0])
