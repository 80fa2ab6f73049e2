"""Asks a real model for a fact in the middle of a piped text of five windows: python -m benchmarks.planted_fact"""

import argparse
import json
import os
import sys
import tempfile
from pydoc_data.topics import topics

from koda import Agent, AgentConfig
from koda.events import Notice, Waiting, drain, watch_events

NAME = "Quillfeather"
FACT = f"The night watchman of the Lisbon warehouse is called Teodoro {NAME}."
QUESTION = "What is the name of the night watchman of the Lisbon warehouse?"


def build_text_with_fact(tokens, count):
    """The prose is Python's own reference manual."""
    paragraphs = []
    for paragraph in "\n\n".join(topics.values()).split("\n\n"):
        paragraphs.append(paragraph)
        tokens -= count(f"{paragraph}\n\n")
        if tokens <= 0:
            break
    paragraphs.insert(len(paragraphs) // 2, FACT)
    return "\n\n".join(paragraphs)


def show_event(event):
    if isinstance(event, Notice):
        print(event.text, file=sys.stderr)
    elif isinstance(event, Waiting) and event.label:
        print(event.label, file=sys.stderr)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--base-url", required=True)
parser.add_argument("--model", default="")
parser.add_argument("--window", type=int, default=4096)
parser.add_argument("--windows", type=float, default=5, help="how many the text fills")
parser.add_argument("--reason", default="off", help="the reasoning effort")
options = parser.parse_args()
config = AgentConfig(
    base_url=options.base_url, model=options.model, context_window=options.window, reasoning_effort=options.reason
)
with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as project:
    os.environ["XDG_DATA_HOME"] = data
    with Agent(config, project) as agent:
        count = drain(agent.prepare_session()).counter.count_text
        text = build_text_with_fact(options.windows * options.window, count)
        end = watch_events(agent.run(QUESTION, text), show_event)
        figures = {
            "found": NAME in end.answer,
            "outcome": end.outcome,
            "text_tokens": count(text),
            "read_tokens": end.prompt_tokens - end.cached_tokens,
            "generated_tokens": end.generated_tokens,
            "seconds": round(end.seconds),
            "answer": end.answer or end.reason,
            "notes": [
                message.text
                for message in agent.conversation.history
                if message.metadata and message.metadata.kind == "findings"
            ],
        }
print(json.dumps(figures))
