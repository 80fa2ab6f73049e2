"""Has koda fix the tests of a directory: python examples/fix_tests.py examples/shop"""

import sys

from koda import Agent, AgentConfig, Decision, Permission
from koda.events import Finished, ToolFinished
from koda.text import printable

TESTS = "python3 -m unittest"


def decide_permission(permission: Permission) -> Decision:
    """Edits inside the directory, and the test command where no sandbox lets it run unasked. Nothing else."""
    allowed = permission.subject == TESTS if permission.action == "run" else not permission.concern
    return Decision(allowed, reason=f"the only command allowed is {TESTS}")


with Agent(AgentConfig(max_steps=20), sys.argv[1], decide_permission) as agent:
    for event in agent.run(f"`{TESTS}` fails. Fix the code, not the tests."):
        if isinstance(event, ToolFinished):
            print(printable(event.diff or f"{event.name} {event.subject}"))
        elif isinstance(event, Finished):
            print(printable(event.answer or event.reason))
