"""Separates a reply's text into reasoning, prose and calls as it arrives. Chunk boundaries change nothing."""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from koda.backends.streaming.json_parsing import unescape_json_string
from koda.backends.streaming.text_calls import OPENERS, parse_json_calls, read_calls
from koda.events import CallDelta, Delta, ReasoningDelta, TextDelta
from koda.messages import ToolCall
from koda.text import compile_lazily

_THINKING = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_REASONING_CLOSERS = ("</think>", "[/THINK]")  # the template may have written their opening tag
_MESSAGE_START = "<|start|>assistant"
_IGNORED_TAGS = (
    _MESSAGE_START,
    "<|channel|>final<|message|>",
    "<|channel|>commentary<|message|>",
    "<|end|>",
    "<|return|>",
)
_TAGS = (*_THINKING, *_REASONING_CLOSERS, *_IGNORED_TAGS, *OPENERS)
_PREFIXES = {tag[:size] for tag in (*_TAGS, *_THINKING.values()) for size in range(1, len(tag))}
_MAX_PREFIX_LENGTH = max(map(len, _PREFIXES))
_LAST_WORD = compile_lazily(r"(?<!\w)\w+(\[\w*)?\Z")
# an indented block, a list, a table, a numbered line
_BLOCK_PREFIX = compile_lazily(r" {4}|\t| *(?:[-*+•|]|\d+[.):|]?)\s")
# The text before a call on its line. A quotation follows a space or a bracket within its sentence.
_SENTENCE_END = compile_lazily(r"(?:\A|(?<!\.[a-z])[.!?。！？…])\s*\Z")
_ADJACENT_TEXT = compile_lazily(r"[\w:：\U0001F300-\U0001FAFF]\Z")
_NOT_BLANK = compile_lazily(r"\S")
_UNTAGGED_START = compile_lazily(
    r"""(```\w*\s*)?(\[\s*)?(\{\s*["']?(name|type|function|arguments|parameters)\b|<tool_call>)"""
)
_UNDECIDED_START = compile_lazily(r"""(`{1,3}\w*\s*)?(\[\s*)?(\{\s*["']?\w{0,10}|<\w{0,9})?""")
_ANSWER_START = compile_lazily(r'\s*\{\s*"name"\s*:\s*"answer"\s*,\s*"arguments"\s*:\s*\{\s*"text"\s*:\s*"')
_WHOLE_CHARACTERS = compile_lazily(r'(?:[^"\\]|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])[0-9a-fA-F]{4})*+')


class ReplyExpectations(NamedTuple):
    """What is known of a reply before it begins."""

    is_tool: Callable[[str], bool] | None = None  # None where no call is expected
    tool_names: Sequence[str] = ()
    answers_in_json: bool = False
    calls_are_native: bool = False  # if so, a call in the text was either missed by the server or is a quotation
    sources: Sequence[str] = ()  # a call that occurs in one of these is a quotation


