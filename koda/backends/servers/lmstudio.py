"""LM Studio. It answers unknown paths with 200, so only the shape of a body means anything."""

import atexit
import re
from contextlib import suppress

from koda.backends.capabilities import LLAMA_SAMPLING_FIELDS, ServerCapabilities
from koda.backends.http import HttpClient
from koda.backends.servers.base import ModelInfo, Server, Window, parse_image_support
from koda.backends.wire import get_int, get_rows, get_str
from koda.errors import ServerError
from koda.events import Events, Waiting
from koda.messages import Json

V1, V0 = "/api/v1/models", "/api/v0/models"
_own_instances: dict[str, str] = {}  # by server: the model that koda loaded by name, and so has to unload


def _unload_own(http: HttpClient) -> None:
    if instance := _own_instances.pop(http.url, None):
        http.request_optional(f"{V1}/unload", {"instance_id": instance})


def _fetch_catalog(http: HttpClient) -> tuple[str, list[Json]]:
    if model_rows := [row for row in get_rows(http.request_optional(V1), "models") if "key" in row]:
        return V1, model_rows
    return V0, [row for row in get_rows(http.request_optional(V0), "data") if "state" in row]


def _parse_parameter_count(row: Json) -> int | None:
    """Parse a size such as "7B", "270M", "26B-A4B" or "8x7B"."""
    if not (match := re.match(r"(?:(\d+)x)?(\d+(?:\.\d+)?)([MB])", get_str(row, "params_string"))):
        return None
    return round(int(match[1] or 1) * float(match[2]) * {"M": 10**6, "B": 10**9}[match[3]])


class LmStudio(Server):
    capabilities = ServerCapabilities(
        "LM Studio",
        "Reload the model with a larger Context Length, or run: lms load MODEL --context-length 16384",
        lists_all_models=True,
        reasoning_fields=("reasoning", "reasoning_content"),
        sampling_fields=LLAMA_SAMPLING_FIELDS,
    )

    @classmethod
    def matches_listing(cls, http: HttpClient, listing: Json) -> bool:
        return bool(_fetch_catalog(http)[1])

    def list_models(self) -> list[ModelInfo]:
        return self._parse_models(_fetch_catalog(self.http)[1])

    def _parse_models(self, catalog: list[Json]) -> list[ModelInfo]:
        models = []
        for row in catalog:
            if get_str(row, "type").startswith("embedding"):
                continue
            instances = get_rows(row, "loaded_instances")
            for instance in instances or [row]:
                sizes = (get_int(instance, "config", "context_length"), get_int(instance, "loaded_context_length"))
                window = next(filter(None, (*sizes, get_int(row, "loaded_context_length"))), 0)
                loaded = bool(instances or window) or row.get("state") == "loaded"
                name = get_str(instance, "id") or get_str(row, "key")
                trained = get_int(row, "max_context_length") or 0
                supports_images = row.get("type") == "vlm" or parse_image_support(row)
                models.append(ModelInfo(name, loaded, window, trained, _parse_parameter_count(row), supports_images))
        return models

    def prepare_model(self, pinned_window: int) -> Events[None]:
        """Load the model with a tiny request, since LM Studio evicts only the models that it loaded on demand."""
        if not (info := self.fetch_model_info()) or info.loaded:
            return
        yield Waiting("loading")
        _unload_own(self.http)
        with suppress(ServerError):  # loading on demand is turned off
            if pinned_window:
                body = {"input": ".", "context_length": pinned_window, "max_output_tokens": 1, "store": False}
                self.http.request_json("/api/v1/chat", {"model": self.model, **body}, no_read_timeout=True)
            else:
                body = {"messages": [{"role": "user", "content": "."}], "max_tokens": 1, "stream": False}
                self.http.request_json(self.api + self.chat_path, {"model": self.model, **body}, no_read_timeout=True)
        if not self.is_loaded():
            self._load_by_name(pinned_window)

    def _load_by_name(self, pinned_window: int) -> None:
        size = {"context_length": pinned_window} if pinned_window else {}
        with suppress(ServerError):  # before 0.4 there is no such endpoint
            answer = self.http.request_json(f"{V1}/load", {"model": self.model, **size}, no_read_timeout=True)
            _own_instances[self.http.url] = get_str(answer, "instance_id") or self.model
            atexit.register(_unload_own, self.http)

    def fetch_window(self) -> Window | None:
        path, catalog = _fetch_catalog(self.http)
        tokens = next((model.window for model in self._parse_models(catalog) if model.name == self.model), 0)
        return Window(tokens, f"loaded ({path})") if tokens else None
