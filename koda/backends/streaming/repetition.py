"""Detects a reply that ends in endlessly repeated text."""

import re

from koda.text import compile_lazily

CHECK_INTERVAL = 200  # characters
# Characters that may repeat. Prose rarely repeats, code sometimes does, and data may contain long runs.
PROSE_LIMIT, CODE_LIMIT, DATA_LIMIT = 800, 8000, 32000
_SPANS = (PROSE_LIMIT, 4000, CODE_LIMIT, DATA_LIMIT)
_REPEATED_TOKEN = compile_lazily(r"(.{1,40}?)\1{19}", re.DOTALL)
_TWO_WORDS = compile_lazily(r"[^\W\d]{2} [^\W\d]")


class RepetitionDetector:
    def __init__(self, request: str) -> None:
        self.size = 0
        self.period = 0  # of the repetition at the end of the text; 0 if there is none
        self._request_words = set(re.findall(r"\w+", request.casefold()))
        self._tail = ""

    def add_text(self, text: str, in_call: bool, in_code: bool) -> None:
        checks_before = self.size // CHECK_INTERVAL
        self.size += len(text)
        self._tail = (self._tail + text)[-DATA_LIMIT:]
        if self.size // CHECK_INTERVAL == checks_before:
            return
        self.period = 0
        for span in _SPANS:
            end = self._tail[-span:]
            period = end.find(end[: span // 2], 1)
            repeats = len(end) == span and 0 < period <= span // 5 and end[period:] == end[:-period]
            if repeats and span >= self._get_repetition_limit(end[-2 * period :], in_call, in_code):
                self.period = period

    def _get_repetition_limit(self, two_periods: str, in_call: bool, in_code: bool) -> int:
        is_data = not _TWO_WORDS.search(two_periods) and re.search(r"[\d,|\t\n<\[]", two_periods)
        if in_call or is_data:
            return DATA_LIMIT
        words = set(re.findall(r"\w+", two_periods.casefold())[1:-1])  # the first and last word may be truncated
        was_asked_for = bool(words) and words <= self._request_words
        return CODE_LIMIT if in_code or was_asked_for else PROSE_LIMIT

    def detect_repeated_token(self) -> bool:
        """Set `period` if the text ends in one token many times over, at which Ollama ends a reply."""
        if repeated := _REPEATED_TOKEN.match(self._tail[:-801:-1]):
            self.period = len(repeated[1])
        return bool(repeated)

    def remove_repetition(self, text: str) -> str:
        unit = text[-self.period :]
        end = len(text)
        while unit and text.endswith(unit, 0, end - len(unit)):
            end -= len(unit)
        return text[:end]
