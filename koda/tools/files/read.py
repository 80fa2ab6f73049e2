"""`read_file`. Of a file that is too large to parse, only the part to be shown is kept in memory."""

from pathlib import Path
from typing import Annotated, BinaryIO

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from koda.context.budget import MAX_OUTPUT_TOKENS
from koda.context.truncation import CHARACTERS_PER_TOKEN, find_max_fitting_length, fits_token_limit
from koda.editing.symbols import are_adjacent, find_symbol, format_definitions
from koda.errors import ToolError
from koda.messages import ResultMetadata
from koda.syntax.file_text import make_binary_error, measure_text_size, open_as_utf8, require_file_text
from koda.syntax.grammars import MAX_PARSED_BYTES
from koda.syntax.outline import Definition, find_definitions, has_outline
from koda.system.files import SNIFFED_BYTES, decode_text
from koda.text import format_count, format_marker
from koda.tools.base import PATH_NAMES, SYMBOL_NAMES, Aliases, Arguments, OutputLimit, Result, Tool, parse_json_string
from koda.tools.context import ToolContext
from koda.tools.files.images import is_image, read_image
from koda.tools.files.maps import format_directory_map, format_file_outline
from koda.tools.files.targets import find_scratch_target
from koda.tools.web.fetch import fetch_page, is_url
from koda.workspace.locations import Location
from koda.workspace.read_tracker import hash_file

ALL_LINES = 2**62
BLOCK_BYTES = 2**20
BYTES_PER_TOKEN = 4
PAGES_READ_THROUGH = 8  # a longer file gets searched instead, so a preview of its start is enough
PAGES_NOT_OUTLINED = 2  # up to here, an outline and a second call cost more than they save
MIN_DEFINITIONS = 3  # fewer tell nothing about a large file
COUNTED_BYTES = 64 * 2**20  # the lines of a larger file are not counted just to say how many are left


class ReadFile(Arguments):
    path: Annotated[str, PATH_NAMES]
    offset: Annotated[int, Field(ge=0), Aliases("start start_line line from_line line_start")] = 0
    limit: Annotated[int, Field(ge=-1), Aliases("count lines num_lines max_lines")] = 0
    symbol: Annotated[str, SYMBOL_NAMES] = ""
    end_line: Annotated[SkipJsonSchema[int], Field(ge=-1), Aliases("end last_line to_line line_end")] = 0
    view_range: Annotated[
        SkipJsonSchema[tuple[int, int] | None], BeforeValidator(parse_json_string), Aliases("range line_range")
    ] = None


def resolve_readable_path(raw_path: str, context: ToolContext, refresh: bool = False) -> tuple[Path, str]:
    """Return the path and its display name, after approval. With `refresh`, a web page is fetched again."""
    if is_url(raw_path):
        return fetch_page(raw_path, context, refresh), raw_path
    if saved := context.artifacts.get_output_path(raw_path):
        if not saved.exists():
            raise ToolError(f"{raw_path} is no longer kept. Run the command again.")
        return saved, raw_path
    if (scratch := find_scratch_target(raw_path, context)) and scratch.path.exists():
        return scratch.path, scratch.name
    workspace = context.workspace
    path = workspace.resolve_path(raw_path)
    if not path.exists():
        raise workspace.make_not_found_error(raw_path)
    context.approve_read(workspace.get_display_name(path), workspace.get_approval_reason(raw_path, path, writing=False))
    return path, workspace.get_display_name(path)


