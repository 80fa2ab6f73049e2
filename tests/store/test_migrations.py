import shutil
from pathlib import Path

import pytest

from koda.permissions.rules import format_rule
from koda.store.conversation import get_conversations_directory
from koda.store.journal import read_records
from koda.store.migrations import upgrade_conversation_record, upgrade_permission_record
from koda.store.serialization import decode_message, decode_permission_rule
from koda.system.notices import NoticeQueue
from tests.support.checks import assert_only_appends
from tests.support.conversations import load_conversation
from tests.support.replies import make_call


def decode_version_2_message(**fields):
    return decode_message(upgrade_conversation_record({"type": "message", "role": "tool", "text": ""} | fields, 2))


@pytest.mark.parametrize("suffix", ["", ", undone"])
@pytest.mark.parametrize(
    "ending",
    [
        "exit 0",
        "exit 127",
        "exit -9",
        "exit 2 in the pipe",
        "ended by signal 9",
        "stopped: time ran out after 0.5 s",
        "stopped: time ran out after 15 s without output",
        "stopped: output passed 32 MB or 500,000 lines",
        "interrupted by the user",
        "stopped",
        "running as job 2",
    ],
)
def test_upgraded_command_result_formats_as_the_stored_ending(ending, suffix):
    message = decode_version_2_message(effect={"kind": "command", "subject": "make", "ending": ending + suffix})
    assert message.metadata.command_result.format_status() == ending + suffix


def test_upgrades_statuses_and_plan_mode_notes():
    message = decode_version_2_message(effect={"kind": "other", "subject": "a.py", "ending": "awaits code"})
    assert message.metadata.status == "awaiting_code"
    text = "[koda: plan mode: look, but change nothing; answer with what you would do]"
    assert decode_version_2_message(role="user", kind="note", text=text).note_type == "plan_mode_start"
    assert decode_version_2_message(role="user", kind="request", text=text).note_type is None


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("exactly rm *", "command"),
        ("git commit *", "command_pattern"),
        ("calls of git.status", "mcp_tool"),
        ("the MCP server git of .mcp.json 0a1b2c", "mcp_server"),
    ],
)
def test_upgraded_permission_rule_formats_as_the_stored_sentence(text, kind):
    rule = decode_permission_rule(upgrade_permission_record({"allows": text}))
    assert (rule.kind, format_rule(rule)) == (kind, text)


@pytest.mark.parametrize("record", [{"kind": "command"}, {"kind": "edit", "subject": ".env"}])
def test_damaged_permission_record_allows_nothing(record):
    assert decode_permission_rule(upgrade_permission_record(record)) is None


@pytest.mark.parametrize("version", [1, 2])
def test_old_conversation_resumes_after_new_records_are_appended(make_agent, server, project, version):
    get_conversations_directory(project).mkdir(parents=True)
    sample = Path(__file__).parents[1] / f"formats/conversation-{version}.jsonl"
    path = Path(shutil.copy(sample, get_conversations_directory(project)))
    server.script = [make_call("run_command", command="exit 3")]
    for prompt in ("Run it", "Continue"):
        (agent := make_agent(server, approve="all")).resume()
        agent.ask(prompt)
        agent.close()
    assert_only_appends(server.requests)
    assert [record["version"] for record in read_records(path)[0] if record["type"] == "header"] == [version, 3]
    resumed = load_conversation(project, path, queue := NoticeQueue())
    resumed.journal.close()
    assert (resumed.messages, list(queue.flush_notices())) == (agent.conversation.messages, [])
    assert "exit 3" in server.get_tool_results()[-1]
