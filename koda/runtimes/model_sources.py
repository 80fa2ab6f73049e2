"""Gets a model from Ollama's library or from Hugging Face, and imports one into Ollama."""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from koda.backends import openai
from koda.backends.http import HttpClient
from koda.backends.servers.ollama import fetch_version, format_version
from koda.backends.wire import get_int
from koda.errors import KodaError, ServerError, UnreachableError
from koda.events import Events, Waiting
from koda.runtimes.installation import Confirm, get_local_directory, import_from_extra, verify_download
from koda.runtimes.model_selection import is_apple_silicon
from koda.runtimes.ollama import build_environment
from koda.system.files import compute_digest
from koda.system.subprocesses import start_managed_process
from koda.text import compile_lazily, strip_escapes, truncate_to_line

LIBRARY = "https://registry.ollama.ai"
LIBRARY_TIMEOUT_SECONDS = 4
HUB_PREFIX = r"^(https://)?(huggingface\.co|hf\.co)/"
MAX_HUB_TIMEOUT = 3600  # seconds; a huge HF_HUB_ETAG_TIMEOUT raises OverflowError in the hub's HTTP client
_DESCRIPTIONS = ("generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_INDEX = "model.safetensors.index.json"
_SHARD = compile_lazily(r"(.+)-\d{5}-of-(\d{5})\.gguf")
SAFETENSORS_NEED_MLX = (0, 34, 1)  # from this Ollama on, and only few architectures are taken
JOINS_SHARDS = (0, 30)


def fetch_library_size(tag: str) -> int | None:
    """Return the download size of `tag` in bytes: 0 if the library lacks it, None if the library is unreachable."""
    name, _, version = tag.partition(":")
    http = HttpClient(LIBRARY, headers={"Accept": "application/vnd.docker.distribution.manifest.v2+json"})
    http.probe_timeout = LIBRARY_TIMEOUT_SECONDS
    try:
        manifest = http.request_json(
            f"/v2/{name if '/' in name else f'library/{name}'}/manifests/{version or 'latest'}"
        )
    except ServerError as error:
        return 0 if error.status == 404 and not isinstance(error, UnreachableError) else None
    return sum(get_int(layer, "size") or 0 for layer in manifest.get("layers") or ()) or None


def pull_model(http: HttpClient, tag: str) -> Events[None]:
    for line in filter(None, openai.iter_json_objects(http, http.stream_lines("/api/pull", {"model": tag}))):
        yield Waiting("downloading", get_int(line, "completed") or 0, get_int(line, "total") or 0)


def parse_repository(requested: str) -> str:
    """Return the Hugging Face repository that `requested` names, or an empty string."""
    repository = re.sub(HUB_PREFIX, "", requested)
    return repository if re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository) and not repository.endswith(".gguf") else ""


def make_import_name(source: str) -> str:
    """Return the Ollama name for `source`. It changes when a file does, so that a new version is imported again."""
    path = Path(source).expanduser()
    identity = f"{path.resolve()} {path.stat().st_mtime_ns}" if path.exists() else source
    name = re.sub(r"[^a-z0-9]+", "-", path.resolve().name.lower().removesuffix(".gguf")).strip("-")[:50]
    return f"{name or 'model'}:koda-{compute_digest(os.fsencode(identity))[:6]}"


def _list_shards(name: str) -> list[str]:
    if not (shard := _SHARD.fullmatch(name)):
        return [name]
    return [f"{shard[1]}-{number:05}-of-{shard[2]}.gguf" for number in range(1, int(shard[2]) + 1)]


def _require_support_for(names: list[str], version: tuple[int, ...]) -> None:
    if len(names) > 1 and version < JOINS_SHARDS:
        raise KodaError(
            f"{names[0]} is one of {len(names)} shards, which Ollama {format_version(version)} cannot join. Upgrade to "
            f"{format_version(JOINS_SHARDS)}, name a model in one file, or join them with llama-gguf-split --merge."
        )


def _make_gguf_required_error(source: object, version: tuple[int, ...]) -> KodaError:
    return KodaError(
        f"{source} has only safetensors, which Ollama {format_version(version)} imports only for its MLX runtime. "
        "Name a GGUF file or repository of this model, or a tag of Ollama's library."
    )


def _get_quantization_flags(path: Path, version: tuple[int, ...]) -> list[str]:
    weights = sum(file.stat().st_size for file in path.glob("*.safetensors"))
    needs_mlx = version >= SAFETENSORS_NEED_MLX
    if weights and needs_mlx and not is_apple_silicon():
        raise _make_gguf_required_error(path, version)
    if weights <= 10**9:  # a tiny model does not survive four bits
        return []
    return ["--quantize", "int4" if needs_mlx else "q4_K_M"]


def import_path(program: str, http: HttpClient, path: Path, name: str) -> Events[None]:
    version = fetch_version(http)
    names = _list_shards(path.name)
    _require_support_for(names, version)
    parts = [(path.parent / name).resolve() for name in names]
    for part in parts:
        if '"' in str(part) or not str(part).isprintable():
            raise KodaError(f"A Modelfile cannot name {part}. Move it to a path with no quote or control character.")
        if not part.exists():
            raise KodaError(f"The shard {part} is missing.")
    quantise = _get_quantization_flags(path, version)
    yield Waiting("preparing")
    with tempfile.TemporaryDirectory(dir=get_local_directory()) as directory, tempfile.TemporaryFile() as output:
        Path(directory, "Modelfile").write_text("".join(f'FROM "{part}"\n' for part in parts))
        with start_managed_process(
            [program, "create", name, *quantise], build_environment(http.url), output, Path(directory)
        ) as process:
            if process.wait():
                output.seek(0)
                last = strip_escapes(output.read().decode(errors="replace")).strip().rpartition("Error:")[2]
                raise KodaError(f"Ollama could not import {path}: {truncate_to_line(last[-300:], 300)}")


