"""llama-swap, a proxy that starts one server at a time. Some of its GETs start or stop a model."""

from dataclasses import replace
from urllib.parse import quote

from koda.backends.servers.base import ModelInfo
from koda.backends.servers.llamacpp import LlamaCpp
from koda.backends.wire import get_int, get_nested, get_rows, get_str
from koda.events import Events, Waiting
from koda.messages import Json


class LlamaSwap(LlamaCpp):
    capabilities = replace(
        LlamaCpp.capabilities,
        kind="llama-swap",
        window_advice="Raise -c in this model's cmd in llama-swap's configuration.",
        owned_by="llama-swap",
    )
    _was_started = False  # older versions do not say which model an alias stands for

    @property
    def root(self) -> str:
        return f"/upstream/{quote(self.model)}"

    def _list_running_models(self) -> set[str]:
        return {get_str(row, "model") for row in get_rows(self.http.request_optional("/running"), "running")}

    def list_models(self) -> list[ModelInfo]:
        """Return the models with their aliases. `/running` lists a model only by its real id."""
        running = self._list_running_models()
        models: dict[str, ModelInfo] = {}
        for row in self._fetch_listing():
            own = get_nested(row, "meta", "llamaswap")
            is_loaded = (get_str(own, "modelID") or get_str(row, "id")) in running
            window = get_int(row, "context_length") or get_int(row, "meta", "n_ctx") or 0
            for name in filter(None, (get_str(row, "id"), *(get_nested(own, "aliases") or ()))):
                models[name] = ModelInfo(name, is_loaded, window)
        return list(models.values())

    def _fetch_listing(self) -> list[Json]:
        return get_rows(self.http.request_optional(f"{self.api}/models"), "data")

    def fetch_props(self) -> Json:
        return self.http.request_optional(f"{self.root}/props") if self._was_started or self.is_loaded() else {}

    def prepare_model(self, pinned_window: int) -> Events[None]:
        if not self.is_loaded():
            yield Waiting("loading")
            self.http.try_request(f"{self.root}/props", None)  # a server behind it that is not llama.cpp starts as well
        self._was_started = True

    def may_prefill(self) -> bool:
        """Allow prefill only for a model that llama-swap runs itself: a peer may be a hosted provider."""
        own = next(
            (get_nested(row, "meta", "llamaswap") for row in self._fetch_listing() if row.get("id") == self.model), None
        )
        return self.is_local and get_str(own, "type") in ("", "model", "alias")
