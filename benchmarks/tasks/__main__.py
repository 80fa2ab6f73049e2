"""Gives tasks to koda and a real model: python -m benchmarks.tasks --base-url URL --model NAME"""

import argparse
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.tasks.catalog import TASKS
from benchmarks.tasks.others import OTHER_TASKS
from benchmarks.tasks.projects import SHOP
from benchmarks.tasks.task import read_sets
from koda import Agent, AgentConfig, KodaError
from koda.events import Finished, drain
from koda.store.catalog import format_as_markdown

OWN_SETS = {
    "tuning": [task for task in TASKS if task.files is SHOP],
    "held-out": [task for task in TASKS if task.files is not SHOP],
    "others": OTHER_TASKS,
}


def attempt_task(task, config, options):
    """Run `task`, and return its contribution to the set's totals."""
    with tempfile.TemporaryDirectory() as temporary_directory, Agent(config, temporary_directory) as agent:
        task.set_up(directory := Path(temporary_directory))
        started = time.monotonic()
        (timer := threading.Timer(options.seconds, agent.cancel)).start()
        try:
            end = drain(agent.run(task.request))
        except KodaError as error:
            end = Finished("failed", reason=str(error))
        timer.cancel()
        seconds = round(time.monotonic() - started)
        if options.transcripts:
            options.transcripts.mkdir(exist_ok=True, parents=True)
            text = f"{format_as_markdown(agent.conversation.messages)}\n{end.reason}\n{end.verdict}\n"
            (options.transcripts / f"{task.name}.md").write_text(text)
        false_pass = end.checks == "passed" and task.run_original_tests(directory) is False
        solved = task.is_solved(directory, end.answer)
    tokens = end.prompt_tokens - end.cached_tokens + end.generated_tokens
    result = "solved" if solved else "failed"
    print(f"{task.name:<20}{result}  checks {end.checks:<7}{tokens:>7,} tokens{seconds:>5} s", flush=True)
    return Counter(solved=solved, tokens=tokens, seconds=seconds, false_passes=false_pass)


def main():
    parser = argparse.ArgumentParser(description=f"{__doc__} The model's commands run without approval.")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="")
    parser.add_argument(
        "--from", dest="directory", type=Path, help="a directory of outside sets, in place of koda's own"
    )
    parser.add_argument("--sets", nargs="*", help=f"of {', '.join(OWN_SETS)}, or of the directory's files")
    parser.add_argument("--only", nargs="*", help="names of tasks")
    parser.add_argument("--plain", action="store_true", help="no coaching for weak models")
    parser.add_argument("--seconds", type=float, default=240, help="for each task")
    parser.add_argument("--transcripts", type=Path, help="a directory to write each conversation to")
    options = parser.parse_args()
    key = os.environ.get("KODA_API_KEY", "")
    config = AgentConfig(base_url=options.base_url, model=options.model, api_key=key, approve="all")
    config.coaching = not options.plain
    sets = read_sets(options.directory) if options.directory else OWN_SETS
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for pytest
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["XDG_DATA_HOME"] = os.environ["XDG_CACHE_HOME"] = temporary_directory
        for name in options.sets or sets:
            tasks = [task for task in sets[name] if not options.only or task.name in options.only]
            total = sum((attempt_task(task, config, options) for task in tasks), Counter())
            print(
                f"{name}: {total['solved']} of {len(tasks)} solved, {total['tokens']:,} tokens read or written, "
                f"{total['seconds']} s, {total['false_passes']} false passes\n",
                flush=True,
            )


main()
