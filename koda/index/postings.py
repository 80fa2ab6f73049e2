"""The inverted index on disk: which files, and which of their definitions, contain each term."""

import json
import os
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from koda.index.terms import TermCache, make_definition_term, make_path_term
from koda.syntax.grammars import get_grammar
from koda.syntax.outline import Definition, find_definitions
from koda.system.files import make_private_directory

MAX_UNITS = 2**16 - 1
LONG_FUNCTION_LINES = 200  # lines; a longer one is often a wrapper around the real definitions
_TABLES = """
pragma journal_mode = wal;
pragma synchronous = off;
create table if not exists files (id integer primary key, path blob unique, stamp text, length int, units int);
create table if not exists details (id integer primary key, units text, terms blob);
create table if not exists postings (term int, file int, places blob, primary key (term, file)) without rowid;
"""


class Unit(NamedTuple):
    """A definition, less the definitions inside it. A file's first unit is what lies outside them all."""

    name: str
    kind: str
    first: int
    last: int
    length: int  # in terms


class IndexedFile(NamedTuple):
    path: str
    stamp: str  # changes when the file does
    length: int
    units: int


class IndexEntry(NamedTuple):
    """All that the index holds of one file."""

    path: str
    stamp: str
    units: list[Unit]
    occurrences: dict[int, "array[int]"]  # for each term, the number of the unit at each occurrence


def build_entry(path: str, stamp: str, text: str, terms: TermCache, parses: bool = True) -> IndexEntry:
    """If `parses` is false, the entry has the words of `text` but no definitions, and takes a third of the time."""
    has_definitions = parses and get_grammar(path)
    file_definitions = _drop_nested_helpers(find_definitions(path, text))[:MAX_UNITS] if has_definitions else []
    lines = text.split("\n")
    owners = [0] * len(lines)
    for number, definition in enumerate(file_definitions, 1):
        owners[definition.first - 1 : definition.last] = [number] * (definition.last - definition.first + 1)
    texts = [[""], *([definition.name] for definition in file_definitions)]
    for owner, line in zip(owners, lines, strict=True):
        texts[owner].append(line)
    occurrences: dict[int, array[int]] = defaultdict(lambda: array("H"))
    lengths = []
    for number, own_lines in enumerate(texts):
        lengths.append(len(own_terms := terms.get_text_terms("\n".join(own_lines))))
        for term in own_terms:
            occurrences[term].append(number)
    units = [Unit("", "", 1, len(lines), lengths[0])]
    for number, definition in enumerate(file_definitions, 1):
        units.append(Unit(definition.name, definition.kind, definition.first, definition.last, lengths[number]))
        occurrences[make_definition_term(definition.own_name)].append(number)
    for term in terms.get_text_terms(os.path.splitext(path)[0]):
        occurrences[make_path_term(term)].append(0)
    return IndexEntry(path, stamp, units, occurrences)


def _drop_nested_helpers(file_definitions: list[Definition]) -> list[Definition]:
    """Drop a function's local helpers, which are ranked as part of it."""
    retained, covered = [], 0
    for definition in file_definitions:
        if definition.span.end > covered:
            retained.append(definition)
            if definition.kind == "function" and definition.last - definition.first < LONG_FUNCTION_LINES:
                covered = definition.span.end
    return retained


class Postings:
    """One thread's connection. Several kodas may use the file at once."""

    def __init__(self, path: Path) -> None:
        make_private_directory(path.parent)
        path.touch(0o600)  # which also marks it as in use
        self._database = sqlite3.connect(path, timeout=10, isolation_level="IMMEDIATE")
        try:
            self._database.executescript(_TABLES)
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def get_files(self) -> dict[int, IndexedFile]:
        rows = self._database.execute("select id, path, stamp, length, units from files")
        return {number: IndexedFile(os.fsdecode(path), *rest) for number, path, *rest in rows}

    def get_units(self, file: int) -> list[Unit]:
        rows = self._database.execute("select units from details where id = ?", (file,))
        return [Unit(*unit) for (units,) in rows for unit in json.loads(units)]

    def get_occurrences(self, term: int) -> dict[int, bytes]:
        """Return the occurrences of `term` by file: two bytes each, as in `IndexEntry.occurrences`."""
        return dict(self._database.execute("select file, places from postings where term = ?", (term,)))

    def update_entries(self, entries: Sequence[IndexEntry], removed_paths: Iterable[str] = ()) -> None:
        """Store `entries` and delete `removed_paths` in one transaction."""
        rows = []
        with self._database as database:
            for path in (*removed_paths, *(entry.path for entry in entries)):
                self._remove_file(path)
            for path, stamp, units, occurrences in entries:
                values = (os.fsencode(path), stamp, sum(unit.length for unit in units), len(units))
                file = database.execute("insert into files values (null, ?, ?, ?, ?)", values).lastrowid
                details = (file, json.dumps(units), array("q", occurrences).tobytes())
                database.execute("insert into details values (?, ?, ?)", details)
                rows += [(term, file, numbers.tobytes()) for term, numbers in occurrences.items()]
            rows.sort(key=lambda row: row[0])  # in the table's own order, each page is written once
            database.executemany("insert into postings values (?, ?, ?)", rows)

    def _remove_file(self, path: str) -> None:
        execute = self._database.execute
        execute("update files set stamp = '' where path = ?", (os.fsencode(path),))  # takes the lock before reading
        joined = "select id, terms from files join details using (id) where path = ?"
        for file, terms in execute(joined, (os.fsencode(path),)).fetchall():
            pairs = [(term, file) for term in array("q", terms)]
            self._database.executemany("delete from postings where term = ? and file = ?", pairs)
            execute("delete from details where id = ?", (file,))
            execute("delete from files where id = ?", (file,))
