"""Ollama, through its native API: only there can the window be set and silent truncation be turned off."""

import re
from collections.abc import Generator
from functools import cached_property

from koda.backends import openai
from koda.backends.capabilities import LLAMA_SAMPLING_FIELDS, ServerCapabilities
from koda.backends.http import HttpClient
from koda.backends.profiles import ModelProfile, find_profile
from koda.backends.servers.base import ModelInfo, Server, Window
from koda.backends.streaming.json_parsing import unescape_json_string
from koda.backends.wire import ReplyChunk, Request, Usage, get_int, get_rows, get_str
from koda.config import AgentConfig, ToolProtocol
from koda.context.budget import TokenCountFunction
from koda.errors import KodaError
from koda.events import Events, Waiting
from koda.messages import Json

MIN_VERSION = (0, 12, 6)  # before it, there is no way to stop the silent dropping of text
RUNS_LLAMA_SERVER = (0, 30)


def fetch_version(http: HttpClient) -> tuple[int, ...]:
    """Return Ollama's version. A build from source reports 0.0.0, and is treated as the newest."""
    numbers = tuple(map(int, re.findall(r"\d+", get_str(http.request_optional("/api/version"), "version"))[:3]))
    return numbers if any(numbers) else (999,)


def format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


class Ollama(Server):
    capabilities = ServerCapabilities(
        "Ollama",
        "Run koda --context 16k, set context_tokens, or start Ollama with OLLAMA_CONTEXT_LENGTH=16384.",
        supports_continuation=True,
        supports_tool_result_images=True,
        buffers_calls=True,
        sets_window=True,
        sampling_fields=LLAMA_SAMPLING_FIELDS,
        lists_all_models=True,
        keeps_requested_name=True,
    )
    chat_path = "/chat"

    def __init__(self, http: HttpClient, config: AgentConfig, model: str = "") -> None:
        super().__init__(http, config, model)
        self.api = "/api"
        self._size: int | None = None  # sent with every request: another value, or none, reloads the model
        self._runs_as = ""  # another model's name, where the two share a runner
        self._before_pin: int | None = None  # 0 if the model was not loaded; None while context_tokens is not set

    @classmethod
    def matches_listing(cls, http: HttpClient, listing: Json) -> bool:
        return "version" in http.request_optional("/api/version") and "models" in http.request_optional("/api/ps")

    @property
    def identity(self) -> str:
        """Omits the URL, since `--local` uses another port each time."""
        return f"{self.kind} {self.model}"

    def matches_name(self, listed: str, requested: str) -> bool:
        return listed.lower() in (requested.lower(), f"{requested.lower()}:latest")

    def _find_model_row(self, path: str) -> Json:
        listed = get_rows(self.http.request_optional(path), "models")
        return next((row for row in listed if self.matches_name(get_str(row, "name"), self.model)), {})

    def _find_running_row(self) -> Json:
        running = get_rows(self.http.request_optional("/api/ps"), "models")
        names = [(get_str(row, "name"), row) for row in running]
        return next((row for name, row in names if self.matches_name(name, self.model) or name == self._runs_as), {})

    def _find_shared_runner(self) -> str:
        """Models with the same weights share one runner. Return the name of the model that loaded it."""

        def get_weights_identity(described: Json) -> list[str]:
            return [get_str(described, "details", key) for key in ("family", "parameter_size", "quantization_level")]

        running = get_rows(self.http.request_optional("/api/ps"), "models")
        return next(
            (get_str(row, "name") for row in running if get_weights_identity(row) == get_weights_identity(self.card)),
            "",
        )

    def list_models(self) -> list[ModelInfo]:
        running = get_rows(self.http.request_optional("/api/ps"), "models")
        sizes = {get_str(row, "name"): get_int(row, "context_length") or 0 for row in running}
        names = [get_str(row, "name") for row in get_rows(self.http.request_optional("/api/tags"), "models")]
        return [ModelInfo(name, name in sizes, sizes.get(name, 0)) for name in dict.fromkeys([*sizes, *names])]

    def fetch_model_info(self) -> ModelInfo | None:
        trained = get_int(self.card, "model_info", f"{self._architecture}.context_length") or 0
        return (info := super().fetch_model_info()) and info._replace(trained=trained)

    @property
    def _architecture(self) -> str:
        return get_str(self.card, "model_info", "general.architecture")

    def get_parameter_count(self) -> int | None:
        return get_int(self.card, "model_info", "general.parameter_count") or None

    def supports_images(self) -> bool | None:
        capabilities = self.card.get("capabilities")
        return "vision" in capabilities if isinstance(capabilities, list) else None

    def get_profile(self) -> ModelProfile:
        return find_profile([self.model, self._architecture])

    @cached_property
    def card(self) -> Json:
        return self.http.request_optional("/api/show", {"model": self.model})

    def can_chat(self, name: str) -> bool:
        """Also False for a model that Ollama forwards to its cloud: koda never selects a hosted one by itself."""
        if name.endswith(("-cloud", ":cloud")):
            return False
        card = self.http.request_optional("/api/show", {"model": name})
        if "capabilities" not in card:
            return super().can_chat(name)
        return "completion" in (card["capabilities"] or ()) and not card.get("remote_host")

    @cached_property
    def version(self) -> tuple[int, ...]:
        return fetch_version(self.http)

    def require_version(self) -> None:
        if self.version < MIN_VERSION:
            raise KodaError(
                f"Ollama {format_version(self.version)} drops text in silence when the window is full. "
                f"koda needs {format_version(MIN_VERSION)} or later: upgrade Ollama."
            )

    def may_prefill(self) -> bool:
        return self.is_local and not self._is_cloud_model()

    def _is_cloud_model(self) -> bool:
        return self.model.endswith(("-cloud", ":cloud")) or bool(self.card.get("remote_host"))

    def can_be_interrupted(self) -> bool:
        return self.version >= RUNS_LLAMA_SERVER

    def render_prompt(self, request: Request) -> str:
        if self._is_cloud_model():  # Ollama would forward the request
            return ""
        body = self.encode_request(request._replace(max_tokens=1)) | {"stream": False, "_debug_render_only": True}
        return get_str(self.http.request_optional("/api/chat", body), "_debug_info", "rendered_template")

    def prefill_text(self, prompt: str) -> bool:
        if self.version >= RUNS_LLAMA_SERVER:  # there a raw prompt can get a second start token, and match nothing
            return False
        body = self.encode_request(Request("", [], max_tokens=1))
        del body["messages"]
        return self.http.try_request("/api/generate", body | {"prompt": prompt, "raw": True, "stream": False})

    def prepare_model(self, pinned_window: int) -> Events[None]:
        self.require_version()
        row = self._find_running_row()
        loaded = get_int(row, "context_length") or 0
        if pinned_window:
            self._before_pin = loaded if self._before_pin is None else self._before_pin
            must_load = not row or pinned_window not in (loaded, self._size)
            self._size = pinned_window
        elif self._before_pin is not None:
            must_load = True
            self._size = self._before_pin
            self._before_pin = None
        else:
            must_load = not row
            self._size = loaded or self._size or 0
        if must_load:
            yield Waiting("loading")
            self.http.request_json(
                "/api/chat", self.encode_request(Request("", [])) | {"stream": False}, no_read_timeout=True
            )
            self._runs_as = ""
            if not (row := self._find_running_row()):
                self._runs_as = self._find_shared_runner()
                row = self._find_running_row()
            self._size = self._size or get_int(row, "context_length") or 0

    def fetch_window(self) -> Window | None:
        tokens = get_int(self._find_running_row(), "context_length")
        return Window(tokens, "loaded (/api/ps)") if tokens else None

    def detect_tool_support(self) -> ToolProtocol | None:
        if not isinstance(capabilities := self.card.get("capabilities"), list):
            return None
        return "native" if "tools" in capabilities else "schema"

    @cached_property
    def _vocabulary(self) -> TokenCountFunction | None:
        from koda.backends.servers.gguf_tokenizer import load_counter

        identity = get_str(self._find_model_row("/api/tags"), "digest")
        return load_counter(
            identity, lambda: self.http.request_optional("/api/show", {"model": self.model, "verbose": True})
        )

    def count_tokens(self, text: str) -> int | None:
        return self._vocabulary(text) if self._vocabulary else None

    def get_warnings(self) -> dict[str, str]:
        warnings = {}
        row = self._find_running_row()
        size = get_int(row, "size") or 0
        on_gpu = get_int(row, "size_vram") or 0
        if 0 < on_gpu < size:
            warnings["Memory"] = (
                f"Only {on_gpu / size:.0%} of the model is in GPU memory; the rest runs on the CPU. Use a smaller "
                "window or model, or OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0."
            )
        elif size and not on_gpu:
            warnings["Memory"] = "The model runs on the CPU alone."
        is_hybrid = any(".ssm." in key or ".shortconv." in key for key in self.card.get("model_info") or ())
        if is_hybrid and self.version < RUNS_LLAMA_SERVER:
            warnings["Cache"] = (
                f"This is a hybrid model, and Ollama {format_version(self.version)} can rewind one only to "
                "checkpoints 1,664 tokens apart, so each pruning costs up to that much more. "
                f"Ollama {format_version(RUNS_LLAMA_SERVER)} and later keep closer ones."
            )
        return warnings

    def encode_request(self, request: Request) -> Json:
        if request.stop:  # these would replace the model's own stop sequences
            defaults = re.findall(r'^stop +"(.*)"$', get_str(self.card, "parameters"), re.MULTILINE)
            request = request._replace(stop=(*map(unescape_json_string, defaults), *request.stop))
        return self._create_encoder(request).encode_ollama(self._size)

    def stream_chunks(self, request: Request) -> Generator[ReplyChunk, None, None]:
        if self._size is None:  # small talk, before any probe
            self._size = self.config.context_window or get_int(self._find_running_row(), "context_length") or 0
        return super().stream_chunks(request)

    def decode_chunk(self, chunk: Json) -> ReplyChunk:
        message = chunk.get("message")
        nanoseconds = get_int(chunk, "prompt_eval_duration")
        reply_chunk = ReplyChunk(
            get_str(message, "content"), get_str(message, "thinking"), openai.parse_call_chunks(message, whole=True)
        )
        if not chunk.get("done"):
            return reply_chunk
        seconds = nanoseconds / 1e9 if nanoseconds else None
        cached = get_int(chunk, "prompt_eval_cached_count")
        usage = Usage(get_int(chunk, "prompt_eval_count") or None, cached, get_int(chunk, "eval_count"), seconds)
        return reply_chunk._replace(finish=get_str(chunk, "done_reason") or "stop", usage=usage)
