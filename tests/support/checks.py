"""Assertions and helpers that many tests share."""

import time
from itertools import pairwise

from koda.events import Notice


def assert_paired(messages):
    """Each call has exactly one result, straight after it."""
    pending_ids = []
    for message in messages:
        if message["role"] == "tool":
            assert pending_ids.pop(0) == message["tool_call_id"]
        else:
            assert not pending_ids
            pending_ids = [call["id"] for call in message.get("tool_calls", ())]
    assert not pending_ids


def assert_template_order(messages):
    roles = [message["role"] for message in messages]
    assert roles[:2] == ["system", "user"]
    assert "system" not in roles[1:]
    assert roles[-1] != "assistant"
    for pair in pairwise(roles):
        assert pair not in (("user", "user"), ("assistant", "assistant"), ("tool", "user"))
    assert_paired(messages)


def assert_only_appends(requests):
    for before, after in pairwise(requests):
        assert after["messages"][: len(before["messages"])] == before["messages"]
        assert after.get("tools") == before.get("tools")


def join_notices(events):
    return " | ".join(event.text for event in events if isinstance(event, Notice))


def poll_until(condition, seconds=20):
    """Return the first truthy value of `condition`, or its last value after `seconds`.

    The timeout only guards against a hang.
    """
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value


def generate_source(lines, name="x"):
    return "".join(f"{name}_{number} = compute({number}, 'value')\n" for number in range(lines))
