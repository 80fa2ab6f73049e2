"""Finds, inspects and downloads builds of llama.cpp."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import requests

from koda.backends.http import HttpClient, find_root_cause
from koda.backends.wire import get_int, get_rows, get_str
from koda.errors import KodaError, ServerError
from koda.events import Events, Waiting
from koda.messages import Json
from koda.net.connections import NETWORK_ERRORS
from koda.runtimes import model_selection
from koda.runtimes.installation import Confirm, get_local_directory, verify_download

RELEASES_URL = "https://api.github.com/repos/ggml-org/llama.cpp"
RELEASES_TIMEOUT_SECONDS = 4
INSPECTION_TIMEOUT_SECONDS = 60  # Metal compiles its shaders at the first start
DOWNLOAD_TIMEOUT_SECONDS = 60  # without data
CPU_INFO = Path("/proc/cpuinfo")
REQUIRED_FLAGS = ("--jinja", "--slot-save-path", "--alias")
# The user's tuning applies. Other LLAMA_* variables could replace the model, the key or the routes, or enable tools.
_TUNING_VARIABLE = (
    r"LLAMA_ARG_(THREADS|U?BATCH|FLASH_ATTN|CACHE_TYPE_[KV]|N_GPU_LAYERS|(N_)?CPU_MOE|DEVICE|MAIN_GPU|SPLIT_MODE"
    r"|TENSOR_SPLIT|FIT_TARGET|CHAT_TEMPLATE(_FILE)?)"
)


class Build(NamedTuple):
    program: str
    version: str
    help_text: str
    cpu_features: frozenset[str]
    has_gpu: bool

    def supports_option(self, option: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){re.escape(option)}(?![\w-])", self.help_text))


def build_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("LLAMA_") or re.fullmatch(_TUNING_VARIABLE, name)
    }


def inspect_build(program: str) -> Build:
    """llama-server logs its features and devices before it looks for the model, so a missing one ends it at once."""

    def run_program(*arguments: str) -> str:
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=build_environment() | {"LLAMA_API_KEY": os.urandom(16).hex()},
                timeout=INSPECTION_TIMEOUT_SECONDS,
                encoding="utf-8",
                errors="replace",
                check=False,
            ).stdout
        return ""

    log = run_program("--model", f"{os.devnull}/missing.gguf", "--host", "127.0.0.1", "--port", "0", "--verbose")
    version = re.search(r"\bbuild:? (\w+ \(.*?\))", log)
    return Build(
        program,
        version[1] if version else "",
        run_program("--help"),
        frozenset(re.findall(r"(\w+) = 1\b", "".join(re.findall(r"system_info:.*", log)))),
        bool(re.search(r"\b(CUDA|ROCm|Vulkan|SYCL|MUSA|MTL)\d+ *:|\bMetal *:", run_program("--list-devices"))),
    )


def _find_required_feature() -> str:
    """Return the vector instruction set that a build must use on this CPU, if it has one."""
    if os.uname().machine in ("arm64", "aarch64"):
        return "NEON"
    flags = CPU_INFO.read_text().split() if CPU_INFO.exists() else ["avx2"]  # every supported Intel Mac has it
    return next((flag.upper() for flag in ("avx2", "avx") if flag in flags), "")


def find_build_problem(build: Build, needs_gpu: bool) -> str:
    if not build.cpu_features:
        return "does not start"
    if missing := [flag for flag in REQUIRED_FLAGS if not build.supports_option(flag)]:
        return f"is too old to have {missing[0]}"
    if (feature := _find_required_feature()) and feature not in build.cpu_features:
        return f"was built without {feature}, which makes it several times slower"
    return "does not use the GPU" if needs_gpu and not build.has_gpu else ""


def get_downloaded_program() -> Path:
    return get_local_directory() / "llama.cpp" / "llama-server"


def list_installed_programs() -> list[str]:
    return list(filter(None, (shutil.which("llama-server"), shutil.which(get_downloaded_program()))))


def _get_asset_pattern() -> str:
    """The official builds for Linux hold a library for each level of vector instructions. conda-forge's do not."""
    architecture = {"x86_64": "x64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)
    if os.uname().sysname == "Darwin":
        return f"macos-{architecture}"
    if not model_selection.has_usable_gpu():
        return f"ubuntu-{architecture}"
    return rf"ubuntu-{r'cuda-[0-9.]+' if model_selection.has_nvidia_driver() else 'vulkan'}-{architecture}"


def fetch_release_assets() -> list[Json]:
    """Return the archives of the newest build for this machine. There are none if GitHub cannot be reached."""
    http = HttpClient(RELEASES_URL)
    http.probe_timeout = RELEASES_TIMEOUT_SECONDS
    pattern = re.compile(rf"llama-[\w.]+-bin-{_get_asset_pattern()}\.tar\.gz")
    with suppress(ServerError):
        for release in get_rows(http.request_json("/releases?per_page=10")):
            assets = {get_str(asset, "name"): asset for asset in get_rows(release, "assets")}
            name = min(filter(pattern.fullmatch, assets), default="")  # the oldest CUDA suits the most drivers
            chosen = [assets.get(archive, {}) for archive in (name, f"cudart-{name}")[: 1 + ("cuda" in name)]]
            if all(get_str(asset, "digest").startswith("sha256:") for asset in chosen):
                return chosen
    return []


def download_build(assets: list[Json], confirm: Confirm) -> Events[str]:
    total = sum(get_int(asset, "size") or 0 for asset in assets)
    yield from confirm(f"{assets[0]['name']} from llama.cpp's releases on GitHub ({total / 10**6:,.0f} MB)")
    program = get_downloaded_program()
    with tempfile.TemporaryDirectory(dir=get_local_directory()) as directory:
        unpacked = Path(directory, "unpacked")
        unpacked.mkdir()
        for asset in assets:
            archive = Path(directory, asset["name"])
            yield from _download_asset(asset, archive)
            verify_download(archive, asset["digest"].removeprefix("sha256:"))
            command = ["tar", "-xzf", str(archive), "--strip-components=1", "--no-same-owner", "-C", str(unpacked)]
            if subprocess.run(command, capture_output=True, check=False).returncode:
                raise KodaError(
                    f"tar could not unpack {archive.name}. Check the free space in {program.parent.parent}."
                )
        shutil.rmtree(program.parent, ignore_errors=True)
        unpacked.rename(program.parent)
    return str(program)


def _download_asset(asset: Json, path: Path) -> Events[None]:
    url = get_str(asset, "browser_download_url")
    try:
        with requests.get(url, stream=True, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response, path.open("wb") as file:
            response.raise_for_status()
            for block in response.iter_content(2**20):
                file.write(block)
                yield Waiting("downloading", file.tell(), get_int(asset, "size") or 0)
    except NETWORK_ERRORS as error:
        raise KodaError(f"The download of {path.name} failed: {find_root_cause(error)}. Run koda again.") from error
