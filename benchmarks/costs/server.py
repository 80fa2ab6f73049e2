"""A llama.cpp-shaped server with a real tokenizer, a hard window and a prefix cache, which meters its work."""

import json
import time
from array import array
from dataclasses import dataclass, field

from benchmarks.costs.model import Json, get_message_text
from tests.support.replies import RawResponse
from tests.support.server import LlamaCpp

CACHED_PROMPTS = 8  # llama.cpp keeps several prompts, so a side request evicts nothing
CHECKPOINT_EVERY = 8192  # tokens, as in llama.cpp
THOUGHT = "<think>\n\n</think>\n"
# The line of a Qwen3.5-like template that decides which user message began the turn.
TURN_TEST = "{%- if message.role == 'user' and not content.startswith('<tool_response>') %}"


def render_body(message: Json) -> str:
    text = get_message_text(message)
    for call in message.get("tool_calls") or []:
        function = call["function"]
        spec = {"name": function["name"], "arguments": json.loads(function["arguments"])}
        text += f"<tool_call>\n{json.dumps(spec, sort_keys=True)}\n</tool_call>"
    return text


def render_prompt(request: Json, thought: str = "") -> str:
    """ChatML, with the tool schemas after the first system message.

    Only the replies since the last user message keep their `thought`, so a new one rewrites the turn before it.
    """
    tools = "".join("\n" + json.dumps(tool) for tool in request.get("tools") or [])
    messages = list(request["messages"])
    system = get_message_text(messages.pop(0)) if messages and messages[0]["role"] == "system" else ""
    turns = [("system", system + (f"\n<tools>{tools}\n</tools>" if tools else ""))]
    user_indices = (
        index
        for index, m in enumerate(messages)
        if m["role"] == "user" and not get_message_text(m).startswith("<tool_response>")
    )
    last_asked = max(user_indices, default=0)
    for index, message in enumerate(messages):
        has_thought = message["role"] == "assistant" and index > last_asked
        turns.append((message["role"], (thought if has_thought else "") + render_body(message)))
    return "".join(f"<|im_start|>{r}\n{t}<|im_end|>\n" for r, t in turns) + f"<|im_start|>assistant\n{thought}"


def measure_common_prefix(a: array, b: array) -> int:
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[:middle] == b[:middle] else (low, middle - 1)
    return low


@dataclass
class Meter:
    prefill: int = 0
    generated: int = 0
    overflows: int = 0
    breaks: int = 0  # steps whose prompt did not extend the step before
    first_prompt: int = 0
    first_request_time: float = 0.0
    exchanges: list[tuple[str, int]] = field(default_factory=list)  # each prompt, and the tokens of its reply
    gaps: list[float] = field(default_factory=list)  # agent's own time after each file read


class MeteredServer(LlamaCpp):
    """A `hybrid` model has a Qwen3.5-like template, and can go back only to a checkpoint."""

    def __init__(self, window, model, encode, hybrid=False, counts=True):
        super().__init__(window)
        self.model = model
        self.encode = encode
        self.hybrid = hybrid
        self.thought = THOUGHT if hybrid else ""
        self.meter = Meter()
        self.cache = []
        self.last_step = array("i")
        self.read_sent_time = 0.0
        props = self.routes["/props"]
        listed = {"id": "rig", "object": "model", "owned_by": "llamacpp", "meta": {"n_ctx": window}}
        self.routes |= {
            "/v1/models": {"object": "list", "data": [listed]},
            "/props": lambda body: props(body) | {"chat_template": TURN_TEST if hybrid else ""},
            "/tokenize": (lambda body: {"tokens": encode(body["content"])}) if counts else RawResponse({}, 404),
            "/apply-template": (lambda body: {"prompt": render_prompt(body, self.thought)})
            if counts
            else RawResponse({}, 404),
        }

    def handle_chat(self, request):
        meter = self.meter
        arrived = time.monotonic()
        if self.read_sent_time:
            meter.gaps.append(arrived - self.read_sent_time)
        self.read_sent_time = 0.0
        prompt = render_prompt(request, self.thought)
        is_step = self.model.is_step(request)
        ids = array("i", self.encode(prompt))
        if is_step and not meter.first_prompt:
            meter.first_prompt = len(ids)
            meter.first_request_time = arrived
        if len(ids) + self.model.get_reply_tokens(request, prompt) > self.window:
            meter.overflows += 1
            return self.make_overflow_error(len(ids))
        message = self.model.build_reply(request, prompt)
        reply = array("i", self.encode(render_body(message) + "<|im_end|>"))
        cached = max((self._count_reusable_tokens(ids, old) for old in self.cache), default=0)
        if self.hybrid:  # a state that has been extended cannot be reused
            self.cache = [old for old in self.cache if measure_common_prefix(ids, old) < len(old) - 1]
        self.cache = [*self.cache[1 - CACHED_PROMPTS :], ids + reply]
        meter.prefill += len(ids) - cached
        meter.generated += len(reply)
        meter.exchanges.append((prompt, len(reply)))
        if is_step:
            meter.breaks += measure_common_prefix(ids, self.last_step) < len(self.last_step)
            self.last_step = ids
            self.read_sent_time = time.monotonic() if self.model.just_read else 0.0
        usage = {"prompt_tokens": len(ids), "completion_tokens": len(reply), "total_tokens": len(ids) + len(reply)}
        return _build_response(request, message, usage | {"prompt_tokens_details": {"cached_tokens": cached}})

    def _count_reusable_tokens(self, ids, old):
        shared = measure_common_prefix(ids, old)
        if self.hybrid and shared < len(old) - 1:
            return shared - shared % CHECKPOINT_EVERY
        return shared


def _build_response(request, message, usage):
    """With every field, since other agents' clients insist on them."""
    head = {"id": "chatcmpl-0", "created": 0, "model": "rig"}
    finish = "tool_calls" if "tool_calls" in message else "stop"
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return RawResponse(
            head | {"object": "chat.completion", "choices": [choice], "usage": usage},
            200,
            [("Content-Type", "application/json")],
        )
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ]
    events = "".join(f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n" for chunk in chunks)
    return RawResponse(f"{events}data: [DONE]\n\n".encode(), 200, [("Content-Type", "text/event-stream")])
