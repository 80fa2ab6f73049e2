"""Markdown drawn line by line as it streams. A finished line is never drawn again, so the cost is linear."""

import re
from functools import cache

from markdown_it import MarkdownIt
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String, is_token_subtype
from pygments.util import ClassNotFound
from rich import box
from rich.console import Console, RenderableType
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from koda.text import compile_lazily, printable

OPEN_ROWS = 8  # a longer paragraph is finished row by row
STRING_LINES = 40  # how far back a string or comment is followed
_FENCE = compile_lazily(r"\s*(`{3,}|~{3,})\s*([^\s`]*)[^`]*")
_PREFIX = compile_lazily(r"(\s*)(?:(#{1,6}) +|([-*+]) +|(\d{1,9}[.)] +|> ?))?")
_RULER = compile_lazily(r"[\s|:]*-[\s|:-]*")
# Links, HTML and entities stay as written: rendering them would hide a URL or drop `List<T>`.
_INLINE = MarkdownIt("zero").enable(["backticks", "emphasis"])
_THEME = Syntax.get_theme("ansi_dark")


@cache
def _get_lexer(language: str) -> Lexer:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return get_lexer_by_name("text", stripnl=False)


def _render_inline(source: str) -> Text:
    text = Text()
    styles = list[str]()
    for token in _INLINE.parseInline(source)[0].children or ():
        if token.nesting > 0:
            is_code = token.markup[0] == "_" or text.plain[-1:].isalnum()  # __init__.py, or a**2 + b**2
            styles.append("" if is_code else "bold" if token.tag == "strong" else "italic")
            text.append(token.markup if is_code else "")
        elif token.nesting < 0:
            text.append("" if styles.pop() else token.markup)
        else:
            text.append(token.content, "cyan" if token.type == "code_inline" else " ".join(filter(None, styles)))
    return text


def _render_table(lines: list[str]) -> list[RenderableType]:
    rows = [re.split(r"(?<!\\)\|", line.strip().strip("|")) for line in lines]
    if len(rows) < 2 or not _RULER.fullmatch(lines[1]):
        return [Text(line) for line in lines]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in rows[0] + [""] * (max(map(len, rows)) - len(rows[0])):
        table.add_column(_render_inline(title.strip()), overflow="fold")
    for row in rows[2:]:
        table.add_row(*(_render_inline(cell.strip()) for cell in row))
    return [table]


class MarkdownStream:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._open = self._fence = self._language = ""
        self._code: list[str] = []
        self._table_lines: list[str] = []

    def feed_text(self, text: str) -> list[RenderableType]:
        """Add `text`, and return the rows that it completes."""
        *lines, self._open = (self._open + text).split("\n")
        width = self.console.width
        if len(self._open) > OPEN_ROWS * width:
            *rows, self._open = re.findall(rf".{{1,{width}}}(?: |$)|.{{{width}}}", self._open)
            lines += rows
        return [row for line in lines for row in self._render_line(printable(line.removesuffix("\r")))]

    def render_pending(self) -> list[RenderableType]:
        line = printable(self._open)
        rows = [Text(row, no_wrap=True) for row in self._table_lines[-OPEN_ROWS:]]
        return [*rows, *([Text(line)] if self._fence else self._render_prose(line))] if line else list(rows)

    def close(self) -> list[RenderableType]:
        return self.feed_text("\n" if self._open else "") + self._end_table()

    def _end_table(self) -> list[RenderableType]:
        lines = self._table_lines
        self._table_lines = []
        return _render_table(lines)

    def _render_line(self, line: str) -> list[RenderableType]:
        fence = _FENCE.fullmatch(line)
        if self._fence:
            if fence and fence[1].startswith(self._fence) and not fence[2]:
                self._fence = ""
                return []
            return [self._highlight_line(line)]
        if line.lstrip().startswith("|"):
            self._table_lines.append(line)
            return []
        if fence:
            self._fence = fence[1]
            self._language = fence[2]
            self._code = []
        return self._end_table() + ([] if fence else self._render_prose(line))

    def _highlight_line(self, line: str) -> Text:
        """Highlight `line`. It is lexed with the preceding lines only while a string or comment is open."""
        tokens = list(_get_lexer(self._language).get_tokens("\n".join([*self._code, line, ""])))
        is_open = any(is_token_subtype(tokens[-1][0], kind) for kind in (String, Comment))
        self._code = [*self._code, line] if is_open and len(self._code) < STRING_LINES else []
        text = Text.assemble(*((value, _THEME.get_style_for_token(kind)) for kind, value in tokens))
        return text[len(text) - 1 - len(line) : -1] if line else Text()

    def _render_prose(self, line: str) -> list[RenderableType]:
        prefix = _PREFIX.match(line)
        assert prefix  # every part of it is optional
        indent, heading, bullet, other = prefix.groups("")
        line_prefix = (indent + ("• " if bullet else other)).expandtabs(4)
        if (len(line_prefix) >= 4 and not (bullet or other)) or len(line_prefix) > self.console.width // 2:
            return [Text(line)]
        body = _render_inline(line[prefix.end() :])
        body.stylize("bold underline" if heading else "none")
        rows = body.wrap(self.console, self.console.width - len(line_prefix))
        return [Text(" " * len(line_prefix) if number else line_prefix) + row for number, row in enumerate(rows)]
