"""Prefill speed of each runtime of `--local`, and the time to the first token after a restart.

python -m benchmarks.local_runtime --model FILE.gguf
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.read_ahead import MESSAGE, save_conversation
from koda import Agent, AgentConfig
from koda.backends.wire import Request
from koda.events import CallDelta, ReasoningDelta, StepFinished, TextDelta, drain
from koda.messages import Message
from koda.runtimes.startup import start_local

PROMPT_COUNT = 2
PROMPT_CHARACTERS = 2000
SETTINGS = {"context_tokens": 8192, "reasoning_effort": "none", "max_steps": 1, "extra_body": {"max_tokens": 4}}


@contextmanager
def start_runtime(runtime: str, model: str) -> Iterator[AgentConfig]:
    config = AgentConfig.model_validate(SETTINGS | {"model": model, "local_runtime": runtime, "coaching": False})
    with ExitStack() as lifetime:
        drain(start_local(config, lifetime, None))
        yield config


def measure_prefill_rates(runtime: str, model: str, project: Path) -> list[float]:
    """Return tokens a second for each uncached prompt, by the wall clock."""
    source = Path(argparse.__file__).read_text()
    rates = []
    with start_runtime(runtime, model) as config, Agent(config, project) as agent:
        connected = drain(agent.prepare_session()).model
        for index in range(PROMPT_COUNT):
            text = source[(start := 10_000 * (index + 1)) : start + PROMPT_CHARACTERS]
            started = time.monotonic()
            usage = drain(connected.request_reply(Request(str(index), [Message("user", text)], max_tokens=1))).usage
            rates.append(round(((usage.prompt or 0) - (usage.cached or 0)) / (time.monotonic() - started), 1))
    return rates


def measure_resumed_turn(config: AgentConfig, project: Path) -> dict[str, float]:
    """The clock starts once the model has loaded."""
    started = time.monotonic()
    result: dict[str, float] = {}
    with Agent(config, project) as agent:
        agent.resume()
        with closing(agent.run(MESSAGE)) as events:
            for event in events:
                if isinstance(event, TextDelta | ReasoningDelta | CallDelta):
                    result.setdefault("first_token_seconds", round(time.monotonic() - started, 1))
                elif isinstance(event, StepFinished):
                    result |= {"prompt_tokens": event.prompt_tokens or 0, "cached_tokens": event.cached_tokens}
    return result


def print_result(name: str, result: object) -> None:
    print(json.dumps({name: result, "load_average": round(os.getloadavg()[0], 1)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a GGUF file; Ollama imports it into its usual directory")
    parser.add_argument("--tokens", type=int, default=4000, help="the size of the resumed conversation")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(XDG_DATA_HOME=f"{directory}/data", XDG_CACHE_HOME=f"{directory}/cache")
        (project := Path(directory, "project")).mkdir()
        for runtime in ("llamacpp", "ollama"):
            print_result(f"{runtime}_tokens_per_second", measure_prefill_rates(runtime, arguments.model, project))
        with start_runtime("llamacpp", arguments.model) as config:
            save_conversation(config, project, arguments.tokens)
            print_result("without_saved_cache", measure_resumed_turn(config, project))
        with start_runtime("llamacpp", arguments.model) as config:
            print_result("after_restart", measure_resumed_turn(config, project))


if __name__ == "__main__":
    main()
