"""Finds the syntax errors that a change introduced. An error counts only if two independent parsers find one.

A grammar lags its language and knows no macros, and an installed compiler may be older than the project's.
"""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

from koda.syntax.brackets import find_new_unmatched_bracket
from koda.syntax.compilers import SyntaxIssue, find_compiler_issues, find_python_issues
from koda.syntax.diffs import count_common_lines
from koda.syntax.grammars import MAX_PARSED_BYTES, PYTHON, Grammar, get_grammar, get_suffix, parse_source
from koda.syntax.notebooks import MARKER_LINE, get_notebook_grammar, is_notebook, split_cells
from koda.syntax.outline import encode_text
from koda.text import compile_lazily, replace_surrogates, truncate_to_line

_ALLOWS_COMMENTS = compile_lazily(
    r"(^|/)([jt]sconfig[^/]*|\.?devcontainer|\.\w+rc|deno|turbo|rush|tslint|typedoc|api-extractor|pyrightconfig"
    r"|appsettings[^/]*|launchSettings|\.(vscode|zed)/[^/]*)\.json$|\.jsonc$"
)
_JSON_STRING = r'("(?:[^"\\\n]|\\.)*+")'
_IPYTHON_LINE = compile_lazily(r"(?m)^[ \t]*(?:[%!?]|[\w, ]+= *[%!]|(?:pip|conda|cd|ls|cat|run|time) )|\?[ \t]*$")
_TEMPLATE_TAG = compile_lazily(r"<%.*%>|\{%.*%\}|(?<!=)\{\{ ?[\w.| ]+\}\}")
_JAVASCRIPT_EXTENSIONS = compile_lazily(r"@flow|^import type |</|/>|^\s*@\w", re.MULTILINE)  # Flow, JSX, decorators


def find_new_syntax_error(
    path: str, before: str | None, after: str, root: Path | None = None, mask: Callable[[str], str] = str
) -> str:
    """Describe an error in `after` that `before` lacks, or return an empty string. `before` is None for a new file.

    Installed compilers are consulted if `root`, the workspace, is given. `mask` redacts the quoted line.
    """
    if not (issue := _find_new_issue(path, before or "", after, root)):
        return ""
    old_lines, new_lines = (before or "").split("\n"), after.split("\n")
    line_number = min(issue.line, after.rstrip().count("\n") + 1)
    if _TEMPLATE_TAG.search(new_lines[line_number - 1]):  # a generator's template, named like the file that it yields
        return ""
    line = truncate_to_line(mask(replace_surrogates(new_lines[line_number - 1])), 200)
    problem = f"{truncate_to_line(mask(issue.description), 200)} at line {line_number}: {line}".removesuffix(": ")
    first_changed = count_common_lines(old_lines, new_lines) + 1
    last_changed = max(len(new_lines) - count_common_lines(old_lines[::-1], new_lines[::-1]), first_changed)
    if before and not first_changed <= line_number <= last_changed:  # an open bracket is noticed far away
        problem += f" (the change begins at line {min(first_changed, len(new_lines))})"
    return problem


def _find_new_issue(path: str, before: str, after: str, root: Path | None) -> SyntaxIssue | None:
    if is_notebook(path) and MARKER_LINE.match(after):
        return _find_new_cell_issue(before, after)
    for check in _get_data_checks(path):
        if not (issue := check(after)):
            return None
        if not before or not check(before):
            return issue
    grammar = get_grammar(path)
    if not grammar or max(len(after), len(before)) > MAX_PARSED_BYTES:
        return None
    if grammar == PYTHON:
        return _find_new_python_issue(before, after)
    if not _has_parse_error(grammar, after):
        return None
    is_plain_language = grammar.module != "javascript" or not _JAVASCRIPT_EXTENSIONS.search(after)
    if root and is_plain_language and (issues := find_compiler_issues(path, after, root)) is not None:
        if not issues:
            return None
        if not before.strip() or find_compiler_issues(path, before, root) == []:
            return issues[0]
    return find_new_unmatched_bracket(grammar, before, after)


