"""Finds which reasoning a chat template renders, by rendering a short conversation."""

from collections.abc import Callable, Sequence

from koda.backends.profiles import DEFAULT_PROFILE, ModelProfile, ReasoningReplay
from koda.config import ToolProtocol
from koda.messages import Message, ToolCall, ToolSpec

PROBE_REASONING = "The file will show it."
PROBE_RESULT = "The file has three lines."
PROBE_TOOL = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
PROBE_TURN = (
    Message("user", "What is in a.py?"),
    Message("assistant", "", (ToolCall("call00001", "read_file", '{"path": "b.py"}'),), reasoning=PROBE_REASONING),
    Message("tool", "There is no such file.", call_id="call00001"),
    Message("assistant", "Now the other one.", (ToolCall("call00002", "read_file", '{"path": "a.py"}'),)),
    Message("tool", PROBE_RESULT, call_id="call00002"),
)
PROBE_NEXT_TURN = (*PROBE_TURN, Message("assistant", "Three lines."), Message("user", "And in c.py?"))
REPLAY_DESCRIPTIONS: dict[ReasoningReplay, str] = {
    "none": "reasoning is not sent back",
    "turn": "reasoning is sent back during a turn",
    "all": "reasoning is sent back until it is pruned",
    "inline": "reasoning is sent back until it is pruned, inside the replies of earlier turns",
}
REPLAY_DESCRIPTIONS["inline_doubled"] = REPLAY_DESCRIPTIONS["inline"]
_HISTORY_MODES: tuple[ReasoningReplay, ...] = ("all", "inline", "inline_doubled")

RenderFunction = Callable[[Sequence[Message], ReasoningReplay], str]  # returns "" if the server cannot render


def detect_reasoning_replay(render: RenderFunction, profile: ModelProfile, protocol: ToolProtocol) -> ReasoningReplay:
    """Return the first mode under which a new turn only appends to the prompt, or else the best within a turn."""
    prompt = render(PROBE_TURN, "all")
    if not prompt:
        return profile.reasoning_replay
    if PROBE_REASONING not in prompt:
        is_known_to_render = profile.name != DEFAULT_PROFILE.name and protocol == "native"
        return profile.reasoning_replay if is_known_to_render else "none"
    turn = prompt.rpartition(PROBE_RESULT)[0]
    return next((mode for mode in _HISTORY_MODES if turn and render(PROBE_NEXT_TURN, mode).startswith(turn)), "turn")
