"""What a server offers, as it is cached between runs."""

import json
from typing import NamedTuple

from koda.messages import ToolSpec
from koda.text import truncate_to_line


class PromptSpec(NamedTuple):
    name: str
    description: str
    arguments: dict[str, bool]  # whether each is required

    def format_usage(self) -> str:
        return " ".join(name.upper() if required else f"[{name.upper()}]" for name, required in self.arguments.items())

    def format_summary(self) -> str:
        return truncate_to_line(" · ".join(filter(None, (self.format_usage(), self.description))), 100)


class Catalog(NamedTuple):
    tools: list[ToolSpec]
    prompts: list[PromptSpec]
    instructions: str

    def encode_json(self) -> bytes:
        return json.dumps(self._asdict()).encode()


def decode_catalog(data: bytes) -> Catalog:
    """Raises ValueError, TypeError or KeyError if `data` has another format."""
    fields = json.loads(data)
    tools, prompts = (ToolSpec(*tool) for tool in fields["tools"]), (PromptSpec(*item) for item in fields["prompts"])
    return Catalog(list(tools), list(prompts), fields["instructions"])
