"""Runs llama.cpp's server for as long as koda does."""

import os
import re
import secrets
import subprocess
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from koda.backends.http import HttpClient
from koda.backends.servers.managed import MANAGED_PROCESSES
from koda.errors import KodaError
from koda.events import Events, Notice, Waiting
from koda.runtimes import model_selection
from koda.runtimes.gguf_metadata import read_metadata
from koda.runtimes.installation import find_free_port, get_local_directory
from koda.runtimes.llamacpp_builds import Build, build_environment
from koda.runtimes.saved_caches import SavedCaches, make_cache_directory
from koda.system.subprocesses import start_managed_process
from koda.text import truncate_to_line

POLL_SECONDS = 0.05


class GgufModel(NamedTuple):
    weights: Path  # or the first shard
    projector: Path | None = None  # for images

    @property
    def name(self) -> str:
        return re.sub(r"[^\w.+-]", "_", re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", self.weights.name), flags=re.ASCII)


class LlamaCppProcess:
    def __init__(self, build: Build, model: GgufModel) -> None:
        self.key = secrets.token_urlsafe(32)
        self._port = find_free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._http = HttpClient(self.url, self.key)
        self._build = build
        self._model = model
        metadata = read_metadata(model.weights)
        architecture = metadata.get("general.architecture")
        self._trained_window = metadata.get(f"{architecture}.context_length")
        self._uses_mtp = bool(metadata.get(f"{architecture}.nextn_predict_layers")) and build.supports_option(
            "draft-mtp"
        )
        self._window = 0
        self._running = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._caches = SavedCaches(self._http)

    def ensure_running(self, pinned_window: int) -> Events[None]:
        """Start the server, or restart it if it has exited or has another window."""
        window = pinned_window or model_selection.choose_window(model_selection.get_memory_gb())
        if isinstance(self._trained_window, int) and self._trained_window > 0:
            window = min(window, self._trained_window)
        if self._process and self._process.poll() is None and window == self._window:
            return
        yield Waiting("loading")
        if not self._start_server(window) and self._uses_mtp:
            self._uses_mtp = False
            if self._start_server(window):
                yield Notice("llama.cpp could not load this model's multi-token prediction, so it runs without.")
        if not self._window:
            errors = re.findall(r"(?im)^.*\berror\b.*", _get_log_path().read_text(errors="replace"))
            cause = f" ({truncate_to_line(errors[0], 200)})" if errors else ""
            raise KodaError(
                f"llama.cpp could not load {self._model.weights} with {window:,} tokens{cause}. Its log is "
                f'{_get_log_path()}. Try a smaller --context, a newer llama.cpp, or local_runtime = "ollama".'
            )

    def use_conversation(self, conversation_id: str, is_prefill: bool) -> AbstractContextManager[bool]:
        return self._caches.use_conversation(conversation_id, is_prefill)

    def close(self) -> None:
        MANAGED_PROCESSES.pop(self.url, None)
        self._stop_server()
        self._http.close()

    def _stop_server(self) -> None:
        self._window = 0
        with self._running:
            self._caches.save_slot()

    def _start_server(self, window: int) -> bool:
        self._stop_server()
        arguments = self._build_arguments()
        # The key goes in the environment, since other users can read a command line.
        environment = build_environment()
        command = [self._build.program, *arguments, "--ctx-size", str(window), "--host", "127.0.0.1"]
        command += ["--port", str(self._port), "--slot-save-path", str(make_cache_directory())]
        output = self._running.enter_context(_get_log_path().open("wb"))
        self._process = self._running.enter_context(
            start_managed_process(command, environment | {"LLAMA_API_KEY": self.key}, output)
        )
        while not self._http.request_optional("/props"):  # loading a large model can take any length of time
            if self._process.poll() is not None:
                return False
            time.sleep(POLL_SECONDS)
        weights = self._model.weights.stat()
        tuning = sorted(item for item in environment.items() if item[0].startswith("LLAMA_"))
        identity = (self._build.version, arguments, tuning, weights.st_size, weights.st_mtime_ns)
        self._caches.attach_server(repr(identity))
        self._window = window
        MANAGED_PROCESSES[self.url] = self
        return True

    def _build_arguments(self) -> list[str]:
        memory_gb = round(model_selection.get_memory_gb())
        options = {
            "--fit": ["on"],  # it sizes only what is unset, so the window stays
            # A hybrid model rewinds only to a checkpoint. Each takes up to 150 MB of memory.
            "--checkpoint-min-step": ["0"],
            "--checkpoint-every-n-tokens": ["1024"],  # of older builds
            "--ctx-checkpoints": [str(min(max(memory_gb // 2, 4), 32))],
            "--cache-ram": [str(min(memory_gb * 128, 8192))],
            "--no-context-shift": [],
            "--no-webui": [],
            "--offline": [],
        }
        arguments = [
            "--model",
            os.fspath(self._model.weights),
            "--alias",
            self._model.name,
            "--parallel",
            "1",
            "--jinja",
        ]
        for flag, values in options.items():
            if self._build.supports_option(flag):
                arguments += [flag, *values]
        if self._model.projector:
            arguments += ["--mmproj", os.fspath(self._model.projector)]
        return [*arguments, "--spec-type", "draft-mtp"] if self._uses_mtp else arguments


def _get_log_path() -> Path:
    return get_local_directory() / "llama-server.log"
