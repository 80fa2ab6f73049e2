"""Servers that differ little from the OpenAI API: vLLM, SGLang, DS4 and mlx-lm."""

from koda.backends.capabilities import EXTENDED_SAMPLING_FIELDS, Compatibility, ServerCapabilities
from koda.backends.http import HttpClient
from koda.backends.servers.base import ModelInfo, Server
from koda.backends.wire import Request, get_int, get_rows, get_str
from koda.messages import Json

DEFAULT_MODEL = "default_model"  # mlx-lm's name for the model on its command line


class Vllm(Server):
    capabilities = ServerCapabilities(
        "vLLM",
        "Start vllm serve with --max-model-len 16384.",
        owned_by="vllm",
        dialect="template",
        reasoning_fields=("reasoning", "reasoning_content"),
        sampling_fields=EXTENDED_SAMPLING_FIELDS,
    )

    def count_tokens(self, text: str) -> int | None:
        body = {"model": self.model, "prompt": text, "add_special_tokens": False}
        return get_int(self.http.request_optional("/tokenize", body), "count")

    def count_request(self, request: Request) -> int | None:
        return get_int(self._tokenize_request(request), "count")

    def render_prompt(self, request: Request) -> str:
        if not (tokens := self._tokenize_request(request).get("tokens")):
            return ""
        return get_str(self.http.request_optional("/detokenize", {"model": self.model, "tokens": tokens}), "prompt")

    def _tokenize_request(self, request: Request) -> Json:
        fields = ("model", "messages", "tools", "chat_template_kwargs")
        body = {key: value for key, value in self.encode_request(request).items() if key in fields}
        return self.http.request_optional("/tokenize", body)


class Sglang(Server):
    """It also serves part of the Ollama API, and may accept fewer tokens than it advertises."""

    capabilities = ServerCapabilities(
        "SGLang",
        "Start SGLang with --context-length 16384.",
        owned_by="sglang",
        dialect="template",
        supports_tool_choice_none=False,
        sampling_fields=EXTENDED_SAMPLING_FIELDS,
    )


class Ds4(Server):
    """It keeps one live state, which any request that is not an append would replace."""

    capabilities = ServerCapabilities(
        "DS4",
        "Start ds4-server with a larger --ctx.",
        owned_by="ds4.c",
        default_flags=Compatibility.SEND_REASONING,  # its state includes the reasoning
        supports_fast_chat=False,
        supports_prefill=False,
        supports_tool_choice_none=False,
    )


class Mlx(Server):
    """It lists every model in the download cache, and loads whichever a request names."""

    capabilities = ServerCapabilities(
        "mlx-lm",
        "It has no fixed window: pin one that fits your memory, as with --context 16k.",
        dialect="template",
        default_flags=Compatibility.REQUIRE_MAX_TOKENS,  # its default is 512
        sampling_fields=EXTENDED_SAMPLING_FIELDS,
    )

    @classmethod
    def matches_listing(cls, http: HttpClient, listing: Json) -> bool:
        is_plain_list = listing.get("object") == "list" if isinstance(listing, dict) else False
        has_its_rows = all("created" in row and "owned_by" not in row for row in get_rows(listing, "data"))
        return is_plain_list and has_its_rows and http.request_optional("/health") == {"status": "ok"}

    def list_models(self) -> list[ModelInfo]:
        return [ModelInfo(DEFAULT_MODEL), *(model._replace(loaded=False) for model in super().list_models())]
