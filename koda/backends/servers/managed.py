"""The client for a llama.cpp that koda started, and so can restart with another window."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Protocol

from koda.backends.http import HttpClient
from koda.backends.servers.base import Server
from koda.backends.servers.llamacpp import LlamaCpp
from koda.events import Events
from koda.messages import Json


class ManagedProcess(Protocol):
    def ensure_running(self, pinned_window: int) -> Events[None]: ...

    def use_conversation(self, conversation_id: str, is_prefill: bool) -> AbstractContextManager[bool]: ...


MANAGED_PROCESSES: dict[str, ManagedProcess] = {}  # by URL


class ManagedLlamaCpp(LlamaCpp):
    capabilities = replace(
        LlamaCpp.capabilities,
        window_advice="Run koda --context 16k, or set context_tokens.",
        speed_advice="",
        sets_window=True,
        lists_all_models=True,
    )

    @classmethod
    def matches_listing(cls, http: HttpClient, listing: Json) -> bool:
        return http.url in MANAGED_PROCESSES

    @property
    def identity(self) -> str:
        """Omits the URL, since `--local` uses another port each time."""
        return f"{self.kind} {self.model}"

    def wait_until_ready(self) -> Events[None]:
        """Also applies `context_tokens`, and restarts a server that has crashed."""
        if process := MANAGED_PROCESSES.get(self.http.url):
            yield from process.ensure_running(self.config.context_window)


def use_saved_cache(server: Server, conversation_id: str, is_prefill: bool = False) -> AbstractContextManager[bool]:
    """Wrap a request of a conversation. The context's value says whether its saved cache has just been restored."""
    process = MANAGED_PROCESSES.get(server.http.url)
    return process.use_conversation(conversation_id, is_prefill) if process else nullcontext(False)
