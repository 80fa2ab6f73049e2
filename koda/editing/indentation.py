"""Adapts the indentation of new text to its position in the file."""

import math
import re
from difflib import SequenceMatcher

from koda.errors import ToolError
from koda.text import compile_lazily

TOKEN = compile_lazily(r"\w+|\S")
_STRING_OR_COMMENT = compile_lazily(
    r"""("{3}|'{3}|`)(?s:\\.|[^\\])*?\1|(["'])(?:\\.|(?!\2)[^\\\n])*+\2|(?:#|//).*|/\*(?s:.*?)\*/"""
)


def get_indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _measure_indent(indent: str) -> int:
    return len(indent.expandtabs(4))


def reindent_replacement(matched_text: str, old: str, new: str) -> str:
    """Return `new` with the file's indentation, inferred by comparing `old` with `matched_text`."""
    model_lines, file_lines = ([line for line in text.split("\n") if line.strip()] for text in (old, matched_text))
    if [TOKEN.findall(line) for line in model_lines] != [TOKEN.findall(line) for line in file_lines]:
        raise ToolError(f"old breaks its lines differently from the file, which has:\n{matched_text}")
    pairs = [
        (get_indent(model_side), get_indent(file_side))
        for model_side, file_side in zip(model_lines, file_lines, strict=True)
    ]
    if re.match(r"[ \t]*\n", old):
        new = re.sub(r"\A([ \t]*\n)+", "", new)
    lines = new.split("\n")
    if old.rstrip(" \t").endswith("\n") and not lines[-1].strip():
        lines.pop()
    model_indent, file_indent = pairs[0]
    first_line = next((line for line in lines if line.strip()), "")
    if model_indent != file_indent == get_indent(first_line) and len(file_indent) > len(model_indent):
        return "\n".join(lines)  # only `old` lacks the file's indentation
    # Models often leave out the indentation of the first line alone.
    reliable_pairs = pairs if pairs[0][0] else pairs[1:]
    widths = sorted(
        {(_measure_indent(model_side), _measure_indent(file_side)) for model_side, file_side in reliable_pairs}
    )
    scale = (widths[-1][1] - widths[0][1]) / (widths[-1][0] - widths[0][0] or 1) if widths else 0
    tabs = any("\t" in file_side for _, file_side in pairs)

    def reindent_line(line: str, index: int) -> str:
        model_side, file_side = pairs[index]
        if len(known := {file_side for model_side, file_side in pairs if model_side == get_indent(line)}) == 1:
            return known.pop() + line.lstrip(" \t")
        width = max(
            _measure_indent(file_side)
            + round((_measure_indent(get_indent(line)) - _measure_indent(model_side)) * (scale or 1)),
            0,
        )
        return ("\t" * math.ceil(width / 4) if tabs else " " * width) + line.lstrip(" \t")

    indices = [index for index, line in enumerate(lines) if line.strip()]
    matcher = SequenceMatcher(
        None, [their.rstrip() for their in model_lines], [lines[index].rstrip() for index in indices], False
    )
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        for step, index in enumerate(indices[new_start:new_end]):
            anchor = max(min(start + step, end - 1), 0)
            lines[index] = file_lines[anchor] if kind == "equal" else reindent_line(lines[index], anchor)
    return "\n".join(lines)


def includes_indent(missing: str, old: str, new: str) -> bool:
    """Return whether `new` starts with `missing`, the indentation before the match of `old`, although `old` does not.

    A change of whitespace alone, or one that also indents the later lines, is a deliberate shift.
    """
    old_lines, new_lines = ([line for line in text.split("\n") if line.strip()] for text in (old, new))
    if not old_lines or not new_lines or old.split() == new.split() or "\n" in (old[0], new[0]):
        return False
    later_depths = [min((len(get_indent(line)) for line in lines[1:]), default=0) for lines in (old_lines, new_lines)]
    is_shifted = len(old_lines) > 1 and later_depths[1] > later_depths[0]
    return get_indent(new) == missing + get_indent(old) and not is_shifted


