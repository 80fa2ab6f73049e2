"""Renders a unified diff with line numbers."""

from rich.text import Text

from koda.text import compile_lazily, printable

_HUNK = compile_lazily(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_STYLES = {"+": "green", "-": "red"}


def render_diff(diff: str) -> list[Text]:
    """A removed line has its old number, and any other its new one. Lines outside hunks are kept as they are."""
    lines = diff.rstrip("\n").split("\n")
    rows = []
    old_number = new_number = old_end = new_end = width = 0
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        sign = line[:1]
        has_old, has_new = old_number < old_end, new_number < new_end
        if hunk := _HUNK.match(line):
            old_number, new_number = int(hunk[1]), int(hunk[3])
            old_end, new_end = old_number + int(hunk[2] or 1), new_number + int(hunk[4] or 1)
            width = max(len(str(max(old_end, new_end))), 3)
            rows.append(Text(printable(line), "cyan"))
        elif {"-": has_old, "+": has_new, " ": has_old and has_new}.get(sign):
            number = old_number if sign == "-" else new_number
            old_number += sign != "+"
            new_number += sign != "-"
            rows.append(Text.assemble((f"{number:>{width}} ", "dim"), (printable(line), _STYLES.get(sign, ""))))
        else:
            if sign != "\\":  # such as the note that ends a truncated hunk
                old_end = new_end = 0
            if not (line.startswith("--- ") and next_line == f"+++ {line[4:]}"):  # one header names the file
                rows.append(Text(printable(line), "bold" if line.startswith(("--- ", "+++ ")) else ""))
    return rows
