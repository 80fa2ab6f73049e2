"""A search's hits as the model gets them: by file, with their definitions, or else counted."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from koda.index.roles import is_main_code
from koda.syntax.file_text import open_as_utf8
from koda.syntax.notebooks import is_notebook
from koda.syntax.outline import Definition, find_definitions, find_enclosing_definition, has_outline
from koda.system.files import decode_text
from koda.tools.context import ToolContext
from koda.tools.search.scanning import Hit

CONTEXT_CHARACTERS = 80  # characters
MAX_BYTES_PARSED = 3 * 2**20
MAX_DEFINITIONS = 10  # that are shown beside the counts


class FileHits(NamedTuple):
    name: str
    path: Path
    hits: list[Hit]
    definitions: list[Definition]
    defining: list[Hit]  # those whose match is the name of a definition


def group_by_file(
    hits_by_file: Mapping[str, list[Hit]], names: Mapping[str, str], context: ToolContext
) -> list[FileHits]:
    """Return the hits grouped by file. Files that define the search term come first."""
    files = {}
    remaining = MAX_BYTES_PARSED
    for file in sorted(
        hits_by_file, key=lambda file: (not any(map(_may_define, hits_by_file[file])), not is_main_code(names[file]))
    ):
        path = Path(file)
        context.secrets.scan_file(path)
        outline = []
        with suppress(OSError):
            if has_outline(names[file]) and (is_notebook(file) or path.stat().st_size <= remaining):
                with open_as_utf8(path) as source:
                    data = source.read()
                if len(data) <= remaining:
                    remaining -= len(data)
                    outline = find_definitions(names[file], decode_text(data))
        headers = {definition.line: definition.own_name for definition in outline}
        defining = [
            hit for hit in hits_by_file[file] if hit.line in headers and _is_match_on_name(hit, headers[hit.line])
        ]
        files[file] = FileHits(names[file], path, hits_by_file[file], outline, defining)
    return sorted(
        map(files.__getitem__, hits_by_file),
        key=lambda file: (not file.defining, not _has_exact_definition(file), not is_main_code(file.name)),
    )


def _may_define(hit: Hit) -> bool:
    """Only decides which files are parsed first, where there are too many."""
    return bool(re.search(r"\b(def|class|func|function|fn|struct|interface|type|enum|trait)\b", hit.text[:200]))


def _is_match_on_name(hit: Hit, name: str) -> bool:
    match = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", hit.text)
    return bool(match and hit.start < match.end() and match.start() < hit.end)


def _has_exact_definition(file: FileHits) -> bool:
    names = {definition.own_name for definition in file.definitions}
    return any(hit.text[hit.start : hit.end] in names for hit in file.defining)


def take_first_hits(files: list[FileHits], limit: int) -> list[FileHits]:
    retained = []
    for file in files:
        if hits := list(dict.fromkeys([*file.defining, *file.hits]))[:limit]:
            retained.append(file._replace(hits=hits, defining=file.defining[:limit]))
            limit -= len(hits)
    return retained


def format_hits(files: list[FileHits], before: int, after: int, context: ToolContext) -> str:
    rows = (row for file in files for row in _format_file_rows(file, before, after, context))
    return context.secrets.mask_text("\n".join(rows))  # before it is paginated or saved


def format_hit_counts(files: list[FileHits], context: ToolContext) -> str:
    defining = ((file, hit) for file in files for hit in file.defining)
    rows = [
        f"{file.name}:{hit.line}: {_clip_line(hit, context).strip()}" for file, hit in islice(defining, MAX_DEFINITIONS)
    ]
    by_hit_count = sorted(files, key=lambda file: -len(file.hits))
    return context.secrets.mask_text("\n".join([*rows, *(f"{file.name} ({len(file.hits)})" for file in by_hit_count)]))


def _format_file_rows(file: FileHits, before: int, after: int, context: ToolContext) -> Iterator[str]:
    yield file.name
    hits = {hit.line: hit for hit in file.hits}
    first = {hit.line for hit in file.defining}
    if before or after:
        shown = _read_context_lines(file, before, after) | hits
        order = sorted(shown)
    else:
        shown = hits
        order = sorted(hits, key=lambda line: (line not in first, line))
    for line in order:
        if line not in hits:
            yield f"{line}- {_clip_line(shown[line], context)}"
            continue
        around = find_enclosing_definition(line, file.definitions)
        is_named_by_the_line = around and around.line == line and around.name == around.own_name
        text = _clip_line(hits[line], context)
        where = f" in {around.name}" if around and not is_named_by_the_line else ""
        yield f"{line}{where}: {text if before or after else text.strip()}"


def _read_context_lines(file: FileHits, before: int, after: int) -> dict[int, Hit]:
    line_numbers = {line for hit in file.hits for line in range(hit.line - before, hit.line + after + 1)}
    with suppress(OSError), open_as_utf8(file.path) as lines:
        numbered = enumerate(islice(lines, max(line_numbers)), 1)
        return {
            line_number: Hit(line_number, decode_text(line).removesuffix("\n"), 0, 0)
            for line_number, line in numbered
            if line_number in line_numbers
        }
    return {}


def _clip_line(hit: Hit, context: ToolContext) -> str:
    line, offset = hit.text, hit.start
    if len(line) <= 3 * CONTEXT_CHARACTERS:
        return line
    # Half a secret would not be recognised later.
    part = line[max(offset - 50 * CONTEXT_CHARACTERS, 0) : offset + 50 * CONTEXT_CHARACTERS]
    if (masked := context.secrets.mask_text(part)) != part:
        line, offset = masked, max(masked.find(line[offset : hit.end]), 0)
    start, end = max(offset - CONTEXT_CHARACTERS, 0), offset + 2 * CONTEXT_CHARACTERS
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
