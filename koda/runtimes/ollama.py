"""Finds or installs Ollama, and runs it for as long as koda does."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from koda.backends.http import HttpClient
from koda.errors import KodaError
from koda.runtimes.installation import find_free_port, get_local_directory, import_from_extra
from koda.system.subprocesses import start_managed_process
from koda.text import truncate_to_line

START_TIMEOUT_SECONDS = 60


def find_ollama() -> str | None:
    own = get_local_directory() / "ollama"
    return shutil.which("ollama") or (str(own / "bin/ollama") if (own / "complete").exists() else None)


def has_stored_model(name: str) -> bool:
    """Look for the manifest of `name` in Ollama's directory, without starting Ollama."""
    manifests = Path(os.environ.get("OLLAMA_MODELS") or Path.home() / ".ollama/models", "manifests")
    model, _, tag = name.lower().partition(":")
    suffix = f"/{model if '/' in model else f'library/{model}'}/{tag or 'latest'}"
    return any(str(path).lower().endswith(suffix) for path in manifests.glob("*/*/*/*"))


def install_ollama() -> str:
    import asyncio

    rattler = import_from_extra("rattler")
    prefix = get_local_directory() / "ollama"

    async def install_package() -> None:
        machine = rattler.VirtualPackage.detect()
        has_cuda = any(package.into_generic().name.normalized == "__cuda" for package in machine)
        # By name, since the solver may else prefer the CPU build. On a Mac that build uses Metal.
        spec = "ollama * cuda*" if has_cuda else "ollama * cpu*"
        cache = get_local_directory() / "packages"
        gateway = rattler.Gateway(cache_dir=cache)
        records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=cache, show_progress=False)

    try:
        asyncio.run(install_package())
    except Exception as error:  # rattler's errors share no base class
        cause = truncate_to_line(str(error), 300)
        raise KodaError(
            f"Ollama could not be installed from conda-forge: {cause} Install it from ollama.com."
        ) from error
    (prefix / "complete").touch()
    return str(prefix / "bin/ollama")


def build_environment(url: str, window: int = 0) -> dict[str, str]:
    own = {"OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_NUM_PARALLEL": "1"}
    # The directory of models is the user's own, and pruning it could undo another Ollama's download.
    return {**os.environ, **own, "OLLAMA_NOPRUNE": "1", "OLLAMA_CONTEXT_LENGTH": str(window)}


@contextmanager
def run_ollama(program: str, window: int) -> Iterator[HttpClient]:
    http = HttpClient(f"http://127.0.0.1:{find_free_port()}")
    log = get_local_directory() / "ollama.log"
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    with (
        log.open("wb") as output,
        start_managed_process([program, "serve"], build_environment(http.url, window), output) as process,
    ):
        while "version" not in http.request_optional("/api/version"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise KodaError(f"Ollama did not start. Its log is {log}.")
            time.sleep(0.05)
        yield http
