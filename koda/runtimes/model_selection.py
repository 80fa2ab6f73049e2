"""Which model and window suit this machine."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

GB = 10**9


class Candidate(NamedTuple):
    tag: str
    gpu_memory: int  # GB that hold the model and its cache
    memory: int | None  # GB of RAM that a machine sold with enough reports; None if it is too slow on a CPU
    ollama: tuple[int, ...]  # a version known to be late enough
    repository: str = ""  # on Hugging Face, for llama.cpp, which cannot load every model of Ollama's library


CANDIDATES = (  # best first
    Candidate("qwen3.8:27b", 21, None, (0, 32, 12), "unsloth/Qwen3.8-27B-GGUF"),
    Candidate("qwen3.5:9b", 8, 15, (0, 18), "unsloth/Qwen3.5-9B-MTP-GGUF"),
    Candidate("qwen3.5:4b", 5, 7, (0, 18), "unsloth/Qwen3.5-4B-MTP-GGUF"),
    Candidate("qwen3:4b", 5, 7, (0, 6, 6)),
    Candidate("qwen3:1.7b", 3, 0, (0, 6, 6), "unsloth/Qwen3-1.7B-GGUF"),
)
APPLE_GPU_SHARE = 2 / 3  # of the memory: the least that macOS lets the GPU use


def get_memory_gb() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GB


def choose_window(memory: float) -> int:
    return 16384 if memory >= 15 else 8192


def is_apple_silicon() -> bool:
    return os.uname().sysname == "Darwin" and os.uname().machine == "arm64"


def get_gpu_memory_gb() -> float:
    """Return the total memory of all GPUs, since Ollama spreads a model over them."""
    if is_apple_silicon():
        return get_memory_gb() * APPLE_GPU_SHARE
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        sizes = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.split()
        if "[N/A]" in sizes:  # the GPU shares the machine's memory
            return get_memory_gb()
        return sum(int(size) for size in sizes if size.isdecimal()) * 2**20 / GB
    return sum(int(path.read_text()) for path in Path("/sys/class/drm").glob("card*/device/mem_info_vram_total")) / GB


def has_usable_gpu() -> bool:
    return get_gpu_memory_gb() >= CANDIDATES[-1].gpu_memory


def has_nvidia_driver() -> bool:
    return Path("/proc/driver/nvidia/version").exists() or bool(shutil.which("nvidia-smi"))


def list_suitable_models(version: tuple[int, ...], memory: float, gpu_memory: float) -> list[Candidate]:
    def fits_memory(candidate: Candidate) -> bool:
        return gpu_memory >= candidate.gpu_memory or (candidate.memory is not None and memory >= candidate.memory)

    return [candidate for candidate in CANDIDATES if version >= candidate.ollama and fits_memory(candidate)]
