"""`use_skill`, which lists the skills for the model and loads one. It is offered only with `skill_catalog`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic.json_schema import SkipJsonSchema

from koda.backends.token_counting import estimate_tokens
from koda.config import AgentConfig
from koda.context.truncation import fits_token_limit
from koda.errors import ToolError
from koda.messages import ResultMetadata
from koda.text import format_count, format_list, format_suggestion, replace_surrogates, truncate_to_line
from koda.tools.base import Aliases, Arguments, OutputLimit, Result, Tool
from koda.tools.context import ToolContext
from koda.tools.mcp.results import build_text_result
from koda.tools.registry import ToolRegistry
from koda.workspace.skills import Skill, find_skills

NAME = "use_skill"
CATALOG_TOKENS = 300
INTRODUCTION = "Load a skill's instructions before a task that it fits."


class UseSkill(Arguments):
    name: Annotated[str, Aliases("skill skill_name")]
    arguments: Annotated[SkipJsonSchema[str], Aliases("args")] = ""


def format_catalog(summaries: Mapping[str, str]) -> str:
    """Fit the catalog to CATALOG_TOKENS by shortening the summaries, then dropping them, then the last names."""
    for width in (200, 100, 50):
        catalog = "\n".join(f"{name}: {truncate_to_line(summary, width)}" for name, summary in summaries.items())
        if fits_token_limit(catalog, CATALOG_TOKENS, estimate_tokens):
            return catalog
    names = list(summaries)
    catalogs = (format_list(names, count) for count in range(min(len(names), CATALOG_TOKENS), 0, -1))
    return next((catalog for catalog in catalogs if fits_token_limit(catalog, CATALOG_TOKENS, estimate_tokens)), "")


def offer_skills(config: AgentConfig, workspace: Path, tool_registry: ToolRegistry, refresh: bool) -> None:
    """An offered catalog changes only with `refresh`, since a change invalidates the prompt cache."""
    if config.skill_catalog and NAME in tool_registry.tools and not refresh:
        return
    candidates = find_skills(workspace) if config.skill_catalog else {}
    if skills := {name: skill for name, skill in candidates.items() if skill.is_offered_to_model()}:
        catalog = format_catalog({name: skill.get_summary(200) for name, skill in skills.items()})
        description = replace_surrogates(f"{INTRODUCTION}\n{catalog}")
        tool_registry.add_tool(
            Tool(NAME, description, UseSkill, partial(use_skill, skills), ("name",), aliases=("skill", "load_skill"))
        )
    else:
        tool_registry.tools.pop(NAME, None)


def use_skill(skills: Mapping[str, Skill], call: UseSkill, context: ToolContext, output_limit: OutputLimit) -> Result:
    name = call.name.strip().lstrip("/:").lower()
    if name not in skills:
        advice = format_suggestion(name, skills) or f" The skills are {format_list(list(skills), 100)}."
        raise ToolError(f"There is no skill {truncate_to_line(name, 80)}.{advice}")
    text = skills[name].render_text(call.arguments, context.workspace.root, context.artifacts.directory.name)
    summary = format_count(text.count("\n") + 1, "line")
    return build_text_result(text, ResultMetadata("other", name), summary, context, output_limit)
