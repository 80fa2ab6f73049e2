"""Whether a new turn keeps the server's cache, judged by what the chat template writes."""

from typing import NamedTuple

from koda.agent.model.connected_model import ConnectedModel
from koda.agent.model.reasoning_replay import PROBE_NEXT_TURN, PROBE_RESULT, PROBE_TURN
from koda.agent.prefill.cache_warming import find_common_prefix

_EXCERPT_CHARACTERS = 30  # characters


class Rewrite(NamedTuple):
    """The text at the first offset where two prompts differ."""

    before: str
    after: str


class RenderUnsupportedError(Exception):
    """The server does not show its prompts."""


def detect_turn_rewrite(model: ConnectedModel) -> Rewrite | None:
    """Return how a new turn rewrites the calls and results of the last one, or None if it does not."""
    before = model.render_probe(PROBE_TURN, model.reasoning_replay)
    after = model.render_probe(PROBE_NEXT_TURN, model.reasoning_replay)
    if not (before and after):
        raise RenderUnsupportedError
    same = find_common_prefix(before, after)
    if PROBE_RESULT in same or PROBE_RESULT not in before:
        return None
    offset = same.rfind("\n") + 1 if "\n" in same[-_EXCERPT_CHARACTERS:] else len(same)
    return Rewrite(before[offset : len(same) + _EXCERPT_CHARACTERS], after[offset : len(same) + _EXCERPT_CHARACTERS])