def restore_missing_indent(missing: str, old: str, new: str) -> str:
    """Prepend `missing`, the indentation before the match of `old`, to the later lines of `new` if they lack it too."""
    first, *later = new.split("\n")
    if "\n" in old.rstrip() or not (following := next((line for line in later if line.strip()), "")):
        return new  # the later lines of `old` matched, so the model has the real indentation
    file_indent, model_indent = missing + get_indent(first), get_indent(following)
    if first.rstrip().endswith((":", "{", "(", "[")):
        is_lacking = len(get_indent(first)) < len(model_indent) <= len(file_indent)
    elif get_indent(old):
        is_lacking = model_indent != file_indent
    else:
        is_lacking = (
            model_indent == get_indent(first) and following == later[0] and not following.startswith(("}", ")", "]"))
        )
    if not is_lacking:
        return new
    return "\n".join([first, *(missing + line if line.strip() else line for line in later)])


def reindent_code(code: str, indent: str, replaced: str = "") -> str:
    """Return `code` with its first line at `indent`, using tabs or spaces as `replaced` does."""
    lines = code.split("\n")
    string_lines = _find_lines_in_strings(code)
    inner = [
        get_indent(line) for index, line in enumerate(lines) if index and line.strip() and index not in string_lines
    ]
    code_indent = get_indent(lines[0])
    if not code_indent and indent and inner and _is_already_indented(lines, min(inner, key=len), indent, replaced):
        code_indent = indent  # models often leave out the indentation of the first line alone
    if code_indent == indent and _detect_indent_unit(replaced, indent)[:1] in (
        "",
        _detect_indent_unit(code, code_indent)[:1],
    ):
        return code
    code_unit, file_unit = _detect_indent_unit(code, code_indent), _detect_indent_unit(replaced, indent)
    reindented_lines = []
    for index, line in enumerate(lines):
        if not line.strip() or (index in string_lines and not string_lines[index]):
            reindented_lines.append(line)
            continue
        line = line.removeprefix(code_indent)
        if code_unit and file_unit and code_unit[0] != file_unit[0]:
            line = get_indent(line).replace(code_unit, file_unit) + line.lstrip(" \t")
        reindented_lines.append(indent + line)
    return "\n".join(reindented_lines)


def _is_already_indented(lines: list[str], min_indent: str, indent: str, replaced: str) -> bool:
    """Return whether the lines after the first are already indented for their position in the file."""
    if not min_indent.startswith(indent):
        return False
    if min_indent != indent:
        return min_indent.startswith(indent + (_detect_indent_unit(replaced, indent) or " "))
    if lines[0].startswith(("@", "#", "//", "/*", "[")):  # the definition's own first line follows
        return True
    level = (line.lstrip() for line in lines[1:] if line.strip() and get_indent(line) == indent)
    return all(re.match(r"[{})\]>]|(end|rescue|ensure|where)\b", line) for line in level)


def _detect_indent_unit(code: str, indent: str) -> str:
    """Return one level of indentation as used in `code`."""
    deeper = (get_indent(line).removeprefix(indent) for line in code.split("\n")[1:] if line.strip(" \t\r*/"))
    return next((step for step in deeper if step not in ("", " ")), "")


def _find_lines_in_strings(code: str) -> dict[int, bool]:
    """Map each line that starts in a string to whether that is a docstring. Reindenting others changes a value."""
    lines: dict[int, bool] = {}
    for match in _STRING_OR_COMMENT.finditer(code):
        if match[1] and "\n" in match[0]:
            first = code.count("\n", 0, match.start())
            is_docstring = match[1] != "`" and bool(
                re.search(r":\s*\n\s*r?\Z", code[max(match.start() - 200, 0) : match.start()])
            )
            lines |= dict.fromkeys(range(first + 1, first + 1 + match[0].count("\n")), is_docstring)
    return lines
