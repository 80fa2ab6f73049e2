"""Counts each message once, and corrects the counts from what the server reports."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from koda.messages import Message
from koda.text import compile_lazily

MESSAGE_FRAME_TOKENS = 5  # role and end markers around one message
# About one token each in the smallest vocabularies, which split numbers into digits and random letters into pairs.
_TOKEN_PATTERN = compile_lazily(
    r"[ _.]?(?<![A-Za-z0-9+/])[A-Za-z][a-z]{1,7}(?![A-Z0-9])|[a-z]{2,4}(?=[a-z]*\b)|[A-Z][a-z]{3,5}"
    r"| ?[A-Z]{2}(?=[A-Z]*\b)|[A-Z]{2}(?=[A-Z])|([-=#*_. ])\1{1,7}|\n{1,2} {0,16}|[\"')\]][:,)]"
    r"| ?[!-/:-@\[-`{-~]|[\x00-\x7f]"
)


def estimate_tokens(text: str) -> int:
    """Estimate the tokens of `text` without a tokenizer. It errs high, also on logs, hex and CJK."""
    other_bytes = len(text.encode()) - len(text.encode("ascii", "ignore"))
    return math.ceil(_TOKEN_PATTERN.subn("", text)[1] * 1.08 + other_bytes * 0.8)


class TokenCounter:
    def __init__(self, exact: Callable[[str], int | None], get_text: Callable[[Message], str]) -> None:
        self._exact = exact
        self._get_text = get_text
        self.is_exact = exact("koda") is not None
        self.count_unscaled = lru_cache(maxsize=256)(self._compute_unscaled_count)
        self.fixed_tokens = 0  # the system prompt, the tools and the template
        self._scale = 1.0  # for text that the server has not seen; never under 1, as the next text may be denser
        self._fixed_is_known = False
        self._counted: dict[Message, int] = {}
        self._reported: dict[Message, int] = {}
        self.substitutes: dict[Message, Message] = {}  # a stored message, and the shorter one that is sent instead

    def _compute_unscaled_count(self, text: str) -> int:
        exact_count = self._exact(text) if self.is_exact and text else None
        return estimate_tokens(text) if exact_count is None else exact_count

    def copy_with_fixed_tokens(self, tokens: int) -> "TokenCounter":
        """Return a counter for another prompt of `tokens` fixed tokens. The cached message counts are shared."""
        other = copy.copy(self)
        other.fixed_tokens = tokens
        other._fixed_is_known = False
        return other

    def count_text(self, text: str) -> int:
        return math.ceil(self.count_unscaled(text) * self._scale)

    def count_message(self, message: Message) -> int:
        if message.reasoning:
            message = self.substitutes.get(message, message)
        if (reported := self._reported.get(message)) is not None:
            return reported
        if (counted := self._counted.get(message)) is None:
            counted = (
                self.count_unscaled(self._get_text(message))
                + MESSAGE_FRAME_TOKENS
                + sum(image.tokens for image in message.images)
            )
            self._counted[message] = counted
        return math.ceil(counted * self._scale)

    def count_prompt(self, messages: Sequence[Message]) -> int:
        return self.fixed_tokens + sum(map(self.count_message, messages))

    def estimate_min_tokens(self, messages: Sequence[Message]) -> int:
        """Return a lower bound for `messages`. A server that reports fewer tokens has dropped some."""
        known = sum(self._reported.get(message, 0) for message in messages)
        if self._fixed_is_known:
            known += self.fixed_tokens
        images = sum(image.tokens for message in messages if message not in self._reported for image in message.images)
        new_text = (self.count_prompt(messages) - known) / self._scale - images  # an image may cost next to nothing
        return int(known * 0.85 + new_text * (0.6 if self.is_exact else 0.15))

    def correct_counts(self, messages: Sequence[Message], reported: int) -> None:
        """Adjust to the `reported` total, attributing the error to messages that the server had not counted."""
        new = [message for message in messages if message not in self._reported]
        estimated = sum(map(self.count_message, new))
        error = reported - self.count_prompt(messages)
        if with_images := [message for message in new if message.images]:  # their cost is the least certain estimate
            self._reported |= {message: self.count_message(message) for message in new}
            for message in with_images:
                self._reported[message] = max(self._reported[message] + error // len(with_images), 1)
            return
        if self._fixed_is_known:
            share = max(error, -estimated // 2) if self.is_exact else max(error, len(new) - estimated)
        elif self.is_exact:  # a template's own text is not long; beyond that, the vocabulary is off
            share = error - max(min(error, self.fixed_tokens), -self.fixed_tokens // 2)
        else:
            share = error * estimated // (estimated + self.fixed_tokens or 1)
        factor = (estimated + share) / estimated if estimated else 1
        self._reported |= {message: max(round(self.count_message(message) * factor), 1) for message in new}
        self.fixed_tokens = max(reported - sum(map(self.count_message, messages)), 0)
        self._fixed_is_known = True
        if estimated > 200 and factor > 1.03:
            self._scale = min(self._scale * factor, 8)
        elif estimated > 200 and factor < 0.97:
            self._scale = max(self._scale * (1 + factor) / 2, 1)
