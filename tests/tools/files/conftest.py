import json

import pytest

from koda import Agent, AgentConfig
from koda.events import drain
from koda.messages import ToolCall
from koda.tools.base import OutputLimit
from koda.tools.executor import ToolExecutor


@pytest.fixture
def offline_agent(project, cleanup):
    agent = cleanup.enter_context(Agent(AgentConfig(approve="all"), project))
    agent.tool_context.changes.begin_turn()
    return agent


@pytest.fixture
def execute(offline_agent):
    """Run one call as a reply would, without a model."""

    def execute_call(name, /, **arguments):
        registry = offline_agent.services.tool_registry
        call = registry.repair_call(ToolCall("1", name, json.dumps(arguments)))
        executor = ToolExecutor(registry, offline_agent.tool_context)
        return drain(executor.execute_call(call, OutputLimit(8000, len)))

    return execute_call


@pytest.fixture
def write_files(project):
    def write_all(files):
        for name, text in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)

    return write_all
