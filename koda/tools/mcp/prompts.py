"""The servers' prompts, each of which is the command SERVER:PROMPT."""

from koda.errors import UsageError
from koda.text import format_list, format_marker, format_suggestion
from koda.tools.mcp.catalog import PromptSpec
from koda.tools.mcp.servers import McpServers
from koda.workspace.skills import format_command_name, split_arguments


def find_prompts(servers: McpServers) -> dict[str, tuple[str, PromptSpec]]:
    """Return the server and the prompt for each command name. No server is started."""
    servers.ensure_loaded()
    return {
        f"{format_command_name(server)}:{format_command_name(prompt.name)}": (server, prompt)
        for server in servers.entries
        if (catalog := servers.get_known_catalog(server))
        for prompt in catalog.prompts
    }


def find_prompt_server(servers: McpServers, command_name: str) -> tuple[str, str] | None:
    """Split `command_name` into a configured server and the rest. Other agents write mcp__server__prompt."""
    servers.ensure_loaded()
    for server in servers.entries:
        for prefix in (f"{format_command_name(server)}:", f"mcp__{format_command_name(server)}__"):
            if command_name.startswith(prefix):
                return server, command_name.removeprefix(prefix)
    return None


def _bind_arguments(prompt: PromptSpec, text: str) -> dict[str, str]:
    """Take NAME=VALUE by name and the other words by position. The last argument gets all remaining words."""
    values, positional = {}, []
    for word in split_arguments(text):
        name, separator, value = word.partition("=")
        if separator and name in prompt.arguments:
            values[name] = value
        else:
            positional.append(word)
    if names := [name for name in prompt.arguments if name not in values]:
        positional[len(names) - 1 :] = filter(None, [" ".join(positional[len(names) - 1 :])])
        values |= zip(names, positional, strict=False)
    if missing := [name for name, required in prompt.arguments.items() if required and name not in values]:
        raise UsageError(f"The prompt {prompt.name} needs {format_list(missing)}. It takes: {prompt.format_usage()}")
    return values


def fetch_prompt_text(servers: McpServers, server: str, name: str, arguments: str) -> str:
    prompts = {format_command_name(prompt.name): prompt for prompt in servers.start_server(server).prompts}
    if name not in prompts:
        raise UsageError(f"The MCP server {server} has no prompt {name}.{format_suggestion(name, prompts)}")
    texts = []
    for message in servers.get_prompt(server, prompts[name].name, _bind_arguments(prompts[name], arguments)).messages:
        block = message.content.resource if message.content.type == "resource" else message.content
        text = getattr(block, "text", None) or format_marker(f"left out: content of the type {message.content.type}")
        texts.append(text if message.role == "user" else f"Assistant: {text}")
    return "\n\n".join(texts)
