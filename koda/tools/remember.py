"""`remember`."""

from typing import Annotated

from koda.messages import ResultMetadata
from koda.store.memory import require_short
from koda.tools.base import Aliases, Arguments, OutputLimit, Result, Tool
from koda.tools.context import ToolContext


class Remember(Arguments):
    fact: Annotated[str, Aliases("text content note")]


def remember_fact(arguments: Remember, context: ToolContext, output_limit: OutputLimit) -> Result:
    """Save a fact. It affects every later conversation, so it needs the same approval as an edit."""
    fact = " ".join(arguments.fact.split())
    require_short(fact)
    context.approvals.approve_file("edit", "the project's memory", "", f"+{fact}")
    context.memory.add_fact(fact)
    return Result("Remembered.", ResultMetadata("other", fact))


REMEMBER = Tool("remember", "Save a fact for later conversations.", Remember, remember_fact, subject=("fact",))
