"""Ranks files and definitions against a request, with no model. Each signal scores a file from 0 to 1."""

import math
import os
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from heapq import nlargest
from typing import NamedTuple

from koda.index.postings import IndexedFile, Postings, Unit
from koda.index.query import Query
from koda.index.roles import is_main_code
from koda.index.terms import TermCache, make_definition_term, make_path_term, split_words
from koda.text import compile_lazily
from koda.workspace.mentions import FileSuffixIndex

# The weight of each signal.
WORDS_IN_FILE = 1.0
WORDS_IN_DEFINITION = 1.0
PATH_WRITTEN = 1.0
MODULE_WRITTEN = 0.4
WORDS_IN_PATH = 0.4
NAME_DEFINED = 0.25
# The factor for a file that is seldom the one to change.
NOT_MAIN_CODE = 0.5
NO_FUNCTIONS = 0.7

K1, FILE_B, UNIT_B = 1.2, 0.75, 0.5  # of BM25
CANDIDATES = 30  # files whose definitions are scored
MAX_RANKED_FILES = 5
MAX_DEFINITIONS = 3
MIN_SHARE = 0.4  # of the best file's score
MIN_DEFINITION_SHARE = 0.7  # of the score of the file's best
SMALL_PROJECT_FILES = 50
MANY_TERMS = 5  # so many do not meet in one definition by chance

_DEEPEST_FIRST = compile_lazily(r"^[ \t]+at |^goroutine \d|^#0 ", re.MULTILINE)  # Python and pytest print it last

Scores = Mapping[int, float]  # by file


class RankedFile(NamedTuple):
    path: str
    score: float
    definitions: tuple[Unit, ...]  # best first


def rank_files(postings: Postings, query: Query, path_filter: Callable[[str], bool] | None = None) -> list[RankedFile]:
    """Return the best files first. Without `path_filter` nobody requested a list, so only strong matches count."""
    ranking = _Ranking(postings, query)
    ranked_files = ranking.rank_candidates(path_filter or bool)
    written = {ranking.files[file].path for file in ranking.named_lines}
    if path_filter or ranking.strong_matches.difference(ranking.named_lines):
        return ranked_files
    return [ranked_file for ranked_file in ranked_files if ranked_file.path in written]


def list_candidates(postings: Postings, query: Query, path_filter: Callable[[str], bool] | None) -> list[IndexedFile]:
    """Return the files whose definitions `rank_files` would score."""
    ranking = _Ranking(postings, query)
    return [ranking.files[file] for file in ranking.score_files(path_filter or bool)[0]]


def is_deepest_frame_first(traceback: str) -> bool:
    return bool(_DEEPEST_FIRST.search(traceback))


def compute_idf(document_count: int, total: int) -> float:
    return math.log(1 + (total - document_count + 0.5) / (document_count + 0.5))


def _saturate_frequency(count: float, relative_length: float, b: float) -> float:
    return count / (count + K1 * (1 - b + b * relative_length))


def _normalize_scores(scores: Scores, min_top: float = 1e-9) -> Scores:
    top = max([min_top, *scores.values()])
    return {file: score / top for file, score in scores.items()}


