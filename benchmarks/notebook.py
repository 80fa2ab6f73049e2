"""The time to read and edit a notebook of 20 MB: python -m benchmarks.notebook"""

import base64
import json
import os
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from koda import Agent, AgentConfig
from koda.events import drain
from koda.messages import ToolCall
from koda.tools.base import OutputLimit
from koda.tools.executor import ToolExecutor

CELL_COUNT = 200
OUTPUT_BYTES = 100_000  # for each cell
TARGET_SECONDS = 2


def build_output(kind, rng):
    if kind == "plots":
        image = base64.b64encode(rng.randbytes(OUTPUT_BYTES * 3 // 4)).decode()
        return {"data": {"image/png": image, "text/plain": ["<Figure>"]}, "metadata": {}, "output_type": "display_data"}
    lines = [
        f"epoch {step:5}: loss {rng.random():.8f} accuracy {rng.random():.8f}\n" for step in range(OUTPUT_BYTES // 60)
    ]
    return {"name": "stdout", "output_type": "stream", "text": lines}


def build_notebook(kind):
    rng = random.Random(1)
    cells = [
        {
            "cell_type": "code",
            "execution_count": number,
            "id": f"cell-{number}",
            "metadata": {},
            "outputs": [build_output(kind, rng)],
            "source": [f"def step_{number}(data):\n", f"    return plot(data, {number})"],
        }
        for number in range(CELL_COUNT)
    ]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1)


def measure_calls(project):
    """Return the wall-clock seconds and the CPU seconds of one read and one edit."""
    calls = {
        "read_file": {"path": "large.ipynb"},
        "edit_file": {"path": "large.ipynb", "old": "plot(data, 100)", "new": "plot(\n        data, -1)"},
    }
    with Agent(AgentConfig(approve="all"), project) as agent:
        agent.tool_context.changes.begin_turn()
        executor = ToolExecutor(agent.services.tool_registry, agent.tool_context)
        started, cpu_started = time.perf_counter(), time.process_time()
        for name, arguments in calls.items():
            result = drain(executor.execute_call(ToolCall("1", name, json.dumps(arguments)), OutputLimit(8000, len)))
            if result.error:
                sys.exit(result.text)
        return time.perf_counter() - started, time.process_time() - cpu_started


def main():
    slowest = 0
    for kind in ("logs", "plots"):  # the first also pays for the imports
        with TemporaryDirectory() as directory:
            for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
                os.environ[name] = f"{directory}/{name}"
            (project := Path(directory, "project").resolve()).mkdir()
            size = (project / "large.ipynb").write_text(build_notebook(kind))
            seconds, cpu_seconds = measure_calls(project)
        print(f"{size / 1e6:.1f} MB of {kind}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU time")
        slowest = max(slowest, seconds)
    sys.exit(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    main()
