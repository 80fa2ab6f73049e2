"""`use_tool`, the one tool through which the model reaches every MCP server."""

import json
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator

from koda.backends.token_counting import estimate_tokens
from koda.context.truncation import fits_token_limit, truncate_middle
from koda.errors import KodaError, ToolError
from koda.events import Events, Notice, Waiting
from koda.messages import Json, ResultMetadata
from koda.system.extras import require_extra
from koda.text import format_list, format_marker, format_suggestion, replace_surrogates, truncate_to_line
from koda.tools.base import Aliases, Arguments, OutputLimit, Result, Tool
from koda.tools.context import ToolContext
from koda.tools.mcp.arguments import convert_arguments, find_argument_error
from koda.tools.mcp.catalog import Catalog
from koda.tools.mcp.results import build_text_result, convert_result
from koda.tools.mcp.servers import McpServers
from koda.tools.mcp.signatures import (
    INTRODUCTION,
    LISTING_TOKENS,
    format_listing,
    format_overview,
    format_signature,
    format_tool_schema,
    get_properties,
)
from koda.tools.registry import ToolRegistry

NAME = "use_tool"
_SEPARATORS = (".", "__", "/", ":")  # other agents write mcp__server__tool


def _parse_json_string(value: Any) -> Any:
    """Many models write a nested object as a string."""
    return json.loads(value) if isinstance(value, str) else value


class UseTool(Arguments):
    name: Annotated[str, Aliases("tool tool_name")]
    arguments: Annotated[Json | None, BeforeValidator(_parse_json_string), Aliases("args input parameters params")] = (
        None
    )


def offer_servers(servers: McpServers, tool_registry: ToolRegistry, refresh: bool = False) -> Events[None]:
    """The listing changes only with `refresh`, since a change invalidates the prompt cache."""
    is_first = servers.listing is None
    if not (is_first or refresh):
        return
    problems = servers.load_entries()
    listing: dict[str, str] = {}
    try:
        if servers.entries:
            require_extra("mcp", "An MCP server")
            yield from servers.discover_catalogs()
            listing = _build_listing(servers)
    except KodaError as error:
        problems.append(str(error))
    servers.listing = listing
    if listing:
        description = "\n".join([INTRODUCTION, *listing.values()])
        run, stands_for = partial(use_tool, servers), partial(_is_tool_name, servers)
        tool_registry.add_tool(Tool(NAME, description, UseTool, run, subject=("name",), is_proxy_for=stands_for))
    else:
        tool_registry.tools.pop(NAME, None)
    if is_first:
        yield from map(Notice, problems)


def _build_listing(servers: McpServers) -> dict[str, str]:
    """A server's instructions join the listing if they fit what is left of it. Otherwise they come with a result."""
    catalogs = {name: servers.get_known_catalog(name) for name in servers.entries}
    listing = format_listing({name: catalog.tools if catalog else None for name, catalog in catalogs.items()})
    servers.announced = {}
    for name, catalog in catalogs.items():
        if not catalog:
            continue
        extended = listing | {name: f"{listing[name]}\n{name} says: {catalog.instructions}"}
        if catalog.instructions and fits_token_limit("\n".join(extended.values()), LISTING_TOKENS, estimate_tokens):
            listing, servers.announced[name] = extended, catalog
        else:
            servers.announced[name] = catalog._replace(instructions="")
    return listing


def _split_tool_name(servers: McpServers, name: str) -> tuple[str, str] | None:
    """Return the server and the tool, which is empty if `name` is only a server's name."""
    if name in servers.entries:
        return name, ""
    prefixed = name.removeprefix("mcp__")
    for server in sorted(servers.entries, key=len, reverse=True):
        for separator in _SEPARATORS:
            if prefixed.startswith(server + separator):
                return server, prefixed.removeprefix(server + separator)
    owners = [
        entry for entry in servers.entries if any(tool.name == name for tool in servers.get_known_tools(entry) or ())
    ]
    return (owners[0], name) if len(owners) == 1 else None


