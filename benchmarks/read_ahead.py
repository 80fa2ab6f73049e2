"""Time from Enter to the first token on a real server, with and without prefill.

python -m benchmarks.read_ahead --base-url URL --model NAME
"""

import argparse
import json
import os
import sysconfig
import tempfile
import time
from contextlib import closing
from pathlib import Path

from koda import Agent, AgentConfig
from koda.agent.prefill.worker import PrefillWorker
from koda.backends.wire import Request
from koda.events import CallDelta, ReasoningDelta, TextDelta, drain
from koda.messages import Message, ToolCall

MESSAGE = "Explain briefly what this project is for."
CASES = ("first", "resumed")
TYPING_TIMEOUT_SECONDS = 600  # seconds


def save_conversation(config: AgentConfig, project: Path, tokens: int) -> None:
    """Turns that each read a part of a module, until the prompt has `tokens`."""
    lines = Path(sysconfig.get_path("stdlib"), "argparse.py").read_text().splitlines()
    with Agent(config, project) as agent:
        session = drain(agent.prepare_session())
        first = 100
        while session.count_tokens() < tokens:
            call = ToolCall(f"call{first:05}", "read_file", json.dumps({"path": "args.py", "offset": first}))
            agent.conversation.append_message(Message("user", f"Read args.py from line {first}."))
            agent.conversation.append_message(Message("assistant", "", (call,)))
            agent.conversation.append_message(Message("tool", "\n".join(lines[first : first + 20]), call_id=call.id))
            agent.conversation.append_message(Message("assistant", "It parses arguments."))
            first += 20


def clear_server_cache(config: AgentConfig, project: Path) -> None:
    with Agent(config, project) as agent:
        model = drain(agent.prepare_session()).model
        drain(model.request_reply(Request(os.urandom(4).hex(), [Message("user", ".")], max_tokens=1)))


def measure_first_token(config: AgentConfig, project: Path, resumes: bool) -> dict[str, float]:
    with Agent(config, project) as agent:
        if resumes:
            agent.resume()
        model = drain(agent.connect())
        worker = PrefillWorker(agent)
        started = time.monotonic()
        with worker.run_while_waiting():
            worker.update_typed_text(MESSAGE)
            while (
                config.read_ahead and not model.throughput.last and time.monotonic() < started + TYPING_TIMEOUT_SECONDS
            ):
                time.sleep(0.05)
            entered = time.monotonic()
        with closing(agent.run(MESSAGE)) as events:
            next(event for event in events if isinstance(event, TextDelta | ReasoningDelta | CallDelta))
            seconds = time.monotonic() - entered
            assert agent.session
            return {
                "prompt_tokens": agent.session.count_tokens(),
                "read_ahead_s": entered - started,
                "first_token_s": seconds,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="")
    parser.add_argument("--tokens", type=int, default=4000, help="of the resumed conversation")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    for case in options.cases:
        resumes = case == "resumed"
        for read_ahead in (False, True):
            with tempfile.TemporaryDirectory() as directory:
                os.environ["XDG_DATA_HOME"] = f"{directory}/data"
                project = Path(directory, "project")
                project.mkdir()
                config = AgentConfig(base_url=options.base_url, model=options.model, read_ahead=read_ahead)
                if resumes:
                    save_conversation(config, project, options.tokens)
                clear_server_cache(config, project)
                figures = measure_first_token(config, project, resumes) | {"load": os.getloadavg()[0]}
            rounded = {name: round(value, 2) for name, value in figures.items()}
            print(json.dumps({"case": case, "read_ahead": read_ahead, **rounded}), flush=True)


if __name__ == "__main__":
    main()
