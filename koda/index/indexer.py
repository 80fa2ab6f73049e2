"""Updates a project's index on a background thread, so that a request need not wait for it."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Lock, Thread

from koda.events import T
from koda.index.postings import IndexedFile, IndexEntry, Postings, build_entry
from koda.index.query import read_query
from koda.index.ranking import RankedFile, list_candidates, rank_files
from koda.index.roles import is_indexed
from koda.index.terms import TermCache, make_definition_term
from koda.system.files import SNIFFED_BYTES, decode_text, get_cache_directory, get_project_directory, remove_old_entries
from koda.workspace.secret_names import is_secret
from koda.workspace.walk import walk_files

FORMAT = 1  # raised whenever the terms or the tables change
MAX_FILES = 300_000
MAX_FILE_BYTES = 2**20  # a larger one is data or generated
MAX_MEAN_LINE_LENGTH = 300  # above that it is minified
BATCH_BYTES = 2**21  # the most work that an exit can lose
MAX_WORDS_CACHED = 200_000
MAX_PARSED_FIRST_BYTES = 2**23  # beyond this, the words of all files are indexed before any file is parsed
RETENTION_DAYS = 30
INDEX_WAIT_TIMEOUT_SECONDS = 10  # retrieval saves the model several steps, so the first index is worth this wait
WALK_TIMEOUT_SECONDS = 3
PROGRESS_SAMPLE_SECONDS = 0.5  # enough to estimate the remaining time
_UNPARSED = " unparsed"  # ends the stamp of an entry without definitions


class _TooLarge(Exception):
    pass


class Index:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = get_cache_directory() / "index" / f"{get_project_directory(root).name}.{FORMAT}.sqlite"
        self.paths: list[str] = []  # of all the project's files, at the last update
        self.problem = ""  # why there will be no index
        self._is_project = not Path.home().resolve().is_relative_to(root)
        self.is_ready = False
        self._is_empty = True
        self._has_unparsed_files = False
        self._thread: Thread | None = None
        self._start_lock = Lock()
        self._stop = Event()
        self._is_settled = Event()  # the index is ready, or the update has ended
        self._reading_since = 0.0  # 0 during the walk
        self._share_read = 0.0

    def begin_update(self) -> Thread | None:
        """Start the update and return its thread, or None if the project cannot be indexed."""
        if self.problem or not self._is_project:
            return None
        with self._start_lock:
            if self.is_ready:  # at most definitions are still being parsed, and files may have changed meanwhile
                self.close()
            if not (self._thread and self._thread.is_alive()):
                self.is_ready = False
                self._reading_since = self._share_read = 0.0
                self._stop.clear()
                self._is_settled.clear()
                self._thread = Thread(target=self._run_update, name="index", daemon=True)
                self._thread.start()
            return self._thread

    def wait_for_update(self) -> Iterator[None]:
        """Start the update, and yield periodically while it is worth waiting for. Then leave it running."""
        if not self.begin_update():
            return
        started = time.monotonic()
        while self._is_worth_waiting(time.monotonic() - started):
            if self._is_settled.wait(0.25):
                return
            yield

    def _is_worth_waiting(self, waited: float) -> bool:
        if not self._reading_since:
            return waited < WALK_TIMEOUT_SECONDS
        spent = time.monotonic() - self._reading_since
        remaining = spent / max(self._share_read, 0.01) - spent
        # The estimate is rough, so only one of twice the timeout ends the wait early.
        is_promising = spent < PROGRESS_SAMPLE_SECONDS or waited + remaining < 2 * INDEX_WAIT_TIMEOUT_SECONDS
        return is_promising and waited < INDEX_WAIT_TIMEOUT_SECONDS

    def describe_unavailability(self) -> str:
        """Return why requests get no retrieval results. Empty if they do, or if the directory is not a project."""
        if self.is_ready or not self._is_project:
            return ""
        return f"File retrieval is unavailable: {self.problem or 'the project is still being indexed'}."

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join()

    def rank_files(
        self, request: str, path_filter: Callable[[str], bool] | None = None, is_follow_up: bool = False
    ) -> list[RankedFile]:
        """Return the best files for `request`, or none if the update is unfinished or nothing ranks well."""
        query = read_query(request, is_follow_up)

        def rank_parsed_files(postings: Postings) -> list[RankedFile]:
            if self._has_unparsed_files:
                self._parse_files(postings, list_candidates(postings, query, path_filter))
            return rank_files(postings, query, path_filter)

        return self._query_postings(rank_parsed_files)

    def _parse_files(self, postings: Postings, files: Iterable[IndexedFile]) -> None:
        """Parse those of `files` that the background thread has not reached yet."""
        terms = TermCache()
        postings.update_entries(
            [
                build_entry(
                    file.path, file.stamp.removesuffix(_UNPARSED), _read_indexable_text(self.root / file.path), terms
                )
                for file in files
                if file.stamp.endswith(_UNPARSED)
            ]
        )

    def find_defining_files(self, name: str) -> list[str]:
        """Return the files that have a definition called `name`, or none if the update is unfinished."""

        def list_paths(postings: Postings) -> list[str]:
            if self._has_unparsed_files:
                self._parse_files(postings, list_candidates(postings, read_query(name), None))
            numbers = postings.get_occurrences(make_definition_term(name))
            return [file.path for number, file in postings.get_files().items() if number in numbers] if numbers else []

        return self._query_postings(list_paths)

    def _query_postings(self, query: Callable[[Postings], list[T]]) -> list[T]:
        if not self.is_ready or self._is_empty:
            return []
        try:
            with closing(Postings(self.path)) as postings:
                return query(postings)
        except (sqlite3.Error, OSError):
            self._delete_database()
            return []

    def _run_update(self) -> None:
        try:
            stamps = self._stat_files()
            self._is_empty = not stamps
            if stamps or self.path.exists():
                self._store_or_rebuild(stamps)
            self.is_ready |= not self._stop.is_set()
        except _TooLarge:
            self.problem = f"the project has over {MAX_FILES:,} files"
        except (sqlite3.Error, OSError) as error:
            self.problem = f"the index {self.path} cannot be written ({error})"
        finally:
            self._is_settled.set()

    def _store_or_rebuild(self, stamps: dict[str, os.stat_result]) -> None:
        try:
            self._store_changes(stamps)
        except sqlite3.OperationalError:  # such as a full disk
            raise
        except sqlite3.DatabaseError:
            self._delete_database()
            self._store_changes(stamps)

    def _delete_database(self) -> None:
        with suppress(OSError):
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _stat_files(self) -> dict[str, os.stat_result]:
        start = len(os.path.join(self.root, ""))
        paths, stamps = [], {}
        for file in walk_files(self.root):
            paths.append(name := file[start:])
            if len(paths) > MAX_FILES:
                raise _TooLarge
            if self._stop.is_set():
                break
            if is_indexed(name) and not is_secret(name):
                with suppress(OSError):
                    if 0 < (status := os.stat(file)).st_size <= MAX_FILE_BYTES:
                        stamps[name] = status
        self.paths = paths
        return stamps

    def _store_changes(self, stamps: dict[str, os.stat_result]) -> None:
        if self._stop.is_set():  # the walk is incomplete
            return
        if not self.path.exists():
            remove_old_entries(self.path.parent, RETENTION_DAYS)
        with closing(Postings(self.path)) as postings:
            known = {file.path: file.stamp for file in postings.get_files().values()}
            stale = {name: status for name, status in stamps.items() if known.get(name) != _make_stamp(status)}
            postings.update_entries([], removed_paths=known.keys() - stamps.keys())
            self._has_unparsed_files = sum(status.st_size for status in stale.values()) > MAX_PARSED_FIRST_BYTES
            if self._has_unparsed_files:
                unread = {
                    name: status for name, status in stale.items() if known.get(name) != _make_stamp(status) + _UNPARSED
                }
                for batch in self._iter_batches(unread, parses=False):
                    postings.update_entries(batch)
                self.is_ready = not self._stop.is_set()
                self._is_settled.set()
            for batch in self._iter_batches(stale, parses=True):
                postings.update_entries(batch)
            self._has_unparsed_files &= self._stop.is_set()

    def _iter_batches(self, stale: dict[str, os.stat_result], parses: bool) -> Iterator[list[IndexEntry]]:
        total = sum(status.st_size for status in stale.values())
        terms = TermCache()
        batch = []
        done = stored = 0
        self._reading_since = time.monotonic()
        for name, status in stale.items():
            if self._stop.is_set():
                break
            stamp = _make_stamp(status) + ("" if parses else _UNPARSED)
            batch.append(build_entry(name, stamp, _read_indexable_text(self.root / name), terms, parses))
            done += status.st_size
            self._share_read = done / total
            if done - stored > BATCH_BYTES:
                yield batch
                batch = []
                stored = done
            if len(terms) > MAX_WORDS_CACHED:
                terms.clear()
        yield batch


def _make_stamp(status: os.stat_result) -> str:
    return f"{status.st_ctime_ns} {status.st_size}"  # unlike the time of modification, no copy preserves this one


def _read_indexable_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError:
        return ""
    is_minified = len(data) > MAX_MEAN_LINE_LENGTH * (data.count(b"\n") + 10)
    return "" if is_minified or b"\0" in data[:SNIFFED_BYTES] else decode_text(data)
