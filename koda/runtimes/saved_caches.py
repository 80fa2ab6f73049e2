"""Saves the slot of koda's own llama.cpp for each conversation, so that resuming one needs no prefill."""

import logging
import os
import shutil
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from koda.backends.http import HttpClient
from koda.errors import ServerError
from koda.system.files import compute_digest, get_cache_directory, make_private_directory, remove_old_entries

MAX_TOTAL_BYTES = 8 * 2**30
MIN_FREE_BYTES = 2 * 2**30
MAX_AGE_DAYS = 14
IDLE_SECONDS = 30.0  # before a save; a shutdown may kill the server before koda can save at its exit

log = logging.getLogger("koda")


def make_cache_directory() -> Path:
    return make_private_directory(get_cache_directory() / "slots")


def _compute_checksum(path: Path) -> str:
    """llama.cpp would accept damaged tensors, and answer from them."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


class SavedCaches:
    """Each file is named KEY.CHECKSUM. The key covers the conversation, the model, the build and its settings."""

    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._settings_identity = ""
        self._lock = threading.RLock()
        self._conversation_id = ""  # of the slot's content
        self._is_dirty = False
        self._idle_timer: threading.Timer | None = None

    @property
    def _key(self) -> str:
        return compute_digest(os.fsencode(f"{self._conversation_id} {self._settings_identity}"))[:32]

    def attach_server(self, settings_identity: str) -> None:
        """Call after each start of the server. After a restart, the current conversation is restored."""
        with self._lock:
            self._settings_identity = settings_identity
            if self._conversation_id:
                self._restore_slot()

    @contextmanager
    def use_conversation(self, conversation_id: str, is_prefill: bool) -> Iterator[bool]:
        """Wrap a request. Yield whether a saved cache has just been restored. A prefill alone is not worth a save."""
        with self._lock:
            self._cancel_timer()
            was_restored = False
            if conversation_id != self._conversation_id:
                self.save_slot()
                self._conversation_id = conversation_id
                was_restored = self._restore_slot()
        try:
            yield was_restored
        finally:
            with self._lock:
                self._is_dirty |= not is_prefill
                self._cancel_timer()
                if self._is_dirty:
                    self._idle_timer = threading.Timer(IDLE_SECONDS, self.save_slot)
                    self._idle_timer.daemon = True
                    self._idle_timer.start()

    def _cancel_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    def save_slot(self) -> None:
        """A failure only costs a prefill after the next start."""
        with self._lock:
            self._cancel_timer()
            if not self._is_dirty:
                return
            self._is_dirty = False
            try:
                self._write_file(make_cache_directory())
            except (ServerError, OSError):
                log.debug("The server's cache was not saved", exc_info=True)

    def _write_file(self, directory: Path) -> None:
        _evict_files(directory)
        if shutil.disk_usage(directory).free < MIN_FREE_BYTES:
            return
        partial = directory / f"partial-{os.urandom(6).hex()}"
        try:
            partial.touch(0o600)
            self._http.request_json("/slots/0?action=save", {"filename": partial.name})
            for older in directory.glob(f"{self._key}.*"):
                older.unlink(missing_ok=True)
            if partial.stat().st_size <= MAX_TOTAL_BYTES:
                partial.rename(directory / f"{self._key}.{_compute_checksum(partial)}")
        finally:
            partial.unlink(missing_ok=True)
        _evict_files(directory)

    def _restore_slot(self) -> bool:
        with suppress(OSError):
            for path in make_cache_directory().glob(f"{self._key}.*"):
                with suppress(ServerError):
                    if path.suffix == f".{_compute_checksum(path)}":
                        self._http.request_json("/slots/0?action=restore", {"filename": path.name})
                        path.touch()
                        return True
                path.unlink()
        return False


def _evict_files(directory: Path) -> None:
    """Delete the least recently used files beyond the size limit, or until enough disk space is free."""
    remove_old_entries(directory, MAX_AGE_DAYS)
    files = sorted(((path.stat(), path) for path in directory.iterdir()), key=lambda file: file[0].st_mtime_ns)
    total = sum(status.st_size for status, _ in files)
    excess = max(total - MAX_TOTAL_BYTES, MIN_FREE_BYTES - shutil.disk_usage(directory).free)
    for status, path in files:
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= status.st_size
