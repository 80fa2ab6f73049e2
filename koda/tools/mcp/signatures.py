"""What the model is told of the servers' tools: little in the prompt, and more on request."""

import json
from collections.abc import Callable, Mapping, Sequence

from koda.backends.token_counting import estimate_tokens
from koda.context.allocation import allocate_tokens
from koda.context.truncation import count_tokens_up_to, fits_token_limit
from koda.messages import Json, ToolSpec
from koda.text import format_list, truncate_to_line

LISTING_TOKENS = 245  # by the estimate, which errs high
INTRODUCTION = "Call a tool below by name, as server.tool. Omit arguments for its schema."


def get_properties(tool: ToolSpec) -> Json:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


def _list_required(tool: ToolSpec) -> list[str]:
    required = tool.parameters.get("required")
    return [name for name in get_properties(tool) if isinstance(required, list) and name in required]


def format_signature(tool: ToolSpec) -> str:
    required = _list_required(tool)
    return f"{tool.name}({','.join(name if name in required else f'{name}?' for name in get_properties(tool))})"


def _format_short_signature(tool: ToolSpec) -> str:
    return f"{tool.name}({','.join(_list_required(tool))})"


def _get_name(tool: ToolSpec) -> str:
    return tool.name


def _format_server_line(
    server: str, tools: Sequence[ToolSpec] | None, form: Callable[[ToolSpec], str] = format_signature
) -> str:
    if tools is None:
        return f"{server}: call name={server} for its tools"
    return f"{server}: {' '.join(map(form, tools)) or 'no tools'}"


def _fit_server_line(server: str, tools: Sequence[ToolSpec] | None, tokens: int) -> str:
    """Fit the line to `tokens` by dropping optional arguments, then all arguments, then the last tool names."""
    for form in (format_signature, _format_short_signature, _get_name):
        if fits_token_limit(line := _format_server_line(server, tools, form), tokens, estimate_tokens):
            return line
    names = [tool.name for tool in tools or ()]
    for shown in range(min(len(names), tokens) - 1, 0, -1):
        if fits_token_limit(line := f"{server}: {format_list(names, shown, ' ')}", tokens, estimate_tokens):
            return line
    return server


def format_listing(servers: Mapping[str, Sequence[ToolSpec] | None]) -> dict[str, str]:
    """Return each server's line for the prompt. A value of None in `servers` means that it has never been started."""
    needs = [
        count_tokens_up_to(_format_server_line(name, tools), LISTING_TOKENS, estimate_tokens)
        for name, tools in servers.items()
    ]
    shares = allocate_tokens(needs, LISTING_TOKENS)
    return {name: _fit_server_line(name, servers[name], share) for name, share in zip(servers, shares, strict=True)}


def format_overview(server: str, tools: Sequence[ToolSpec]) -> str:
    lines = [f"{server}.{format_signature(tool)}: {truncate_to_line(tool.description, 100)}" for tool in tools]
    return "\n".join(lines) or f"{server} has no tools."


def format_tool_schema(server: str, tool: ToolSpec) -> str:
    schema = json.dumps(tool.parameters, ensure_ascii=False, separators=(",", ":"))
    return f"{server}.{tool.name}: {tool.description.strip()}\nIts arguments: {schema}"