def read_file(arguments: ReadFile, context: ToolContext, output_limit: OutputLimit) -> Result:
    location = _parse_location(arguments, context)
    path, name = resolve_readable_path(location.path, context, refresh=location.first <= 1)
    if path.is_dir():
        if location.symbol or location.first > 1:
            raise ToolError(f"{name} is a folder, so it has no lines or symbols. search finds a name in it.")
        return Result(format_directory_map(path, context, output_limit), ResultMetadata("read", name), "map")
    context.workspace.require_file(name, path)
    if is_image(path):
        return read_image(path, name, context, output_limit)
    context.secrets.scan_file(path)
    if location.symbol:
        return _read_symbol(path, name, location, arguments.limit, context, output_limit)
    size = measure_text_size(path)
    if not (location.first or location.last or arguments.limit > 0):
        is_long = size > max(PAGES_NOT_OUTLINED * output_limit.tokens, MAX_OUTPUT_TOKENS) * BYTES_PER_TOKEN
        if is_long and (outline := read_outline(path, name, context, output_limit)):
            return outline
    first = max(location.first, 1)
    last = _compute_last_line(first, location.last, arguments.limit)
    is_huge = size > PAGES_READ_THROUGH * min(output_limit.tokens, MAX_OUTPUT_TOKENS) * BYTES_PER_TOKEN
    if is_huge and output_limit.preview_tokens and not location.first and last == ALL_LINES:
        output_limit = output_limit._replace(tokens=min(output_limit.tokens, output_limit.preview_tokens))
    return read_lines(path, name, first, last, context, output_limit)


def _parse_location(arguments: ReadFile, context: ToolContext) -> Location:
    """Combine the arguments with the lines or symbol that the path itself may name."""
    raw_path = arguments.path
    if arguments.view_range:
        if arguments.offset or arguments.end_line:
            raise ToolError("view_range and offset both name lines. Give the lines once.")
        arguments = arguments.model_copy(update=dict(zip(("offset", "end_line"), arguments.view_range, strict=True)))
    location = (
        Location(raw_path)
        if context.artifacts.get_output_path(raw_path) or is_url(raw_path)
        else context.workspace.parse_location(raw_path)
    )
    if location.first and arguments.offset > 1 and arguments.offset != location.first:
        raise ToolError("path and offset name different lines. Give the line once.")
    last = arguments.end_line if arguments.end_line > 0 else location.last
    return Location(location.path, location.first or arguments.offset, last, arguments.symbol or location.symbol)


def _compute_last_line(first: int, last: int, limit: int) -> int:
    if 0 < last < first:
        raise ToolError(f"The last line, {last}, lies before the first, {first}.")
    return min(last or ALL_LINES, first + limit - 1 if limit > 0 else ALL_LINES)


def _is_parsable(path: Path) -> bool:
    return measure_text_size(path) <= MAX_PARSED_BYTES


def read_parsable_text(path: Path, name: str) -> str:
    if not _is_parsable(path):
        raise ToolError(f"{name} is over {MAX_PARSED_BYTES >> 20} MB, too large for symbol. search finds a name in it.")
    return require_file_text(path, name, path.read_bytes())


def read_outline(path: Path, name: str, context: ToolContext, output_limit: OutputLimit) -> Result | None:
    if not has_outline(name) or not _is_parsable(path):
        return None
    text = read_parsable_text(path, name)
    if len(definitions := find_definitions(name, text)) < MIN_DEFINITIONS:
        return None
    lines = text.removesuffix("\n").count("\n") + 1
    outline = format_file_outline(f"{name} has {format_count(lines, 'line')}", definitions, context, output_limit)
    return Result(outline, ResultMetadata("read", name, digest=hash_file(path)), "outline")


def _read_symbol(
    path: Path, name: str, location: Location, limit: int, context: ToolContext, output_limit: OutputLimit
) -> Result:
    text = read_parsable_text(path, name)
    matches = find_symbol(name, text, location.symbol)
    lines = text.split("\n")
    if location.first > 1 and not (
        matches := [definition for definition in matches if definition.first <= location.first <= definition.last]
    ):
        raise ToolError(f"Line {location.first} is not in {location.symbol}. Give symbol or offset, not both.")
    if len({definition.name for definition in matches}) > 1 or not are_adjacent(text, matches):
        return _read_definitions(name, matches, lines, output_limit)
    first = location.first if location.first > 1 else matches[0].first
    last = min(matches[-1].last, _compute_last_line(first, location.last, limit))
    if (first, last) == (matches[0].first, matches[-1].last) and not fits_token_limit(
        "\n".join(lines[first - 1 : last]), output_limit.tokens, output_limit.count
    ):
        inside = [
            definition
            for definition in find_definitions(name, text)
            if first <= definition.first and definition.last <= last
        ]
        if len(inside) > MIN_DEFINITIONS:
            title = f"{matches[0].name} has {format_count(last - first + 1, 'line')}"
            return Result(
                format_file_outline(title, inside, context, output_limit), ResultMetadata("read", name), "outline"
            )
    return read_lines(path, name, first, last, context, output_limit, omit_continuation=last == matches[-1].last)


