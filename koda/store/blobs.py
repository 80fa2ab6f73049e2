"""Stores the file contents of checkpoints by digest. One store serves all the conversations of a project."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from koda.store.artifacts import RETENTION_DAYS, ArtifactStore
from koda.system.files import (
    compute_digest,
    get_data_directory,
    get_project_directory,
    make_private_directory,
    remove_old_entries,
)

if TYPE_CHECKING:
    from sqlite3 import Connection

MAX_RETAINED_BYTES = 512 * 2**20  # of contents that no file has any more
_SCHEMA = """
    pragma auto_vacuum = full;
    pragma synchronous = off;
    create table if not exists contents (digest text primary key, data blob);
    create table if not exists uses (digest text primary key, time real, size integer);
    create table if not exists files (name blob primary key, version integer, digest text);
"""
_STALE = """
    select digest from (
        select digest, time, sum(size) over (order by time desc, digest) as total
        from uses where digest not in (select digest from files)
    ) where time < ? or total > ?
"""


class BlobStore:
    """Every failure is an OSError."""

    def __init__(self, root: Path, artifacts: ArtifactStore) -> None:
        self._path = get_data_directory() / "checkpoints" / f"{get_project_directory(root).name}.db"
        self._artifacts = artifacts
        self._unsaved: dict[str, bytes] = {}  # blobs that could not be written
        self._connection: Connection | None = None

    def save_blob(self, data: bytes) -> str:
        """Save `data` with the conversation, and return its digest. If the write fails, it is kept in memory."""
        try:
            return self.write_blob(data)
        except OSError:
            self._unsaved[name := compute_digest(data)] = data
            return name

    def write_blob(self, data: bytes) -> str:
        """Like `save_blob`, but raise OSError if the write fails."""
        name = compute_digest(data)
        self._artifacts.write_artifact(name, data)
        return name

    def has_blob(self, name: str) -> bool:
        if name in self._unsaved or (self._artifacts.directory / name).is_file():
            return True
        with suppress(OSError):
            if self._path.exists():
                with self._open_transaction() as database:
                    return bool(database.execute("select 1 from contents where digest = ?", (name,)).fetchone())
        return False

    def read_blob(self, name: str) -> bytes:
        data = self._unsaved.get(name)
        if data is None and (self._artifacts.directory / name).is_file():
            data = (self._artifacts.directory / name).read_bytes()
        if data is None and self._path.exists():
            with self._open_transaction() as database:
                row = database.execute("select data from contents where digest = ?", (name,)).fetchone()
            data = row[0] if row else None
        if data is None or compute_digest(data) != name:
            raise FileNotFoundError("its copy has been pruned")
        return data

    def load_index(self) -> dict[str, tuple[int, str]]:
        """Return the version and digest of each file as last stored, and prune stale contents."""
        with self._open_transaction() as database:
            now = time.time()
            database.execute("update uses set time = ? where digest in (select digest from files)", (now,))
            stale = database.execute(_STALE, (now - RETENTION_DAYS * 86400, MAX_RETAINED_BYTES)).fetchall()
            database.executemany("delete from contents where digest = ?", stale)
            database.executemany("delete from uses where digest = ?", stale)
            rows = database.execute("select name, version, digest from files").fetchall()
        remove_old_entries(self._path.parent, RETENTION_DAYS)
        return {name.decode(errors="surrogateescape"): (version, content) for name, version, content in rows}

    def add_files(self, files: Iterable[tuple[str, int, str, bytes]]) -> None:
        """Store `files`, each a name, a version, a digest and the content."""
        with self._open_transaction() as database:
            for name, version, content, data in files:
                database.execute("insert or ignore into contents values (?, ?)", (content, data))
                database.execute("replace into uses values (?, ?, ?)", (content, time.time(), len(data)))
                database.execute("replace into files values (?, ?, ?)", (_encode_name(name), version, content))

    def remove_files(self, names: Iterable[str]) -> None:
        """Remove deleted files from the index, so that their contents can be pruned later."""
        with self._open_transaction() as database:
            database.executemany("delete from files where name = ?", ((_encode_name(name),) for name in names))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _open_transaction(self) -> Iterator["Connection"]:
        import sqlite3

        try:
            if not self._connection:
                make_private_directory(self._path.parent)
                self._path.touch(0o600)
                self._connection = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
                self._connection.executescript(_SCHEMA)
            with self._connection:
                yield self._connection
        except sqlite3.Error as error:
            self.close()
            if type(error) is sqlite3.DatabaseError:  # damaged: the next checkpoint creates a new one
                self._path.unlink(missing_ok=True)
            raise OSError(f"{self._path}: {error}") from error


def _encode_name(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
