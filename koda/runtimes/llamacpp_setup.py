"""Provides a build of llama.cpp and a GGUF model, or says why Ollama has to serve the request."""

import json
from contextlib import suppress
from pathlib import Path

from koda.errors import KodaError
from koda.events import Events, Notice
from koda.runtimes import llamacpp_builds, model_selection, model_sources, ollama
from koda.runtimes.gguf_metadata import is_gguf_file
from koda.runtimes.installation import Confirm, DownloadDeclinedError, get_local_directory
from koda.runtimes.llamacpp import GgufModel
from koda.runtimes.llamacpp_builds import Build
from koda.system.files import compute_digest, write_private

INDEX_NAME = "files.json"  # of a stored model; written once the files are verified


class LlamaCppUnsuitableError(KodaError):
    pass


class LlamaCppSetup:
    """With `is_required`, Ollama's models and speed do not count."""

    def __init__(self, confirm: Confirm, is_required: bool) -> None:
        self._confirm = confirm
        self._is_required = is_required

    def provide_runtime(self, requested: str) -> Events[tuple[Build, GgufModel]]:
        path = Path(requested).expanduser()
        if requested and path.exists():
            if not is_gguf_file(path):
                raise LlamaCppUnsuitableError(f"{path} is not a GGUF file.")
            is_imported = self._has_ollama_model(model_sources.make_import_name(requested))
            return (yield from self._provide_build(may_download=not is_imported)), GgufModel(path.absolute())
        repository = self._choose_repository(requested)
        if model := _find_stored_model(repository):
            return (yield from self._provide_build()), model
        try:
            source, names = model_sources.find_gguf_files(repository, _get_model_directory(repository))
        except KodaError as error:
            raise LlamaCppUnsuitableError(str(error)) from error
        build = yield from self._provide_build()
        yield from model_sources.download_files(source, names, self._confirm)
        write_private(source.directory / INDEX_NAME, json.dumps(names).encode())
        return build, _make_model(source.directory, names)

    def _has_ollama_model(self, *names: str) -> bool:
        return not self._is_required and any(map(ollama.has_stored_model, names))

    def _choose_repository(self, requested: str) -> str:
        if requested:
            if not (repository := model_sources.parse_repository(requested)):
                raise LlamaCppUnsuitableError(f"{requested} is neither a GGUF file nor a Hugging Face repository.")
            repositories = [repository]
            ollama_names = [requested, model_sources.make_import_name(repository)]
        else:
            candidates = model_selection.list_suitable_models(
                (999,), model_selection.get_memory_gb(), model_selection.get_gpu_memory_gb()
            )
            repositories = [candidate.repository for candidate in candidates if candidate.repository]
            ollama_names = [candidate.tag for candidate in candidates]
        if stored := next(filter(_find_stored_model, repositories), None):
            return stored
        if self._has_ollama_model(*ollama_names):
            raise LlamaCppUnsuitableError("Ollama has the model.")
        return repositories[0]

    def _provide_build(self, may_download: bool = True) -> Events[Build]:
        needs_gpu = not self._is_required and model_selection.has_usable_gpu()  # Ollama would use it
        problems = []
        for program in llamacpp_builds.list_installed_programs():
            build = llamacpp_builds.inspect_build(program)
            if not (problem := llamacpp_builds.find_build_problem(build, needs_gpu)):
                return build
            problems.append(f"{program} {problem}.")
            yield Notice(f"{program} {problem}, so koda does not use it.")
        is_downloaded = llamacpp_builds.get_downloaded_program().exists()
        if may_download and not is_downloaded and (assets := llamacpp_builds.fetch_release_assets()):
            try:
                yield from llamacpp_builds.download_build(assets, self._confirm)
            except DownloadDeclinedError:
                if self._is_required or not ollama.find_ollama():
                    raise
            else:
                return (yield from self._provide_build(may_download=False))
        raise LlamaCppUnsuitableError(" ".join(problems) or "No llama-server is on PATH, and none could be downloaded.")


def _get_model_directory(repository: str) -> Path:
    return (
        get_local_directory() / "models" / f"{repository.partition('/')[2]}-{compute_digest(repository.encode())[:6]}"
    )


def _make_model(directory: Path, names: list[str]) -> GgufModel:
    return GgufModel(directory / names[0], next((directory / name for name in names if "mmproj" in name), None))


def _find_stored_model(repository: str) -> GgufModel | None:
    directory = _get_model_directory(repository)
    with suppress(OSError, ValueError):
        names = json.loads((directory / INDEX_NAME).read_bytes())
        if all((directory / name).exists() for name in names):
            return _make_model(directory, names)
    return None
