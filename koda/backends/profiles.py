"""What each model family needs, as data. The sampling values are those that its maker gives for coding."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from koda.backends.capabilities import Compatibility
from koda.messages import Json

# Which reasoning is sent back: none, the current turn's, or all. The `inline` modes send all, and put that of earlier
# turns into the message's content, where a template that drops it from its own field leaves it.
ReasoningReplay = Literal["none", "turn", "all", "inline", "inline_doubled"]
CallFormat = Literal["json", "qwen_xml", "glm_xml"]


@dataclass(frozen=True)
class ModelProfile:
    name: str
    pattern: str = ""  # for the model's name, file or architecture
    reasoning_replay: ReasoningReplay = "turn"  # unless the rendered template shows another
    sampling: Json = field(default_factory=dict)
    sampling_without_reasoning: Json | None = None  # None: the same
    call_format: CallFormat = "json"  # under the text protocol
    template_options: Json = field(default_factory=dict)  # these stop the template from rewriting earlier turns
    effort_names: dict[str, str] = field(default_factory=dict)  # where the template rejects koda's
    flags: Compatibility = Compatibility.NONE
    knows_result_tags: bool = False  # the template treats `<tool_response>` text as a result
    may_hide_reasoning: bool = False  # with thinking off it still reasons at times, and Ollama discards that


_QWEN_CODING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 0.0, "presence_penalty": 0.0}
_QWEN_INSTRUCT = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0.0}
_QWEN_HYBRID_INSTRUCT = _QWEN_INSTRUCT | {"presence_penalty": 1.5}
_NO_PENALTY = {"repeat_penalty": 1.0}
_PRESERVE_THINKING = {"preserve_thinking": True}
_KEEP_GLM_THINKING = {"clear_thinking": False}

DEFAULT_PROFILE = ModelProfile(
    "default", template_options=_PRESERVE_THINKING | _KEEP_GLM_THINKING | {"truncate_history_thinking": False}
)
PROFILES = (  # the first match applies
    ModelProfile(
        "Qwen3-Coder",
        r"qwen-?3[-_ ]?coder(?![-_ ]?next)",
        "none",
        _QWEN_INSTRUCT | {"repeat_penalty": 1.05},
        call_format="qwen_xml",
        knows_result_tags=True,
    ),
    ModelProfile(
        "Qwen3-Coder-Next",
        r"qwen-?3[-_ ]?coder",
        "none",
        {"temperature": 1.0, "top_p": 0.95, "top_k": 40},
        call_format="qwen_xml",
        knows_result_tags=True,
    ),
    ModelProfile(
        "Qwen3.8",
        r"qwen-?3[._]8(?![b\d])",
        "all",
        _QWEN_CODING | _NO_PENALTY | {"temperature": 1.0},
        _QWEN_HYBRID_INSTRUCT | _NO_PENALTY,
        "qwen_xml",
        _PRESERVE_THINKING,
        effort_names={"high": "xhigh"},
        knows_result_tags=True,
    ),
    ModelProfile(
        "Qwen3.6",
        r"qwen-?3[._]6(?![b\d])",
        "all",
        _QWEN_CODING | _NO_PENALTY,
        _QWEN_HYBRID_INSTRUCT | _NO_PENALTY,
        "qwen_xml",
        _PRESERVE_THINKING,
        knows_result_tags=True,
    ),
    ModelProfile(
        "Qwen3.5",
        r"qwen-?3[._]?5(?![b\d])",  # also the architecture of its successors
        "turn",
        _QWEN_CODING | _NO_PENALTY,
        _QWEN_HYBRID_INSTRUCT | _NO_PENALTY,
        "qwen_xml",
        _PRESERVE_THINKING,
        knows_result_tags=True,
    ),
    ModelProfile("Qwen3 Instruct", r"qwen-?3(?!\.\d).*instruct", "none", _QWEN_INSTRUCT, knows_result_tags=True),
    ModelProfile("Qwen3", r"qwen-?3(?!\.\d)", "turn", _QWEN_CODING, _QWEN_INSTRUCT, knows_result_tags=True),
    ModelProfile("Qwen", "qwen", template_options=_PRESERVE_THINKING, knows_result_tags=True),
    ModelProfile(
        "gpt-oss",
        r"gpt[-_]?oss",
        sampling={"temperature": 1.0, "top_p": 1.0},
        flags=Compatibility.SPLIT_PARALLEL_CALLS,  # its template renders only a message's first call
    ),
    ModelProfile(
        "Gemma 4",
        r"gemma[-_]?4(?!b)",
        sampling={"temperature": 1.0, "top_p": 0.95, "top_k": 64},
        template_options=_PRESERVE_THINKING,
        may_hide_reasoning=True,
    ),
    ModelProfile(
        "GLM-4.7",
        r"glm[-_]?4[._]7|glm4moelite",
        "all",
        {"temperature": 0.7, "top_p": 1.0} | _NO_PENALTY,
        call_format="glm_xml",
        template_options=_KEEP_GLM_THINKING,
    ),
    ModelProfile("GLM", r"glm[-_]?(4[._][56]|4moe|5)", call_format="glm_xml", template_options=_KEEP_GLM_THINKING),
    ModelProfile("Devstral", "devstral", "none", {"temperature": 0.15}),
)


def find_profile(names: Iterable[str]) -> ModelProfile:
    """Return the profile of the first of `names` that belongs to a known family."""
    matches = (profile for name in names for profile in PROFILES if re.search(profile.pattern, name, re.IGNORECASE))
    return next(matches, DEFAULT_PROFILE)
