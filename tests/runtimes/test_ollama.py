"""How `--local` chooses and gets a model. tests/backends/test_real_servers.py runs it with a real Ollama."""

import pytest

from koda import AgentConfig, KodaError
from koda.events import Waiting
from koda.runtimes import model_selection, model_sources
from koda.runtimes.startup import FALLBACK_REPOSITORY, start_local
from tests.support.checks import join_notices
from tests.support.server import Server


@pytest.mark.parametrize(
    ("version", "memory", "gpu", "tag"),
    [
        ((0, 33), 64, 24, "qwen3.8:27b"),
        ((0, 33), 16, 24, "qwen3.8:27b"),
        ((0, 33), 32, 8, "qwen3.5:9b"),
        ((0, 33), 64, 0, "qwen3.5:9b"),
        ((0, 33), 8, 12, "qwen3.5:9b"),
        ((0, 24), 64, 24, "qwen3.5:9b"),
        ((0, 24), 8, 0, "qwen3.5:4b"),
        ((0, 12, 6), 16, 0, "qwen3:4b"),
        ((0, 24), 4, 0, "qwen3:1.7b"),
    ],
)
def test_the_model_suits_the_ollama_and_the_memory(version, memory, gpu, tag):
    assert model_selection.list_suitable_models(version, memory, gpu)[0].tag == tag


def test_a_download_is_announced_asked_for_and_shown(ollama, serve, monkeypatch, cleanup):
    (library := serve(Server)).routes["/v2/library/qwen3.5/manifests/9b"] = {"layers": [{"size": 6_600_000_000}]}
    monkeypatch.setattr(model_sources, "LIBRARY", library.url)
    config = AgentConfig()
    questions = []
    with pytest.raises(KodaError, match="Nothing was downloaded"):
        list(start_local(config, cleanup, questions.append))
    assert "6.6 GB" in questions[0]
    assert "/api/pull" not in [request.path for request in ollama.received]
    assert Waiting("downloading", 5, 10) in list(start_local(config, cleanup, lambda _: True))
    assert (config.base_url, config.model) == (ollama.url, "qwen3.5:9b")


def test_a_model_already_pulled_is_reused(ollama, cleanup):
    ollama.routes["/api/tags"] = {"models": [{"name": "qwen3.5:4b"}]}
    assert not list(start_local(config := AgentConfig(), cleanup, None))
    assert config.model == "qwen3.5:4b"


def test_without_the_library_the_small_model_is_used_with_a_warning(ollama, cleanup):
    ollama.routes["/api/tags"] = {"models": [{"name": model_sources.make_import_name(FALLBACK_REPOSITORY)}]}
    assert "only tiny tasks" in join_notices(start_local(config := AgentConfig(), cleanup, None))
    assert config.model.startswith("smollm2-1-7b")


@pytest.mark.parametrize(
    ("model", "cause"), [("./gone.gguf", "no file or directory"), ("other:7b", "cannot be reached")]
)
def test_a_model_that_cannot_be_had_names_the_cause(ollama, cleanup, model, cause):
    with pytest.raises(KodaError, match=cause):
        list(start_local(AgentConfig(model=model), cleanup, None))


SHARDS = ["m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"]


def test_every_shard_is_downloaded(hub):
    hub.repositories["a/m"] = ["m-Q8_0.gguf", *reversed(SHARDS), "mmproj-q4_k_m.gguf"]
    assert hub.download((0, 33)).name == SHARDS[0]
    assert hub.fetched == SHARDS


@pytest.mark.parametrize(
    ("files", "version", "advice"),
    [(SHARDS, (0, 24), "Upgrade to 0.30"), (["model.safetensors"], (0, 40), "Name a GGUF")],
)
def test_what_this_ollama_cannot_import_is_not_downloaded(hub, files, version, advice):
    hub.repositories["a/m"] = files
    with pytest.raises(KodaError, match=advice):
        hub.download(version)
    assert not hub.fetched


@pytest.mark.parametrize(("version", "file"), [((0, 24), "model.safetensors"), ((0, 40), "m-q4_k_m.gguf")])
def test_a_newer_ollama_gets_the_makers_gguf(hub, version, file):
    hub.repositories = {"a/m": ["model.safetensors"], "a/m-GGUF": ["m-q4_k_m.gguf"]}
    hub.download(version)
    assert hub.fetched == [file]


def test_a_missing_shard_on_disk_is_named(ollama, cleanup, tmp_path):
    ollama.routes["/api/version"] = {"version": "0.33.0"}
    (tmp_path / SHARDS[0]).touch()
    with pytest.raises(KodaError, match=f"{SHARDS[1]} is missing"):
        list(start_local(AgentConfig(model=str(tmp_path / SHARDS[0])), cleanup, None))
