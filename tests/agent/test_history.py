"""Rewind, retry, fork and redo."""

import pytest

from koda import KodaError
from koda.events import drain
from tests.support.checks import generate_source
from tests.support.replies import SUMMARY, ScriptedReply, make_call


@pytest.fixture
def agent(make_agent, server, project):
    """After three turns, of which the first and the last change a.txt."""
    agent = make_agent(server, checks=False, leads=False)
    server.script = [make_call("write_file", path="a.txt", content="one\n")]
    agent.ask("First task")
    agent.ask("Second task")
    server.script = [make_call("edit_file", path="a.txt", old="one", new="three")]
    agent.ask("Third task")
    return agent


def test_a_rewind_takes_back_messages_and_files_and_extends_the_cached_prompt(agent, server, project):
    before_second = server.requests[2]["messages"][:-1]
    stored = agent.conversation.journal.path.read_bytes()
    assert agent.rewind(2) == ("Second task", ["a.txt"], [], [])
    assert (project / "a.txt").read_text() == "one\n"
    agent.ask("Other task")
    assert server.requests[-1]["messages"] == [*before_second, {"role": "user", "content": "Other task"}]
    assert agent.conversation.journal.path.read_bytes().startswith(stored)


@pytest.mark.parametrize("resumes", [False, True])
def test_redo_reverses_each_rewind_in_turn(agent, project, resumes):
    history = list(agent.conversation.history)
    agent.rewind(1)
    agent.rewind(2)
    assert not (project / "a.txt").exists()
    if resumes:
        agent.resume()
    assert agent.redo().turn_count == 2
    assert (project / "a.txt").read_text() == "one\n"
    assert agent.redo().turn_count == 1
    assert (project / "a.txt").read_text() == "three\n"
    assert agent.conversation.history == history
    assert agent.redo() is None
    assert agent.rewind(3).prompt == "First task"


def test_redo_reverses_a_rewind_after_the_users_own_command(agent):
    history = list(agent.conversation.history)
    agent.rewind(2)
    drain(agent.run_user_command("echo looked"))
    assert agent.redo().turn_count == 2
    assert agent.conversation.history[:-1] == history
    assert "looked" in agent.conversation.history[-1].text


def test_kept_files_are_named_to_the_model(agent, server, project):
    assert not agent.rewind(1, keep_files=True).restored
    agent.ask("Other task")
    assert (project / "a.txt").read_text() == "three\n"
    assert "have changed since: a.txt" in server.requests[-1]["messages"][-1]["content"]


def test_a_rewind_leaves_the_users_later_edit(agent, project):
    (project / "a.txt").write_text("own\n")
    assert "a.txt" in agent.rewind(3).skipped[0]
    assert (project / "a.txt").read_text() == "own\n"


def test_undo_after_a_rewind_goes_further_back(agent, project):
    agent.rewind(1)
    agent.undo()
    assert not (project / "a.txt").exists()


def test_a_rewind_past_a_summary_brings_the_messages_back(agent, server):
    server.script = [ScriptedReply(generate_source(200))]
    agent.ask("Fourth task")
    server.script = [SUMMARY]
    drain(agent.compact())
    summarized = list(agent.conversation.history)
    assert any(message.kind == "summary" for message in summarized)
    agent.rewind(1)
    assert agent.conversation.history == agent.conversation.active_messages
    agent.redo()
    assert agent.conversation.history == summarized


@pytest.mark.parametrize("resumes", [False, True])
def test_retry_sends_the_same_request_on_the_earlier_files(agent, server, project, resumes):
    server.script = [make_call("edit_file", path="a.txt", old="three", new="four")]
    drain(agent.run("Fourth task", "piped text"))
    first_request = server.requests[-2]
    if resumes:
        agent.resume()
    assert drain(agent.retry()).outcome == "answered"
    assert server.requests[-1]["messages"] == first_request["messages"]
    assert (project / "a.txt").read_text() == "three\n"


def test_a_fork_leaves_the_original_and_the_files(agent, project):
    original_id, history = agent.conversation.id, list(agent.conversation.history)
    assert agent.fork(2).prompt == "Second task"
    assert drain(agent.run("Other task")).conversation_id not in ("", original_id)
    assert (project / "a.txt").read_text() == "three\n"
    agent.resume(original_id)
    assert agent.conversation.history == history


@pytest.mark.parametrize("turn_count", [0, 4])
def test_a_count_out_of_range_is_refused(agent, turn_count):
    with pytest.raises(KodaError, match="has 3 turns"):
        agent.rewind(turn_count)