def _read_definitions(name: str, definitions: list[Definition], lines: list[str], output_limit: OutputLimit) -> Result:
    parts = []
    for definition in definitions:
        parts += [
            format_marker(f"{definition.name}, lines {definition.lines}"),
            *lines[definition.first - 1 : definition.last],
        ]
    if not fits_token_limit(text := "\n".join(parts), output_limit.tokens, output_limit.count):
        names = format_definitions(definitions)
        text = format_marker(f"too long to show together: {names}. Give one name in full, or its line as offset")
    return Result(text, ResultMetadata("read", name), format_count(len(definitions), "definition"))


def read_lines(
    path: Path,
    name: str,
    first: int,
    last: int,
    context: ToolContext,
    output_limit: OutputLimit,
    omit_continuation: bool = False,
) -> Result:
    """Return as many of the lines `first` to `last` as fit. With `omit_continuation`, no hint points past `last`."""
    file_digest = hash_file(path)  # first, so that a concurrent change makes the read stale
    with open_as_utf8(path) as file:
        if b"\0" in file.read(SNIFFED_BYTES):
            raise make_binary_error(name)
        before = _seek_line(file, first)
        data = file.read(output_limit.tokens * CHARACTERS_PER_TOKEN * 4 + 4)
        if not data and first > 1:
            raise ToolError(f"{name} has only {format_count(before, 'line')}.")
        lines = context.secrets.mask_text(decode_text(data)).removesuffix("\n").split("\n")
        total = _count_lines(file, data) + before if path.stat().st_size <= COUNTED_BYTES else None
    requested_text = "\n".join(lines[: last - first + 1])
    end = last if omit_continuation else total

    def count_complete_lines(characters: int) -> int:
        ended = requested_text.count("\n", 0, characters + 1)
        return ended + 1 if characters >= len(requested_text) else ended

    def render_lines(characters: int) -> str:
        if not (shown := count_complete_lines(characters)):
            advice = f"line {first} is cut here; search shows the text around any match in it"
            if end != first:
                advice += f"; offset={first + 1} is next"
            return f"{requested_text[:characters]}\n{format_marker(advice)}"
        body = "\n".join(lines[:shown])
        following = first + shown
        if end is not None and following > end:
            return body
        remaining = "more lines" if end is None else format_count(end - following + 1, "more line")
        return f"{body}\n{format_marker(f'{remaining} from offset={following}')}"

    characters = len(requested_text)
    if not fits_token_limit(render_lines(characters), output_limit.tokens, output_limit.count):
        characters = find_max_fitting_length(render_lines, characters, output_limit.tokens, output_limit.count)
    reached = first + count_complete_lines(characters) - 1
    metadata = ResultMetadata("read", name, first=first, last=reached, digest=file_digest, line_count=total or 0)
    summary = (
        format_count(reached, "line") if (first, reached) == (1, total) else f"lines {first}-{max(reached, first)}"
    )
    return Result(render_lines(characters) or format_marker("empty"), metadata, summary)


def _seek_line(file: BinaryIO, line: int) -> int:
    """Seek to the start of `line`, or to the end of `file`. Return the number of lines before that."""
    file.seek(0)
    passed = 0
    block = b"\n"
    while passed < line - 1 and (following := file.read(BLOCK_BYTES)):
        block = following
        if passed + (newline_count := block.count(b"\n")) >= line - 1:
            file.seek(-len(block.split(b"\n", line - 1 - passed)[-1]), 1)
            return line - 1
        passed += newline_count
    return passed if block.endswith(b"\n") else passed + 1


def _count_lines(file: BinaryIO, block: bytes) -> int:
    lines = block.count(b"\n")
    while following := file.read(BLOCK_BYTES):
        lines += following.count(b"\n")
        block = following
    return lines + 1 if block and not block.endswith(b"\n") else lines


READ_FILE = Tool(
    "read_file",
    "Read a file or folder. offset and limit are lines; symbol is a function or class.",
    ReadFile,
    read_file,
    subject=("path",),
    category="read",
    aliases=("read", "view", "cat", "open"),
)
