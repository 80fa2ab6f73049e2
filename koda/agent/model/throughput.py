"""How fast the server reads and writes, and whether its cache is working."""

from itertools import takewhile
from operator import eq

from koda.backends.token_counting import TokenCounter
from koda.backends.wire import Request, Usage
from koda.config import Effort

MIN_MEASURABLE_TOKENS = 200  # tokens; fewer are mostly overhead
MISSES_BEFORE_NOTICE = 3
THINKING_SECONDS = 60  # for one step
MIN_THINKING = 1024  # tokens; closed with a sentence there, a 9B model loses little
CACHE_ADVICE = (
    "The server reads the whole prompt again although koda only appended. Likely causes: a hybrid or sliding-window "
    "model, a chat template that rewrites earlier turns, another program using the same slot, or prefix caching "
    "that is turned off. `koda doctor` tests it."
)


class ThroughputTracker:
    def __init__(self) -> None:
        self.rate = 0.0  # prompt tokens a second
        self.writing_rate = 0.0
        self.may_be_warm = False  # the server may hold a prompt that this run did not send
        self.last: Request | None = None  # what the server has read most lately
        self._last_tokens = 0
        self._misses = 0
        self._is_partly_read = False
        self._has_warned = False

    def _has_same_prefix(self, request: Request) -> bool:
        return bool(self.last and (self.last.system, self.last.tools) == (request.system, request.tools))

    def is_extension(self, request: Request) -> bool:
        before = list(self.last.messages) if self.last else []
        return self._has_same_prefix(request) and list(request.messages[: len(before)]) == before

    def estimate_cached_tokens(self, request: Request, counter: TokenCounter) -> int:
        """After pruning or a new attempt, the server keeps the messages up to the first that `request` changes."""
        if self.is_extension(request):
            return self._last_tokens
        if not (self.last and self._has_same_prefix(request)):
            return 0
        shared = sum(takewhile(bool, map(eq, self.last.messages, request.messages)))
        return counter.count_prompt(request.messages[:shared])

    def begin_prefill(self) -> None:
        self._is_partly_read = True

    def record_cached_request(self, request: Request, tokens: int) -> None:
        self.last = request
        self._last_tokens = tokens
        self._is_partly_read = False

    def record_usage(self, request: Request, tokens: int, counter: TokenCounter, usage: Usage) -> tuple[int, str]:
        """Return the cached tokens, estimated if `usage` lacks them, and a notice if one is due."""
        cached = self.estimate_cached_tokens(request, counter)
        seconds = usage.prefill_seconds
        appended = self.is_extension(request) and cached > max(tokens * 0.6, 3 * MIN_MEASURABLE_TOKENS)
        if usage.cached is not None:
            cached = usage.cached
        elif appended and seconds and self.rate and seconds * self.rate > tokens * 0.8 and seconds > 1:
            cached = 0
        may_hold_more = self._is_partly_read or (self.may_be_warm and self.last is None)
        if seconds and (usage.cached is not None or not may_hold_more) and tokens - cached >= MIN_MEASURABLE_TOKENS:
            self.rate = (tokens - cached) / seconds
        if usage.writing_seconds and usage.generated and usage.generated >= MIN_MEASURABLE_TOKENS // 4:
            self.writing_rate = usage.generated / usage.writing_seconds
        if appended:
            self._misses = self._misses + 1 if cached < tokens * 0.2 else 0
        self.record_cached_request(request, tokens)
        should_warn = self._misses == MISSES_BEFORE_NOTICE and not self._has_warned
        self._has_warned |= should_warn
        return min(cached, tokens), CACHE_ADVICE if should_warn else ""

    def compute_reasoning_budget(self, effort: Effort, window: int, free: int) -> int:
        """Return the reasoning tokens for one step. A third of `free` is always left for the reply itself."""
        if effort == "none":
            return 0
        max_tokens = free * 2 // 3
        if effort == "high":
            return max_tokens
        in_time = max(round(self.writing_rate * THINKING_SECONDS), MIN_THINKING) if self.writing_rate else window
        usual = min(window // 4, in_time)
        return min(usual // 2 if effort == "low" else usual, max_tokens)
