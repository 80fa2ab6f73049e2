"""Finds a placeholder, such as `# ... rest unchanged ...`, that a change puts where it drops code.

The diff decides: a comment counts only if it is new, and if lines that had its position are gone. Its words can only
excuse it, as in `# moved to utils.py`, and the less code it stands in for, the more plainly it must be a placeholder.
"""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import IntEnum
from typing import NamedTuple

from koda.editing.indentation import get_indent
from koda.syntax.diffs import MAX_LINES_COMPARED, count_common_lines
from koda.text import compile_lazily, find_closest_match

MAX_PLACEHOLDER_CHARACTERS = 160
MAX_PLACEHOLDER_WORDS = 12
MIN_REWRITE_SIMILARITY = 0.6
MIN_LINES_FOR_NET_LOSS = 3
_ELLIPSIS = r"(?:\.{3,}|…+|(?:\. ){2}\.)"
_COMMENT = compile_lazily(
    r"(?:^|(?<=[\s{;]))(?:\{?/\*+|<!--|\{#|\{\{!-*|<%#|\(\*|\{-|//+!?|#+|--+|^;+|^%+|^\*|^'{3}|^\"{3}|^'|^!|^(?i:rem)\b)"
    r"(?P<text>.*?)(?:(?:\*+/|-->|#\}|-*\}\}|%>|\*\)|-\}|'{3}|\"{3})\W*)?$"
)
_BRACKETED = compile_lazily(rf"[\[(<_*]+(?P<text>[^\[\]()]*)[\])>_*]+|(?P<dotted>{_ELLIPSIS}(?:\s.*)?)")
_BARE_ELLIPSIS = compile_lazily(rf"(?:.*\{{\s*{_ELLIPSIS}\s*\}}|(?:(?:async )?def .*:|class .*:)?\s*{_ELLIPSIS})[;,]?")
_LEADING_ELLIPSIS = compile_lazily(rf"[\s(\[<]*{_ELLIPSIS}")
_CODE_NOUN = (
    r"(?:file|code|class|module|function|method|implementation|logic|body|content|import|test|case|field|member|"
    r"propert|definition|config|setting|rule|style|route|handler|line|section|entr|item|component|script|step|helper|"
    r"cell|template|markup|dependenc|option|key|stuff|part|document|text)\w*"
)
# Each alternative describes text that is absent, not behavior: "keep the existing rows" and "return x unchanged" fail.
_OMISSION_PHRASE = compile_lazily(
    rf"(?:(?:keep|your|all|the|insert|todo:?) )*(?:(?:rest|remainder) of|existing|remaining|previous|original|other|"
    rf"unchanged|same|more)(?: \S+){{0,2}}? {_CODE_NOUN}(?: and \w+)?"
    r"(?: (?:is|are|goes|go|follows?|continues?|here|below|above|remains?|stays?|as|before|the|same))*"
    r"|(?:(?!returns?\b|pass|leave|if\b|when\b|skip)\S+ ){0,8}?(?:(?:is|are|remains?|stays?|left|kept) )?"
    r"(?:unchanged|unmodified|(?:same )?as (?:before|above|it was))(?: (?:from )?(?:here|below|above|before)(?: on)?)?"
    rf"|(?:\S+ ){{0,6}}?(?:{_CODE_NOUN}|rest|else|others)(?: \w+)? "
    r"(?:(?:remains?|stays?|is|are) (?:the same|as is)|omitted|elided|truncated|not shown)"
    r"|.*\bfor brevity|(?:the )?rest|no changes?(?: (?:here|below|above|needed))*|omitted|snip|and so on|etc"
    r"|.{0,50}(?:unverändert|inchangée?s?|sin cambios|inalterad[oa]s?|invariat[oaie]|без изменений|保持不变|不变|省略"
    r"|変更なし|생략)",
    re.IGNORECASE,
)
_OMISSION_WORD = compile_lazily(
    rf"{_ELLIPSIS}\W*$|\b(?:rest[eo]?|restant\w*|übrig\w*|остальн\w+|remain\w*|"
    r"un(?:changed|modified|touched|altered)|not (?:changed|modified|shown)|same|"
    r"existing|others?|previous\w*|original|omit\w*|as (?:is|before|above)|(?:go|goes) here|keep|kept|continu\w+|"
    r"identical|intact|etc)\b|其余|其他|残り|나머지",
    re.IGNORECASE,
)
_REMOVAL_WORD = compile_lazily(
    r"\b(?:(?:re)?moved|delet\w+|dropp\w+|deprecated|obsolete|replaced|disabled|no longer|now|instead|see|"
    r"handled|lives?|nothing)\b",
    re.IGNORECASE,
)
_VARIADIC_SUFFIXES = (".c", ".h", ".cc", ".cpp", ".hpp", ".lua", ".r", ".R")
_STUB_CONTEXT = compile_lazily(r"@(?:\w+\.)?(?:abstract\w+|overload)\b|class .*\b(?:Protocol|ABC|ABCMeta)\b")


