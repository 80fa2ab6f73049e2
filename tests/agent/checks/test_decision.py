import pytest

from koda.agent.checks.comparison import Cause
from koda.agent.checks.decision import Action, CheckState, decide_next_action
from koda.agent.coaching.profile import COACHED_PROFILE, UNCOACHED_PROFILE

NEW_FAILURE = {"profile": UNCOACHED_PROFILE, "status": "failed", "cause": Cause.NEW, "outcome": "answered"}
COACHED_EDIT = {"profile": COACHED_PROFILE, "outcome": None}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "passed", "cause": Cause.NONE}, Action.ACCEPT),
        ({"cause": Cause.NONE}, Action.ACCEPT),  # the user's check command failed before the turn too
        ({}, Action.SEND_FEEDBACK),
        ({"feedback_count": 1, "is_reported": True}, Action.ACCEPT),
        ({"feedback_count": 1, "is_reported": True, "cause": Cause.NAMED}, Action.START_ATTEMPT),
        ({"feedback_count": 2}, Action.START_ATTEMPT),
        ({"feedback_count": 2, "can_start_attempt": False}, Action.ACCEPT),
        ({"feedback_count": 2, "cause": Cause.UNKNOWN}, Action.ACCEPT),
        ({"status": "none", "cause": Cause.UNKNOWN}, Action.SEND_FEEDBACK),
        ({"cause": Cause.NAMED, "has_changes": False, "is_reported": True}, Action.ACCEPT),
        ({"is_later_attempt": True}, Action.SEND_FEEDBACK),
        ({"is_later_attempt": True, "feedback_count": 1}, Action.START_ATTEMPT),
        ({"is_later_attempt": True, "outcome": "refused"}, Action.RESTORE_BEST_ATTEMPT),
        ({"is_later_attempt": True, "status": "none", "cause": Cause.NONE}, Action.RESTORE_BEST_ATTEMPT),
        ({"is_later_attempt": True, "status": "none", "cause": Cause.NONE, "has_changes": False}, Action.START_ATTEMPT),
        (COACHED_EDIT, Action.SEND_FEEDBACK),
        (COACHED_EDIT | {"cause": Cause.NAMED}, Action.START_ATTEMPT),
        (COACHED_EDIT | {"cause": Cause.NAMED, "has_changes": False}, Action.START_ATTEMPT),
        (COACHED_EDIT | {"cause": Cause.NAMED, "may_be_incomplete": True}, Action.SEND_FEEDBACK),
        (COACHED_EDIT | {"may_be_incomplete": True, "feedback_count": 8}, Action.START_ATTEMPT),
    ],
)
def test_decides_the_next_action(fields, expected):
    assert decide_next_action(CheckState(**NEW_FAILURE | fields)) is expected
