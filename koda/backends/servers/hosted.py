"""Hosted providers, as rows of data. Each is used only when named, and only with its own key."""

import os
import re
from functools import cached_property
from typing import NamedTuple

from koda.backends.capabilities import Compatibility, Dialect, ServerCapabilities
from koda.backends.http import HttpClient
from koda.backends.profiles import ModelProfile
from koda.backends.servers.base import ModelInfo, Server, Window, parse_image_support
from koda.backends.wire import Request, get_int, get_rows, get_str
from koda.config import AgentConfig
from koda.errors import UsageError
from koda.messages import Json
from koda.net.urls import parse_server_url
from koda.system.cancellation import Operations


class Provider(NamedTuple):
    url: str
    variables: tuple[str, ...]
    window: int  # where neither the catalog nor WINDOWS knows the model
    flags: Compatibility = Compatibility.NONE
    dialect: Dialect = "openai"
    api: str = "/v1"
    catalog: str = "/v1/models"
    key_header: str = ""  # that the catalog wants


PROVIDERS = {
    "openai": Provider("https://api.openai.com", ("OPENAI_API_KEY",), 128_000, Compatibility.USE_MAX_COMPLETION_TOKENS),
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        200_000,
        catalog="/v1/models?limit=1000",
        key_header="x-api-key",
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        1_000_000,
        Compatibility.SEND_THOUGHT_SIGNATURES,
        api="/v1beta/openai",
        catalog="/v1beta/models?pageSize=1000",
        key_header="x-goog-api-key",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api", ("OPENROUTER_API_KEY",), 32_768, Compatibility.SEND_REASONING_DETAILS, "openrouter"
    ),
    "groq": Provider("https://api.groq.com/openai", ("GROQ_API_KEY",), 32_768),
    "mistral": Provider(
        "https://api.mistral.ai",
        ("MISTRAL_API_KEY",),
        32_768,
        Compatibility.SHORTEN_CALL_IDS | Compatibility.OMIT_STREAM_OPTIONS,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), 1_000_000, Compatibility.SEND_REASONING, "deepseek"
    ),
}
KEY_VARIABLES = ("KODA_API_KEY", *(name for row in PROVIDERS.values() for name in row.variables))
WINDOWS = {r"gpt-5(?!.*chat)": 272_000, r"gpt-4\.1": 1_000_000, r"o[134](?!-mini)": 200_000, r"gpt-3\.5": 16_385}
_WINDOW_FIELDS = ("context_length", "context_window", "max_context_length", "inputTokenLimit", "max_input_tokens")


def create_hosted_server(config: AgentConfig, operations: Operations | None) -> "Hosted":
    url, key = _get_url_and_key(config)
    return Hosted(HttpClient(url, key, operations=operations), config, config.model)


def _get_url_and_key(config: AgentConfig) -> tuple[str, str]:
    provider = PROVIDERS[config.provider or ""]
    if config.base_url:  # a gateway that speaks the provider's dialect is not the provider
        return parse_server_url(config.base_url).removesuffix(provider.api), config.api_key.get_secret_value()
    if not (key := next(filter(None, map(os.environ.get, provider.variables)), "")):
        raise UsageError(f"The provider {config.provider} needs your key in {provider.variables[0]}.")
    return provider.url, key


class Hosted(Server):
    def __init__(self, http: HttpClient, config: AgentConfig, model: str = "") -> None:
        self.name = config.provider or ""
        self.provider = provider = PROVIDERS[self.name]
        self.capabilities = ServerCapabilities(
            "hosted provider", "The provider sets this window.", dialect=provider.dialect, default_flags=provider.flags
        )
        super().__init__(http, config, model)
        self.api = provider.api

    @property
    def is_local(self) -> bool:
        return False

    def get_profile(self) -> ModelProfile:
        """A provider applies its own defaults, and its `flags` say which reasoning it takes back."""
        return ModelProfile(self.name, reasoning_replay="none")

    @cached_property
    def _catalog(self) -> list[Json]:
        http = self.http
        if self.provider.key_header:
            url, key = _get_url_and_key(self.config)
            version = {"anthropic-version": "2023-06-01"} if self.name == "anthropic" else {}
            http = HttpClient(
                url, headers={self.provider.key_header: key.strip(), **version}, operations=http.operations
            )
        answer = http.request_optional(self.provider.catalog)
        return get_rows(answer, "data") or get_rows(answer, "models")

    def list_models(self) -> list[ModelInfo]:
        return [self.parse_model_info(row) for row in self._catalog]

    def parse_model_info(self, row: Json) -> ModelInfo:
        sizes = [get_int(row, field) for field in _WINDOW_FIELDS] + [get_int(row, "top_provider", "context_length")]
        name = (get_str(row, "id") or get_str(row, "name")).removeprefix("models/")
        return ModelInfo(name, window=min(filter(None, sizes), default=0), supports_images=parse_image_support(row))

    def fetch_window(self) -> Window:
        info = self.fetch_model_info()
        known = next((tokens for name, tokens in WINDOWS.items() if re.match(name, self.model)), self.provider.window)
        return Window(info.window if info and info.window else known, "model-info")

    def encode_request(self, request: Request) -> Json:
        body = super().encode_request(request)
        if self.name != "openrouter":
            return body
        if self.model.lstrip("~").startswith("anthropic/"):  # Claude caches only up to a breakpoint
            for message in body["messages"][:1] + body["messages"][1:][-1:]:
                _add_cache_breakpoint(message)
        # OpenRouter would otherwise remove the middle of a prompt that is too long.
        return {"plugins": [{"id": "context-compression", "enabled": False}]} | body


def _add_cache_breakpoint(message: Json) -> None:
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][0]["cache_control"] = {"type": "ephemeral"}


def copy_environment_without_keys() -> dict[str, str]:
    """Return the environment for a child process, which must not get a provider's key."""
    return {name: value for name, value in os.environ.items() if name not in KEY_VARIABLES}
