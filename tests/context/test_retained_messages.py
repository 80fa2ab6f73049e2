"""User messages and the model's notes survive any pruning."""

import random
from dataclasses import replace

import pytest

from koda.context.plan import PruningPlan
from koda.context.pruning import prune_history
from koda.messages import CommandResult, Image, Message, ResultMetadata, make_note
from tests.context.test_pruning import (
    build_budget,
    count_message_tokens,
    count_tokens,
    force_pruning,
    make_read_step,
    make_step,
)
from tests.support.checks import generate_source

MARKERS = 30  # tokens around one message of the user's, at most


def join_texts(view):
    return "\n".join(message.text for message in view)


def replace_first_text(text, messages):
    return [replace(messages[0], text=text), *messages[1:]]


def make_refused_step(number, reason):
    return make_step(
        number, ResultMetadata("other", "api.py", False, declined=True, reason=reason), f"The user said no: {reason}"
    )


def make_read_steps(first, last, lines=100):
    return [message for number in range(first, last) for message in make_read_step(number, f"{number}.py", lines)]


def assert_in_order(texts, prompt):
    offset = 0
    for text in texts:
        assert text in prompt[offset:]
        offset = prompt.index(text, offset) + len(text)


def generate_step(rng, number, budget):
    """Return a random step's messages, its user text and its model text."""
    text = f"<{number}:{' word' * rng.randrange(budget.window // 512)}>"
    read_step = make_step(
        number,
        ResultMetadata("read", f"{number}.py", first=1, last=9),
        generate_source(rng.randrange(budget.output_tokens // 11)),
    )
    return rng.choice(
        [
            ([Message("user", text)], text, ""),
            (make_refused_step(number, text), text, ""),
            ([Message("assistant", text), make_note("the check failed", generate_source(9))], "", text),
            *[(replace_first_text(text, read_step), "", text)] * 3,
            *[(read_step, "", "")] * 4,
        ]
    )


@pytest.mark.parametrize("window", [4096, 8192, 16384, 32768])
@pytest.mark.parametrize("seed", range(12))
def test_each_message_and_finding_is_in_every_request_in_order_within_their_shares(seed, window):
    rng = random.Random(seed)
    budget = build_budget(window)
    history = [Message("user", "The opening")]
    plan = PruningPlan()
    texts = []
    users = []
    models = []
    prunings_within_budget = 0
    for number in range(150):
        messages, user, model = generate_step(rng, number, budget)
        history += messages
        users += filter(None, [user])
        models += filter(None, [model])
        texts += filter(None, [user, model])
        before = plan
        view, plan = prune_history(history, budget, plan, count_message_tokens, count_tokens)
        assert sum(map(count_message_tokens, view)) <= budget.conversation_tokens
        users_size = count_message_tokens(history[0]) + sum(count_tokens(user) + MARKERS for user in users)
        models_size = sum(count_tokens(model) + 6 for model in models)
        if models_size <= budget.notes_tokens and users_size + models_size <= budget.retained_tokens:
            assert_in_order(texts, join_texts(view))
            prunings_within_budget += plan != before
        elif users_size <= budget.retained_tokens:
            assert_in_order(users, join_texts(view))
    assert prunings_within_budget > 3


def test_a_correction_stays_after_what_it_corrects():
    texts = ["Look at the project.", "Delete the f modules", "No, wait. Only read them.", "Go on"]
    history = [
        message
        for offset, text in enumerate(texts)
        for message in (Message("user", text), *make_read_steps(offset * 9, offset * 9 + 3))
    ]
    assert_in_order(texts, join_texts(force_pruning(history, 4096)[0]))


def test_old_replies_and_output_go_before_a_long_rule_does():
    rule = "Take care. " * 280 + "Never modify billing.py"
    history = [Message("user", "Go"), Message("assistant", "Well. " * 300), Message("user", rule)]
    history += [Message("assistant", "Sure?"), Message("user", "yes, go ahead"), *make_read_steps(0, 3)]
    prompt = join_texts(force_pruning(history, 4096)[0])
    assert rule in prompt
    assert "Well." not in prompt


def test_notes_over_budget_drop_the_oldest_and_name_the_transcript():
    history = [Message("user", "Go")]
    for number in range(60):
        history += replace_first_text(f"Finding {number}: {'very ' * 12}bad.", make_read_step(number, f"{number}.py"))
    prompt = join_texts(force_pruning(history, 4096)[0])
    assert "Finding 0:" not in prompt
    assert_in_order(["read_file out:0", "Finding 50:", "Finding 59:"], prompt)


def test_pruning_only_appends_to_the_notes():
    history = [Message("user", "Go")]
    for number in range(12):
        history += replace_first_text(f"Finding {number}.", make_read_step(number, "a.py", first=number * 100 + 1))
    earlier, _ = force_pruning(history[:-6], 4096)
    later, _ = force_pruning(history, 4096)
    assert later[1].text.startswith(earlier[1].text)
    assert "Finding 5." in earlier[1].text


def test_images_go_first_but_not_one_that_the_model_has_yet_to_see():
    image = Image("image/png", "", 2500)

    def count_with_images(message):
        return count_message_tokens(message) + sum(image.tokens for image in message.images)

    shown = replace(make_note("the image a.png"), images=(image,))
    history = [
        Message("user", "Go"),
        *make_read_steps(0, 2, lines=9),
        shown,
        shown,
        *make_read_steps(2, 3, lines=9),
        shown,
    ]
    view, _ = prune_history(history, build_budget(8192), PruningPlan(), count_with_images, count_tokens)
    assert [len(message.images) for message in view if message.kind == "note"] == [0, 0, 1]
    assert view[:5] == history[:5]


@pytest.mark.parametrize("window", [4096, 8192, 32768])
def test_two_full_outputs_survive_pruning_together(window):
    budget = build_budget(window)
    pages = [
        make_step(name, ResultMetadata("read", name, first=1, last=9), name * budget.output_tokens * 3)
        for name in "aaabc"
    ]
    history = [Message("user", "Read a"), *pages[0], *pages[1], *pages[2], Message("assistant", "Done.")]
    history += [Message("user", "Compare b and c"), *pages[3], *pages[4]]
    view, plan = prune_history(history, budget, PruningPlan(), count_message_tokens, count_tokens)
    assert plan.describe_pruning()
    assert view[-4:] == history[-4:]


def test_activity_log_reflects_the_current_state():
    history = [
        Message("user", "Go"),
        *make_step(0, ResultMetadata("command", "make", command_result=CommandResult("exited", 0)), ""),
    ]
    history += make_step(
        1, ResultMetadata("command", "make test", False, command_result=CommandResult("exited", 2)), ""
    )
    history += [
        item for name in ("api.py", "b.py") for item in make_step(name, ResultMetadata("change", name), "Changed.")
    ]
    history += [
        make_note("the user took back api.py", metadata=ResultMetadata("undo", "", files=("api.py",))),
        *make_read_steps(2, 8),
    ]
    history += make_step(9, ResultMetadata("command", "make test", command_result=CommandResult("exited", 0)), "")
    prompt = join_texts(force_pruning(history, 4096)[0])
    assert "Changed: b.py\nRan: make (exit 0, before the last change)\n" in prompt
