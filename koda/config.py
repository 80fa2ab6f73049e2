"""Every setting, in one model."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SecretStr,
    field_validator,
)

Effort = Literal["off", "none", "low", "medium", "high"]
ToolProtocol = Literal["native", "text", "schema"]
Approve = Literal["plan", "ask", "edits", "all"]
Thinking = Literal["normal", "verbose", "off"]
HookEvent = Literal["turn_start", "before_tool", "after_edit", "approval_needed", "turn_end"]
ProviderName = Literal["openai", "anthropic", "gemini", "openrouter", "groq", "mistral", "deepseek"]


def _parse_token_count(value: Any) -> Any:
    if isinstance(value, bool | str):
        text = str(value).strip().lower()
        if text == "auto":
            return 0
        if match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?k", text):
            return round(float(match[1]) * 1024)
        if re.fullmatch(r"\d{1,3}([,_]\d{3})+|\d{1,12}", text):
            return int(re.sub("[,_]", "", text))
        raise ValueError("should be a number of tokens such as 8192 or 16k, or auto")
    return value


def _validate_window(tokens: int) -> int:
    if 0 < tokens < 2048:
        raise ValueError("should be at least 2048 tokens (2k), or auto")
    return tokens


def _validate_duration(value: str | int) -> str | int:
    if isinstance(value, int) or re.fullmatch(r"-?\d+", value):
        return int(value)
    if not re.fullmatch(r"-?(\d+(\.\d+)?(ms|s|m|h))+", value):
        raise ValueError("should be a duration such as 30m or 2h, or seconds (-1 is for ever)")
    return value


Tokens = Annotated[int, Field(ge=0, le=2**24), BeforeValidator(_parse_token_count)]


class Hook(BaseModel):
    """A shell command that runs at `event`, if the event's subject matches one of the `|`-separated globs."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    event: HookEvent
    command: str = Field(pattern=r"^[^\x00]+$")
    match: str = "*"
    timeout: float = Field(default=30, gt=0, le=3600)


class AgentConfig(BaseModel):
    """The settings of one agent. It reads no file or variable; `koda.settings.load_settings` does."""

    model_config = ConfigDict(
        extra="forbid", validate_by_name=True, validate_assignment=True, hide_input_in_errors=True
    )

    base_url: str = Field(default="", description="The server's URL, with or without /v1. Empty: look for one.")
    model: str = Field(default="", description="The model's name. Empty: a loaded one, else the first.")
    provider: ProviderName | None = Field(default=None, description="A hosted provider, used with its own key.")
    local_runtime: Literal["auto", "llamacpp", "ollama"] = Field(
        default="auto", description="The server that --local starts: auto, llamacpp or ollama."
    )
    api_key: SecretStr = Field(default=SecretStr(""), description="Sent to base_url only. Never shown or saved.")
    context_window: Annotated[Tokens, AfterValidator(_validate_window)] = Field(
        default=0, alias="context_tokens", description="Pins the window, as in 16k. 0: the window that is loaded."
    )
    compaction_reserve_tokens: Tokens = Field(
        default=0, description="Tokens reserved for the reply. 0: 20% of the window."
    )
    keep_recent_tokens: Tokens = Field(default=0, description="Tokens that a summary leaves intact. 0: 40%.")
    auto_compact_at: float = Field(
        default=0.85, ge=0, le=1, description="Share of the window at which to compact. 0: no automatic summaries."
    )
    fold_output: bool = Field(default=True, description="Fold runs of progress lines in command output.")
    leads: bool = Field(default=True, description="Name the best-matching files and definitions with each request.")
    read_ahead: bool = Field(default=True, description="Prefill a local server's cache while you type.")
    max_steps: int = Field(default=200, ge=1, description="The maximum number of replies in one turn.")
    approve: Approve = Field(
        default="ask", description="plan (no changes), ask, edits (no questions about edits) or all."
    )
    sandbox: bool = Field(default=True, description="Confine commands. Without it, each one asks first.")
    sandbox_readable: list[str] = Field(default=[], description="More paths that confined commands may read.")
    sandbox_writable: list[str] = Field(default=[], description="More paths that they may write. Undo skips these.")
    sandbox_hosts: list[str] = Field(default=[], description="Hosts that they may connect to without a question.")
    sandbox_ports: list[Annotated[int, Field(ge=1, le=65535)]] = Field(
        default=[], description="Ports on your loopback that they may connect to without a question."
    )
    mask_secrets: bool = Field(default=True, description="Hide keys, tokens and passwords from the model.")
    command_timeout: float = Field(default=120, gt=0, le=86400, description="Seconds that a command may run.")
    tool_protocol: Literal["auto", ToolProtocol] = Field(default="auto", description="auto, native, text or schema.")
    checks: bool = Field(default=True, description="Run the project's check when a turn has changed code.")
    check_command: str = Field(default="", description="That check. Empty: the one last used, else the tests found.")
    attempt_seconds: float = Field(
        default=150, ge=0, description="How long to keep making new attempts to pass it. 0: never."
    )
    hosted_attempts: bool = Field(
        default=False, description="Make new attempts with hosted models too, at their price."
    )
    coaching: bool | Literal["always"] = Field(
        default=True, description="Coaching for weak models: true (when there is evidence), always or false."
    )
    reasoning_effort: Effort = Field(default="off", description="off (not sent), none, low, medium or high.")
    thinking: Thinking = Field(default="normal", description="How much of a turn is shown: normal, verbose or off.")
    notify: bool = Field(default=True, description="Notify you when a long turn ends or a question waits.")
    vi_keys: bool = Field(default=False, description="Edit the prompt with vi keys.")
    skill_catalog: bool = Field(default=False, description="Let the model see a list of the skills and load one.")
    temperature: float | None = Field(
        default=None, ge=0, le=2, description="Unset: the model maker's value if known, else the server's."
    )
    stream: bool = Field(default=True, description="Request streamed replies.")
    keep_alive: Annotated[str | int, AfterValidator(_validate_duration)] = Field(
        default="30m", description="How long Ollama keeps the model, and so its cache, loaded."
    )
    extra_body: dict[str, JsonValue] = Field(default={}, description="Fields added to every chat request.")
    system_prompt: str = Field(default="", description="Replaces the built-in system prompt.")
    instructions: str = Field(default="", description="Your own instructions for every conversation.")
    tool_prompts: dict[str, str] = Field(default={}, description="Replaces the descriptions of single tools.")
    hooks: list[Hook] = Field(default=[], description="Your commands, run at fixed events.")
    profiles: dict[str, dict[str, JsonValue]] = Field(default={}, description="Settings for the models that match.")
    project_hooks: list[Hook] = Field(default=[], exclude=True)  # those of koda.toml, which need approval

    @field_validator(
        "provider", "local_runtime", "approve", "tool_protocol", "reasoning_effort", "thinking", mode="before"
    )
    @classmethod
    def _normalize_choice(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @property
    def reply_limit(self) -> int:
        """The user's own limit on a reply, in either server's spelling; 0 for none."""
        options = self.extra_body.get("options")
        limits = (self.extra_body.get("max_tokens"), options.get("num_predict") if isinstance(options, dict) else 0)
        return next((limit for limit in limits if isinstance(limit, int) and limit > 0), 0)
