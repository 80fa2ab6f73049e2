"""An append-only file of JSON lines that survives a kill, a full disk and a second koda."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path

from koda.errors import format_error
from koda.messages import Json
from koda.system.files import make_private_directory


def read_records(path: Path) -> tuple[list[Json], int]:
    """Return the records of `path`, and the number of damaged ones."""
    records, damaged = [], 0
    with path.open("rb") as file:
        for line in file:
            damaged += b"\0" in line  # what a file system leaves of a block that was never written
            for chunk in filter(bytes.strip, line.split(b"\0")):
                try:
                    record = json.loads(chunk)
                except ValueError:
                    record = None
                if isinstance(record, dict):
                    records.append(record)
                else:
                    damaged += 1
    return records, damaged


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem = ""  # why the last write failed
        self._descriptor: int | None = None
        self._unwritten = b""

    def open_locked(self) -> int:
        """Open and lock the file. Raise BlockingIOError while another process holds the lock."""
        if self._descriptor is None:
            make_private_directory(self.path.parent)
            descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(descriptor)
                raise
            size = os.fstat(descriptor).st_size
            if size and os.pread(descriptor, 1, size - 1) != b"\n":
                self._unwritten = b"\n" + self._unwritten  # a torn record must not swallow the next one
            self._descriptor = descriptor
        return self._descriptor

    def append_records(self, *records: Json) -> None:
        """Append `records`. What cannot be written now is retried at the next append."""
        self._unwritten += "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()
        try:
            while self._unwritten:
                descriptor = self.open_locked()
                self._unwritten = self._unwritten[os.write(descriptor, self._unwritten) :]
            self.problem = ""
        except OSError as error:
            self.problem = format_error(error)

    def close(self) -> None:
        self.append_records()
        if self._descriptor is not None:
            with suppress(OSError):
                os.fsync(self._descriptor)
        self.release_lock()

    def release_lock(self) -> None:
        """Close the file without fsync."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
