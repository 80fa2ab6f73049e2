"""The `apply_patch` format, which OpenAI's models are trained on."""

from dataclasses import dataclass, field
from typing import Literal, cast

from koda.editing.indentation import reindent_replacement
from koda.editing.matching import MatchOptions, find_first_offset, splice_text
from koda.editing.mismatches import format_ambiguous_match, make_no_match_error
from koda.errors import MalformedCallError, ToolError
from koda.syntax.diffs import split_lines
from koda.text import compile_lazily, replace_surrogates, truncate_to_line

Operation = Literal["Add", "Update", "Delete"]
FILE_HEADER = compile_lazily(r"\*\*\* (Add|Update|Delete) File: *(.*\S)[ \t]*")
_LINE_NUMBERS = compile_lazily(r"^-\d+(,\d+)? \+\d+(,\d+)? @@")  # of a unified diff
_USAGE = (
    "A patch has *** Begin Patch, then *** Update File: PATH (or Add, Delete) with lines that start with a space, "
    "- or +, then *** End Patch."
)


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # the lines after @@, which precede the hunk in the file
    lines: list[tuple[str, str]] = field(default_factory=list)  # each with its prefix: a space, - or +
    is_at_end: bool = False

    def list_lines(self, prefixes: str) -> list[str]:
        return [line for prefix, line in self.lines if (prefix or " ") in prefixes]


@dataclass
class FilePatch:
    operation: Operation
    path: str
    hunks: list[Hunk] = field(default_factory=list)
    destination: str = ""

    def get_added_text(self) -> str:
        return "".join(
            f"{line}\n" for hunk in self.hunks for line in hunk.list_lines(" +" if self.operation == "Add" else "+")
        )


def parse_patch(text: str) -> list[FilePatch]:
    lines = text.replace("\r\n", "\n").strip().split("\n")
    if lines[0].strip() != "*** Begin Patch" and not FILE_HEADER.fullmatch(lines[0]):
        raise MalformedCallError(_USAGE)
    if lines[-1].strip().removeprefix("+") != "*** End Patch":
        raise MalformedCallError("The patch does not end with *** End Patch, so it may be cut off. Nothing changed.")
    patches: list[FilePatch] = []
    for line in lines[:-1]:
        if header := FILE_HEADER.fullmatch(line):
            patches.append(FilePatch(cast(Operation, header[1]), header[2]))
        elif line.rstrip() in ("*** Begin Patch", "*** End Patch") or not (line.strip() or patches):
            continue
        elif not (patches and _add_line(patches[-1], line)):
            raise MalformedCallError(f"The patch has an invalid line: {truncate_to_line(line, 80)}\n{_USAGE}")
    if not patches:
        raise MalformedCallError(_USAGE)
    for hunk in (hunk for patch in patches for hunk in patch.hunks):
        while hunk.lines[-1:] == [("", "")]:  # blank lines that only separate sections
            hunk.lines.pop()
    return patches


def _add_line(patch: FilePatch, line: str) -> bool:
    """Return False if `line` is not valid in `patch`."""
    if patch.operation == "Delete":
        return not line.strip() or line.startswith(("-", "@@"))
    if patch.operation == "Update" and line.startswith("*** Move to:"):
        patch.destination = line.partition(":")[2].strip()
        return True
    if not patch.hunks or (line.startswith("@@") and patch.hunks[-1].lines):
        patch.hunks.append(Hunk())
    hunk = patch.hunks[-1]
    if line.startswith("@@"):
        hunk.anchors += filter(None, [_LINE_NUMBERS.sub("", line[2:].strip()).removesuffix("@@").strip()])
    elif line.rstrip() == "*** End of File":
        hunk.is_at_end = True
    elif line[:1] in ("+" if patch.operation == "Add" else " -+"):  # an empty line has lost its prefix
        hunk.lines.append((line[:1], line[1:]))
    else:
        return line.startswith("\\ No newline")
    return True


