"""The hooks through which another policy takes part in feedback and attempts."""

from typing import Protocol

from koda.agent.checks.runs import CheckRun
from koda.agent.policy import TurnState
from koda.events import Events


class CheckObserver(Protocol):
    """Registered in `Checker.observers`. An observer overrides only the hooks that it needs."""

    def explain_failure(self, turn: TurnState, run: CheckRun) -> Events[str]:
        """Return text to append to the feedback on `run`."""
        yield from ()
        return ""

    def begin_attempt(self, turn: TurnState, number: int, run: CheckRun | None, is_goal: bool) -> Events[None]:
        """Called after the rollback that starts attempt `number`.

        `run` is the failure of the discarded attempt, or None if it changed nothing. `is_goal` is true if the request
        names the failure.
        """
        yield from ()
