"""Describes a tool call while the model is still writing it."""

import re

from koda.text import compile_lazily, format_count

TAIL_CHARACTERS = 600
# A value after its key, in JSON, in Gemma's form or between tags.
_VALUE_START = r"""(?:"?\s*:\s*(?:"|<\|"\|>)|(?:"[^<>]*)?>\s*(?=\S)|</arg_key>\s*<arg_value>)"""
_KEY_START = r"""(?:[{,]\s*"?|<parameter=|<arg_key>|parameter name=")"""
_PATH = compile_lazily(rf'{_KEY_START}(?:path|file_?[pP]ath|file){_VALUE_START}([^"<\n]{{1,300}})["<\n]')
_CONTENT = compile_lazily(rf"{_KEY_START}(?:contents?|file_text|new|new_str(?:ing)?){_VALUE_START}")
_COMMAND = compile_lazily(rf'{_KEY_START}(?:command|cmd|pattern){_VALUE_START}((?:\\.|[^"\\])*)')
_ESCAPE = compile_lazily(r"\\.|\n")


class CallPreview:
    """Reads partial text in any call format, so it is only good for display. The cost is linear in the text."""

    def __init__(self) -> None:
        self._tail = ""  # the text that may still hold the start of a key
        self._path = ""
        self._line_count = 0  # 0 until the content begins
        self._is_json = False
        self._pending_backslash = ""

    def feed_text(self, text: str) -> None:
        self._count_lines(text)
        self._tail += text
        while match := self._find_next_key():
            self._tail = self._tail[match.end() :]
            if match.groups():
                self._line_count = 0 if self._path else self._line_count  # a second path begins the next call
                self._path = match[1]
            elif not self._line_count:
                self._line_count, self._is_json, self._pending_backslash = 1, match[0].endswith('"'), ""
                self._count_lines(self._tail)
        self._tail = self._tail[-TAIL_CHARACTERS:]

    def _find_next_key(self) -> re.Match[str] | None:
        matches = [match for pattern in (_PATH, _CONTENT) if (match := pattern.search(self._tail))]
        if self._line_count and not self._is_json:  # unescaped content may itself hold JSON
            matches = [match for match in matches if "<" in match[0]]
        return min(matches, key=re.Match.start, default=None)

    def _count_lines(self, text: str) -> None:
        if not self._line_count:
            return
        text = self._pending_backslash + text
        self._line_count += _ESCAPE.findall(text).count("\\n") if self._is_json else text.count("\n")
        self._pending_backslash = "\\" * ((len(text) - len(text.rstrip("\\"))) % 2)

    def format_activity(self) -> str:
        if self._line_count:
            return f"Writing {self._path or 'a file'} · {format_count(self._line_count, 'line')}"
        command = _COMMAND.search(self._tail)
        subject = " ".join(command[1].replace('\\"', '"').split()) if command else self._path
        return f"Writing a call · {subject}" if subject else "Writing a call"
