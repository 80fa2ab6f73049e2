"""Installs Ollama, llama.cpp and ripgrep from conda-forge, and SmolLM2-135M, into the directory given."""

import asyncio
import sys
from pathlib import Path

import rattler
from huggingface_hub import constants, hf_hub_download

PROGRAMS = {"ollama": ["ollama * cpu*", "ripgrep"], "llama": ["llama.cpp * cpu*"]}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DESCRIPTIONS = ("config", "generation_config", "tokenizer", "tokenizer_config", "special_tokens_map")


async def install_programs(directory: Path) -> None:
    gateway, machine = rattler.Gateway(cache_dir=directory / "cache"), rattler.VirtualPackage.detect()
    for name, specs in PROGRAMS.items():
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
        await rattler.install(records, directory / name, cache_dir=directory / "cache", show_progress=False)


def download_model(directory: Path) -> None:
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)  # a huge value raises OverflowError
    for file in ("model.safetensors", *(f"{name}.json" for name in DESCRIPTIONS)):
        hf_hub_download(MODEL, file, local_dir=directory)


async def install_tools(directory: Path) -> None:
    await asyncio.gather(install_programs(directory), asyncio.to_thread(download_model, directory / "model"))


asyncio.run(install_tools(Path(sys.argv[1])))
