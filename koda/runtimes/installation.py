"""What the runtimes share: their directory, downloads and ports."""

import hashlib
import socket
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from koda.errors import KodaError
from koda.events import Events
from koda.system.files import get_data_directory, make_private_directory

Confirm = Callable[[str], Events[None]]  # says what will be downloaded, and raises DownloadDeclinedError


class DownloadDeclinedError(KodaError):
    pass


def get_local_directory() -> Path:
    return make_private_directory(get_data_directory() / "local")


def import_from_extra(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise KodaError(f"--local needs {name}. Install koda with its extra, as in: pip install '.[local]'") from error


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def verify_download(path: Path, expected_sha256: str) -> None:
    """Delete `path` and raise KodaError if it has another digest."""
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if actual != expected_sha256:
        path.unlink()
        raise KodaError(f"{path.name} has the SHA-256 {actual}, not the published {expected_sha256}, and was deleted.")
