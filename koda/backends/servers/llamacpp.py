"""llama.cpp's server, with one model or as a router."""

import re
from dataclasses import replace
from urllib.parse import quote

from koda.backends.capabilities import LLAMA_SAMPLING_FIELDS, ServerCapabilities
from koda.backends.profiles import DEFAULT_PROFILE, ModelProfile, find_profile
from koda.backends.servers.base import ModelInfo, Server, Window
from koda.backends.wire import CLOSING_SENTENCE, Request, get_int, get_nested, get_str
from koda.config import ToolProtocol
from koda.errors import ServerError
from koda.events import Events, Waiting
from koda.messages import Json

POLL_SECONDS = 0.5
BUILT_IN_SAMPLING = {
    "temperature": 0.8,
    "top_p": 0.95,
    "top_k": 40,
    "min_p": 0.05,
    "presence_penalty": 0.0,
    "repeat_penalty": 1.0,
}


def is_loading(error: ServerError) -> bool:
    return error.status == 503 and "loading model" in str(error).lower()


class LlamaCpp(Server):
    capabilities = ServerCapabilities(
        "llama.cpp",
        "Start llama-server with -c 16384 -np 1; several slots can divide the window among them.",
        speed_advice="If the system_info line in llama-server's log names neither AVX2 nor NEON, that build uses no "
        "vector instructions, as conda-forge's does not on x86. No flag cures it: use a release from llama.cpp, "
        "or Ollama.",
        owned_by="llamacpp",
        dialect="template",
        supports_continuation=True,
        supports_tool_result_images=True,
        shares_cache_pool=True,
        sampling_fields=LLAMA_SAMPLING_FIELDS,
    )
    _props: Json | None = None  # the last /props response

    @property
    def root(self) -> str:
        """The path prefix of llama.cpp's own endpoints."""
        return ""

    def parse_model_info(self, row: Json) -> ModelInfo:
        # A router's `context_length` is the trained length.
        trained = get_int(row, "meta", "n_ctx_train") or get_int(row, "context_length") or 0
        loaded = get_str(row, "status", "value") in ("", "loaded")
        window = get_int(row, "meta", "n_ctx") or 0
        info = ModelInfo(get_str(row, "id"), loaded, window, trained, get_int(row, "meta", "n_params") or None)
        aliases = row.get("aliases")
        return info._replace(aliases=tuple(map(str, aliases))) if isinstance(aliases, list) else info

    def fetch_model_info(self) -> ModelInfo | None:
        """Return the model's info. A server with one model answers to any name."""
        models = self.list_models()
        named = self.find_model(models, self.model)
        self._last_info = named or (models[0] if len(models) == 1 else None)
        return named

    def supports_images(self) -> bool | None:
        vision = get_nested(self.fetch_props(), "modalities", "vision")
        return vision if isinstance(vision, bool) else None

    def get_profile(self) -> ModelProfile:
        """The template decides which options exist. A sampling value that the server was started with is kept."""
        profile = find_profile([get_str(self._props, "model_path").rpartition("/")[2], self.model])
        template = get_str(self._props, "chat_template")
        configured = {
            name
            for name, default in BUILT_IN_SAMPLING.items()
            if isinstance(value := get_nested(self._props, "default_generation_settings", "params", name), int | float)
            and abs(value - default) > 1e-4
        }

        def omit_configured(values: Json) -> Json:
            return {name: value for name, value in values.items() if name not in configured}

        options = DEFAULT_PROFILE.template_options | profile.template_options
        return replace(
            profile,
            sampling=omit_configured(profile.sampling),
            sampling_without_reasoning=omit_configured(profile.sampling_without_reasoning or profile.sampling),
            template_options={name: value for name, value in options.items() if name in template},
            knows_result_tags=bool(re.search(r"startswith\(.<tool_response>", template)),
        )

    def fetch_props(self) -> Json:
        props = self.http.request_optional("/props")
        if props.get("role") == "router":
            return self.http.request_optional(f"/props?model={quote(self.model, safe='')}&autoload=false")
        return props

    def matches_name(self, listed: str, requested: str) -> bool:
        return requested in (listed, listed.rpartition("/")[2], listed.rpartition("/")[2].removesuffix(".gguf"))

    def wait_until_ready(self) -> Events[None]:
        while True:
            try:
                self.http.request_json("/health")
                return
            except ServerError as error:
                if not is_loading(error):
                    return
            yield Waiting("loading")
            self.http.operations.token.sleep(POLL_SECONDS)

    def prepare_model(self, pinned_window: int) -> Events[None]:
        yield from self.wait_until_ready()
        self.fetch_model_info()
        if self._last_info and not self._last_info.loaded:
            yield Waiting("loading")
            self.http.request_json(f"{self.root}/props?model={quote(self.model, safe='')}", no_read_timeout=True)
            self.fetch_model_info()  # a router knows the size only of a loaded model

    def fetch_window(self) -> Window | None:
        props = self.fetch_props()
        self._props = props or self._props
        tokens = get_int(props, "default_generation_settings", "n_ctx")
        return Window(tokens, "loaded (/props)") if tokens else super().fetch_window()

    def detect_tool_support(self) -> ToolProtocol | None:
        capabilities = get_nested(self.fetch_props(), "chat_template_caps")
        if get_nested(capabilities, "supports_tools") is None:
            return None
        if not capabilities["supports_tools"]:
            return "schema"
        return "native" if capabilities.get("supports_tool_calls", True) else "text"

    def count_tokens(self, text: str) -> int | None:
        tokens = self.http.request_optional(f"{self.root}/tokenize", {"model": self.model, "content": text}).get(
            "tokens"
        )
        return len(tokens) if isinstance(tokens, list) else None

    def count_request(self, request: Request) -> int | None:
        prompt = self.render_prompt(request)
        return self.count_tokens(prompt) if prompt else None

    def render_prompt(self, request: Request) -> str:
        return get_str(
            self.http.request_optional(f"{self.root}/apply-template", self.encode_request(request)), "prompt"
        )

    def prefill_text(self, prompt: str) -> bool:
        slot = {key: value for key, value in self.config.extra_body.items() if key in ("id_slot", "lora")}
        body = {"model": self.model, "prompt": prompt, "n_predict": 1, "response_fields": ["stop"], **slot}
        return self.http.try_request(f"{self.root}/completion", body)

    def encode_request(self, request: Request) -> Json:
        own: Json = {"return_progress": True} if self.config.stream else {}
        if request.reasoning_budget:
            # Slightly above koda's own budget: older builds ignore the closing sentence, and just truncate.
            own["thinking_budget_tokens"] = request.reasoning_budget + request.reasoning_budget // 8
            own["reasoning_budget_message"] = CLOSING_SENTENCE
        body = own | super().encode_request(request)
        if request.messages and (last := request.messages[-1]).role == "assistant" and last.reasoning:
            body["messages"][-1]["reasoning_content"] = last.reasoning
        return body