class Elision(NamedTuple):
    placeholder: str
    first_dropped_line: int  # its number in the old text


class _Wording(IntEnum):
    ORDINARY = 0
    SUGGESTS_OMISSION = 1
    STATES_OMISSION = 2


class _Line(NamedTuple):
    number: int
    text: str  # stripped
    indent: int


def find_elision(name: str, before: str, after: str) -> Elision | None:
    old, new = _list_significant_lines(before), _list_significant_lines(after)
    old_counts, new_counts = Counter(line.text for line in old), Counter(line.text for line in new)
    added, dropped = new_counts - old_counts, old_counts - new_counts  # a moved line is in neither
    for text in list(added):
        if (uncommented := text.lstrip("#/-;% \t")) in dropped:  # nor is one that is commented out
            del added[text], dropped[uncommented]
    if not (wordings := {text: wording for text in added if (wording := _classify_wording(text))}):
        return None
    has_new_code = not all(map(_is_stub_line, added))
    placeholders = {
        index: wordings[line.text]
        for index, line in enumerate(new)
        if line.text in wordings and not _is_real_ellipsis(name, new, index, has_new_code)
    }
    deleted: list[_Line] = []
    for old_range, new_range in _iter_replacements(old, new):
        written = [new[index].text for index in new_range]
        code = [text for text in written if text not in wordings and not _is_comment(text)]
        removed_lines = [
            old[index] for index in old_range if old[index].text in dropped and not _is_comment(old[index].text)
        ]
        if len(removed_lines) - len(code) > 1:
            deleted += removed_lines
        if not (indices := [index for index in new_range if index in placeholders]):
            continue
        has_net_loss = len(removed_lines) - len(code) >= MIN_LINES_FOR_NET_LOSS
        if not has_net_loss:
            removed_lines = [
                line for line in removed_lines if not find_closest_match(line.text, written, MIN_REWRITE_SIMILARITY)
            ]
        for index in indices if removed_lines else ():
            text, describes_code = new[index].text, _describes_new_code(new, index, new_range, code)
            if placeholders[index] is _Wording.STATES_OMISSION:
                is_elision = has_net_loss or not describes_code or bool(re.search(_ELLIPSIS, text))
            else:
                is_elision = not describes_code and len(removed_lines) > 1
            if is_elision:
                return Elision(text, removed_lines[0].number)
    for index in (0, len(new) - 1):  # at either end of a file, "the rest" is whatever was dropped
        if deleted and placeholders.get(index) is _Wording.STATES_OMISSION and new[index].text not in old_counts:
            return Elision(new[index].text, deleted[0].number)
    return None


def _is_real_ellipsis(name: str, lines: list[_Line], index: int, has_new_code: bool) -> bool:
    is_parameter = lines[index].text == "..." and lines[index - 1].text.endswith(",")
    return (is_parameter and name.endswith(_VARIADIC_SUFFIXES)) or _is_python_stub(name, lines, index, has_new_code)


def _describes_new_code(lines: list[_Line], index: int, written: range, code: list[str]) -> bool:
    """Return whether the comment block at `index` lies directly above new code."""
    for below in range(index + 1, written.stop):
        if lines[below].number != lines[below - 1].number + 1:
            break
        if lines[below].text in code:
            return lines[below].text != "pass"
    return False


def _list_significant_lines(text: str) -> list[_Line]:
    """Leave out blank lines and lone brackets, which a diff would align with unrelated ones."""
    return [
        _Line(number, line.strip(), len(get_indent(line)))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(" \t\r{}()[];,") not in ("", "end")
    ]