def _is_tool_name(servers: McpServers, name: str) -> bool:
    split_name = _split_tool_name(servers, name)
    return bool(split_name and split_name[1])


def use_tool(servers: McpServers, call: UseTool, context: ToolContext, output_limit: OutputLimit) -> Events[Result]:
    if not (split_name := _split_tool_name(servers, call.name.strip())):
        names = ", ".join(servers.entries)
        raise ToolError(
            f"There is no tool {truncate_to_line(call.name, 80)}. Write server.tool; the servers are {names}."
        )
    server, tool_name = split_name
    if must_start := not servers.is_running(server):
        yield Waiting("preparing", label=f"Starting {server}")
    catalog = servers.start_server(server)
    if tool_name and not must_start and all(tool.name != tool_name for tool in catalog.tools):
        catalog = servers.start_server(server, refresh=True)  # not every server announces a change
    result = yield from _answer_call(servers, server, catalog, tool_name, call, context, output_limit)
    with suppress(ToolError):  # the next call reports a server that has failed since
        catalog = servers.start_server(server) if servers.is_running(server) else catalog
    previous = servers.announced.get(server) if tool_name else None  # an overview repeats the instructions
    updates = _describe_updates(server, previous, catalog, output_limit)
    servers.announced[server] = catalog
    return result._replace(text="\n".join([result.text, *updates]))


def _describe_updates(server: str, previous: Catalog | None, catalog: Catalog, output_limit: OutputLimit) -> list[str]:
    """Return what the model has not been told of `catalog`."""
    updates = []
    if previous and (added := [format_signature(tool) for tool in catalog.tools if tool not in previous.tools]):
        updates.append(format_marker(f"new or changed tools of {server}: {format_list(added)}"))
    names = {tool.name for tool in catalog.tools}
    if previous and (removed := [tool.name for tool in previous.tools if tool.name not in names]):
        updates.append(format_marker(f"{server} no longer has {format_list(removed)}"))
    if catalog.instructions and not (previous and previous.instructions == catalog.instructions):
        text = truncate_middle(catalog.instructions, output_limit.tokens // 2, output_limit.count, lambda _: "too long")
        updates.append(f"{format_marker(f'instructions of {server}')}\n{text}")
    return list(map(replace_surrogates, updates))


def _answer_call(
    servers: McpServers,
    server: str,
    catalog: Catalog,
    tool_name: str,
    call: UseTool,
    context: ToolContext,
    output_limit: OutputLimit,
) -> Events[Result]:
    tools = {tool.name: tool for tool in catalog.tools}
    subject = f"{server}.{tool_name}" if tool_name else server
    if tool_name not in tools:
        problem = (
            f"{server} has no tool {truncate_to_line(tool_name, 80)}.{format_suggestion(tool_name, tools)}"
            if tool_name
            else ""
        )
        text = f"{problem}\n{format_overview(server, list(tools.values()))}".strip()
        return build_text_result(
            text, ResultMetadata("other", subject, ok=not tool_name), problem or "its tools", context, output_limit
        )
    tool = tools[tool_name]
    if call.arguments is None and get_properties(tool):
        return build_text_result(
            format_tool_schema(server, tool), ResultMetadata("other", subject), "its schema", context, output_limit
        )
    arguments = convert_arguments(call.arguments or {}, tool)
    if problem := find_argument_error(arguments, tool):
        text = f"Not called: {problem}\n{format_tool_schema(server, tool)}"
        return build_text_result(text, ResultMetadata("other", subject, ok=False), problem, context, output_limit)
    context.approvals.approve_tool_call(subject, json.dumps(arguments, ensure_ascii=False))
    yield Waiting("preparing", label=f"Calling {subject}")
    return convert_result(servers.call_tool(server, tool.name, arguments), subject, context, output_limit)
