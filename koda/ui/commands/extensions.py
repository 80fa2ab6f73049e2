"""The commands for MCP servers and skills."""

from collections.abc import Callable

from koda.agent.agent import Agent
from koda.backends.token_counting import estimate_tokens
from koda.backends.tool_protocols import format_tools
from koda.errors import KodaError, UsageError
from koda.events import Events, Waiting, drain
from koda.system.extras import require_extra
from koda.text import format_count, format_suggestion
from koda.tools.mcp.launches import PROJECT_FILE, get_user_config_path, read_entries
from koda.tools.mcp.prompts import find_prompts
from koda.tools.mcp.signatures import format_signature
from koda.tools.mcp.tool import NAME, offer_servers
from koda.ui.commands.base import Command
from koda.ui.view import View
from koda.workspace.skills import find_skills


def show_servers(agent: Agent, view: View, requested: str) -> None:
    """Starts the server that is named, or else those that are allowed and whose tools are not known yet."""
    servers = agent.services.mcp
    for problem in servers.load_entries():
        view.print_notice(problem, "warning")
    if not servers.entries:
        view.print_output(
            f"There is no MCP server. Name them in {get_user_config_path()} or in the project's {PROJECT_FILE}."
        )
        return
    if requested and requested not in servers.entries:
        raise UsageError(f"There is no MCP server {requested}.{format_suggestion(requested, servers.entries)}")
    require_extra("mcp", "An MCP server")
    names = [requested] if requested else list(servers.entries)
    failures = {}
    for name in names:
        if requested or (servers.get_known_tools(name) is None and not servers.needs_approval(name)):
            try:
                view.watch_events(agent.start_operation(_start_server(agent, name)))
            except KodaError as error:
                failures[name] = str(error)
    drain(offer_servers(servers, agent.services.tool_registry, refresh=True))
    count = agent.session.counter.count_text if agent.session else estimate_tokens
    for name in names:
        _show_server(agent, view, name, count)
        if name in failures:
            view.print_output(f"  {failures[name]}", "red")
    offered = [
        spec for spec in agent.services.tool_registry.build_specs(agent.config.tool_prompts) if spec.name == NAME
    ]
    view.print_output(
        f"Each request carries about {count(format_tools(offered, 'native')):,} tokens for MCP in all.", "dim"
    )


def _start_server(agent: Agent, name: str) -> Events[None]:
    yield Waiting("preparing", label=f"Starting {name}")
    agent.services.mcp.start_server(name)


def _show_server(agent: Agent, view: View, name: str, count: Callable[[str], int]) -> None:
    servers = agent.services.mcp
    if servers.is_running(name):
        state = "running"
    elif servers.needs_approval(name):
        state = f"asks before it starts; :mcp {name} does so now"
    else:
        state = "starts on first use"
    view.print_output(f"{name} · {servers.entries[name].source} · {state}", "bold")
    if (tools := servers.get_known_tools(name)) is not None:
        listed, whole = count((servers.listing or {}).get(name, "")), count(format_tools(tools, "native"))
        view.print_output(
            f"  {format_count(len(tools), 'tool')}: {listed:,} tokens in the prompt, for schemas of {whole:,}", "dim"
        )
        for tool in tools:
            view.print_output(f"  {format_signature(tool)}")
    for command_name, (server, prompt) in find_prompts(servers).items():
        if server == name:
            view.print_output(f"  :{command_name}  {prompt.format_summary()}")


def _list_server_names(agent: Agent) -> list[str]:
    return [*read_entries(agent.workspace)[0]]


def show_skills(agent: Agent, view: View, _: str) -> None:
    from koda.ui.commands.lookup import is_reserved_name  # which needs this module's table

    skills = find_skills(agent.workspace)
    if not skills:
        view.print_output(
            "There is no skill. Put one in .agents/skills/NAME/SKILL.md, or a prompt in .agents/commands/NAME.md."
        )
    for name, skill in sorted(skills.items()):
        summary = "Not usable: a built-in command has this name." if is_reserved_name(name) else skill.get_summary()
        view.print_output(f":{name}  {summary}")
        view.print_output(f"    {agent.tool_context.workspace.get_display_name(skill.path)}", "dim")


COMMANDS = {
    "mcp": Command(show_servers, "[SERVER]", "Show the MCP servers, tools and cost, or start one.", _list_server_names),
    "skills": Command(show_skills, "", "List the skills and prompt files, each of which is a command."),
}
