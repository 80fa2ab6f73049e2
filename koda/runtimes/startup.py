"""Installs and starts a model server and a model."""

import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from filelock import FileLock
from pydantic import SecretStr

from koda.backends.http import HttpClient
from koda.backends.retries import add_advice
from koda.backends.servers.ollama import Ollama
from koda.config import AgentConfig
from koda.errors import KodaError, ServerError, UsageError
from koda.events import Events, Notice, Waiting
from koda.runtimes import model_selection, model_sources, ollama
from koda.runtimes.installation import Confirm, DownloadDeclinedError, get_local_directory
from koda.runtimes.llamacpp import GgufModel, LlamaCppProcess
from koda.runtimes.llamacpp_builds import Build
from koda.runtimes.llamacpp_setup import LlamaCppSetup, LlamaCppUnsuitableError

FALLBACK_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def start_local(
    config: AgentConfig, lifetime: ExitStack, ask_confirmation: Callable[[str], bool] | None
) -> Events[None]:
    """Point `config` at a server that runs until `lifetime` closes. `ask_confirmation` precedes each download."""

    def confirm_download(description: str) -> Events[None]:
        if ask_confirmation is None:
            yield Notice(f"Downloading {description}.")
        elif not ask_confirmation(f"Download {description}?"):
            raise DownloadDeclinedError("Nothing was downloaded. --model can name a model that you already have.")

    with FileLock(get_local_directory() / "setup.lock"):  # two kodas must not fill one directory
        runtime = yield from _provide_llamacpp(config, confirm_download)
        if not runtime:
            yield from _start_ollama(config, lifetime, confirm_download)
    if runtime:
        build, model = runtime
        process = lifetime.enter_context(closing(LlamaCppProcess(build, model)))
        yield from process.ensure_running(config.context_window)
        config.base_url, config.model, config.api_key = process.url, model.name, SecretStr(process.key)
    config.provider = None


def _provide_llamacpp(config: AgentConfig, confirm: Confirm) -> Events[tuple[Build, GgufModel] | None]:
    """Return None if Ollama is to run the model."""
    if config.local_runtime == "ollama":
        return None
    is_required = config.local_runtime == "llamacpp"
    try:
        return (yield from LlamaCppSetup(confirm, is_required).provide_runtime(config.model))
    except LlamaCppUnsuitableError as error:
        if is_required:
            raise KodaError(f"local_runtime is llamacpp, but: {error}") from error
        return None


def _start_ollama(config: AgentConfig, lifetime: ExitStack, confirm: Confirm) -> Events[None]:
    if not (program := ollama.find_ollama()):
        size = "up to 2 GB" if model_selection.has_nvidia_driver() else "about 50 MB"
        yield from confirm(f"Ollama from conda-forge ({size})")
        yield Waiting("preparing")
        program = ollama.install_ollama()
    window = model_selection.choose_window(model_selection.get_memory_gb())
    http = lifetime.enter_context(ollama.run_ollama(program, window))
    try:
        config.model = yield from _OllamaSetup(program, http, config, confirm).provide_model(config.model)
    except ServerError as error:
        raise add_advice(error) from error
    config.base_url = http.url


class _OllamaSetup:
    def __init__(self, program: str, http: HttpClient, config: AgentConfig, confirm: Confirm) -> None:
        self.program = program
        self.http = http
        self.confirm = confirm
        self.ollama = Ollama(http, config)
        self.ollama.require_version()
        self.present = [model.name for model in self.ollama.list_models()]

    def has_model(self, name: str) -> bool:
        return any(self.ollama.matches_name(listed, name) for listed in self.present)

    def provide_model(self, requested: str) -> Events[str]:
        if not requested:
            return (yield from self.provide_best_model())
        if self.has_model(requested):
            return requested
        if Path(requested).expanduser().exists():
            if not self.has_model(name := model_sources.make_import_name(requested)):
                yield from model_sources.import_path(self.program, self.http, Path(requested).expanduser(), name)
            return name
        if requested.endswith(".gguf") or requested.startswith(("/", ".", "~")):
            raise UsageError(f"There is no file or directory {requested}.")
        if repository := model_sources.parse_repository(requested):
            return (yield from self.import_from_hub(repository))
        size = 1 if re.match(model_sources.HUB_PREFIX, requested) else model_sources.fetch_library_size(requested)
        if not size:
            reason = "cannot be reached" if size is None else "has no such model"
            raise KodaError(
                f"{requested} is not here, and Ollama's library {reason}. Name a Hugging Face repository or a file."
            )
        yield from self.confirm(f"{requested} ({size / model_selection.GB:.1f} GB)" if size > 1 else requested)
        yield from model_sources.pull_model(self.http, requested)
        return requested

    def provide_best_model(self) -> Events[str]:
        candidates = model_selection.list_suitable_models(
            self.ollama.version, model_selection.get_memory_gb(), model_selection.get_gpu_memory_gb()
        )
        if pulled := next((candidate.tag for candidate in candidates if self.has_model(candidate.tag)), None):
            return pulled
        if size := model_sources.fetch_library_size(candidates[0].tag):
            yield from self.confirm(f"{candidates[0].tag} from Ollama's library ({size / model_selection.GB:.1f} GB)")
            yield from model_sources.pull_model(self.http, candidates[0].tag)
            return candidates[0].tag
        yield Notice(
            f"Ollama's library cannot be reached, so koda uses {FALLBACK_REPOSITORY}, which suits only tiny tasks."
        )
        return (yield from self.import_from_hub(FALLBACK_REPOSITORY))

    def import_from_hub(self, repository: str) -> Events[str]:
        if not self.has_model(name := model_sources.make_import_name(repository)):
            directory = get_local_directory() / "downloads" / name.replace(":", "-")
            path = yield from model_sources.download_repository(
                repository, directory, self.confirm, self.ollama.version
            )
            yield from model_sources.import_path(self.program, self.http, path, name)
            shutil.rmtree(directory)
        return name