def _iter_replacements(old: list[_Line], new: list[_Line]) -> Iterator[tuple[range, range]]:
    old_texts, new_texts = [line.text for line in old], [line.text for line in new]
    start = count_common_lines(old_texts, new_texts)
    suffix = count_common_lines(reversed(old_texts[start:]), reversed(new_texts[start:]))
    old_texts, new_texts = old_texts[start : len(old) - suffix], new_texts[start : len(new) - suffix]
    matcher = SequenceMatcher(None, old_texts, new_texts, autojunk=len(new_texts) > MAX_LINES_COMPARED // 4)
    opcodes = [opcode for opcode in matcher.get_opcodes() if opcode[0] != "equal"]
    for position, (_, old_start, old_end, new_start, new_end) in enumerate(opcodes):
        # A repeated line, such as `return result`, may align with a dropped copy and split one replacement in two.
        for kind, other_start, other_end, *_ in opcodes[max(position - 1, 0) : position + 2]:
            if kind == "delete" and max(other_start - old_end, old_start - other_end) <= 1:
                old_start, old_end = min(old_start, other_start), max(old_end, other_end)
        yield range(start + old_start, start + old_end), range(start + new_start, start + new_end)


def _is_comment(line: str) -> bool:
    return line.startswith(("//", "/*", "* ", "*/", "# ", "<!--", "-- ")) or line == "#"


def _classify_wording(line: str) -> _Wording:
    if len(line) > MAX_PLACEHOLDER_CHARACTERS:
        return _Wording.ORDINARY
    if _BARE_ELLIPSIS.fullmatch(line):
        return _Wording.STATES_OMISSION
    if (comment := _COMMENT.search(line)) and _is_empty_statement(line[: comment.start()]):
        text = comment["text"]
        if _LEADING_ELLIPSIS.match(text):
            may_be_prose = len(text.split()) > 3 and not _OMISSION_WORD.search(text)  # it continues an earlier comment
            return _Wording.SUGGESTS_OMISSION if may_be_prose else _Wording.STATES_OMISSION
    elif bracketed := _BRACKETED.fullmatch(line):
        text = bracketed["text"] or bracketed["dotted"] or ""
        if _LEADING_ELLIPSIS.match(text) and re.search(rf"{_ELLIPSIS}\s*$", text):  # not a doctest's continuation
            return _Wording.STATES_OMISSION
    else:
        return _Wording.ORDINARY
    words = " ".join(re.sub(rf"{_ELLIPSIS}|[()\[\]<>*=,.!。]|--+| - ", " ", text).split())
    if _REMOVAL_WORD.search(words):
        return _Wording.ORDINARY
    if _OMISSION_PHRASE.fullmatch(words):
        return _Wording.STATES_OMISSION
    is_short = words.count(" ") < MAX_PLACEHOLDER_WORDS
    return _Wording.SUGGESTS_OMISSION if is_short and _OMISSION_WORD.search(text) else _Wording.ORDINARY


def _is_empty_statement(code: str) -> bool:
    """Return whether `code`, which precedes a comment on its line, leaves a body for that comment to stand in for."""
    return code.strip() in ("", "pass") or code.rstrip().endswith(("{", "[", "...", ": pass"))


def _is_stub_line(line: str) -> bool:
    return line.endswith("...") or line.startswith(("import ", "from ", "@", "class "))


def _is_python_stub(name: str, lines: list[_Line], index: int, has_new_code: bool) -> bool:
    """Return whether the line at `index` is Python's `...` as a whole body, in an interface or as the only change."""
    line = lines[index]
    if not name.endswith((".py", ".pyi", ".ipynb")) or not line.text.endswith("...") or "#" in line.text:
        return False
    enclosing = [] if line.text == "..." else [index]
    indent = line.indent
    for above in reversed(range(index)):
        if lines[above].indent < indent and not lines[above].text.startswith(")"):
            enclosing.append(above)
            indent = lines[above].indent
    if line.text == "...":
        is_last = index + 1 == len(lines) or lines[index + 1].indent < line.indent
        if not (
            enclosing and is_last and lines[index - 1].text.partition(" #")[0].rstrip().endswith((":", '"""', "'''"))
        ):
            return name.endswith(".pyi")
    headers = [lines[above].text for header in enclosing for above in range(max(header - 2, 0), header + 1)]
    is_definition = lines[enclosing[0]].text.startswith(("def ", "async def ", "class "))
    return name.endswith(".pyi") or not is_definition or not has_new_code or any(map(_STUB_CONTEXT.match, headers))
