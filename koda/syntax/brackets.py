"""Matches brackets with Pygments' lexers, which are independent of the tree-sitter grammars."""

import re
from collections.abc import Iterator
from typing import Any

from koda.syntax.compilers import SyntaxIssue
from koda.syntax.grammars import Grammar

MAX_LEXED_CHARACTERS = 500_000
_OPENING = {")": "(", "]": "[", "}": "{"}
_LEXERS = {"c_sharp": "csharp", "c": "cpp"}
_PREPROCESSED = ("c", "cpp", "c_sharp")


def find_new_unmatched_bracket(grammar: Grammar, before: str, after: str) -> SyntaxIssue | None:
    is_preprocessed = grammar.module in _PREPROCESSED
    # Branches that open or close brackets for one another may be valid under a mix of conditions.
    if is_preprocessed and _count_unbalanced_branches(after) > _count_unbalanced_branches(before) + 1:
        return None
    issue = _find_unmatched_bracket(grammar, after)
    return issue if issue and not _find_unmatched_bracket(grammar, before) else None


def _count_unbalanced_branches(text: str) -> int:
    count = 0
    depths = [0]  # of the braces and parentheses that each enclosing branch has opened
    for token in re.findall(r"(?m)^[ \t]*#[ \t]*(?:if|el|endif)|[{}()]", text):
        if len(token) == 1:
            depths[-1] += 1 if token in "{(" else -1
            continue
        if token.endswith(("el", "endif")) and len(depths) > 1:
            count += depths.pop() != 0
        if not token.endswith("endif"):
            depths.append(0)
    return count


def _find_unmatched_bracket(grammar: Grammar, text: str) -> SyntaxIssue | None:
    """Return None if the brackets of `text` match as C or as C++."""
    if len(text) > MAX_LEXED_CHARACTERS:
        return None
    versions = [text]
    if grammar.module in _PREPROCESSED:
        if any(body.count("{") != body.count("}") for body in re.findall(r"#\s*define(?:.*\\\r?\n)*.*", text)):
            return None
        versions = list(dict.fromkeys(_select_branches(text, is_cpp) for is_cpp in (True, False)))
    issues = []
    for version in versions:
        if not (issue := _match_brackets(_iter_brackets(grammar, version))):
            return None
        issues.append(issue)
    return issues[0]


def _select_branches(text: str, is_cpp: bool) -> str:
    """Blank the directives, and all branches of a conditional except the first that can be true."""
    lines = []
    branches: list[bool | None] = []  # None once an earlier branch has been taken
    for line in re.findall(r"[ \t]*#(?:.*\\\r?\n)+.*\n?|.*\n?", text):
        if directive := re.match(r"\s*#\s*(\w*)", line):
            if directive[1].startswith("if"):
                is_false = re.match(r"\s*#\s*if\s+(0|false)\b", line) or ("__cplusplus" in line and not is_cpp)
                branches.append(not is_false)
            elif directive[1].startswith("el") and branches:
                branches[-1] = True if branches[-1] is False else None
            elif directive[1] == "endif" and branches:
                branches.pop()
        is_comment_boundary = line.count("/*") != line.count("*/")
        lines.append(line if all(branches) and (not directive or is_comment_boundary) else "\n" * line.count("\n"))
    return "".join(lines)


def _iter_brackets(grammar: Grammar, text: str) -> Iterator[tuple[str, int]]:
    """Yield each bracket outside strings and comments with its line, and "" for text that cannot be lexed."""
    from pygments.lexers import get_lexer_by_name

    name = "tsx" if grammar.entry == "language_tsx" else _LEXERS.get(grammar.module, grammar.module)
    line = 1
    tokens: Iterator[tuple[Any, str]] = get_lexer_by_name(name, stripnl=False).get_tokens(text)
    for kind, value in tokens:
        if "Error" in kind[:1]:
            yield "", line
        elif kind[:1] in (("Punctuation",), ("Operator",)):
            yield from ((character, line) for character in value if character in "()[]{}")
        line += value.count("\n")


def _match_brackets(brackets: Iterator[tuple[str, int]]) -> SyntaxIssue | None:
    stack: list[tuple[str, int]] = []
    issue = None
    for bracket, line in brackets:
        if not bracket:
            return None
        if bracket not in _OPENING:
            stack.append((bracket, line))
        elif not stack:
            issue = issue or SyntaxIssue(f"unmatched {bracket}", line)
        elif (opening := stack.pop())[0] != _OPENING[bracket]:
            issue = issue or SyntaxIssue(f"{bracket} does not close the {opening[0]} of line {opening[1]}", line)
    return issue or (SyntaxIssue(f"unclosed {stack[-1][0]}", stack[-1][1]) if stack else None)
