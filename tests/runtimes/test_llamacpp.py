"""How `--local` chooses, gets and starts llama.cpp. tests/backends/test_real_servers.py runs a real one."""

import hashlib
import json
import struct
import sys
import tarfile
from contextlib import ExitStack

import pytest

from koda import AgentConfig, KodaError
from koda.backends.http import HttpClient
from koda.backends.servers.managed import MANAGED_PROCESSES
from koda.events import drain
from koda.runtimes import llamacpp_builds, model_selection
from koda.runtimes.gguf_metadata import read_metadata
from koda.runtimes.startup import start_local
from tests.support.checks import join_notices
from tests.support.replies import RawResponse
from tests.support.server import Server
from tests.support.waiting import is_alive

OPTIONS = "--jinja --slot-save-path --alias --fit --checkpoint-min-step --spec-type none,draft-mtp"
# Its /props shows how it was started.
SERVER_SOURCE = """
import json, os, socket, sys
if os.environ.get("FAILING_ARGUMENT") in sys.argv:
    sys.exit("error loading model: unknown architecture")
listener = socket.create_server(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])))
body = json.dumps({"command": " ".join(sys.argv), "environment": dict(os.environ), "pid": os.getpid()})
while True:
    with listener.accept()[0] as connection:
        connection.recv(65536)
        connection.sendall(f"HTTP/1.0 200 OK\\r\\n\\r\\n{body}".encode())
"""


def write_program(directory, features="AVX2 = 1", devices="(none)", options=OPTIONS):
    directory.mkdir(exist_ok=True)
    (directory / "server.py").write_text(SERVER_SOURCE)
    (directory / "llama-server").write_text(f"""#!/bin/sh
case "$*" in
  --help) echo "{options}";;
  --list-devices) echo "{devices}";;
  *--verbose) echo "system_info: n_threads = 2 | CPU : SSE3 = 1 | {features} |";;
  *) exec {sys.executable} -S "$(dirname "$0")/server.py" "$@";;
esac""")
    (directory / "llama-server").chmod(0o755)


def write_gguf(path, **numbers):
    def pack_string(text):
        return struct.pack("<Q", len(text)) + text.encode()

    entries = [pack_string("general.architecture") + struct.pack("<I", 8) + pack_string("arch")]
    entries.append(pack_string("tokens") + struct.pack("<IIQ", 9, 8, 2) + pack_string("a") * 2)
    entries.append(pack_string("scores") + struct.pack("<IIQff", 9, 6, 2, 0, 0))
    entries += [pack_string(f"arch.{key}") + struct.pack("<II", 4, value) for key, value in numbers.items()]
    path.write_bytes(struct.pack("<4sIQQ", b"GGUF", 3, 0, len(entries)) + b"".join(entries))
    return str(path)


@pytest.fixture
def model(tmp_path):
    return write_gguf(tmp_path / "My Model.gguf", context_length=32768)


def fetch_props(config):
    return HttpClient(config.base_url).request_json("/props")


def test_starts_the_llama_server_on_path_privately_and_stops_it(tmp_path, model, monkeypatch):
    write_program(tmp_path / "bin")
    monkeypatch.setenv("LLAMA_ARG_TOOLS", "all")
    monkeypatch.setenv("LLAMA_ARG_THREADS", "3")
    with ExitStack() as lifetime:
        drain(start_local(config := AgentConfig(model=model), lifetime, None))
        props = fetch_props(config)
    key = config.api_key.get_secret_value()
    for option in ("--host 127.0.0.1", "--parallel 1", "--fit on", "--ctx-size 16384", "--checkpoint-min-step 0"):
        assert option in props["command"]
    for text in (key, "--spec-type", "--offline"):
        assert text not in props["command"]
    variables = {name: value for name, value in props["environment"].items() if name.startswith("LLAMA_")}
    assert variables == {"LLAMA_API_KEY": key, "LLAMA_ARG_THREADS": "3"}
    assert config.model == "My_Model"
    assert not is_alive(props["pid"])
    assert not MANAGED_PROCESSES


