"""A file's outline and a directory's map, each in the most detail that fits."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from koda.context.truncation import fits_token_limit
from koda.syntax.file_text import decode_file
from koda.syntax.outline import Definition, find_definitions, has_outline
from koda.text import format_count, format_list, format_marker, replace_surrogates
from koda.tools.base import OutputLimit
from koda.tools.context import ToolContext
from koda.tools.output.pagination import paginate_text
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import walk_files

if TYPE_CHECKING:
    from koda.index.ranking import RankedFile

MAX_FILES = 50_000
MAX_FILES_OUTLINED = 60
MAX_BYTES_OUTLINED = 2**20
MAX_DEPTH = 5
SMALL_MAP_TOKENS = 600  # tokens
_DECLARATIVE = ("type", "interface", "variable", "declaration")
_UNLABELLED = ("function", "variable", "declaration", "property", "heading")


def format_file_outline(
    title: str, definitions: Sequence[Definition], context: ToolContext, output_limit: OutputLimit
) -> str:
    advice = "read_file with symbol=NAME gives one, and with offset any lines"
    return _select_most_detailed(
        format_marker(f"{title}. Its definitions follow; {advice}"), _iter_outlines(definitions), context, output_limit
    )


def format_directory_map(directory: Path, context: ToolContext, output_limit: OutputLimit) -> str:
    files = list(islice(walk_files(directory), MAX_FILES))
    amount = f"over {MAX_FILES:,} files" if len(files) == MAX_FILES else format_count(len(files), "file")
    title = format_marker(
        replace_surrogates(f"{context.workspace.get_display_name(directory)}/ has {amount}, not counting ignored ones")
    )
    return _select_most_detailed(title, _iter_maps(directory, files, context), context, output_limit)


def format_ranked_files(ranked_files: Sequence["RankedFile"], max_definitions: int | None = None) -> list[str]:
    """Format one line for each file, with its definitions named as `symbol` accepts them."""
    rows = []
    for ranked_file in ranked_files:
        names = list(dict.fromkeys(unit.name for unit in ranked_file.definitions))[:max_definitions]
        rows.append(replace_surrogates(f"{ranked_file.path}: {', '.join(names)}" if names else ranked_file.path))
    return rows


def _select_most_detailed(
    title: str, versions: Iterable[list[str]], context: ToolContext, output_limit: OutputLimit
) -> str:
    # A map only points to the text, so it leaves tokens for reading that.
    output_limit = output_limit._replace(
        tokens=max(output_limit.tokens * 2 // 3, min(output_limit.tokens, SMALL_MAP_TOKENS))
    )
    text = title
    for lines in versions:
        text = replace_surrogates("\n".join([title, *lines]))
        if fits_token_limit(text, output_limit.tokens, output_limit.count):
            break
    return paginate_text(text, output_limit, context.artifacts)[0]


def _iter_outlines(definitions: Sequence[Definition]) -> Iterator[list[str]]:
    top = min(definition.depth for definition in definitions)
    deepest = min(max(definition.depth for definition in definitions), top + MAX_DEPTH)

    def format_row(index: int, lines: object) -> str:
        item = definitions[index]
        kind = "" if item.kind in _UNLABELLED else f"{item.kind} "
        name = item.name if item.depth == top else item.own_name
        return f"{' ' * (item.depth - top)}{kind}{name} {lines}"

    def list_members(index: int) -> list[str]:
        inside = takewhile(
            lambda item: item.depth > definitions[index].depth,
            map(definitions.__getitem__, range(index + 1, len(definitions))),
        )
        return list(
            dict.fromkeys(
                definition.own_name for definition in inside if definition.depth == definitions[index].depth + 1
            )
        )

    def format_to_depth(depth: int, names_members: bool) -> list[str]:
        rows = []
        for index, definition in enumerate(definitions):
            if definition.depth <= depth:
                rows.append(format_row(index, definition.first))
            if definition.depth == depth and (names := list_members(index)):
                rows[-1] += f": {', '.join(names)}" if names_members else f" ({len(names)} inside)"
        return rows

    yield [format_row(index, definition.lines) for index, definition in enumerate(definitions)]
    for depth in range(deepest, top - 1, -1):
        yield format_to_depth(depth, names_members=True)
        yield format_to_depth(depth, names_members=False)
    plain = [
        format_row(index, definition.first) for index, definition in enumerate(definitions) if definition.depth == top
    ]
    yield plain
    tops = [definition for definition in definitions if definition.depth == top]
    yield [", ".join(dict.fromkeys(definition.name for definition in tops))]
    if code := [definition.name for definition in tops if definition.kind not in _DECLARATIVE]:
        yield [
            ", ".join(dict.fromkeys(code)),
            format_marker(f"{len(tops) - len(code)} types and variables are left out"),
        ]
    yield plain  # the version to page through


def _iter_maps(directory: Path, files: list[str], context: ToolContext) -> Iterator[list[str]]:
    names = [context.workspace.get_display_name(file) for file in files]
    if len(files) <= MAX_FILES_OUTLINED and (tops := _find_top_level_names(files, names)):
        for max_count in (12, 4):
            yield [f"{name}: {format_list(tops[name], max_count)}" if tops.get(name) else name for name in names]
    own_depth = (
        0 if directory == context.workspace.root else context.workspace.get_display_name(directory).count("/") + 1
    )
    for depth in range(MAX_DEPTH, -1, -1):
        yield _format_directory_rows(names, own_depth + depth, lists_files_to=own_depth + depth)
        if depth:
            yield _format_directory_rows(names, own_depth + depth - 1, lists_files_to=own_depth)


def _find_top_level_names(files: list[str], names: list[str]) -> dict[str, list[str]]:
    texts, size = {}, 0
    for file, name in zip(files, names, strict=True):
        if has_outline(name) and not is_secret(name):
            with suppress(OSError):
                size += os.path.getsize(file)
                if size > MAX_BYTES_OUTLINED:
                    return {}
                texts[name] = decode_file(file, Path(file).read_bytes()) or ""
    return {name: _list_main_names(find_definitions(name, text)) for name, text in texts.items()}


def _list_main_names(definitions: list[Definition]) -> list[str]:
    """Return the names at the top level, or directly inside a namespace."""
    inner = [definition for definition in definitions if definition.kind not in ("module", "variable")]
    top = min((definition.depth for definition in inner), default=0)
    return list(dict.fromkeys(definition.own_name for definition in inner if definition.depth == top))


def _format_directory_rows(names: list[str], depth: int, lists_files_to: int) -> list[str]:
    """Below `lists_files_to` a directory's row only counts its files, and below `depth` there is no row."""
    listed: dict[str, list[str]] = defaultdict(list)
    counted: Counter[str] = Counter()
    for name in names:
        *parents, file = name.split("/")
        if len(parents) <= lists_files_to:
            listed["/".join(parents) or "."].append(file)
        else:
            counted.update(
                "/".join(parents[:end]) for end in range(lists_files_to + 1, min(depth + 1, len(parents)) + 1)
            )
    rows = {directory: f"{directory}/: {', '.join(files)}" for directory, files in listed.items()}
    rows |= {directory: f"{directory}/ ({format_count(number, 'file')})" for directory, number in counted.items()}
    return [rows[directory] for directory in sorted(rows)]