def _has_parse_error(grammar: Grammar, text: str) -> bool:
    return parse_source(grammar, encode_text(text)).has_error


def _find_new_python_issue(before: str, after: str, flags: int = 0) -> SyntaxIssue | None:
    """koda's own Python may be older than the project's, so ruff must confirm what its parser rejects."""
    if not (issue := _compile_python(after, flags)):
        return None
    old_issue = _compile_python(before, flags)
    if not _compile_python(after, flags | ast.PyCF_ONLY_AST):  # such as `return` outside a function
        return None if old_issue and old_issue.description == issue.description else issue
    if not (issues := find_python_issues(replace_surrogates(after))):
        return None
    if not old_issue:
        return issue if abs(issue.line - issues[0].line) <= 1 or "never closed" in issue.description else issues[0]
    old_issues = find_python_issues(replace_surrogates(before))
    if old_issues is None or (old_issues and len(issues) <= len(old_issues)):
        return None
    # In a file that was not valid, as one for Python 2, only another kind of error is evidence.
    known = {old.description for old in old_issues}
    return next((new for new in issues if new.description not in known), None)


def _compile_python(text: str, flags: int) -> SyntaxIssue | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(replace_surrogates(text), "<edit>", "exec", flags, dont_inherit=True)
    except SyntaxError as error:
        return SyntaxIssue(error.msg, error.lineno or 1)
    except (ValueError, RecursionError, MemoryError):
        return None
    return None


def _find_new_cell_issue(before: str, after: str) -> SyntaxIssue | None:
    """Check the changed Python cells of a notebook, except those with IPython's own syntax."""
    if get_notebook_grammar(after) != PYTHON:
        return None
    old_cells = split_cells(before)
    old_sources = {cell.source for cell in old_cells}
    new_cells = split_cells(after)
    for index, cell in enumerate(new_cells):
        if cell.cell_type != "code" or cell.source in old_sources or _IPYTHON_LINE.search(cell.source):
            continue
        old_source = old_cells[index].source if len(old_cells) == len(new_cells) else ""
        if issue := _find_new_python_issue(dedent(old_source), dedent(cell.source), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            return issue._replace(line=after.count("\n", 0, cell.offset) + issue.line)
    return None


def _get_data_checks(path: str) -> list[Callable[[str], SyntaxIssue | None]]:
    """Return the checks for `path`, strictest first. A file that already fails one is validated with the next."""
    if _ALLOWS_COMMENTS.search(path):
        return [_check_commented_json]
    if get_suffix(path) in ("json", "ipynb"):
        return [_check_json, _check_commented_json]
    return [_check_toml] if get_suffix(path) == "toml" else []


def _check_json(text: str) -> SyntaxIssue | None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return SyntaxIssue(error.msg, error.lineno)
    except (ValueError, RecursionError):  # limits of this parser, not of JSON
        return None
    return None


def _check_commented_json(text: str) -> SyntaxIssue | None:
    def remove_outside_strings(pattern: str, text: str) -> str:
        return re.sub(f"{_JSON_STRING}|{pattern}", lambda match: match[1] or "\n" * match[0].count("\n"), text)

    return _check_json(
        remove_outside_strings(r",(?=\s*[\]}])", remove_outside_strings(r"//.*|/\*(?s:.*?)(?:\*/|\Z)", text))
    )


def _check_toml(text: str) -> SyntaxIssue | None:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if _is_newer_toml(text):
            return None
        description, _, position = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", position)
        return SyntaxIssue(description, int(line[1]) if line else text.count("\n") + 1)
    except (ValueError, RecursionError):
        return None
    return None


def _is_newer_toml(text: str) -> bool:
    """`tomllib` rejects TOML 1.1 before Python 3.15."""
    import tomlkit

    try:
        tomlkit.parse(text)
    except (tomlkit.exceptions.TOMLKitError, RecursionError):
        return False
    return True
