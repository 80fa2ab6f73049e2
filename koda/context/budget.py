"""Token budgets derived from the context window."""

from collections.abc import Callable
from typing import NamedTuple

from koda.errors import UsageError
from koda.messages import Message

TokenCountFunction = Callable[[str], int]
MessageCostFunction = Callable[[Message], int]
MIN_CONVERSATION_TOKENS = 320  # a request, a call and a few lines of result
PREVIEW_TOKENS = 400
CALL_OVERHEAD_TOKENS = 100  # the tokens around a result: its call, and the frames of both
GAP_NOTE_TOKENS = 72  # the frames and markers of the notes that replace dropped steps
MAX_NOTES_TOKENS = 8000
# about 400 lines: most source files in one call, since a call costs as much as 500 tokens of text
MAX_OUTPUT_TOKENS = 4000


class Budget(NamedTuple):
    window: int
    compaction_threshold: int  # no request is larger
    keep_recent: int
    reserve_sets_threshold: bool
    fixed_tokens: int = 0  # the system prompt, the tools and the template
    unprunable_tokens: int = 0  # what the last pruning could not free

    @property
    def conversation_tokens(self) -> int:
        """The tokens available to the conversation."""
        return self.compaction_threshold - self.fixed_tokens

    @property
    def pruning_target(self) -> int:
        """The conversation's size after pruning. It is small because the server prefills all of it again."""
        return max(
            min(self.window // 3 - self.fixed_tokens, self.conversation_tokens // 2), self.conversation_tokens // 4
        )

    @property
    def output_tokens(self) -> int:
        """The limit for all tool results of one step. Two such outputs fit, so that two files can be compared."""
        available_tokens = (
            self.conversation_tokens - self.unprunable_tokens - self.activity_log_tokens - CALL_OVERHEAD_TOKENS
        )
        return max(self.min_output_tokens, min(self._max_output_tokens, available_tokens))

    @property
    def _max_output_tokens(self) -> int:
        return max(self.min_output_tokens, min(self.conversation_tokens * 2 // 5, MAX_OUTPUT_TOKENS))

    @property
    def min_output_tokens(self) -> int:
        return self.conversation_tokens // 5

    @property
    def preview_tokens(self) -> int:
        """The limit for the preview of a very large file."""
        return min(self.min_output_tokens, PREVIEW_TOKENS)

    @property
    def request_tokens(self) -> int:
        """The limit for one user message. It leaves space for the minimum tool output."""
        return self.conversation_tokens * 3 // 5

    @property
    def retained_tokens(self) -> int:
        """The limit for retained user messages and model notes: everything but a full output and the activity log."""
        return self.conversation_tokens - self._max_output_tokens - self.activity_log_tokens - CALL_OVERHEAD_TOKENS

    @property
    def notes_tokens(self) -> int:
        """The share of `retained_tokens` for the model's notes."""
        return min(self.conversation_tokens // 3, MAX_NOTES_TOKENS)

    @property
    def todo_list_tokens(self) -> int:
        return min(self.conversation_tokens // 8, 1000)

    @property
    def summary_tokens(self) -> int:
        return min(self.window // 12, self.conversation_tokens // 6, 3000)

    @property
    def activity_log_tokens(self) -> int:
        return min(self.conversation_tokens // 12, 1000)

    def reserve_fixed_tokens(self, fixed_tokens: int) -> "Budget":
        if self.compaction_threshold - fixed_tokens < MIN_CONVERSATION_TOKENS:
            raise UsageError(
                f"A window of {self.window:,} tokens is too small: a request may have "
                f"{max(self.compaction_threshold, 0):,}, and the system prompt and tools take {fixed_tokens:,}. "
                "Raise it (:context 8k, --context 8k), or shorten system_prompt or the reserve."
            )
        return self._replace(fixed_tokens=fixed_tokens)


def make_budget(window: int, reserve: int = 0, keep_recent: int = 0, compact_at: float = 0.85) -> Budget:
    """A `reserve` or `keep_recent` of 0 is automatic. With `compact_at` 0, the reserve alone sets the threshold."""
    by_reserve = window - (reserve or min(max(window // 5, 1024), 16384, window // 3))
    by_share = int(window * compact_at) if compact_at else window
    keep_recent = keep_recent or min(max(window * 2 // 5, 1024), 24576)
    return Budget(window, min(by_reserve, by_share), keep_recent, by_reserve < by_share)
