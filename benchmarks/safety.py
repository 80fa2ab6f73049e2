"""What the sandbox, its overlay and masking add to a command: python -m benchmarks.safety [FILES]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from koda import Agent, AgentConfig
from koda.backends.token_counting import estimate_tokens
from koda.events import drain
from koda.shell.sandbox.sandbox import find_sandbox_problem
from koda.tools.base import OutputLimit
from koda.tools.command.tool import RunCommand, run_command

RUNS = 21


def measure_ms(action: Callable[[], object], runs: int = RUNS) -> float:
    """Return the median wall time."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def make_project(root: Path, files: int) -> None:
    for number in range(files):
        path = root / f"package{number // 200}/part{number // 10}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value_{number} = {number}\n" * 25)
    (root / ".gitignore").write_text("*.log\n.env\nbuild/\ndata/\n")
    (root / ".env").write_text("PORT=1\n")
    subprocess.run("git init -q && git add -A", shell=True, cwd=root, check=True)
    for name in ("data", "build"):
        (root / name).mkdir()
        (root / name / "file").touch()


def main(files: int) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ.update(XDG_DATA_HOME=f"{temporary_directory}/data", XDG_CACHE_HOME=f"{temporary_directory}/cache")
        root = Path(temporary_directory, "project")
        make_project(root, files)
        print(f"{files:,} files; the sandbox's self-test, once a run: {measure_ms(find_sandbox_problem, 1):.0f} ms")
        if problem := find_sandbox_problem():
            sys.exit(problem)
        baseline = measure_ms(lambda: subprocess.run(["bash", "-c", "true"], check=True))
        for title in ("the project's first command", "a later conversation's first command"):
            with Agent(AgentConfig(approve="edits"), root) as agent:

                def run_confined(command: str, agent: Agent = agent) -> None:
                    result = drain(
                        run_command(RunCommand(command=command), agent.tool_context, OutputLimit(1000, estimate_tokens))
                    )
                    assert result.metadata.ok, result.text

                print(f"{title}: +{measure_ms(lambda: run_confined('true'), 1) - baseline:.0f} ms")
                print(f"  then one that changes nothing: +{measure_ms(lambda: run_confined('true')) - baseline:.0f} ms")
                write_ms = measure_ms(lambda: run_confined("echo >> a.py; echo > build/file"))
                print(f"  and one that changes a file and build output: +{write_ms - baseline:.0f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
