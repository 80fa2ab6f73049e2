"""The servers that are configured. What each offers is cached, so that later runs start it only on first use."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from koda.errors import ToolError
from koda.events import Events, Notice, Waiting
from koda.messages import Json, ToolSpec
from koda.permissions.approvals import Approvals
from koda.system.cancellation import Operations
from koda.system.extras import require_extra
from koda.system.files import compute_digest, get_cache_directory, write_private
from koda.tools.mcp.catalog import Catalog, decode_catalog
from koda.tools.mcp.launches import ServerEntry, ServerLaunch, read_entries

if TYPE_CHECKING:
    from mcp.types import CallToolResult, GetPromptResult

    from koda.tools.mcp.connection import Connection

START_TIMEOUT_SECONDS = 60.0  # npx and uvx may have to download the server
PROBE_TIMEOUT_SECONDS = 2.0


class McpServers:
    def __init__(self, workspace: Path, approvals: Approvals, operations: Operations) -> None:
        self.workspace = workspace
        self.entries: dict[str, ServerEntry] = {}
        self.listing: dict[str, str] | None = None  # the lines in the prompt; None until they are first made
        self._approvals = approvals
        self._operations = operations
        self._provided_entries: dict[str, ServerEntry] = {}
        self._connections: dict[str, Connection] = {}
        self._catalogs: dict[str, Catalog] = {}
        self.announced: dict[str, Catalog] = {}  # what this conversation has told the model of each server

    def add_servers(self, launches: Mapping[str, ServerLaunch], source: str) -> None:
        """Add servers that a program, such as an editor, provides. They replace configured servers of the same name."""
        self._provided_entries |= {
            name: ServerEntry(launch, source, self.workspace) for name, launch in launches.items()
        }
        self.listing = None

    def load_entries(self) -> list[str]:
        """Read the configuration files, and stop each server whose entry has changed. Return the problems found."""
        entries, problems = read_entries(self.workspace)
        entries |= self._provided_entries
        for name, entry in self.entries.items():
            if entries.get(name) != entry:
                self._stop_server(name)
                self._catalogs.pop(name, None)
        self.entries = entries
        return problems

    def ensure_loaded(self) -> None:
        """Read the configuration files if no turn has. The first turn reports their problems."""
        if self.listing is None:
            self.load_entries()

    def close(self) -> None:
        for name in list(self._connections):
            self._stop_server(name)

    def _stop_server(self, name: str) -> None:
        if connection := self._connections.pop(name, None):
            connection.close()

    def is_running(self, name: str) -> bool:
        return name in self._connections and self._connections[name].is_open and name in self._catalogs

    def needs_approval(self, name: str) -> bool:
        version = self.entries[name].version
        return bool(version) and not self._approvals.is_server_approved(name, version)

    def get_known_catalog(self, name: str) -> Catalog | None:
        """Return what the server offered in its last run, or None if it has never run."""
        if name not in self._catalogs:
            with suppress(OSError, ValueError, TypeError, KeyError):
                return decode_catalog(self._get_cache_path(name).read_bytes())
        return self._catalogs.get(name)

    def get_known_tools(self, name: str) -> list[ToolSpec] | None:
        return catalog.tools if (catalog := self.get_known_catalog(name)) else None

    def discover_catalogs(self) -> Events[None]:
        """Start each allowed server that has never run. One that fails is not tried again before it is used."""
        for name in self.entries:
            failure_path = self._get_cache_path(name).with_suffix(".failed")
            is_allowed = self._approvals.config.approve == "all" or not self.needs_approval(name)
            if is_allowed and not self.get_known_catalog(name) and not failure_path.exists():
                yield Waiting("preparing", label=f"Listing the tools of {name}")
                try:
                    self.start_server(name)
                except ToolError as error:
                    with suppress(OSError):
                        write_private(failure_path, b"")
                    yield Notice(f"{error} :mcp {name} tries again.")

    def _get_cache_path(self, name: str) -> Path:
        entry = self.entries[name]
        directory = str(entry.directory) if entry.version else ""  # a project's command may name its own files
        return (
            get_cache_directory()
            / "mcp"
            / f"{compute_digest(ascii((directory, entry.launch.serialize_config())).encode())[:24]}.json"
        )

    def start_server(self, name: str, refresh: bool = False) -> Catalog:
        """Start the server `name` if needed, and return what it offers now. A project's server needs approval first."""
        if self.is_running(name) and self._connections[name].has_timed_out:
            with suppress(ToolError):  # one that ignores the cancellation is stopped here, and started again below
                self._connections[name].fetch_catalog(PROBE_TIMEOUT_SECONDS)
        if self.is_running(name) and not (refresh or self._connections[name].is_catalog_stale):
            return self._catalogs[name]
        require_extra("mcp", "An MCP server")
        from koda.tools.mcp.connection import Connection

        entry = self.entries[name]
        with _prefix_errors(name):
            launch = entry.launch.expand_variables()
        if not (name in self._connections and self._connections[name].is_open):
            if entry.version:
                self._approvals.approve_server(name, entry.launch.serialize_config(), entry.version)
            self._stop_server(name)
            self._catalogs.pop(name, None)
            self._connections[name] = Connection(launch, entry.directory, self._operations)
        with _prefix_errors(name):
            catalog = self._connections[name].fetch_catalog(min(START_TIMEOUT_SECONDS, self._call_timeout))
        self._catalogs[name] = catalog
        with suppress(OSError):  # the next run then lists them again
            write_private(self._get_cache_path(name), catalog.encode_json())
        return catalog

    def call_tool(self, name: str, tool: str, arguments: Json) -> "CallToolResult":
        self.start_server(name)
        with _prefix_errors(name):
            return self._connections[name].call_tool(tool, arguments, self._call_timeout)

    def get_prompt(self, name: str, prompt: str, arguments: dict[str, str]) -> "GetPromptResult":
        self.start_server(name)
        with _prefix_errors(name):
            return self._connections[name].get_prompt(prompt, arguments, self._call_timeout)

    @property
    def _call_timeout(self) -> float:
        return self._approvals.config.command_timeout


@contextmanager
def _prefix_errors(server: str) -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise ToolError(f"The MCP server {server} {error}.") from error
