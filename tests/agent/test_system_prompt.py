"""The system prompt, instruction files and memory."""

import re
from datetime import datetime, timedelta

import pytest

from koda import Agent, AgentConfig, KodaError
from koda.agent.input import intake
from koda.agent.system_prompt import BUILT_IN
from koda.events import drain
from tests.support.checks import assert_only_appends, generate_source, join_notices
from tests.support.replies import ScriptedReply, make_call


def get_system_prompt(server):
    return server.requests[-1]["messages"][0]["content"]


def test_the_parts_come_in_order_and_the_same_text_once(make_agent, server, project):
    (project / "pyproject.toml").touch()
    (project / "AGENTS.md").write_bytes("\ufeffUse café.\r\nNo tabs.".encode())
    (project / "CLAUDE.md").write_text("Use café.\nNo tabs.\n")
    (project / ".koda.md").write_text("Last.")
    make_agent(server, system_prompt="Own prompt.", instructions="Mine.", tool_prompts={"search": "Seek."}).ask("Go")
    assert re.fullmatch(
        r"Own prompt.\n\nProject type: Python. Paths are relative to its root."
        r"\n\nMine.\n\nUse café.\nNo tabs.\n\nLast.",
        get_system_prompt(server),
    )
    assert server.requests[0]["tools"][3]["function"]["description"] == "Seek."


@pytest.mark.parametrize("protocol", ["native", "text"])
def test_the_workspace_path_and_the_minute_follow_the_prefix_that_runs_share(server, tmp_path, protocol):
    for name in ("first", "second"):
        (workspace := tmp_path.resolve() / name).mkdir()
        with Agent(AgentConfig(base_url=server.url, tool_protocol=protocol), workspace) as agent:
            agent.ask("Go")
            started = agent.conversation.started
        opening = server.requests[-1]["messages"][1]["content"]
        assert opening.startswith(f"[koda: workspace: {workspace}; time: {started:%Y-%m-%d %H:%M}")
    first, second = server.requests
    assert (first["messages"][0], first.get("tools")) == (second["messages"][0], second.get("tools"))


def test_large_instructions_are_truncated_with_a_notice(agent, server, project):
    server.window = 4096
    (project / "AGENTS.md").write_text(generate_source(1400))
    assert "AGENTS.md is too large" in join_notices(agent.run("Go"))
    assert get_system_prompt(server).startswith(BUILT_IN)
    assert "read_file AGENTS.md offset=" in get_system_prompt(server)
    assert len(server.requests) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_instructions_in_another_encoding_are_an_error_that_names_the_file(agent, project, encoding):
    (project / "AGENTS.md").write_bytes("café".encode(encoding))
    with pytest.raises(KodaError, match=r"AGENTS.md is not UTF-8"):
        agent.ask("Go")


def test_an_instruction_file_that_links_outside_is_not_read(agent, server, project, home):
    (home / "private").write_text("hush")
    (project / "AGENTS.md").symlink_to(home / "private")
    assert "is not read" in join_notices(agent.run("Go"))
    assert "hush" not in server.get_last_prompt()


def test_midnight_a_new_file_and_a_new_fact_leave_the_start_alone(agent, server, monkeypatch):
    server.script = [
        make_call("write_file", path="Cargo.toml", content="a = 1"),
        make_call("remember", fact="New fact"),
        make_call("search"),
    ]
    agent.ask("Go")

    class Tomorrow(datetime):
        @classmethod
        def now(cls):
            return datetime.now() + timedelta(days=1)

    monkeypatch.setattr(intake, "datetime", Tomorrow)
    agent.ask("Go on")
    assert_only_appends(server.requests)
    assert "the time is now" in server.requests[-1]["messages"][-1]["content"]
    server.script = [ScriptedReply(generate_source(200))]
    agent.ask("More")
    drain(agent.compact())
    agent.ask("Last")
    assert "New fact" in get_system_prompt(server)


@pytest.mark.parametrize(("window", "facts"), [(2048, 4), (8192, 8), (200_000, 20)])
def test_the_prompt_takes_the_relevant_and_recent_facts(agent, window, facts):
    for fact in ("The parser is generated", *(f"Fact {number} " + "x" * 100 for number in range(30))):
        agent.tool_context.memory.add_fact(fact)
    chosen = agent.tool_context.memory.select_facts("Fix the parser", window)
    assert len(chosen) == facts
    assert "parser" in chosen[0]
    assert "Fact 29" in chosen[-1]


def test_a_long_fact_is_sent_whole_or_refused(agent, server):
    fact = "The release goes through the staging bucket first. " * 5 + "NEVER upload"
    agent.tool_context.memory.add_fact(fact)
    with pytest.raises(KodaError, match="Not remembered"):
        agent.tool_context.memory.add_fact(fact * 3)
    agent.ask("Go")
    assert get_system_prompt(server).endswith(f"Remembered:\n- {fact}")


def test_reads_a_hand_edited_memory_file(agent):
    agent.tool_context.memory.add_fact("First")
    agent.tool_context.memory.path.write_bytes("\ufeff# Notes\r\n- Café\r\n\r\n* café.\r\n1. Second".encode())
    agent.tool_context.memory.add_fact("Third")
    assert agent.tool_context.memory.list_facts() == ["café.", "Second", "Third"]
    assert agent.tool_context.memory.remove_fact("sec") == "Second"
    assert "# Notes" in agent.tool_context.memory.path.read_text()
