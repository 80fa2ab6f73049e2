"""Finds servers and selects a model. Discovery never loads or unloads a model."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from koda.backends.http import PROBE_TIMEOUT_SECONDS, HttpClient
from koda.backends.servers.base import ModelInfo, Server
from koda.backends.servers.compatible import Ds4, Mlx, Sglang, Vllm
from koda.backends.servers.hosted import create_hosted_server
from koda.backends.servers.llamacpp import LlamaCpp, is_loading
from koda.backends.servers.llamaswap import LlamaSwap
from koda.backends.servers.lmstudio import LmStudio
from koda.backends.servers.managed import ManagedLlamaCpp
from koda.backends.servers.ollama import Ollama
from koda.backends.wire import get_nested
from koda.config import AgentConfig
from koda.errors import KodaError, ServerError, UnreachableError, UsageError
from koda.events import Events
from koda.net.urls import parse_server_url
from koda.system.cancellation import Operations
from koda.text import format_suggestion

# first those known by their listing alone
SERVER_CLASSES = (ManagedLlamaCpp, LlamaCpp, LlamaSwap, Vllm, Sglang, Ds4, Ollama, LmStudio, Mlx)
PORTS = {
    "OLLAMA_HOST": (11434,),
    "LLAMACPP_HOST": (8080, 9931),
    "LMSTUDIO_HOST": (1234,),
    "VLLM_HOST": (8000,),
    "SGLANG_HOST": (30000,),
    "DS4_HOST": (8000,),
}
DISCOVERY_TIMEOUT_SECONDS = 2.0  # for a port that accepts and never responds; a closed port fails at once


class DiscoveredServer(NamedTuple):
    server: Server
    models: list[ModelInfo]


def list_candidate_urls() -> list[str]:
    """Return the URLs to probe, those from environment variables first."""
    named = []
    default = []
    for variable, ports in PORTS.items():
        if value := os.environ.get(variable, "").strip():
            try:
                named.append(parse_server_url(value, ports[0]))
            except UsageError as error:
                raise UsageError(f"{variable}: {error}") from error
        else:
            default += [f"http://127.0.0.1:{port}" for port in ports]
    return list(dict.fromkeys(named + default))


def identify_server(http: HttpClient, config: AgentConfig, named: bool) -> Server:
    """Identify the server by its responses, not its port. One that the user `named` need not list its models."""
    generic = Server(http, config)
    try:
        listing = http.request_json(f"{generic.api}/models")
    except UnreachableError:
        raise
    except ServerError as error:
        if is_loading(error):
            return LlamaCpp(http, config)
        if error.status not in (404, 405):
            raise
        listing = {}
    if kind := next((kind for kind in SERVER_CLASSES if kind.matches_listing(http, listing)), None):
        return kind(http, config)
    if not named and not isinstance(get_nested(listing, "data"), list):
        raise ServerError(f"{http.url} is not a model server.")
    return generic


def find_servers(config: AgentConfig, operations: Operations | None = None) -> list[DiscoveredServer]:
    if config.provider:
        hosted = create_hosted_server(config, operations)
        return [DiscoveredServer(hosted, hosted.list_models())]
    if config.base_url:
        http = HttpClient(parse_server_url(config.base_url), config.api_key.get_secret_value(), operations=operations)
        server = identify_server(http, config, named=True)
        return [DiscoveredServer(server, server.list_models())]

    def probe_url(url: str) -> DiscoveredServer | None:
        http = HttpClient(url, operations=operations)  # no key: the process on a default port may not be the user's
        http.probe_timeout = DISCOVERY_TIMEOUT_SECONDS
        with suppress(ServerError):
            server = identify_server(http, config, named=False)
            discovered = DiscoveredServer(server, server.list_models())
            http.probe_timeout = PROBE_TIMEOUT_SECONDS
            return discovered
        return None

    with ThreadPoolExecutor(len(PORTS) + 1) as pool:
        return list(filter(None, pool.map(probe_url, list_candidate_urls())))


def make_no_server_error() -> KodaError:
    return KodaError(
        f"No model server answered at {', '.join(url.partition('//')[2] for url in list_candidate_urls())}. "
        "Start one, name it with --base-url, or let koda start its own: koda --local"
    )


def connect_server(config: AgentConfig, operations: Operations | None = None) -> Events[Server]:
    """Return the server and model that `config` names, or the best that can be found."""
    servers = find_servers(config, operations)
    if not servers:
        raise make_no_server_error()
    for index, (server, models) in enumerate(servers):
        if not models:
            yield from server.wait_until_ready()
            servers[index] = DiscoveredServer(server, server.list_models())
    return choose_model(servers, config.model, trust_name=bool(config.base_url or config.provider))


def choose_model(servers: list[DiscoveredServer], requested: str, trust_name: bool = False) -> Server:
    offers = [(server, model) for server, models in servers for model in models]
    offers.sort(key=lambda offer: not offer[1].loaded)
    where = ", ".join(server.http.url for server, _ in servers)
    if requested:
        for server, model in offers:
            if server.find_model([model], requested):
                return server.copy_with_model(requested if server.capabilities.keeps_requested_name else model.name)
        if trust_name and not (offers and servers[0].server.capabilities.lists_all_models):
            return servers[0].server.copy_with_model(requested)
        hint = format_suggestion(requested, (model.name for _, model in offers))
        raise UsageError(f"There is no model {requested} at {where}.{hint} `koda models` lists what there is.")
    if servers[0].server.config.provider:
        raise UsageError("Name the provider's model with --model. `koda models` with --provider lists them.")
    for server, model in offers:
        if server.can_chat(model.name):
            return server.copy_with_model(model.name)
    raise KodaError(f"No chat model is listed at {where}. Load one there, name one with --model, or run koda --local")
