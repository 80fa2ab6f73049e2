"""Gives an agent scripted jobs and prints what each cost the model server: python -m benchmarks.costs"""

import argparse
import json
import shutil
import sys
import time

from benchmarks.costs.ceilings import CEILINGS_APPLY, find_violations
from benchmarks.costs.costs import JOBS, WINDOWS, measure_job
from koda.backends.http import HttpClient


def replay_exchanges(exchanges, url):
    """Time `exchanges` on the server at `url`, with the same prompts and generated token counts."""
    http = HttpClient(url)
    started = time.monotonic()
    read = 0
    for number, (prompt, tokens) in enumerate(exchanges):
        body = {"prompt": prompt, "n_predict": tokens, "ignore_eos": True, "cache_prompt": number > 0}
        read += http.request_json("/completion", body, no_read_timeout=True)["timings"]["prompt_n"]
    return {"replay_seconds": round(time.monotonic() - started), "replay_prefill": read}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
parser.add_argument("--windows", nargs="+", type=int, default=WINDOWS)
parser.add_argument("--launcher", default="", help="a program that starts another agent, given PORT WINDOW PROMPT")
parser.add_argument("--replay", metavar="URL", help="also time the requests on a llama.cpp that serves SmolLM2-135M")
options = parser.parse_args()
results = []
for name in options.jobs:
    if missing := [program for program in JOBS[name][0].programs if not shutil.which(program)]:
        print(json.dumps({"job": name, "outcome": f"skipped: needs {missing[0]}"}))
        continue
    for window in options.windows:
        figures, exchanges = measure_job(name, window, options.launcher, forgetful=not options.launcher)
        results.append(figures)
        print(json.dumps(figures | (replay_exchanges(exchanges, options.replay) if options.replay else {})), flush=True)
if not CEILINGS_APPLY:
    print("The ceilings were not checked: they are for Python 3.11's standard library.", file=sys.stderr)
elif not options.launcher and (violations := find_violations(results)):
    sys.exit("\n".join(violations))
