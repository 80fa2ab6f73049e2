"""The client for any OpenAI-compatible server. Subclasses override the endpoints that differ."""

import copy
import re
from collections.abc import Generator
from contextlib import closing
from typing import ClassVar, NamedTuple, Self

from koda.backends import openai
from koda.backends.capabilities import ServerCapabilities
from koda.backends.encoding import RequestEncoder
from koda.backends.http import HttpClient
from koda.backends.profiles import ModelProfile, find_profile
from koda.backends.wire import ReplyChunk, Request, get_int, get_nested, get_rows, get_str
from koda.config import AgentConfig, ToolProtocol
from koda.events import Events
from koda.messages import Json
from koda.net.urls import is_local
from koda.text import compile_lazily

NOT_FOR_CHAT = compile_lazily(r"embed|rerank|minilm|\bbge\b|\be5\b|\bgte\b|whisper|\btts\b", re.IGNORECASE)


class ModelInfo(NamedTuple):
    name: str
    loaded: bool = True
    window: int = 0  # the loaded one; 0 if unknown
    trained: int = 0
    parameters: int | None = None
    supports_images: bool | None = None
    aliases: tuple[str, ...] = ()
    source: str = ""  # the repository or directory that it was loaded from


class Window(NamedTuple):
    tokens: int
    source: str


def parse_image_support(row: Json) -> bool | None:
    """Return whether a listing's `row` says that the model supports images, or None if it does not say."""
    if isinstance(inputs := get_nested(row, "architecture", "input_modalities"), list):
        return "image" in inputs
    flags = (get_nested(row, "capabilities", "vision"), get_nested(row, "capabilities", "image_input", "supported"))
    return next((flag for flag in flags if isinstance(flag, bool)), None)


class Server:
    """One model on one server. Only `prepare_model` and `stream_chunks` may load a model."""

    capabilities = ServerCapabilities(
        "OpenAI-compatible server",
        "Load the model with a larger context length in the server.",
        supports_prefill=False,  # even at a local address, it may be a gateway to a paid service
        may_limit_replies=True,
    )
    chat_path: ClassVar[str] = "/chat/completions"

    def __init__(self, http: HttpClient, config: AgentConfig, model: str = "") -> None:
        self.http = http
        self.config = config
        self.model = model
        self.api = "" if re.search(r"/v\d\w*(/openai)?$", http.url) else "/v1"
        self.flags = self.capabilities.default_flags
        self.separates_reasoning = False  # it has sent reasoning in a field of its own
        self._last_info: ModelInfo | None = None

    @classmethod
    def matches_listing(cls, http: HttpClient, listing: Json) -> bool:
        return any(row.get("owned_by") == cls.capabilities.owned_by for row in get_rows(listing, "data"))

    @property
    def kind(self) -> str:
        return self.capabilities.kind

    @property
    def is_local(self) -> bool:
        return is_local(self.http.url)

    @property
    def identity(self) -> str:
        """Names this model on this server from one run to the next."""
        return f"{self.kind} {self.http.url} {self.model}"

    def copy_with_model(self, model: str) -> "Server":
        return type(self)(self.http, self.config, model)

    def copy_with_config(self, config: AgentConfig) -> Self:
        """Return an independent copy that keeps what is known about the model."""
        server = copy.copy(self)
        server.config = config
        return server

    def list_models(self) -> list[ModelInfo]:
        models = (
            self.parse_model_info(row) for row in get_rows(self.http.request_optional(f"{self.api}/models"), "data")
        )
        return [model for model in models if model.name]

    def parse_model_info(self, row: Json) -> ModelInfo:
        window = get_int(row, "max_model_len") or get_int(row, "context_length") or 0
        source = "/".join(get_str(row, "root").split("/")[-2:])
        return ModelInfo(get_str(row, "id"), window=window, supports_images=parse_image_support(row), source=source)

    def fetch_model_info(self) -> ModelInfo | None:
        self._last_info = self.find_model(self.list_models(), self.model)
        return self._last_info

    def get_parameter_count(self) -> int | None:
        """Return the parameter count from the last model info fetched, or None if the server does not report it."""
        return self._last_info.parameters if self._last_info else None

    def supports_images(self) -> bool | None:
        """Return whether the model supports images, or None if the server does not report it."""
        info = self._last_info or self.fetch_model_info()
        return info.supports_images if info else None

    def get_profile(self) -> ModelProfile:
        return find_profile([self.model, self._last_info.source if self._last_info else ""])

    def find_model(self, models: list[ModelInfo], name: str) -> ModelInfo | None:
        return next((model for model in models if self.matches_name(model.name, name) or name in model.aliases), None)

    def matches_name(self, listed: str, requested: str) -> bool:
        return listed == requested

    def can_chat(self, name: str) -> bool:
        return not NOT_FOR_CHAT.search(name)

    def wait_until_ready(self) -> Events[None]:
        """Block while the server is starting."""
        yield from ()

    def prepare_model(self, pinned_window: int) -> Events[None]:
        """Load the model if it is cold, so that its window can be read."""
        yield from ()

    def fetch_window(self) -> Window | None:
        info = self.fetch_model_info()
        return Window(info.window, f"loaded ({self.api}/models)") if info and info.window else None

    def detect_tool_support(self) -> ToolProtocol | None:
        """Return the supported tool protocol, or None if the server does not report it."""
        return None

    def count_tokens(self, text: str) -> int | None:
        """Return the token count of `text`, or None if neither the server nor a vocabulary can count."""
        return None

    def count_request(self, request: Request) -> int | None:
        """Return the token count of `request` with the chat template applied, or None if the server cannot count it."""
        return None

    def render_prompt(self, request: Request) -> str:
        """Return the prompt as the chat template renders it, or an empty string if the server cannot show it."""
        return ""

    def may_prefill(self) -> bool:
        return self.is_local and self.capabilities.supports_prefill

    def prefill_text(self, prompt: str) -> bool:
        """Prefill `prompt`, the start of a rendered prompt. Return False if the server accepts only messages."""
        return False

    def can_be_interrupted(self) -> bool:
        """Return whether disconnecting stops a prefill."""
        return True

    def is_loaded(self) -> bool:
        return bool((info := self.fetch_model_info()) and info.loaded)

    def get_warnings(self) -> dict[str, str]:
        """Return server-specific warnings for `koda doctor`, by topic."""
        return {}

    def _create_encoder(self, request: Request) -> RequestEncoder:
        return RequestEncoder(request, self.model, self.config, self.capabilities, self.flags, self.get_profile())

    def encode_request(self, request: Request) -> Json:
        return self._create_encoder(request).encode_openai()

    def decode_chunk(self, chunk: Json) -> ReplyChunk:
        return openai.decode_chunk(chunk)

    def stream_chunks(self, request: Request) -> Generator[ReplyChunk, None, None]:
        with closing(self.http.stream_lines(self.api + self.chat_path, self.encode_request(request))) as lines:
            yield from map(self.decode_chunk, openai.iter_json_objects(self.http, lines))