def test_restarts_for_another_window_up_to_the_trained_one(tmp_path, model, cleanup):
    write_program(tmp_path / "bin")
    drain(start_local(config := AgentConfig(model=model, context_window=8192), cleanup, None))
    process = MANAGED_PROCESSES[config.base_url]
    assert not list(process.ensure_running(8192))
    drain(process.ensure_running(65536))
    assert "--ctx-size 32768" in fetch_props(config)["command"]


@pytest.mark.parametrize("loads", [True, False])
def test_uses_multi_token_prediction_if_it_loads(tmp_path, cleanup, monkeypatch, loads):
    write_program(tmp_path / "bin")
    monkeypatch.setenv("FAILING_ARGUMENT", "nothing" if loads else "draft-mtp")
    config = AgentConfig(model=write_gguf(tmp_path / "m.gguf", nextn_predict_layers=1))
    assert ("runs without" in join_notices(start_local(config, cleanup, None))) != loads
    assert ("--spec-type draft-mtp" in fetch_props(config)["command"]) == loads


def test_names_the_cause_if_the_model_does_not_load(tmp_path, model, cleanup, monkeypatch):
    write_program(tmp_path / "bin")
    monkeypatch.setenv("FAILING_ARGUMENT", "--model")
    with pytest.raises(KodaError, match="unknown architecture"):
        drain(start_local(AgentConfig(model=model), cleanup, None))


@pytest.mark.parametrize(
    ("build", "gpu_memory", "problem"),
    [({"features": "AVX2 = 0"}, 0, "without AVX2"), ({"options": "--alias"}, 0, "too old"), ({}, 24, "use the GPU")],
)
def test_prefers_ollama_to_an_unsuitable_build(tmp_path, ollama, hub, cleanup, monkeypatch, build, gpu_memory, problem):
    write_program(tmp_path / "bin", **build)
    monkeypatch.setattr(model_selection, "get_gpu_memory_gb", lambda: gpu_memory)
    hub.repositories["a/m"] = ["m.gguf"]
    ollama.routes["/api/tags"] = {"models": [{"name": "a/m:latest"}]}
    assert problem in join_notices(start_local(config := AgentConfig(model="a/m"), cleanup, None))
    assert config.base_url == ollama.url
    assert not hub.fetched


def test_never_runs_a_build_without_vector_instructions(tmp_path, model, cleanup):
    write_program(tmp_path / "bin", features="", devices="CUDA0: A GPU")
    with pytest.raises(KodaError, match="without AVX2"):
        drain(start_local(AgentConfig(model=model, local_runtime="llamacpp"), cleanup, None))


@pytest.mark.parametrize(("requested", "runtime"), [("", "auto"), ("qwen3.5:4b", "auto"), ("", "ollama")])
def test_keeps_ollama_for_its_stored_model(tmp_path, home, ollama, hub, cleanup, requested, runtime):
    write_program(tmp_path / "bin")
    hub.repositories["unsloth/Qwen3.5-9B-MTP-GGUF"] = ["m.gguf"]
    if runtime == "auto":
        (manifests := home / ".ollama/models/manifests/registry.ollama.ai/library/qwen3.5").mkdir(parents=True)
        (manifests / "4b").touch()
    ollama.routes["/api/tags"] = {"models": [{"name": "qwen3.5:4b"}]}
    drain(start_local(config := AgentConfig(model=requested, local_runtime=runtime), cleanup, None))
    assert (config.base_url, config.model) == (ollama.url, "qwen3.5:4b")


