"""What follows a check, as a pure function."""

from dataclasses import dataclass
from enum import Enum, auto

from koda.agent.checks.comparison import Cause
from koda.agent.coaching.profile import CoachingProfile
from koda.events import Checks, Outcome

MAX_FEEDBACK_ROUNDS = 8  # for a change that spans files


class Action(Enum):
    ACCEPT = auto()  # the turn goes on, or ends, with the files as they are
    SEND_FEEDBACK = auto()
    START_ATTEMPT = auto()
    RESTORE_BEST_ATTEMPT = auto()


@dataclass(frozen=True, kw_only=True)
class CheckState:
    profile: CoachingProfile
    status: Checks
    cause: Cause
    outcome: Outcome | None  # of the reply that would end the turn; None while the model is still working
    has_changes: bool = True
    is_reported: bool = False  # the model has had feedback on these files
    feedback_count: int = 0  # in this attempt
    may_be_incomplete: bool = False  # the change may span files that the model has not edited yet
    is_later_attempt: bool = False
    can_start_attempt: bool = True


def decide_next_action(state: CheckState) -> Action:
    if state.status == "passed":
        return Action.ACCEPT
    if _needs_feedback(state):
        return Action.SEND_FEEDBACK
    if state.can_start_attempt and state.outcome != "refused" and _needs_attempt(state):
        return Action.START_ATTEMPT
    return Action.RESTORE_BEST_ATTEMPT if state.is_later_attempt else Action.ACCEPT


def _needs_feedback(state: CheckState) -> bool:
    if not state.cause or state.is_reported or state.outcome not in (None, "answered"):
        return False
    if state.outcome is None and not state.has_changes:
        return False  # the model saw this failure before its edit, which changed nothing
    if state.outcome is None and state.may_be_incomplete:
        return state.feedback_count < MAX_FEEDBACK_ROUNDS
    profile = state.profile
    if state.is_later_attempt:
        return state.has_changes and state.feedback_count < profile.retry_feedback_rounds
    is_goal = state.cause is Cause.NAMED
    return state.feedback_count < (profile.goal_feedback_rounds if is_goal else profile.feedback_rounds)


def _needs_attempt(state: CheckState) -> bool:
    if state.is_later_attempt:
        return bool(state.cause) or not state.has_changes
    if state.cause is Cause.NAMED:
        return state.has_changes or state.outcome is None
    # If the model keeps a change after feedback, sampling for a pass would favor attempts that omit the request.
    defends_change = state.outcome is not None and state.is_reported
    return state.cause is Cause.NEW and not defends_change
