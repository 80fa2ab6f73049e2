"""What a job costs the model server, in tokens."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks.costs import chores, other_jobs, review
from benchmarks.costs.job import RULE
from benchmarks.costs.server import MeteredServer
from tests.support.small_model import SMALL_MODEL_DIRECTORY

DECODE_COST = 10  # a generated token takes about as long as ten prompt tokens
WINDOWS = (4096, 8192, 16384, 32768)
JOBS = {  # each with what is unusual about its server
    "logs": (chores.Chores, {}),
    "quiet": (chores.QuietChores, {}),
    "look-back": (chores.LookBack, {}),
    "no-tokenizer": (chores.Chores, {"counts": False}),
    "hybrid": (chores.Chores, {"hybrid": True}),
    "pytest": (other_jobs.Pytest, {}),
    "npm": (other_jobs.Npm, {}),
    "compiler": (other_jobs.Compiler, {}),
    "git-diff": (other_jobs.GitDiff, {}),
    "data": (other_jobs.Data, {}),
    "cjk": (other_jobs.Cjk, {}),
    "short-turns": (other_jobs.ShortTurns, {}),
    "hybrid-turns": (other_jobs.ShortTurns, {"hybrid": True}),
    "review": (review.Review, {}),
    "review-silent": (review.SilentReview, {}),
    "review-piped": (review.PipedReview, {}),
}


@cache
def load_tokenizer():
    if SMALL_MODEL_DIRECTORY:
        return Tokenizer.from_str((SMALL_MODEL_DIRECTORY / "tokenizer.json").read_text()).compile()
    return Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").compile()


def encode_text(text):
    return list(load_tokenizer().encode(text).ids)


def _run_agent(job, server, launcher, temporary_directory):
    """Run the agent. Return its start time, its exit code and its peak memory in MB."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": temporary_directory,
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "LANG": "C.UTF-8",
    }
    koda = [sys.executable, "-m", "koda", "chat" if job.later_requests else "ask", "--yes", "--base-url", server.url]
    if launcher:
        command = [launcher, str(server.server_port), str(server.window), job.request]
        environment = os.environ
    elif job.later_requests:
        command = ["sh", "-c", 'printf %s "$0" | "$@"', "\n".join((job.request, *job.later_requests)), *koda]
    elif job.piped:
        command = ["sh", "-c", '"$@" <"$0"', job.piped, *koda, job.request]
    else:
        command = [*koda, job.request]
    watcher = [sys.executable, "-S", Path(__file__).with_name("watch.py"), Path(temporary_directory, "log"), *command]
    return json.loads(
        subprocess.check_output(watcher, cwd=job.root, env={**environment, "TMPDIR": temporary_directory})
    )


def measure_job(name, window, launcher="", forgetful=True):
    """Return the figures, and the exchanges for a replay. A `forgetful` model's summaries omit the job."""
    load_tokenizer()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        (root := Path(temporary_directory, "project")).mkdir()
        job = JOBS[name][0](root)
        job.prepare_files(window, encode_text)
        model = job.model(job.generate_actions, RULE, forgetful)
        server = MeteredServer(window, model, encode_text, **JOBS[name][1])
        started, _, memory = _run_agent(job, server, launcher, temporary_directory)
        server.stop_serving()
        has_edits = all(edit.new in edit.path.read_text() for edit in job.edits)
    meter = server.meter
    figures = {
        "job": name,
        "window": window,
        "work": meter.prefill + DECODE_COST * meter.generated,
        "prefill": meter.prefill,
        "needed": len(encode_text("\n".join(job.needed))),
        "steps": model.steps,
        "breaks": meter.breaks,
        "summaries": model.summaries,
        "overflows": meter.overflows,
        "job_lost": model.steps_without_job,
        "first_prompt": meter.first_prompt,
        "start_ms": round((meter.first_request_time - started) * 1000) if meter.first_request_time else None,
        "step_ms": round(statistics.median(meter.gaps) * 1000) if meter.gaps else None,
        "peak_mb": round(memory),
        "outcome": model.outcome if has_edits else "edits missing",
    }
    return figures | job.figures, meter.exchanges
