"""How to start or reach each server, as the usual `mcpServers` files say."""

import json
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from koda.errors import ToolError, UsageError, format_error
from koda.system.files import compute_digest, get_config_path, read_document
from koda.text import compile_lazily
from koda.workspace.path_types import list_enclosing_directories

PROJECT_FILE = ".mcp.json"
_NAME = compile_lazily(r"[\w.@/ -]{1,64}")
_VARIABLE = compile_lazily(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class ServerLaunch(BaseModel):
    """One server's configuration. Unknown keys are ignored, since other programs share these files."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    type: Literal["", "stdio", "http", "streamable-http", "streamableHttp", "sse"] = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = Field(default="", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    disabled: bool = False

    def serialize_config(self) -> str:
        """Return the whole configuration as JSON, since a variable or a header can do as much as the command."""
        return json.dumps(self.model_dump(exclude_defaults=True), ensure_ascii=False)

    def expand_variables(self) -> "ServerLaunch":
        """Return a copy with `${NAME}` and `${NAME:-default}` substituted from the environment."""
        changes = {
            "command": os.path.expanduser(_expand_text(self.command)),
            "args": [_expand_text(arg) for arg in self.args],
            "env": {key: _expand_text(value) for key, value in self.env.items()},
            "cwd": os.path.expanduser(_expand_text(self.cwd)),
            "url": _expand_text(self.url),
            "headers": {key: _expand_text(value) for key, value in self.headers.items()},
        }
        return self.model_copy(update=changes)


class ServerEntry(NamedTuple):
    launch: ServerLaunch
    source: str  # where it is named
    directory: Path  # where it runs
    version: str = ""  # of the project's file, to which the user must agree; empty for the user's own


def get_user_config_path() -> Path:
    return get_config_path().with_name("mcp.json")


def _expand_text(text: str) -> str:
    def substitute_variable(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            raise ToolError(f"needs the variable {name}, which is not set")
        return os.environ.get(name) or default or ""

    return _VARIABLE.sub(substitute_variable, text)


def read_entries(workspace: Path) -> tuple[dict[str, ServerEntry], list[str]]:
    """Return the servers by name, and the problems found. A project cannot replace one of the user's servers."""
    entries: dict[str, ServerEntry] = {}
    problems: list[str] = []
    nearest = next(
        (directory for directory in list_enclosing_directories(workspace) if os.path.isfile(directory / PROJECT_FILE)),
        workspace,
    )
    for path, is_project in ((get_user_config_path(), False), (nearest / PROJECT_FILE, True)):
        try:
            text = read_document(path)
            written = _parse_servers(path, text)
        except (UsageError, OSError) as error:
            problems.append(f"{format_error(error).removesuffix('.')}. No MCP server is taken from it.")
            continue
        version = compute_digest(text.encode())[:16] if is_project else ""
        source = os.path.relpath(path, workspace) if is_project else str(path)
        directory = nearest if is_project else workspace
        for name, value in written.items():
            try:
                launch = _validate_launch(name, value)
            except UsageError as error:
                problems.append(f"The MCP server {name[:64]!r} in {path} is left out: {error}")
                continue
            if launch.disabled:
                continue
            if name not in entries:
                entries[name] = ServerEntry(launch, source, directory, version)
            elif launch != entries[name].launch:
                problems.append(f"The MCP server {name!r} in {path} is left out: your own has that name.")
    return entries, problems


def _parse_servers(path: Path, text: str) -> dict[str, object]:
    if not text.strip():
        return {}
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}).") from error
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise UsageError(f'{path} should have the form {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')
    return servers


def _validate_launch(name: str, value: object) -> ServerLaunch:
    if not _NAME.fullmatch(name):
        raise UsageError("a name has at most 64 letters, digits, spaces and characters of . _ - @ /")
    try:
        launch = ServerLaunch.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{'.'.join(map(str, first['loc'])) or 'its entry'}: {first['msg']}.") from error
    if bool(launch.command) == bool(launch.url) and not launch.disabled:
        raise UsageError('it needs either a "command" or a "url".')
    return launch
