"""Applies changes to a notebook's text to its cells. All that the text leaves out is preserved."""

import json
import re
from difflib import SequenceMatcher
from typing import Any

from koda.editing.documents import EncodedDocument, reject_new_markers
from koda.errors import ToolError
from koda.messages import Json
from koda.syntax.diffs import split_lines
from koda.syntax.notebooks import (
    MARKER_LINE,
    NEW_CELL_MARKER,
    CellText,
    format_notebook,
    get_cell_source,
    join_lines,
    load_notebook,
    split_cells,
)
from koda.system.files import compute_digest
from koda.text import format_list, truncate_to_line

FIRST_MINOR_VERSION_WITH_IDS = 5


class NotebookDocument:
    def __init__(self, name: str, data: bytes, notebook: Json | None) -> None:
        """`notebook` is None for a file that is missing or empty."""
        self._name = name
        self._data = data
        self._notebook = notebook
        self.text = format_notebook(notebook) if notebook else ""
        if notebook and [cell.source for cell in split_cells(self.text)] != list(
            map(get_cell_source, notebook["cells"])
        ):
            raise ToolError(f"A cell of {name} has a line that reads as a [koda: …] marker. Edit it with a command.")

    def find_marker_spans(self, text: str) -> list[tuple[int, int]]:
        return [marker.span() for marker in MARKER_LINE.finditer(text)]

    def encode_text(self, text: str, written: str) -> EncodedDocument:
        """`text` is in the form that `read_file` shows, or is a whole notebook as JSON."""
        is_json = re.match(r'\s*\{\s*"', text)
        notebook, annotations = self._merge_json(text) if is_json else self._merge_text(text)
        if notebook == self._notebook:
            return EncodedDocument(self._data, self.text)
        if problem := _find_schema_error(notebook):
            if not (self._notebook and _find_schema_error(self._notebook)):
                raise ToolError(f"Not written: this would not be a valid notebook. {problem}")
            annotations.append(f"It was not a valid notebook before, and still is not: {problem}")
        return EncodedDocument(self._serialize_notebook(notebook), format_notebook(notebook), tuple(annotations))

    def _merge_text(self, text: str) -> tuple[Json, list[str]]:
        notebook = self._notebook or _create_notebook()
        old_cells, cell_texts = notebook["cells"], split_cells(text)
        if len(old_cells) > 1 and not MARKER_LINE.search(text):
            raise ToolError(
                f"Not written: this would merge the cells of {self._name}. Change it with edit_file, or start each "
                f"cell with its marker line or with {NEW_CELL_MARKER}."
            )
        old_sources = "\n".join(map(get_cell_source, old_cells))
        origins = _match_cells(old_cells, cell_texts)
        is_restructured = origins != list(range(len(old_cells)))
        cells, stale_numbers = [], []
        for number, (cell_text, origin) in enumerate(zip(cell_texts, origins, strict=True), 1):
            reject_new_markers(cell_text.source, old_sources)
            old_cell = None if origin is None else old_cells[origin]
            # The blank lines around a marker that was added or removed belong to no cell.
            source = cell_text.source.rstrip("\n") if is_restructured else cell_text.source
            if old_cell and is_restructured and source == get_cell_source(old_cell).rstrip("\n"):
                source = get_cell_source(old_cell)
            cells.append(_build_cell(old_cell, cell_text.cell_type, source))
            if cells[-1] is not old_cell and cells[-1].get("outputs"):
                stale_numbers.append(str(number))
        annotations = _describe_removed_cells(len(old_cells), origins)
        if stale_numbers:
            annotations.append(f"The outputs of cell {format_list(stale_numbers)} are from before this edit.")
        return _assign_cell_ids(notebook | {"cells": cells}), annotations

    def _merge_json(self, text: str) -> tuple[Json, list[str]]:
        """The model has not seen outputs, attachments or metadata, so its JSON cannot be meant to remove them."""
        if not (written := load_notebook(text)):
            raise ToolError(f"Not written: this is not a notebook's JSON. Start each cell with {NEW_CELL_MARKER}.")
        for cell in written["cells"]:
            cell.setdefault("metadata", {})
            if cell["cell_type"] == "code":
                cell.setdefault("outputs", [])
                cell.setdefault("execution_count", None)
        if not self._notebook:
            return _assign_cell_ids(_create_notebook() | written), []
        old_cells = self._notebook["cells"]
        numbers = {cell.get("id"): number for number, cell in enumerate(old_cells, 1) if "id" in cell}
        cell_texts = [
            CellText(numbers.get(str(cell.get("id")), number), cell["cell_type"], get_cell_source(cell))
            for number, cell in enumerate(written["cells"], 1)
        ]
        origins = _match_cells(old_cells, cell_texts)
        cells = [
            _build_cell(None if origin is None else old_cells[origin], cell_text.cell_type, cell_text.source)
            for cell_text, origin in zip(cell_texts, origins, strict=True)
        ]
        metadata = self._notebook.get("metadata", {}) | written.get("metadata", {})
        annotations = [*_describe_removed_cells(len(old_cells), origins), "Kept the outputs and metadata of its cells."]
        return _assign_cell_ids(self._notebook | {"cells": cells, "metadata": metadata}), annotations

    def _serialize_notebook(self, notebook: Json) -> bytes:
        """Keep the file's own layout, which `nbformat.writes` would replace, so that its diff shows only the edit."""
        layout = re.match(rb'(\xef\xbb\xbf)?\s*\{(\r?\n)?([ \t]*)"', self._data or b'{\n "')
        bom, line_ending, indent = (group or b"" for group in layout.groups()) if layout else (b"", b"\n", b" ")
        is_compact = not line_ending and b'": ' not in self._data[:100]
        text = json.dumps(
            notebook,
            indent=indent.decode() if line_ending else None,
            separators=(",", ":") if is_compact else None,
            ensure_ascii=self._data.isascii() and bool(re.search(rb"(?<!\\)\\u(?!00[01])", self._data)),
        )
        # A lone surrogate has no UTF-8 form, and its Python escape is also its JSON escape.
        data = text.encode(errors="backslashreplace").replace(b"\n", line_ending or b"\n")
        tail = self._data[-16:]
        return bom + data + (tail[len(tail.rstrip()) :] if self._notebook else b"\n")


