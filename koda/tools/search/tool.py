"""`search`: for text, for file names, or for the definitions that some words describe."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from koda.context.truncation import fits_token_limit
from koda.errors import ToolError
from koda.messages import ResultMetadata
from koda.text import compile_lazily, format_count, format_list, format_marker, replace_surrogates, truncate_to_line
from koda.tools.base import PATH_NAMES, Aliases, Arguments, OutputLimit, Result, Tool
from koda.tools.context import ToolContext
from koda.tools.files.maps import format_ranked_files
from koda.tools.files.read import resolve_readable_path
from koda.tools.output.pagination import paginate_text
from koda.tools.search.hits import format_hit_counts, format_hits, group_by_file, take_first_hits
from koda.tools.search.readings import Reading, escape_text, list_exact_readings, list_loose_readings
from koda.tools.search.scanning import Hit, Scan
from koda.tools.web.fetch import is_url
from koda.workspace.search_scope import Globs, iter_search_files, split_globs
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import SkippedPath, SkipReason, is_own

MAX_FILES_LISTED = 20_000
RESULT_TOKENS = 1500  # a longer list calls for a better pattern
MAX_SKIPPED_LISTED = 4  # for each reason
_WILDCARD = compile_lazily(r"[*?{]")
# As regular expressions these are invalid, or match nothing that anyone would look for.
_PLAINLY_A_GLOB = compile_lazily(r"([\w./-]*/)?\*\*?(/[\w.*?{},/-]*)?|[\w./*-]*(?<!\.)\*[\w-]*\.[\w.*{},]+")
_MAYBE_A_GLOB = compile_lazily(r"([\w./*?\[\]-]|\{[\w.,*-]+\})+")
_PLAIN_WORDS = compile_lazily(r"[\w\s'’,.?-]+")

StringList = Annotated[
    list[str], BeforeValidator(lambda raw_value: [raw_value] if isinstance(raw_value, str) else raw_value)
]
Lines = Annotated[int, Field(ge=0, le=200)]


class Search(Arguments):
    pattern: Annotated[str, Aliases("query regex")] = ""
    path: Annotated[str, PATH_NAMES] = "."
    glob: Annotated[SkipJsonSchema[StringList], Aliases("include includes include_pattern file_pattern")] = Field(
        default_factory=list
    )
    exclude: Annotated[SkipJsonSchema[StringList], Aliases("excludes exclude_pattern")] = Field(default_factory=list)
    case_insensitive: Annotated[SkipJsonSchema[bool], Aliases("ignore_case -i")] = False
    case_sensitive: SkipJsonSchema[bool] = True
    literal: Annotated[SkipJsonSchema[bool], Aliases("fixed_strings")] = False
    context: Annotated[SkipJsonSchema[Lines], Aliases("context_lines -C")] = 0
    before: Annotated[SkipJsonSchema[Lines], Aliases("before_context -B")] = 0
    after: Annotated[SkipJsonSchema[Lines], Aliases("after_context -A")] = 0
    limit: Annotated[SkipJsonSchema[int], Field(ge=0), Aliases("head_limit max_results")] = 0
    output_mode: SkipJsonSchema[Literal["content", "files_with_matches", "count"]] = "content"
    line_numbers: Annotated[SkipJsonSchema[Literal[True]], Aliases("-n")] = True
    recursive: SkipJsonSchema[Literal[True]] = True


class _Scope:
    """The files that a call means."""

    def __init__(self, arguments: Search, context: ToolContext) -> None:
        self._workspace = context.workspace
        raw_path, path_glob = _split_at_wildcard(arguments.path or ".", context)
        if is_own(context.workspace.resolve_path(raw_path)):
            raise ToolError("That is koda's own data, which is never searched.")
        self.path, self.name = resolve_readable_path(raw_path, context)
        if not self.path.is_dir():
            context.workspace.require_file(self.name, self.path)
        excluded = [f"!{glob}" for exclusion in arguments.exclude for glob in split_globs(exclusion)]
        self._globs = [globs for globs in (Globs([path_glob]), Globs([*arguments.glob, *excluded])) if globs]
        self.skipped: list[SkippedPath] = []

    def get_display_name(self, file: str) -> str:
        return replace_surrogates(self.name if file == str(self.path) else self._workspace.get_display_name(file))

    def get_path_variants(self, file: str) -> tuple[str, str]:
        return self.get_display_name(file), file.removeprefix(os.path.join(self.path, ""))

    def allows_file(self, file: str) -> bool:
        return all(globs.allows_path(*self.get_path_variants(file)) for globs in self._globs)

    def iter_files(self) -> Iterator[str]:
        self.skipped = []
        if not self.path.is_dir():
            return filter(self.allows_file, [str(self.path)])
        root = self._workspace.root if self.path.is_relative_to(self._workspace.root) else self.path
        return filter(self.allows_file, iter_search_files(self.path, root, self.skipped))

    def iter_readable_files(self) -> Iterator[str]:
        for file in self.iter_files():
            if file != str(self.path) and is_secret(self.get_display_name(file)):
                self.skipped.append(SkippedPath(file, SkipReason.SECRET))
            else:
                yield file

    def format_skipped(self, skipped: list[SkippedPath]) -> str:
        names = defaultdict(list)
        for path, reason in dict.fromkeys(skipped):
            if os.path.isdir(path) or self.allows_file(path):
                names[reason].append(truncate_to_line(self.get_display_name(path), 80))
        parts = []
        for reason, paths in names.items():
            paths.sort(key=lambda path: path.rstrip("/").count("/"))
            parts.append(f"{format_list(paths, MAX_SKIPPED_LISTED)} ({reason.value})")
        advice = ". Give one as path to search it" if names.keys() - {SkipReason.BINARY} else ""
        return f"passed over: {'; '.join(parts)}{advice}" if parts else ""


def _split_at_wildcard(raw_path: str, context: ToolContext) -> tuple[str, str]:
    """Split a path such as src/**/*.py into its directory and its glob."""
    wildcard = _WILDCARD.search(raw_path)
    if not wildcard or is_url(raw_path) or os.path.exists(context.workspace.resolve_path(raw_path)):
        return raw_path, ""
    start = raw_path.rfind("/", 0, wildcard.start()) + 1
    return raw_path[:start] or ".", f"/{raw_path[start:]}" if start else raw_path


def search_files(arguments: Search, context: ToolContext, output_limit: OutputLimit) -> Result:
    scope = _Scope(arguments, context)
    pattern = arguments.pattern
    output_limit = output_limit._replace(tokens=min(output_limit.tokens, RESULT_TOKENS))
    scan = Scan(arguments.case_insensitive or not arguments.case_sensitive, context.cancellation)
    notes = scan.notes
    own_reading = Reading(escape_text(pattern) if arguments.literal else pattern, "")
    exact_readings = [own_reading, *([] if arguments.literal else list_exact_readings(pattern))]
    loose_readings = list_loose_readings(pattern, arguments.literal, "case_sensitive" not in arguments.model_fields_set)
    if not pattern:
        exact_readings = loose_readings = []
    elif not arguments.literal and _PLAINLY_A_GLOB.fullmatch(pattern):
        exact_readings, loose_readings = [], [Reading(escape_text(pattern), "it as plain text")]

    def search_text(readings: list[Reading]) -> Result | None:
        for reading in readings:
            if hits_by_file := scan.find_hits(reading, scope.iter_readable_files()):
                if reading.description:
                    notes.append(f"{_describe_miss(pattern, scan)}; these match {reading.description}")
                reasons = (SkipReason.EXTERNAL_SYMLINK, SkipReason.UNREADABLE)
                unsearched = [path for path in scope.skipped + scan.skipped if path.reason in reasons]
                notes.append(scope.format_skipped(unsearched))
                return _build_hits_result(hits_by_file, arguments, scope, notes, context, output_limit)
        return _build_result("", notes, "nothing", pattern, context, output_limit) if scan.has_stopped else None

    if result := search_text(exact_readings):
        return result
    skipped = scope.skipped + scan.skipped
    if names := _find_file_names(arguments, scope, notes):
        if exact_readings:
            notes += ["no text matches, but these file names do", scope.format_skipped(skipped)]
        return _build_result("\n".join(names), notes, format_count(len(names), "file"), pattern, context, output_limit)
    if result := search_text(loose_readings):
        return result
    if pattern in scan.syntax_errors:
        notes.append(f"{_describe_miss(pattern, scan)}, so it was searched as plain text")
    notes.append(unsearched := scope.format_skipped(scope.skipped + scan.skipped))
    if likely := _format_likely_files(pattern, scope, context):
        text = f"No line has exactly that. The likeliest files and definitions for these words:\n{likely}"
        return _build_result(text, notes, "likely places", pattern, context, output_limit)
    nothing = "No matches." if pattern else "No files."
    return _build_result(
        "Nothing found in the files searched." if unsearched else nothing,
        notes,
        "nothing",
        pattern,
        context,
        output_limit,
    )


def _describe_miss(pattern: str, scan: Scan) -> str:
    error = scan.syntax_errors.get(pattern)
    return f"not a valid regular expression ({error})" if error else "nothing matches the pattern as given"


def _build_result(
    text: str, notes: list[str], summary: str, pattern: str, context: ToolContext, output_limit: OutputLimit
) -> Result:
    annotations = [format_marker(note) for note in notes if note]
    token_budget = output_limit.tokens - sum(map(output_limit.count, annotations))
    text, saved = paginate_text(
        text, output_limit._replace(tokens=max(token_budget, output_limit.tokens // 2)), context.artifacts
    )
    return Result("\n".join(filter(None, [text, *annotations])), ResultMetadata("other", pattern, saved=saved), summary)


def _build_hits_result(
    hits_by_file: dict[str, list[Hit]],
    arguments: Search,
    scope: _Scope,
    notes: list[str],
    context: ToolContext,
    output_limit: OutputLimit,
) -> Result:
    matches = format_count(total := sum(map(len, hits_by_file.values())), "match", "matches")
    files = group_by_file(hits_by_file, {file: scope.get_display_name(file) for file in hits_by_file}, context)
    if arguments.output_mode != "content":
        rows = [f"{file.name} ({len(file.hits)})" for file in files]
        return _build_result(
            "\n".join(_limit_files(rows, arguments.limit, notes)),
            notes,
            matches,
            arguments.pattern,
            context,
            output_limit,
        )
    if 0 < arguments.limit < total:
        files = take_first_hits(files, arguments.limit)
        notes.append(f"only the first {arguments.limit:,} of {matches}")
    text = format_hits(files, arguments.before or arguments.context, arguments.after or arguments.context, context)
    if len(files) > 1 and not fits_token_limit(text, output_limit.tokens, output_limit.count):
        saved = context.artifacts.save_output(text)
        hint = f"search one file, or read_file {saved} for all" if saved else "search one file"
        title = format_marker(f"{matches} in {len(files):,} files, so they are counted; {hint}")
        text = f"{title}\n{format_hit_counts(files, context)}"
    return _build_result(text, notes, matches, arguments.pattern, context, output_limit)


def _find_file_names(arguments: Search, scope: _Scope, notes: list[str]) -> list[str]:
    pattern = arguments.pattern
    ignores_case = arguments.case_insensitive or not arguments.case_sensitive
    fold = str.casefold if ignores_case else str
    is_glob = _PLAINLY_A_GLOB.fullmatch(pattern) or (_WILDCARD.search(pattern) and _MAYBE_A_GLOB.fullmatch(pattern))
    globs = Globs([fold(pattern)]) if is_glob and not arguments.literal else None

    def matches_pattern(file: str) -> bool:
        if globs:
            return globs.allows_path(*map(fold, scope.get_path_variants(file)))
        return fold(pattern) in fold(scope.get_display_name(file))

    names = list(map(scope.get_display_name, islice(filter(matches_pattern, scope.iter_files()), MAX_FILES_LISTED + 1)))
    return _limit_files(names, min(arguments.limit or MAX_FILES_LISTED, MAX_FILES_LISTED), notes)


def _limit_files(files: list[str], limit: int, notes: list[str]) -> list[str]:
    if not 0 < limit < len(files):
        return files
    notes.append(f"only the first {format_count(limit, 'file')}")
    return files[:limit]


def _format_likely_files(pattern: str, scope: _Scope, context: ToolContext) -> str:
    workspace = context.workspace
    if not _PLAIN_WORDS.fullmatch(pattern) or not scope.path.is_relative_to(workspace.root):
        return ""
    for _ in context.index.wait_for_update():
        context.cancellation.raise_if_cancelled()

    def is_in_scope(name: str) -> bool:
        return (path := workspace.root / name).is_relative_to(scope.path) and scope.allows_file(str(path))

    return "\n".join(format_ranked_files(context.index.rank_files(pattern, is_in_scope)))


SEARCH = Tool(
    "search",
    "Find a regex in files. No pattern lists files.",
    Search,
    search_files,
    subject=("pattern", "path"),
    category="search",
    aliases=("grep", "glob", "find", "ls", "list", "list_dir", "list_directory"),
)
