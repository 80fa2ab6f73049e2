import hashlib
import os
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from koda.backends.http import HttpClient
from koda.events import drain
from koda.runtimes import llamacpp_builds, model_selection, model_sources
from tests.support.replies import RawResponse
from tests.support.server import Ollama


@pytest.fixture(autouse=True)
def machine(monkeypatch, closed_address, tmp_path):
    """An x86 Linux with AVX2, 16 GB of memory, no GPU, no llama-server and no network."""
    (cpu_info := tmp_path / "cpuinfo").write_text("flags : sse3 avx avx2")
    directories = [path for path in os.get_exec_path() if not shutil.which("llama-server", path=path)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "bin"), *directories]))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(sysname="Linux", machine="x86_64"))
    monkeypatch.setattr(llamacpp_builds, "CPU_INFO", cpu_info)
    monkeypatch.setattr(llamacpp_builds, "RELEASES_URL", f"http://{closed_address}")
    monkeypatch.setattr(model_selection, "get_memory_gb", lambda: 16)
    monkeypatch.setattr(model_selection, "get_gpu_memory_gb", lambda: 0)
    monkeypatch.setattr(model_sources, "LIBRARY", f"http://{closed_address}")


@pytest.fixture
def ollama(serve, monkeypatch):
    server = serve(Ollama)
    server.routes["/api/pull"] = RawResponse(b'{"completed": 5, "total": 10}\n{"status": "success"}\n')
    monkeypatch.setattr("koda.runtimes.ollama.find_ollama", lambda: "ollama")
    monkeypatch.setattr("koda.runtimes.ollama.run_ollama", lambda *_: nullcontext(HttpClient(server.url)))
    return server


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Repositories by name, each a list of files. `fetched` holds what was downloaded."""

    class Missing(Exception):
        pass

    def list_repo_files(repository):
        if repository not in fake.repositories:
            raise Missing
        return fake.repositories[repository]

    def get_metadata(location):
        if location[1] not in list_repo_files(location[0]):
            raise Missing
        return SimpleNamespace(size=10**9, etag=fake.etag)

    def download_file(_, name, local_dir):
        fake.fetched.append(name)
        local_dir.mkdir(parents=True, exist_ok=True)
        (local_dir / name).write_bytes(b"GGUF")
        return local_dir / name

    fake = SimpleNamespace(
        repositories={},
        fetched=[],
        etag=hashlib.sha256(b"GGUF").hexdigest(),
        EntryNotFoundError=Missing,
        HfHubHTTPError=Missing,
        list_repo_files=list_repo_files,
        hf_hub_url=lambda *location: location,
        get_hf_file_metadata=get_metadata,
        hf_hub_download=download_file,
    )
    fake.download = lambda version: drain(
        model_sources.download_repository("a/m", tmp_path, lambda _: iter(()), version)
    )
    monkeypatch.setattr(model_sources, "import_from_extra", lambda _: fake)
    return fake
