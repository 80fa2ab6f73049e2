"""Folds command output for the model. The last lines and the outlier lines are always kept."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from koda.context.index_runs import group_consecutive
from koda.context.truncation import find_max_fitting_length, fits_token_limit
from koda.store.artifacts import ArtifactStore
from koda.text import compile_lazily, format_count, format_marker
from koda.tools.base import OutputLimit
from koda.tools.output.failure_logs import (
    find_import_frames,
    find_passing_lines,
    find_redundant_lines,
    iter_failure_bodies,
)
from koda.tools.output.install_logs import find_progress_lines
from koda.tools.output.line_similarity import group_similar_lines, mask_numbers
from koda.tools.output.pagination import (
    format_read_hint,
    paginate_text,
    save_output,
    take_fitting_lines,
    wrap_long_lines,
)
from koda.tools.output.repeated_warnings import find_repeated_warnings

MIN_FOLD_TOKENS = 400  # tokens; folding less would save less than the call to see it costs
LOG_TOKENS = 2000  # for any window: more of a log is rarely more informative
LOG_SHARE = 0.25  # of the lines must fold, or the output is paged as data
UNIFORM_SHARE = 0.97  # of the lines of data must be similar for the others to be outliers
LAST_LINES = 3
LAST_UNFOLDED = 2  # even if they are like the lines before them
MIN_FOLD_LINES = 3
MIN_REDUNDANT_CHARACTERS = 400  # omitting fewer saves less than the marker costs
TRACE_LINES = 60
MAX_PRIORITY_OUTLIERS = 20

_DIFF = compile_lazily(r"^@@+ -\d+(,\d+)? [-+]\d.* @@", re.MULTILINE)
# The word patterns are hints. Only similar lines ever fold; this pattern folds them even if the output fits.
_ROUTINE = compile_lazily(
    r"\b(PASS(ED)?|RUN|[Pp]assed|ok|OK|done|Subtest|INFO|DEBUG|CC|CXX|Get:\d+|cached|satisfied|duration_ms)\b|[✓✔√━█]"
    r"|\d%|^\s*(\[[\d/ ]+\] )?[A-Z][a-z]+ing |^\s*(copying|creating|inflating|extracting)\b|^[\s.-]+$|^ +type: '"
)
# These keep a line visible although it resembles its neighbors, and give it priority when not all lines fit.
_SEVERITY_LABEL = compile_lazily(r"(?<![\w-])(FAIL(ED|URE)?|ERROR|WARN(ING)?)(?![\w-])|\b([Ee]rror|[Ww]arning):")
_ERROR_WORDS = compile_lazily(
    r"(?i:(?<![\w/-])(errors?|warn(ings?)?|fail(s|ed|ures?|ing)?|fatal|panic(ked)?|traceback|exception|denied|not ok"
    r"|not found|undefined|aborted|segmentation|deprecated|ERR!)(?![\w/-]))|[a-z](Error|Exception|Warning)\b"
    r"|^[E>] {3}|^\s*[✗✖✕●] |^_{3,} .* _{3,}$"
)
# Source code and listings speak of errors too, so in data only the form of a message counts.
_FAILURE = compile_lazily(
    rf"{_SEVERITY_LABEL.pattern}|^(Traceback |[\w.]+(Error|Exception): |E {{3}}|fatal: |panic: |not ok )"
)
_VARIABLE_PARTS = compile_lazily(r"""\d+|^\S+:|[`'"‘].*?[`'"’]""")


def fit_output(text: str, output_limit: OutputLimit, artifacts: ArtifactStore, fold: bool) -> tuple[str, str]:
    """Return the text for the prompt, and the name of the saved output if the text is incomplete."""
    if fits_token_limit(text, min(output_limit.tokens, MIN_FOLD_TOKENS), output_limit.count):
        return text, ""
    fits_limit = fits_token_limit(text, output_limit.tokens, output_limit.count)
    if not fold or _DIFF.search(text):
        return paginate_text(text, output_limit, artifacts, LAST_LINES)
    output = _Output(wrap_long_lines(text).split("\n"), fits_limit)
    if output.is_log:
        _, name = save_output(text, artifacts)
        return output.build_excerpt(
            name, output_limit if fits_limit else OutputLimit(min(output_limit.tokens, LOG_TOKENS), output_limit.count)
        ), name
    return paginate_text(text, output_limit, artifacts, LAST_LINES, output.find_outlier_lines())


def shorten_locations(text: str, root: Path) -> str:
    """Make the paths under `root` relative in stack frames, diagnostics and grep's hits. Any other path stays."""
    directory = re.escape(f"{root}/")
    before_frame = r'^ *File "|^\s+at (?:.* \()?'
    return re.sub(rf"(?m)({before_frame}|^(?={directory}\S+?(?::|-\d+-))){directory}", r"\1", text)


class _Output:
    def __init__(self, lines: list[str], fits_limit: bool) -> None:
        self.lines = lines
        self.folded: set[int] = set()  # lines that a sample represents
        self._annotations: dict[int, str] = {}  # each follows the line at its index
        self._summarised: set[int] = set()  # folded lines that an annotation summarizes
        self._omissions: list[str] = []  # each completes "read_file out:1 has ..."
        self._passing_lines: list[int] = []
        self._failure_bodies: list[range] = []
        self._fold_warnings()
        self._fold_by_structure()
        similar = self._fold_similar_lines(fits_limit)
        self.is_log = bool(self._summarised or self._passing_lines) or len(self.folded) >= LOG_SHARE * len(lines)
        self.shown = [index for index in range(len(lines)) if index not in self.folded]
        is_uniform = len(similar) >= (LOG_SHARE if self.is_log else UNIFORM_SHARE) * len(lines)
        self.outliers = (
            [index for index in self.shown if index not in similar and lines[index].strip()] if is_uniform else []
        )
        error_pattern = _ERROR_WORDS if self.is_log else _FAILURE
        self.error_lines = [index for index in self.shown if error_pattern.search(lines[index][:300])]

    def _fold_warnings(self) -> None:
        for repeats in find_repeated_warnings(self.lines):
            self._annotations[repeats.first.rows[-1]] = repeats.format_summary()
            self._summarised.update(chain.from_iterable(block.rows for block in repeats.others))
        self._summarised -= set(range(len(self.lines))[-LAST_LINES:])
        self.folded |= self._summarised
        if self._summarised:
            self._omissions.append("every warning")

    def _fold_by_structure(self) -> None:
        """Omit an installer's progress, and the parts of a test run that say nothing about its failures."""
        from koda.testing.parsing import parse_test_report

        lines = self.lines
        if progress := find_progress_lines(lines):
            self._summarised |= progress
            self._omissions.append(f"the {len(progress):,} progress lines")
        passing = find_passing_lines(lines)
        redundant, annotations = find_redundant_lines(lines)
        if sum(len(lines[index]) for index in redundant) < MIN_REDUNDANT_CHARACTERS:
            redundant = set()
        if (passing or redundant) and parse_test_report("\n".join(lines)):
            self._passing_lines = passing
            self._failure_bodies = [range(body.start - 1, body.stop) for body in iter_failure_bodies(lines)]
            if redundant:
                self._summarised |= redundant
                self._annotations |= annotations
                self._omissions.append("the full test output")
        import_frames = find_import_frames(lines) - self._summarised
        if sum(len(lines[index]) for index in import_frames) >= MIN_REDUNDANT_CHARACTERS:
            self._summarised |= import_frames
            self._omissions.append("the import system's frames")
        self.folded |= self._summarised

    def _fold_similar_lines(self, fits_limit: bool) -> set[int]:
        """Fold similar lines, except those with unique content. Return the indices of all similar lines."""
        lines = self.lines
        similar = set(self._summarised)
        foldable = set(self._passing_lines)
        for kind in group_similar_lines(["" if index in similar else line for index, line in enumerate(lines)]):
            similar.update(kind)
            sample = [lines[index][:300] for index in kind[:: len(kind) // 50 + 1]]
            if len(set(sample)) == 1 or (not fits_limit and _are_equal_except_numbers(sample)):
                shape = mask_numbers(lines[kind[0]])
                foldable.update(index for index in kind[1:] if mask_numbers(lines[index]) == shape)
            elif all(map(_ROUTINE.search, sample)):
                foldable.update(index for index in kind[1:] if not _SEVERITY_LABEL.search(lines[index]))
        foldable -= {0, *self._annotations, *range(len(lines))[-LAST_UNFOLDED:]}
        for run in group_consecutive(sorted(foldable)):
            if len(run) >= MIN_FOLD_LINES:
                self.folded.update(run)
        return similar

    def find_outlier_lines(self) -> list[int]:
        """Return one line index of each kind, errors first, so that many warnings cannot hide an error."""
        kinds: dict[str, int] = {}
        for index in (*self.error_lines, *self.outliers):
            kinds.setdefault(_VARIABLE_PARTS.sub("", self.lines[index][:200]), index)
        return sorted(kinds.values(), key=lambda index: "warn" in self.lines[index].lower())

    def _rank_lines(self) -> list[int]:
        """Return the indices of the unfolded lines, most important first."""
        ends = [*reversed(self.shown[-LAST_LINES:]), self.shown[0]]
        firsts = self.find_outlier_lines()
        traces = (trace_index for index in firsts for trace_index in (index, *_iter_trace_lines(self.lines, index)))
        from_both_ends = chain.from_iterable(zip(self.shown, reversed(self.shown), strict=True))
        ranked = chain(
            ends,
            firsts[:MAX_PRIORITY_OUTLIERS],
            self._annotations,
            *(body[:TRACE_LINES] for body in self._failure_bodies),
            traces,
            self.error_lines,
            self.outliers,
            from_both_ends,
        )
        return [index for index in dict.fromkeys(ranked) if index not in self.folded]

    def build_excerpt(self, name: str, output_limit: OutputLimit) -> str:
        order = self._rank_lines()

        def render_within(characters: int) -> str:
            return self._render_lines(sorted(take_fitting_lines(self.lines, order, characters)), name)

        return render_within(
            find_max_fitting_length(
                render_within,
                sum(len(self.lines[index]) + 1 for index in order),
                output_limit.tokens,
                output_limit.count,
            )
        )

    def _render_lines(self, chosen: list[int], name: str) -> str:
        parts = []
        previous = -1
        for index in [*chosen, len(self.lines)]:
            gap = range(previous + 1, index)
            if not self.folded.issuperset(gap):
                parts.append(
                    format_marker(f"{format_count(len(gap), 'line')} cut; {format_read_hint(name, gap.start + 1)}")
                )
            elif not self._summarised.issuperset(gap):
                parts.append(
                    format_marker(
                        f"{format_count(len(set(gap) - self._summarised), 'like line')} folded"
                        + (f", see {name}" if name else "")
                    )
                )
            parts += self.lines[index : index + 1]
            if index in self._annotations:
                parts.append(self._annotations[index])
            previous = index
        if unshown := len(set(self.error_lines).difference(chosen)):
            parts.append(format_marker(f"{unshown} of the cut lines speak of errors or warnings"))
        if self._omissions:
            omissions = " and ".join(self._omissions)
            parts.append(format_marker(f"read_file {name} has {omissions}" if name else f"could not save {omissions}"))
        return "\n".join(parts)


def _are_equal_except_numbers(sample: Sequence[str]) -> bool:
    """Return whether the lines have words and differ only in numbers. Rows of numbers alone are a table."""
    return len(set(map(mask_numbers, sample))) == 1 and any(map(str.isalpha, sample[0].split()))


def _iter_trace_lines(lines: Sequence[str], index: int) -> Iterator[int]:
    """Yield the indices of the indented lines that follow the error line at `index`."""
    for following in range(index + 1, min(index + TRACE_LINES, len(lines))):
        if not lines[following].startswith((" ", "\t")):
            return
        yield following