def test_downloads_the_default_model_once_after_asking(tmp_path, hub, cleanup):
    write_program(tmp_path / "bin")
    hub.repositories["unsloth/Qwen3.5-9B-MTP-GGUF"] = [
        "q-Q8_0.gguf",
        "q-Q4_K_M.gguf",
        "mmproj-F32.gguf",
        "mmproj-F16.gguf",
    ]
    with pytest.raises(KodaError, match="Nothing was downloaded"):
        drain(start_local(AgentConfig(), cleanup, lambda _: False))
    assert not hub.fetched
    drain(start_local(AgentConfig(), cleanup, lambda _: True))
    hub.repositories.clear()
    drain(start_local(config := AgentConfig(), cleanup, lambda _: False))
    assert hub.fetched == ["q-Q4_K_M.gguf", "mmproj-F16.gguf"]
    assert config.model == "q-Q4_K_M"
    assert "--mmproj" in fetch_props(config)["command"]


def test_deletes_a_model_with_a_wrong_digest(tmp_path, home, hub, cleanup):
    write_program(tmp_path / "bin")
    hub.repositories["a/m"] = ["m.gguf"]
    hub.etag = "0" * 64
    with pytest.raises(KodaError, match="SHA-256"):
        drain(start_local(AgentConfig(model="a/m"), cleanup, None))
    assert not list(home.rglob("*.gguf"))


@pytest.fixture
def release(serve, tmp_path, monkeypatch):
    """The assets of the one release on a server that stands in for GitHub."""
    write_program(tmp_path / "llama-b1")
    with tarfile.open(tmp_path / "archive", "w:gz") as archive:
        archive.add(tmp_path / "llama-b1", "llama-b1")
    content = (tmp_path / "archive").read_bytes()
    server = serve(Server)
    fields = {"browser_download_url": f"{server.url}/file", "digest": f"sha256:{hashlib.sha256(content).hexdigest()}"}
    platforms = ("x64", "arm64", "vulkan-x64", "cuda-13.5-x64", "cuda-12.8-x64")
    names = [*(f"llama-b1-bin-ubuntu-{platform}" for platform in platforms), "cudart-llama-b1-bin-ubuntu-cuda-12.8-x64"]
    assets = [{"name": f"{name}.tar.gz", "size": len(content), **fields} for name in names]
    server.routes["/releases"] = lambda _: RawResponse(json.dumps([{"assets": []}, {"assets": assets}]).encode())
    server.routes["/file"] = RawResponse(content)
    monkeypatch.setattr(llamacpp_builds, "RELEASES_URL", server.url)
    return assets


@pytest.mark.parametrize(
    ("gpu_memory", "is_nvidia", "expected"),
    [(0, False, ["x64"]), (16, False, ["vulkan-x64"]), (16, True, ["cuda-12.8-x64"] * 2)],
)
def test_chooses_the_build_for_the_hardware(release, monkeypatch, gpu_memory, is_nvidia, expected):
    monkeypatch.setattr(model_selection, "get_gpu_memory_gb", lambda: gpu_memory)
    monkeypatch.setattr(model_selection, "has_nvidia_driver", lambda: is_nvidia)
    names = [asset["name"] for asset in llamacpp_builds.fetch_release_assets()]
    assert [name.partition("ubuntu-")[2].removesuffix(".tar.gz") for name in names] == expected


def test_downloads_a_build_once_after_asking(release, model, cleanup):
    questions = []
    for _ in range(2):
        config = AgentConfig(model=model)
        drain(start_local(config, cleanup, lambda question: questions.append(question) or True))
        assert "local/llama.cpp/" in fetch_props(config)["command"]
    assert len(questions) == 1
    assert "llama-b1-bin-ubuntu-x64" in questions[0]


def test_installs_no_build_with_a_wrong_digest(release, model, cleanup):
    release[0]["digest"] = "sha256:00"
    with pytest.raises(KodaError, match="SHA-256"):
        drain(start_local(AgentConfig(model=model), cleanup, None))
    assert not llamacpp_builds.list_installed_programs()


def test_reads_a_truncated_header_as_far_as_it_goes(tmp_path):
    write_gguf(path := tmp_path / "m.gguf", context_length=7, block_count=9)
    path.write_bytes(path.read_bytes()[:-2])
    assert read_metadata(path) == {
        "general.architecture": "arch",
        "tokens": None,
        "scores": None,
        "arch.context_length": 7,
    }
