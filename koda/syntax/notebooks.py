"""A Jupyter notebook as text: each cell's source under a marker line, and each output summarized in one line."""

import json
import re
from typing import Any, NamedTuple

from koda.messages import Json
from koda.syntax.grammars import GRAMMARS, Grammar, get_suffix
from koda.text import compile_lazily, format_count, format_marker, strip_escapes, truncate_to_line

MAX_OUTPUTS_SHOWN = 3  # for each cell
MAX_OUTPUT_CHARACTERS = 160
NEW_CELL_MARKER = format_marker("new code cell")
MARKER_LINE = compile_lazily(
    r"^\[koda: (?:cell (?P<number>\d{1,9}), (?P<type>code|markdown|raw)|new (?P<new_type>code|markdown|raw) cell"
    r"|output: .*|(?P<language>\S+) notebook; .*)\]$",
    re.MULTILINE,
)
_LANGUAGE_SUFFIXES = {"python": "py", "javascript": "js", "typescript": "ts", "ruby": "rb", "rust": "rs", "c++": "cpp"}


class CellText(NamedTuple):
    number: int  # from the marker line, starting at 1; 0 for a new cell
    cell_type: str
    source: str
    offset: int = 0  # of `source` in the notebook's text


def is_notebook(path: str) -> bool:
    return get_suffix(path) == "ipynb"


def load_notebook(data: bytes | str) -> Json | None:
    """Return the notebook in format 4, or None if `data` is not one, as with merge conflict markers.

    `nbformat.reads` would add cell ids and drop transient metadata, so it is used only to upgrade older formats.
    """
    try:
        notebook = json.loads(data)
        if "worksheets" in notebook:
            import nbformat

            notebook = nbformat.reads(json.dumps(notebook), 4)  # type: ignore[no-untyped-call]
        format_notebook(notebook)
    except Exception:  # any field of the JSON may be missing or of another type, and nbformat has no base exception
        return None
    return dict(notebook)


def join_lines(value: Any) -> str:
    """The format stores multi-line text as a string or as a list of strings."""
    return "".join(value)


def get_cell_source(cell: Json) -> str:
    return join_lines(cell["source"]).replace("\r\n", "\n")


def format_notebook(notebook: Json) -> str:
    metadata = notebook.get("metadata", {})
    language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
    title = (
        f"{''.join((language or 'python').lower().split())} notebook; to add a cell, write {NEW_CELL_MARKER} above it"
    )
    lines = [format_marker(title)]
    for number, cell in enumerate(notebook["cells"], 1):
        lines.append(format_marker(f"cell {number}, {cell['cell_type']}"))
        if source := get_cell_source(cell):
            lines.append(source)
        outputs = cell.get("outputs", [])
        summaries = list(map(_summarize_output, outputs[: MAX_OUTPUTS_SHOWN - 1]))
        if (omitted_count := len(outputs) - MAX_OUTPUTS_SHOWN) > 0:
            summaries.append(f"{omitted_count:,} more")
        if len(outputs) >= MAX_OUTPUTS_SHOWN:  # an error comes last
            summaries.append(_summarize_output(outputs[-1]))
        lines += (format_marker(f"output: {summary}") for summary in summaries)
    return "\n".join(lines) + "\n"


def _summarize_output(output: Json) -> str:
    data = output.get("data", {})
    if output.get("output_type") == "error":
        text = f"{output.get('ename')}: {output.get('evalue')}"
    else:
        text = join_lines(output.get("text") or data.get("text/plain", ""))
    summary = _truncate_output(strip_escapes(text[: MAX_OUTPUT_CHARACTERS * 8]))
    details = [f"{media_type} left out" for media_type in data if media_type != "text/plain"]
    if (line_count := text.rstrip().count("\n") + 1) > 1:
        details.insert(0, format_count(line_count, "line"))
    return f"{summary} ({truncate_to_line(', '.join(details), 100)})".lstrip() if details else summary


def _truncate_output(text: str) -> str:
    """Cut between words, since redaction would not recognize a part of a secret."""
    line = truncate_to_line(text, MAX_OUTPUT_CHARACTERS)
    return line.rpartition(" ")[0] + "…" if len(line) == MAX_OUTPUT_CHARACTERS else line


def split_cells(text: str) -> list[CellText]:
    """Invert `format_notebook`. Text below an output belongs to that cell; text above all cells is a new cell."""
    cells = [CellText(0, "code", "")]
    offset = 0
    for marker in [*MARKER_LINE.finditer(text), None]:
        cells[-1] = cells[-1]._replace(source=cells[-1].source + text[offset : marker.start() if marker else None])
        if marker:
            offset = marker.end() + 1
            if cell_type := marker["type"] or marker["new_type"]:
                cells.append(CellText(int(marker["number"] or 0), cell_type, "", offset))
    return [cell._replace(source=cell.source.removesuffix("\n")) for cell in cells[not cells[0].source.strip() :]]


def get_notebook_grammar(text: str) -> Grammar | None:
    title = MARKER_LINE.match(text)
    language = title and title["language"]
    return GRAMMARS.get(_LANGUAGE_SUFFIXES.get(language, language)) if language else None


def extract_notebook_code(text: str) -> bytes:
    """Return `text` as UTF-8 with spaces in place of all but code, so that offsets and line numbers are unchanged."""
    lines = []
    is_code = False
    for line in text.split("\n"):
        if (marker := MARKER_LINE.match(line)) and (cell_type := marker["type"] or marker["new_type"]):
            is_code = cell_type == "code"
        encoded = line.encode(errors="surrogateescape")
        lines.append(encoded if is_code and not marker and not line.startswith(("%", "!")) else b" " * len(encoded))
    return b"\n".join(lines)
