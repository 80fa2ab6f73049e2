"""Converts a request to a weighted query."""

import re
from collections import Counter
from typing import NamedTuple

from koda.index.terms import TermCache, split_identifier, split_words

HEAD_CHARACTERS, TAIL_CHARACTERS = 12_000, 6_000  # characters of a long request that count
MAX_TERMS = 400
SATURATION = 2  # a word's weight approaches this plus one, however often it is repeated
FIRST_LINE_BOOST = 2  # is added to the weight of its words
FIRST_LINE_SHARE = 0.5  # or more, until they add this share of the whole: a long paste must not drown them
# These words say what to do and not where, so they alone do not justify retrieval.
_INSTRUCTION_WORDS = """add ahead answer ask build change check code commit continue detail error explain fail file fix
go good help hi look make need next ok okay others project push read review run same say see show start step
stop take test thank try undo use want work write yes"""


class Query(NamedTuple):
    text: str
    weights: dict[int, float]  # by term
    subjects: set[int]  # its terms, without those of instruction words
    names: dict[str, int]  # each word as it is written, with its most specific term
    code_names: set[str]  # the names that are written in code style
    first_line: str
    is_follow_up: bool  # it may refer to the conversation, so that its words match the code by chance


def read_query(request: str, is_follow_up: bool = False) -> Query:
    text = request.strip()
    if len(text) > HEAD_CHARACTERS + TAIL_CHARACTERS:
        text = f"{text[:HEAD_CHARACTERS]}\n{text[-TAIL_CHARACTERS:]}"
    terms = TermCache()
    lines = list(dict.fromkeys(text.split("\n")))
    counts = Counter(terms.get_text_terms("\n".join(lines)))
    weights = {term: count * (SATURATION + 1) / (count + SATURATION) for term, count in counts.items()}
    leading = set(terms.get_text_terms(lines[0]))
    boost = max(FIRST_LINE_BOOST, FIRST_LINE_SHARE * sum(weights.values()) / max(len(leading), 1))
    weights = dict.fromkeys(_join_adjacent_words(text, terms), 1.0) | weights
    for term in leading | _join_adjacent_words(lines[0], terms):
        weights[term] += boost
    weights = dict(Counter(weights).most_common(MAX_TERMS))
    names = {word: terms[word][-1] for word in split_words(text) if terms[word]}
    marked = set(re.findall(r"(?<=[.`])\w+|\b\w+(?=[(`])", text))
    code_names = {word for word in names if word in marked or (word.isascii() and len(split_identifier(word)) > 1)}
    subjects = (counts.keys() & weights.keys()) - set(terms.get_text_terms(_INSTRUCTION_WORDS))
    return Query(text, weights, subjects, names, code_names, lines[0], is_follow_up)


def _join_adjacent_words(text: str, terms: TermCache) -> set[int]:
    """Return the terms of adjacent word pairs: "foreign key" in prose is ForeignKey or foreign_key in code."""
    pairs = re.findall(r"\b(?=([A-Za-z]+)[ -]([A-Za-z]+)\b)", text)
    return {joined[-1] for left, right in pairs if (joined := terms[f"{left}_{right}"])}