class _Ranking:
    def __init__(self, postings: Postings, query: Query) -> None:
        self.postings = postings
        self.query = query
        self.terms = TermCache()
        self.files = postings.get_files()
        self.occurrences = {term: occurrences for term in query.weights if (occurrences := self._get_occurrences(term))}
        self.weights = {
            term: query.weights[term] * compute_idf(len(occurrences), len(self.files))
            for term, occurrences in self.occurrences.items()
        }
        length = max(sum(file.length for file in self.files.values()), 1)
        self.mean_file = length / max(len(self.files), 1)
        parsed = [file for file in self.files.values() if file.units > 1] or self.files.values()
        self.mean_unit = max(sum(file.length for file in parsed), 1) / max(sum(file.units for file in parsed), 1)
        self.named_units: dict[int, set[int]] = defaultdict(set)  # by file
        self.named_lines: dict[int, list[int]] = defaultdict(list)
        self.strong_matches: set[int] = set()  # files that match the request's words by more than chance

    def _get_occurrences(self, term: int) -> dict[int, bytes]:
        """Return the occurrences of `term` in known files. Another process may have added a file meanwhile."""
        return {
            file: occurrences for file, occurrences in self.postings.get_occurrences(term).items() if file in self.files
        }

    def score_files(self, path_filter: Callable[[str], bool]) -> tuple[Scores, Scores]:
        """Return the score and the factor of each candidate, best first, before definitions are scored."""
        scores: dict[int, float] = defaultdict(float)
        for weight, signal in (
            (WORDS_IN_FILE, self._score_file_terms()),
            (WORDS_IN_PATH, self._score_path_terms()),
            (NAME_DEFINED, self._score_defined_names()),
            (PATH_WRITTEN, self._score_mentioned_paths()),
            (MODULE_WRITTEN, self._score_mentioned_modules()),
        ):
            for file, score in signal.items():
                scores[file] += weight * score
        factors = {
            file: 1 if self._is_requested(file) or is_main_code(path) else NOT_MAIN_CODE
            for file in scores
            if path_filter(path := self.files[file].path)
        }
        candidates = nlargest(CANDIDATES, factors, key=lambda file: scores[file] * factors[file])
        return {file: scores[file] for file in candidates}, factors

    def _is_requested(self, file: int) -> bool:
        return file in self.named_lines and os.path.basename(self.files[file].path) in self.query.first_line

    def rank_candidates(self, path_filter: Callable[[str], bool]) -> list[RankedFile]:
        scores, factors = self.score_files(path_filter)
        units = {file: file_units for file in scores if (file_units := self.postings.get_units(file))}
        unit_scores = {file: self._score_unit_terms(file, units[file]) for file in units}
        best = _normalize_scores(
            {file: max(file_scores.values(), default=0) for file, file_scores in unit_scores.items()}
        )
        ranked_files = []
        for file in units:
            score = (scores[file] + WORDS_IN_DEFINITION * best[file]) * factors[file]
            if not self._is_requested(file) and not any(unit.kind == "function" for unit in units[file]):
                score *= NO_FUNCTIONS
            ranked_files.append(
                RankedFile(self.files[file].path, score, self._select_best_units(file, units[file], unit_scores[file]))
            )
        ranked_files.sort(key=lambda ranked_file: (-ranked_file.score, ranked_file.path))
        return [
            ranked_file
            for ranked_file in ranked_files[:MAX_RANKED_FILES]
            if ranked_file.score >= MIN_SHARE * ranked_files[0].score
        ]

    def _score_file_terms(self) -> Scores:
        scores: dict[int, float] = defaultdict(float)
        for term, weight in self.weights.items():
            for file, occurrences in self.occurrences[term].items():
                scores[file] += weight * _saturate_frequency(
                    len(occurrences) / 2, self.files[file].length / self.mean_file, FILE_B
                )
        return _normalize_scores(scores)

    def _score_unit_terms(self, file: int, units: list[Unit]) -> dict[int, float]:
        scores: dict[int, float] = defaultdict(float)
        subjects: Counter[int] = Counter()
        for term, weight in self.weights.items():
            counts = Counter(array("H", self.occurrences[term].get(file, b"")))
            for unit, count in counts.items():
                if unit < len(units):
                    scores[unit] += weight * _saturate_frequency(count, units[unit].length / self.mean_unit, UNIT_B)
            if term in self.query.subjects:
                subjects.update(counts.keys())
        enough = min(max(len(self.query.subjects) * 0.6, 2), MANY_TERMS)
        matches = [unit for unit, count in subjects.items() if count >= enough and unit < len(units)]
        if any(self._is_strong_match(units[unit], subjects[unit]) for unit in matches):
            self.strong_matches.add(file)
        return scores

    def _is_strong_match(self, unit: Unit, term_count: int) -> bool:
        """A few words of a follow-up meet in some comment or docstring by chance, but seldom in a name."""
        if self.query.is_follow_up and term_count < 2 * MANY_TERMS:
            name_count = len(self.query.subjects.intersection(self.terms.get_text_terms(unit.name)))
            return name_count >= 2 or (name_count == 1 and len(self.files) <= SMALL_PROJECT_FILES)
        return bool(unit.name) or unit.length < 4 * self.mean_unit

    def _trusts_single_words(self) -> bool:
        """In a large project, almost any word is part of some path or name."""
        return not self.query.is_follow_up or len(self.files) <= SMALL_PROJECT_FILES

    def _score_path_terms(self) -> Scores:
        scores: dict[int, float] = defaultdict(float)
        for term, weight in self.query.weights.items():
            files = self._get_occurrences(make_path_term(term))
            for file in files:
                scores[file] += weight * compute_idf(len(files), len(self.files))
            if term in self.query.subjects and len(files) <= MAX_RANKED_FILES and self._trusts_single_words():
                self.strong_matches.update(files)
        return _normalize_scores(scores)

    def _score_defined_names(self) -> Scores:
        query = self.query
        scores: dict[int, float] = defaultdict(float)
        leading = set(split_words(query.first_line))
        for name, term in query.names.items():
            if term not in self.occurrences or not (files := self._get_occurrences(make_definition_term(name))):
                continue
            is_code = name in query.code_names
            weight = (
                compute_idf(len(self.occurrences[term]), len(self.files)) / compute_idf(1, len(self.files)) / len(files)
            )
            if name in leading:
                weight *= 2
            for file, occurrences in files.items():
                scores[file] += weight
                if is_code:
                    self.named_units[file].update(array("H", occurrences))
            is_rare = len(self.occurrences[term]) <= 2 * MAX_RANKED_FILES
            if term in query.subjects and (is_code or (is_rare and self._trusts_single_words())):
                self.strong_matches.update(files)
        return _normalize_scores(scores, min_top=1)

    def _score_mentioned_paths(self) -> Scores:
        """Each path counts less as their number grows, and a traceback's deepest frame counts more."""
        numbers = {file.path: number for number, file in self.files.items()}
        frames = []
        for mention in FileSuffixIndex(numbers).find_mentions(self.query.text):
            self.named_lines[numbers[mention.path]].append(mention.first)
            if mention.first:
                frames.append(numbers[mention.path])
        scores = dict.fromkeys(self.named_lines, max(len(self.named_lines), 1) ** -0.5)
        if frames:
            deepest = frames[0] if is_deepest_frame_first(self.query.text) else frames[-1]
            scores[deepest] = min(2 * scores[deepest], 1)
        return scores

    def _score_mentioned_modules(self) -> Scores:
        """Score the modules that the request names, such as `shop.prices.total` or `shop::prices`."""
        dotted = set(re.findall(r"\b[A-Za-z_]\w*+(?:(?:\.|::)\w+){1,12}", self.query.text))
        if not dotted:
            return {}
        numbers = {_get_module_path(file.path): number for number, file in self.files.items()}
        modules = FileSuffixIndex(numbers)
        scores: dict[int, float] = defaultdict(float)
        for parts in (re.split(r"\.|::", name) for name in dotted):
            longest_first = (modules.find_by_suffix("/".join(parts[:end])) for end in range(len(parts), 1, -1))
            for module in (matching_modules := next(filter(None, longest_first), [])):
                scores[numbers[module]] = max(scores[numbers[module]], 1 / len(matching_modules))
        return scores

    def _select_best_units(self, file: int, units: list[Unit], scores: dict[int, float]) -> tuple[Unit, ...]:
        """A definition that the request names, or points into with a line number, counts double."""
        favoured = set(self.named_units.get(file, ()))
        for line in self.named_lines.get(file, ()):
            favoured.update([index for index, unit in enumerate(units) if unit.first <= line <= unit.last][-1:])
        adjusted_scores = {index: score * 2 if index in favoured else score for index, score in scores.items() if index}
        best = nlargest(MAX_DEFINITIONS, adjusted_scores, key=adjusted_scores.__getitem__)
        return tuple(
            units[index] for index in best if adjusted_scores[index] >= MIN_DEFINITION_SHARE * adjusted_scores[best[0]]
        )


def _get_module_path(path: str) -> str:
    return re.sub(r"/(__init__|index|mod)$", "", os.path.splitext(path)[0])
