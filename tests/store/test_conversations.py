import json
import os
import shutil
from pathlib import Path

import pytest

from koda import KodaError
from koda.store import artifacts
from koda.store.conversation import get_conversations_directory
from koda.system.files import get_data_directory
from tests.support.checks import assert_only_appends, join_notices
from tests.support.conversations import load_conversation
from tests.support.replies import make_call

SAMPLE = Path(__file__).parents[1] / "formats/conversation-1.jsonl"


@pytest.fixture
def saved(agent):
    agent.ask("First task")
    agent.ask("Second task")
    agent.close()
    return agent.conversation.journal.path


@pytest.fixture
def resumed(make_agent, server):
    def resume_and_run(prompt):
        (agent := make_agent(server)).resume()
        events = list(agent.run(prompt))
        agent.close()
        return join_notices(events)

    return resume_and_run


def test_format_1_opens_whole(project, resumed, server):
    get_conversations_directory(project).mkdir(parents=True)
    path = Path(shutil.copy(SAMPLE, get_conversations_directory(project)))
    assert resumed("Go on") == ""
    assert all(text in server.get_last_prompt() for text in ("Uses tabs", "09:30+01:00", "Fix café.py", "Goal: fix"))
    assert server.get_tool_results() == ["total"]
    assert "Which part?" not in server.get_last_prompt()
    assert path.read_bytes().startswith(SAMPLE.read_bytes())
    assert load_conversation(project, path).messages[1].text == "Which part?"


def test_format_2_opens_whole(project, resumed, server):
    get_conversations_directory(project).mkdir(parents=True)
    path = Path(shutil.copy(SAMPLE.with_name("conversation-2.jsonl"), get_conversations_directory(project)))
    assert resumed("Go on") == ""
    sent = ("Fix café.py", "The total is wrong.", "never touch api.py", "Goal: fix", "the image is left out", "receipt")
    assert all(text in server.get_last_prompt() for text in sent)
    assert "A wrong idea." not in server.get_last_prompt()
    messages = load_conversation(project, path).messages
    assert messages[5].images[0].tokens == 85
    assert messages[7].metadata.files == ("b.py",)


def test_format_1_upgrades_refusal_reasons_and_the_activity_log(project):
    refusal = {"role": "tool", "text": "The user said no: hands off", "call_id": "a"}
    records = [
        {"type": "header", "version": 1, "workspace": "/project", "started": "2027-01-04T09:30:00+01:00"},
        {"type": "message", "role": "user", "text": "Go"},
        {"type": "message", "role": "assistant", "text": "", "calls": [{"id": "a", "name": "x", "arguments": "{}"}]},
        {"type": "message", **refusal, "effect": {"kind": "other", "subject": "a.py", "ok": False}},
        {"type": "plan", "window": 8192, "upto": 3, "kept": [[0, "whole", ""]], "ledger": "Ran: make", "ledger_at": 1},
    ]
    (path := project / "old.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    conversation = load_conversation(project, path)
    conversation.journal.close()
    assert conversation.history[2].metadata.reason == "hands off"
    assert [message.text for message in conversation.plan.build_messages(conversation.history)] == ["Go", "Ran: make"]


def test_a_newer_format_is_refused_untouched(saved, resumed):
    saved.write_bytes(newer := saved.read_bytes().replace(b'"version":3', b'"version":99'))
    with pytest.raises(KodaError, match="newer koda"):
        resumed("Go on")
    assert saved.read_bytes() == newer


def test_files_are_private_and_outside_the_project(run_tool, project):
    run_tool("run_command", command="seq 9000")
    run_tool("remember", fact="A fact")
    assert not os.listdir(project)
    assert {path.stat().st_mode & 0o077 for path in (get_data_directory(), *get_data_directory().rglob("*"))} == {0}


def test_two_turns_and_a_resume_only_append(saved, resumed, server):
    resumed("Third task")
    assert_only_appends(server.requests)


def test_a_torn_last_record_costs_only_itself(saved, resumed, server):
    saved.write_bytes(saved.read_bytes()[:-10])
    assert "1 damaged record" in resumed("Third task")
    resumed("Fourth task")
    assert server.get_last_prompt().count(" task") == 4
    assert server.get_last_prompt().count("Done.") == 2


def test_nul_bytes_between_records_lose_none(saved, resumed, server):
    saved.write_bytes(saved.read_bytes().replace(b'Done."}\n', b'Done."}\n' + b"\0" * 200, 1))
    assert "damaged" in resumed("Third task")
    assert_only_appends(server.requests)


def test_a_second_koda_goes_on_in_a_copy(agent, resumed, server, project):
    agent.ask("First task")
    assert "in a copy" in resumed("Other task")
    agent.ask("Second task")
    texts = [path.read_text() for path in get_conversations_directory(project).iterdir()]
    assert sorted(("First" in text, "Other" in text, "Second" in text) for text in texts) == [(1, 0, 1), (1, 1, 0)]


def test_a_home_that_cannot_be_written_is_reported_and_the_conversation_saved_later(agent, server, home):
    (home / ".local").touch()
    server.script = [make_call("write_file", path="a", content="x"), make_call("run_command", command="seq 9000")]
    assert "not being saved" in join_notices(agent.run("First task"))
    (home / ".local").unlink()
    agent.ask("Second task")
    assert "First task" in agent.conversation.journal.path.read_text()


def test_old_outputs_are_pruned_but_conversations_are_not(run_tool, agent):
    run_tool("run_command", command="seq 9000")
    for path in get_data_directory().rglob("*"):
        os.utime(path, (0, 0))
    artifacts.ArtifactStore("another").save_output("new")
    assert "Run the command again" in run_tool("read_file", path="out:1").text
    assert agent.conversation.journal.path.exists()