def _create_notebook() -> Json:
    return {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": FIRST_MINOR_VERSION_WITH_IDS}


def _match_cells(old_cells: list[Json], cell_texts: list[CellText]) -> list[int | None]:
    """Return the index in `old_cells` of each of `cell_texts`. Models renumber markers, so the source counts first."""
    origins: list[int | None] = [None] * len(cell_texts)
    unclaimed = {index: get_cell_source(cell).strip() for index, cell in enumerate(old_cells)}

    def claim_cell(position: int, index: int | None) -> None:
        if index in unclaimed and origins[position] is None:
            origins[position] = index
            del unclaimed[index]

    for position, cell in enumerate(cell_texts):
        if unclaimed.get(cell.number - 1) == cell.source.strip():
            claim_cell(position, cell.number - 1)
    for position, cell in enumerate(cell_texts):
        if origins[position] is None and (source := cell.source.strip()):
            claim_cell(position, next((index for index in unclaimed if unclaimed[index] == source), None))

    def measure_similarity(position: int) -> float:
        cell = cell_texts[position]
        return SequenceMatcher(None, unclaimed.get(cell.number - 1, ""), cell.source).quick_ratio()

    pending = [position for position, origin in enumerate(origins) if origin is None]
    for position in sorted(pending, key=measure_similarity, reverse=True):
        claim_cell(position, cell_texts[position].number - 1)
    return origins


def _build_cell(old_cell: Json | None, cell_type: str, source: str) -> Json:
    if old_cell and old_cell["cell_type"] == cell_type:
        if source == get_cell_source(old_cell):
            return old_cell
        if "\r\n" in join_lines(old_cell["source"]):
            source = source.replace("\n", "\r\n")
        return old_cell | {"source": source if isinstance(old_cell["source"], str) else split_lines(source)}
    cell: Json = {"cell_type": cell_type, "metadata": {}, "source": split_lines(source)}
    cell |= {key: value for key, value in (old_cell or {}).items() if key in ("id", "metadata")}
    if cell_type == "code":
        cell |= {"execution_count": None, "outputs": []}
    return dict(sorted(cell.items()))


def _assign_cell_ids(notebook: Json) -> Json:
    """Ids are derived from the content, so that drafting a change twice gives the bytes that were approved."""
    if not isinstance(minor := notebook.get("nbformat_minor"), int) or minor < FIRST_MINOR_VERSION_WITH_IDS:
        return notebook
    cells = list(notebook["cells"])
    taken = {str(cell.get("id")) for cell in cells}
    seen: set[str] = set()
    for index, cell in enumerate(cells):
        if "id" not in cell or str(cell["id"]) in seen:
            cell_id = repr(cell["source"])
            while (cell_id := compute_digest(cell_id.encode())[:8]) in taken:
                pass
            taken.add(cell_id)
            cells[index] = dict(sorted((cell | {"id": cell_id}).items()))
        seen.add(str(cells[index]["id"]))
    return notebook | {"cells": cells}


def _describe_removed_cells(old_count: int, origins: list[int | None]) -> list[str]:
    numbers = [str(index + 1) for index in sorted(set(range(old_count)).difference(origins))]
    return [f"Removed cell {format_list(numbers)}."] if numbers else []


def _find_schema_error(notebook: Json) -> str:
    from nbformat.validator import iter_validate

    try:
        error: Any = next(iter_validate(notebook), None)  # type: ignore[no-untyped-call]
    except (TypeError, ValueError, AssertionError, KeyError) as invalid_version:
        return f"Its nbformat version is invalid: {invalid_version}"
    return truncate_to_line(error.message, 200) if error else ""
