"""What a kind of server supports, and the request workarounds that a server or model needs."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Literal


class Compatibility(Flag):
    """Request workarounds. A server starts with its `default_flags`, and its errors add more."""

    NONE = 0
    OMIT_EFFORT = auto()
    OMIT_EFFORT_LEVEL = auto()
    DISABLE_REASONING = auto()
    SEND_REASONING = auto()  # of every message, even if it is empty
    OMIT_REASONING = auto()
    SEND_REASONING_DETAILS = auto()
    SEND_THOUGHT_SIGNATURES = auto()
    SPLIT_PARALLEL_CALLS = auto()
    SHORTEN_CALL_IDS = auto()
    OMIT_SYSTEM_ROLE = auto()
    OMIT_STREAM_OPTIONS = auto()
    OMIT_TEMPLATE_OPTIONS = auto()
    USE_MAX_COMPLETION_TOKENS = auto()
    REQUIRE_MAX_TOKENS = auto()


STANDARD_SAMPLING_FIELDS = ("temperature", "top_p", "presence_penalty")
EXTENDED_SAMPLING_FIELDS = (*STANDARD_SAMPLING_FIELDS, "top_k", "min_p")
LLAMA_SAMPLING_FIELDS = (*EXTENDED_SAMPLING_FIELDS, "repeat_penalty")
Dialect = Literal["openai", "template", "openrouter", "deepseek"]  # "template" accepts chat_template_kwargs


@dataclass(frozen=True)
class ServerCapabilities:
    kind: str
    window_advice: str  # how the user enlarges the context window
    speed_advice: str = ""  # shown by `koda doctor` if generation is very slow
    owned_by: str = ""  # identifies the server in /v1/models
    dialect: Dialect = "openai"
    default_flags: Compatibility = Compatibility.NONE
    supports_fast_chat: bool = True
    supports_prefill: bool = True
    supports_tool_choice_none: bool = True  # without a change to the prompt, and so to the cache
    supports_continuation: bool = False  # of a final assistant message
    supports_tool_result_images: bool = False
    sets_window: bool = False  # the configured window determines what is loaded
    reasoning_fields: tuple[str, ...] = ("reasoning_content",)  # in which it reads a message's reasoning
    sampling_fields: tuple[str, ...] = STANDARD_SAMPLING_FIELDS  # of a profile's values, those that it accepts
    lists_all_models: bool = False  # a gateway also serves names that it does not list
    keeps_requested_name: bool = False  # requests use the user's spelling of the model name
    shares_cache_pool: bool = False  # other requests can fill it
    buffers_calls: bool = False  # a call is sent only once parsed; a parser failure is a plain 500, or silent
    may_limit_replies: bool = False  # with a default max_tokens
