"""What retrieval costs in time and memory, on a project and on ten copies: python -m benchmarks.index DIRECTORY"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.server import LlamaCpp

REQUEST = (
    "Uploaded files get the wrong permissions when the storage moves a temporary file.\n"
    "With the default settings, a large upload is written to a temporary file and then renamed, so its mode differs "
    "from that of a small upload, which is held in memory. Both should follow the configured permissions."
)
FIRST_INDEX = """
import sys, time
from pathlib import Path
from koda.index.indexer import Index
index = Index(Path.cwd())
while not (index.is_ready or index.problem):
    for _ in index.wait_for_update():
        pass
    time.sleep(0.05)
sys.exit(index.problem or 0)
"""
REPEATS = 9


def measure_command(command, directory, environment):
    """Run `command`. Return the wall-clock seconds, the CPU seconds and the peak megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(
        command,
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[:4]} failed in {directory}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def report_index_costs(directory, home, server):
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parent.parent)}
    python = [sys.executable, "-P"]
    seconds, cpu, memory = measure_command([*python, "-c", FIRST_INDEX], directory, environment)
    stored = sum(path.stat().st_size for path in home.rglob("*.sqlite")) / 2**20
    print(f"  first index: {seconds:.1f} s ({cpu:.1f} s of CPU), {memory:.0f} MB of memory, {stored:.0f} MB on disk")
    ask = [*python, "-m", "koda", "ask", "--base-url", server.url, REQUEST]
    (settings := home / ".config/koda/config.toml").parent.mkdir(parents=True)
    runs = {"false": [], "true": []}
    for _ in range(REPEATS):
        for is_enabled, results in runs.items():
            settings.write_text(f"leads = {is_enabled}\n")
            results.append(measure_command(ask, directory, environment))
    for is_enabled, results in runs.items():
        seconds, cpu, memory = map(statistics.median, zip(*results, strict=True))
        print(
            f"  koda ask, leads = {is_enabled}: {seconds * 1000:.0f} ms ({cpu * 1000:.0f} ms of CPU), {memory:.0f} MB"
        )


def main(project):
    server = LlamaCpp()
    try:
        for copies in (1, 10):
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory = Path(temporary_directory, "project")
                for number in range(copies):
                    shutil.copytree(project, directory / f"copy{number}", symlinks=True)
                print(f"{sum(len(names) for _, _, names in os.walk(directory)):,} files")
                report_index_costs(directory, Path(temporary_directory, "home"), server)
    finally:
        server.stop_serving()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(sys.argv[1])