def download_repository(repository: str, directory: Path, confirm: Confirm, version: tuple[int, ...]) -> Events[Path]:
    """Return the path for `import_path`. Nothing is fetched that Ollama `version` cannot import."""
    source = HubRepository(repository, directory)
    with _convert_hub_errors(repository):
        names = source.list_safetensors_files()
        if names and version >= SAFETENSORS_NEED_MLX:
            if not (gguf := _find_gguf_repository(source)):
                raise _make_gguf_required_error(source.name, version)
            source, names = gguf
        names = names or source.list_gguf_files()
    if not names:
        raise KodaError(f"{repository} has no safetensors or GGUF weights.")
    is_gguf = names[0].endswith(".gguf")
    if is_gguf:
        _require_support_for(names, version)
    yield from download_files(source, names, confirm)
    return directory / names[0] if is_gguf else directory


def find_gguf_files(repository: str, directory: Path) -> tuple["HubRepository", list[str]]:
    """Return the weights of `repository`, followed by its projector for images if it has one."""
    with _convert_hub_errors(repository):
        if not (gguf := _find_gguf_repository(HubRepository(repository, directory))):
            raise KodaError(f"No GGUF files of {repository} were found on Hugging Face.")
        source, names = gguf
        return source, names + source.list_projector_files()


def download_files(source: "HubRepository", names: list[str], confirm: Confirm) -> Events[None]:
    """Download and verify those of `names` that exist."""
    with _convert_hub_errors(source.name):
        sizes = {name: size for name in names if (size := source.fetch_file_size(name))}
    if missing := [name for name in names if name.endswith(".gguf") and name not in sizes]:
        raise KodaError(f"{missing[0]} cannot be downloaded from {source.name}. It may need a login: hf auth login")
    yield from confirm(f"{source.name} from Hugging Face ({sum(sizes.values()) / 10**9:.1f} GB)")
    yield from _run_with_progress(
        lambda: [source.download_file(name) for name in sizes], source.directory, sum(sizes.values())
    )


@contextmanager
def _convert_hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except KodaError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise KodaError(f"{repository} cannot be found on Hugging Face: {truncate_to_line(str(error), 200)}") from error


class HubRepository:
    """A Hugging Face repository, queried file by file where possible, since mirrors often cannot list one."""

    def __init__(self, name: str, directory: Path) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > MAX_HUB_TIMEOUT:
            os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_HUB_TIMEOUT)
        self.hub = import_from_extra("huggingface_hub")
        self.errors = import_from_extra("huggingface_hub.errors")  # not an attribute until something imports it
        self.name = name
        self.directory = directory
        self._etags: dict[str, str] = {}  # a large file's is its SHA-256

    def fetch_file_size(self, file: str) -> int:
        try:
            metadata = self.hub.get_hf_file_metadata(self.hub.hf_hub_url(self.name, file))
        except (self.errors.EntryNotFoundError, self.errors.HfHubHTTPError):
            return 0
        self._etags[file] = metadata.etag or ""
        return int(metadata.size or 1)

    def download_file(self, file: str) -> Path:
        path = Path(self.hub.hf_hub_download(self.name, file, local_dir=self.directory))
        if re.fullmatch("[0-9a-f]{64}", etag := self._etags.get(file, "")):
            verify_download(path, etag)
        return path

    def list_safetensors_files(self) -> list[str]:
        if self.fetch_file_size("model.safetensors"):
            weights = ["model.safetensors"]
        elif self.fetch_file_size(_INDEX):
            weights = sorted(set(json.loads(self.download_file(_INDEX).read_bytes())["weight_map"].values()))
        else:
            return []
        return ["config.json", *_DESCRIPTIONS, "chat_template.jinja", *weights]

    def list_gguf_files(self) -> list[str]:
        names = [name for name in self.hub.list_repo_files(self.name) if name.endswith(".gguf")]
        best = min((name for name in names if "mmproj" not in name), key=_is_not_four_bits, default="")
        return _list_shards(best) if best else []

    def list_projector_files(self) -> list[str]:
        names = [name for name in self.hub.list_repo_files(self.name) if "mmproj" in name and name.endswith(".gguf")]
        return sorted(names, key=lambda name: "-f16" not in name.lower())[:1]


def _is_not_four_bits(name: str) -> bool:
    return "q4_k_m" not in name.lower()


def _find_gguf_repository(source: HubRepository) -> tuple[HubRepository, list[str]] | None:
    """Find the GGUF files beside the safetensors of `source`, or in the repository named after it."""
    for candidate in (source, HubRepository(f"{source.name}-GGUF", source.directory)):
        with suppress(source.errors.HfHubHTTPError):
            if names := candidate.list_gguf_files():
                return candidate, names
    return None


def _run_with_progress(work: Callable[[], object], directory: Path, total: int) -> Events[None]:
    errors: list[Exception] = []

    def run_work() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    (thread := Thread(target=run_work, daemon=True)).start()
    while thread.is_alive():
        with suppress(OSError):  # a file was renamed meanwhile
            yield Waiting("downloading", min(sum(file.stat().st_size for file in directory.rglob("*")), total), total)
        time.sleep(0.2)
    if errors:
        raise KodaError(
            f"The download failed: {truncate_to_line(str(errors[0]), 200)}. Run koda again to go on with it."
        )
