"""Notices a model that does the same thing again and again."""

from collections import Counter

from koda.agent.policy import Policy, ResultAnnotation, TurnState
from koda.context.plan import PruningPlan
from koda.events import Finished
from koda.messages import ResultMetadata, ToolCall
from koda.text import compile_lazily, format_marker
from koda.tools.base import Result

WARN_COUNT, STOP_COUNT = 3, 5
STOP_COUNT_ACROSS_PRUNING = 12  # reading again after pruning is not a loop, unless nothing else ever happens
_VOLATILE_TEXT = compile_lazily(r"\d+\.\d+ ?(m?s|sec)|\d+ ?ms|out:\d+|0x[0-9a-f]+|\d\d:\d\d:\d\d")


class RepeatGuard(Policy):
    def __init__(self) -> None:
        self._since_pruning: Counter[int] = Counter()
        self._since_progress: Counter[int] = Counter()
        self._done: set[int] = set()
        self._plan = PruningPlan()

    def handle_result(self, turn: TurnState, call: ToolCall, result: Result) -> ResultAnnotation:
        if result.metadata.status == "job_running":  # waiting for a job is no loop
            return ResultAnnotation()
        if (plan := turn.session.conversation.plan) != self._plan:
            self._plan = plan
            self._since_pruning.clear()
        repeats = self._count_repeats(call, result.text, result.metadata)
        if repeats >= STOP_COUNT:
            reason = f"Stopped: the model kept repeating the same {call.name} call."
            return ResultAnnotation(end=Finished("stopped", reason=reason))
        if repeats >= WARN_COUNT:
            return ResultAnnotation(
                format_marker("you have repeated this call with the same result; do something else, or answer")
            )
        return ResultAnnotation()

    def _count_repeats(self, call: ToolCall, result: str, metadata: ResultMetadata) -> int:
        """Return how often `call` has had this `result` since the last progress."""
        key = hash((call.name, call.arguments, _VOLATILE_TEXT.sub("", result)))
        if metadata.ok and metadata.kind in ("change", "command") and key not in self._done:
            self._done.add(key)
            self._since_pruning.clear()
            self._since_progress.clear()
        self._since_pruning[key] += 1
        self._since_progress[key] += 1
        if metadata.kind == "read" or not metadata.ok:
            late = self._since_progress[key] - (STOP_COUNT_ACROSS_PRUNING - STOP_COUNT)
            return max(self._since_pruning[key], late)
        return self._since_progress[key]