class ReplySplitter:
    """A call inside code, quotes, a list, a sentence or reasoning is an example, and stays text."""

    def __init__(self, expected: ReplyExpectations) -> None:
        self._expected = expected
        # Devstral's, with no tag before them
        self._untagged_openers = [f"{name}[ARGS]" for name in expected.tool_names]
        self._token = re.compile("|".join(map(re.escape, (*_TAGS, *self._untagged_openers))) + r"|`+|~~~+|\n")
        self.may_begin_in_reasoning = True  # as where the template has written the opening tag
        self.may_hold_reasoning = True
        self.calls: list[ToolCall] = []
        self._prose: list[str] = []
        self._reasoning: list[str] = []
        self._buffer = ""
        # text from a possible call onward, parsed when the reply is complete
        self._buffered_call_chunks: list[str] = []
        self._closer = ""  # of the reasoning that is open
        self._past_start = self._in_answer = False
        self._fence = self._span = self._line = ""

    @property
    def prose(self) -> str:
        return "".join(self._prose).rstrip()

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning).strip()

    @property
    def is_in_code(self) -> bool:
        return bool(self._fence)

    def feed_chunk(self, chunk: str) -> Iterator[Delta]:
        if self._buffered_call_chunks:
            self._buffered_call_chunks.append(chunk)
            yield CallDelta(chunk)
        else:
            self._buffer += chunk
            yield from self._scan_buffer(final=False)

    def flush_buffer(self, is_complete: bool = True) -> Iterator[Delta]:
        """`is_complete` means that the model itself ended the reply."""
        self._buffer += "".join(self._buffered_call_chunks)
        self._buffered_call_chunks = []
        yield from self._scan_buffer(final=True)
        if self._closer and is_complete and self._expected.is_tool:
            self._extract_final_calls()

    def _extract_final_calls(self) -> None:
        """Some models go from reasoning straight to their calls, without the closing tag."""
        inner = ReplySplitter(self._expected._replace(calls_are_native=True))
        inner.may_hold_reasoning = False
        inner._buffer = self.reasoning
        deque(inner.flush_buffer(), maxlen=0)
        if inner.calls:
            self.calls += inner.calls
            self._reasoning = [inner.prose]

    def _scan_buffer(self, final: bool) -> Iterator[Delta]:
        text = self._buffer
        offset = 0
        end = len(text) if final else self._find_safe_end(text)
        while offset < end and not self._buffered_call_chunks:
            if self._in_answer:
                match = _WHOLE_CHARACTERS.match(text, offset)
                if match and match[0]:
                    yield from self._emit_text(unescape_json_string(match[0]))
                    offset = match.end()
                break
            if self._closer:
                stop = text.find(self._closer, offset)
                if thought := text[offset : stop if stop >= 0 else end]:
                    self._reasoning.append(thought)
                    yield ReasoningDelta(thought)
                if stop < 0:
                    offset = end
                else:
                    offset = stop + len(self._closer)
                    self._closer = ""
            elif not self._past_start and text[offset].isspace():
                self._line = "" if text[offset] == "\n" else self._line[:8] + text[offset]
                offset += 1
            elif not self._past_start and (next_offset := self._parse_untagged_start(text, offset, final)) != offset:
                if next_offset is None:
                    break
                offset = next_offset
            elif (token := self._token.search(text, offset)) and token.start() == offset:
                if token[0] in _REASONING_CLOSERS and token.end() == len(text) and not final:
                    break  # what follows it decides
                offset = yield from self._consume_token(token, final)
            else:
                stop = min(token.start(), end) if token else end
                yield from self._emit_text(text[offset:stop])
                offset = stop
        self._buffer = "" if self._buffered_call_chunks else text[offset:]

    def _parse_untagged_start(self, text: str, offset: int, final: bool) -> int | None:
        """Untagged JSON is a call only as the whole reply. Return the next offset, or None to wait for text."""
        is_tool, in_json = self._expected.is_tool, self._expected.answers_in_json
        if in_json and (answer := _ANSWER_START.match(text, offset)):
            self._in_answer = True
            return answer.end()
        undecided = _UNDECIDED_START.fullmatch(text, offset) or (in_json and len(text) - offset < 120)
        if not final and undecided:
            return None
        if not is_tool or not (start := _UNTAGGED_START.match(text, offset)) or start[0] == "<tool_call>":
            return offset
        if self._expected.calls_are_native and (start[1] or _BLOCK_PREFIX.match(self._line)):
            return offset
        if not final:
            self._buffered_call_chunks = [text[offset:]]
            return None
        inner = re.sub(r"^```\w*|```$", "", text[offset:].rstrip()).strip()
        calls, end = read_calls(inner, 0) if inner.startswith("<") else (parse_json_calls(inner), len(inner))
        has_prose_after = any(call.problem for call in calls) and re.search(r"[}\]]\s*(```\s*\S|\n[A-Z]| [a-z])", inner)
        if not calls or end < len(inner) or has_prose_after or not all(is_tool(call.name) for call in calls):
            return offset
        if self._is_copied(inner):
            return offset
        self.calls += calls
        return len(text)

    def _consume_token(self, token: re.Match[str], final: bool) -> Generator[Delta, None, int]:
        tag = token[0]
        text = token.string
        quoted = self._fence or self._span or self._line.endswith(('"', "'", "“")) or self._line.startswith(">")
        if tag in _IGNORED_TAGS and not quoted:
            self._line = "" if tag == _MESSAGE_START else self._line
            return token.end()
        if tag in _THINKING:
            self.may_begin_in_reasoning = False  # whatever closing tag comes now belongs to this one
            if self.may_hold_reasoning and not self._past_start:
                self._closer = _THINKING[tag]
                return token.end()
        if tag in _REASONING_CLOSERS and not quoted and self._ends_reasoning(text[token.end() : token.end() + 1]):
            self._reasoning = self._prose
            self._prose = []
            self.calls = []
            self.may_begin_in_reasoning = self._past_start = False
            self._line = ""
            return token.end()
        if (tag in OPENERS or tag in self._untagged_openers) and self._expected.is_tool and not quoted:
            if not final:
                self._buffered_call_chunks = [text[token.start() :]]
                return token.start()
            calls, end = read_calls(text, token.start())
            if calls and self._are_intended_calls(text, token.start(), end):
                self.calls += calls
                return end
            if calls:  # all of it, so that no tag inside it is taken for a call of its own
                for part in filter(None, re.split("(\n)", text[token.start() : end])):
                    yield from self._emit_text(part)
                return end
        if tag[0] in "`~":
            self._track_code_delimiter(tag)
        yield from self._emit_text(tag)
        return token.end()

    def _ends_reasoning(self, next_character: str) -> bool:
        """Return whether an unmatched closing tag ends reasoning, as opposed to being quoted in a sentence."""
        if not (self.may_begin_in_reasoning and self.may_hold_reasoning):
            return False
        return not self._line or not (self._line.endswith(" ") or re.match(r"[ a-z,.;:)'\"/|$]", next_character))

    def _are_intended_calls(self, text: str, start: int, end: int) -> bool:
        line = self._line
        has_tag = text[start] in "<["
        if _BLOCK_PREFIX.match(line) or (line[-1:].isalnum() and not has_tag) or self._is_copied(text[start:end]):
            return False
        # Prose would put a space after a quotation.
        is_followed_directly = text[end : end + 1].isalpha() or text.startswith("<|start|>", end)
        if self._expected.calls_are_native:
            starts_call = _SENTENCE_END.search(line) or _ADJACENT_TEXT.search(line)
            return bool(starts_call) and (is_followed_directly or not _NOT_BLANK.search(text, end))
        return is_followed_directly or not re.match(r"[ \t]*[\w,.]", text[end : end + 20])

    def _is_copied(self, calls: str) -> bool:
        normalized_calls = "".join(calls.split())
        return any(normalized_calls in "".join(source.split()) for source in self._expected.sources)

    def _find_safe_end(self, text: str) -> int:
        """Return the offset in `text` of a tag or code delimiter that the next chunk may complete."""
        word = _LAST_WORD.search(text, max(len(text) - 80, 0))
        if word and any(opener.startswith(word[0]) for opener in self._untagged_openers):
            return word.start()
        starts = range(max(len(text) - _MAX_PREFIX_LENGTH, 0), len(text))
        return next((offset for offset in starts if text[offset:] in _PREFIXES), len(text.rstrip("`~")))

    def _track_code_delimiter(self, delimiter: str) -> None:
        if len(delimiter) >= 3 and not self._line.strip():
            self._fence = "" if self._fence and delimiter.startswith(self._fence) else self._fence or delimiter
        elif delimiter[0] == "`" and not self._fence:
            self._span = "" if delimiter == self._span else self._span or delimiter

    def _emit_text(self, text: str) -> Iterator[Delta]:
        self._past_start = True
        if text == "\n":
            self._line = self._span = ""
        else:
            line = self._line + text
            self._line = line[:8] + line[8:][-8:]  # only its two ends matter
        if not self.calls:  # what follows a call was written without its result
            self._prose.append(text)
            yield TextDelta(text)
