"""Where koda keeps its files, and how any file is read as text or replaced safely."""

import errno
import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from koda.errors import UsageError
from koda.text import replace_surrogates

MAX_DOCUMENT_BYTES = 16 * 2**20
MAX_INPUT_BYTES = 128 * 2**20
SNIFFED_BYTES = 8192  # as git decides what is binary


def _get_xdg_directory(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    return (Path(value) if os.path.isabs(value) else Path.home() / default) / "koda"


def get_config_path() -> Path:
    return _get_xdg_directory("XDG_CONFIG_HOME", ".config") / "config.toml"


def get_data_directory() -> Path:
    return _get_xdg_directory("XDG_DATA_HOME", ".local/share")


def get_cache_directory() -> Path:
    return _get_xdg_directory("XDG_CACHE_HOME", ".cache")


def get_project_directory(workspace: Path) -> Path:
    name = re.sub(r"[^\w.-]", "_", workspace.name, flags=re.ASCII)[:40]
    return get_data_directory() / "projects" / f"{name}-{compute_digest(os.fsencode(workspace))[:10]}"


def get_current_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise UsageError("The working directory has been deleted. Change to a directory that exists.") from None


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def make_private_directory(directory: Path) -> Path:
    """Create `directory` so that each new level is the user's alone; `mkdir` applies its mode only to the last."""
    if not directory.is_dir():
        make_private_directory(directory.parent)
        directory.mkdir(0o700, exist_ok=True)
    return directory


def remove_old_entries(directory: Path, days: int) -> None:
    """Remove what in `directory` has not changed for `days`."""
    oldest = time.time() - days * 86400
    for path in directory.glob("*"):
        with suppress(OSError):  # another koda may be pruning too
            if path.lstat().st_mtime < oldest:
                remove = shutil.rmtree if path.is_dir() else os.unlink
                remove(path)


def read_document(path: Path) -> str:
    """Read a settings, instruction or memory file. Return an empty string if `path` does not exist."""
    if not path.is_file():
        return ""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from error


def require_text(name: str, data: bytes) -> None:
    if b"\0" in data[:SNIFFED_BYTES]:
        raise UsageError(f"{name} is binary or UTF-16, not UTF-8 text.")


def decode_text(data: bytes) -> str:
    """Decode `data` as UTF-8. Each invalid byte becomes one replacement character, which `edit_file` maps back."""
    return replace_surrogates(data.decode("utf-8-sig", "surrogateescape")).replace("\r\n", "\n")


def write_private(path: Path, data: bytes) -> None:
    make_private_directory(path.parent)
    replace_file(path, data, new_mode=0o600)


def replace_file(path: Path, data: bytes, new_mode: int = 0o666) -> None:
    """Atomically replace the content of `path` with `data`, preserving mode, owner and links."""
    path = Path(os.path.realpath(path))
    old = path.stat() if path.exists() else None
    if old and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    if old and (old.st_nlink > 1 or os.geteuid() not in (0, old.st_uid)):
        _overwrite_in_place(path, data, old.st_size)
        return
    temporary_path = path.with_name(f".koda-{os.urandom(6).hex()}")
    try:
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, new_mode), "wb") as file:
            if old:
                if old.st_uid != os.geteuid() or old.st_gid in os.getgroups():
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                shutil.copystat(path, temporary_path)
            file.write(data)
            file.flush()
            os.utime(temporary_path)
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _overwrite_in_place(path: Path, data: bytes, old_size: int) -> None:
    """A rename would split hard links or change the owner. Growing the file first lets a full disk fail harmlessly."""
    try:
        with path.open("ab") as file:
            file.write(data[old_size:])
    except OSError:
        os.truncate(path, old_size)
        raise
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
