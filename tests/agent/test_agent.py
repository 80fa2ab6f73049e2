"""`Agent`, as Python programs use it."""

import threading
from dataclasses import FrozenInstanceError

import pytest

from koda import Agent, AgentConfig, Decision, KodaError
from koda.events import Notice, TextDelta, ToolFinished, ToolStarted, drain
from koda.messages import ResultMetadata
from koda.tools.base import Arguments, Result, Tool
from tests.support.checks import assert_only_appends, assert_template_order, generate_source, poll_until
from tests.support.replies import RawResponse, combine_calls, encode_event, make_call


def test_events_are_frozen_differ_by_type_and_unpack():
    assert TextDelta("a") != Notice("a")
    name, subject = started = ToolStarted("search", "x", call_id="1")
    assert (name, subject) == ("search", "x")
    with pytest.raises(FrozenInstanceError):
        started.name = "other"


def test_every_call_has_both_events_with_its_id_even_when_skipped(make_agent, server):
    server.script = [combine_calls(*(make_call("write_file", path=name, content="x") for name in "ab"))]
    events = list(make_agent(server, lambda _: Decision(False)).run("Go"))
    for kind in (ToolStarted, ToolFinished):
        assert [event.call_id for event in events if isinstance(event, kind)] == ["call00000", "call00001"]


def test_a_registered_tool_gets_a_lean_schema_and_wins_over_an_alias(agent, server, run_tool):
    class Shout(Arguments):
        text: str
        loudly: bool = False
        times: int | None = None

    def shout_text(arguments, context, output_limit):
        text = arguments.text.upper() if arguments.loudly else arguments.text
        return Result(text * (arguments.times or 1), ResultMetadata("other", arguments.text))

    agent.services.tool_registry.add_tool(Tool("list", "Shout a text.", Shout, shout_text, subject=("text",)))
    assert run_tool("list", text="a", loudly=True, times=2).text == "AA"  # its own name wins over search's alias
    assert run_tool("list", text="a").text == "a"
    assert server.requests[0]["tools"][-1]["function"]["parameters"] == {
        "type": "object",
        "properties": {"text": {"type": "string"}, "loudly": {"type": "boolean"}, "times": {"type": "integer"}},
        "required": ["text"],
    }


def test_a_description_for_an_unknown_tool_names_the_tools(make_agent, server):
    with pytest.raises(KodaError, match="'read', but the tools are read_file"):
        make_agent(server, tool_prompts={"read": "x"}).ask("Go")


@pytest.mark.parametrize(
    "blocked",
    [
        lambda: RawResponse(iter([60])),
        lambda: RawResponse(iter([encode_event({"content": "Par"}), 60])),
        lambda: make_call("bash", cmd="sleep 60"),
    ],
)
def test_another_thread_cancels_a_blocked_turn(agent, server, blocked):
    server.script = [blocked()]
    timer = threading.Timer(0.3, lambda: poll_until(lambda: server.requests) and agent.cancel())
    timer.start()
    assert drain(agent.run("Go")).outcome == "stopped"
    assert agent.ask("Go on") == "Done."
    assert_template_order(server.requests[-1]["messages"])


@pytest.mark.parametrize(
    "change", [{"context_tokens": "2k"}, {"compaction_reserve_tokens": "8k"}, {"max_steps": 3, "approve": "never"}]
)
def test_a_refused_change_changes_nothing(make_agent, server, change):
    agent = make_agent(server, system_prompt=generate_source(60))
    agent.ask("Go")
    before = agent.config.model_copy()
    with pytest.raises(KodaError):
        drain(agent.configure(change))
    assert agent.config == before
    assert agent.ask("Go on") == "Done."
    assert_only_appends(server.requests)


def test_resume_takes_an_id(agent, make_agent, server):
    agent.ask("First task")
    agent.close()
    (other := make_agent(server)).resume(id=agent.conversation.id)
    assert other.conversation.messages[0].text == "First task"


def test_a_turn_that_is_cancelled_before_its_first_event_does_not_run(agent, server):
    turn = agent.run("Fix the parser")
    agent.cancel()
    assert list(turn)[-1].outcome == "stopped"
    assert not server.requests
    assert agent.ask("Fix the parser")


def test_agents_that_are_built_from_one_config_do_not_share_it(project):
    config = AgentConfig()
    with Agent(config, project) as first, Agent(config, project) as second:
        drain(first.configure({"approve": "all"}))
        assert first.services.approvals.allows_command("rm a")
        assert not second.services.approvals.allows_command("rm a")
    assert config.approve == "ask"