def apply_hunks(text: str, hunks: list[Hunk], options: MatchOptions) -> str:
    """Apply `hunks` in order. Each is searched for below its anchors, and first below the previous hunk."""
    shown = replace_surrogates(text)
    lines = split_lines(shown)
    offsets = [0]
    for line in lines:
        offsets.append(offsets[-1] + len(line))
    lines = [line.removesuffix("\n").removesuffix("\r") for line in lines]
    changes: list[tuple[int, int, str]] = []
    cursor = 0
    for index, hunk in enumerate(hunks):
        old = hunk.list_lines(" -")
        start, end = _locate_hunk(shown, lines, offsets, hunk, cursor, hunks[index + 1 :], options)
        cursor = end
        if not any(prefix.strip() for prefix, _ in hunk.lines):  # it only moves the cursor
            continue
        new = "".join(f"{line}\n" for line in _build_lines(hunk, old, lines[start:end]))
        if end == len(lines) and lines and not text.endswith("\n"):
            new = new.removesuffix("\n") if old else "\n" + new.removesuffix("\n")
        if any(offsets[start] < other_end and other_start < offsets[end] for other_start, other_end, _ in changes):
            raise ToolError(f"Two hunks include line {start + 1}. Join them.")
        changes.append((offsets[start], offsets[end], new))
    return splice_text(text, sorted(changes, key=lambda change: change[:2]))


def _locate_hunk(
    text: str, lines: list[str], offsets: list[int], hunk: Hunk, cursor: int, later: list[Hunk], options: MatchOptions
) -> tuple[int, int]:
    """Return the range of `lines` that `hunk` replaces."""
    anchor_index = -1
    for anchor in hunk.anchors:
        candidates = [index for index, line in enumerate(lines) if index > anchor_index and anchor in line]
        if not candidates:
            raise ToolError(f"The line after @@ is not in the file: {truncate_to_line(anchor, 100)}")
        # A later hunk may repeat the anchor of the one before it.
        anchor_index = min(candidates, key=lambda index: (lines[index].strip() != anchor, index < cursor, index))
    if not (old := hunk.list_lines(" -")):
        start = anchor_index + 1 if hunk.anchors and not hunk.is_at_end else len(lines)
        return start, start
    starts = _find_line_runs(lines, old, max(anchor_index, 0))
    starts = [start for start in starts if start >= cursor] or starts
    if not starts:
        new = "\n".join(hunk.list_lines(" +"))
        scope = (0, len(text))
        raise make_no_match_error(text, "\n".join(old), new, scope, find_first_offset(text, new), options.mask)
    repeat_count = sum(other.list_lines(" -") == old for other in later)
    if hunk.is_at_end:
        starts = starts[-1:]
    elif len(starts) > 1 + repeat_count and not hunk.anchors:
        advice = "Give more context lines, or the definition's first line after @@"
        raise ToolError(format_ambiguous_match(text, [offsets[start] for start in starts], advice, options.mask))
    return starts[0], starts[0] + len(old)


def _find_line_runs(lines: list[str], old: list[str], low: int) -> list[int]:
    """Return the starts of `old` in `lines`, under the strictest comparison that finds any."""
    for normalize in (str.rstrip, str.strip):
        keys, old_keys = list(map(normalize, lines)), list(map(normalize, old))
        indices = (index for index in range(low, len(keys)) if keys[index] == old_keys[0])
        if starts := [index for index in indices if keys[index : index + len(old)] == old_keys]:
            return starts
    return []


def _build_lines(hunk: Hunk, old: list[str], matched: list[str]) -> list[str]:
    """Return the lines that replace `matched`. Context lines stay as the file has them."""
    new = hunk.list_lines(" +")
    if new and list(map(str.rstrip, old)) != list(map(str.rstrip, matched)):
        padded = reindent_replacement("\n".join(matched).strip("\n"), "\n".join(old).strip(), "\n".join(new))
        new = padded.split("\n")
    old_lines, new_lines = iter(matched), iter(new)
    result = []
    for prefix, _ in hunk.lines:
        old_line = next(old_lines) if prefix != "+" else ""
        if prefix != "-":
            new_line = next(new_lines)
            result.append(new_line if prefix == "+" else old_line)
    return result
