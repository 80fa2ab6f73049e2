"""Everything that koda 0.2.0 stored opens whole. The release itself wrote the files in formats/release-2."""

import json
import os
import re
import shlex
import sqlite3
import time
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from koda import Decision
from koda.events import ToolFinished, drain
from koda.settings import load_settings
from koda.system.files import get_config_path, get_data_directory, get_project_directory
from tests.support.checks import join_notices
from tests.support.mcp_server import build_launch_config
from tests.support.replies import make_call

FIXTURES = Path(__file__).parents[1] / "formats/release-2"
# For each conversation, the messages after the system prompt that 0.2.0 sent on resuming it with "Go on."
RESUMED_REQUESTS = json.loads((FIXTURES / "resumed-requests.json").read_text())


@pytest.fixture(autouse=True)
def stored_data(project):
    """Installs the data directory and the workspace as they were before the killed command."""
    for source in (FIXTURES / "data").rglob("*"):
        if source.is_file() and source.parent.name != "unfinished":
            install_file(source, project)
    with closing(sqlite3.connect(next(get_data_directory().glob("checkpoints/*.db")))) as database, database:
        database.execute("update uses set time = ?", (time.time(),))  # blobs expire after 14 days
    (project / "new").mkdir()
    contents = {
        ".gitignore": "*.log\n",
        ".mcp.json": (FIXTURES / "mcp.json").read_text(),
        "build.log": "done\n",
        "fee.py": "FEE = 5\n",
        "keep.txt": "keep\n",
        "new/tax.py": "TAX = 7\n",
        "one.txt": "a\n",
        "run.sh": "true\n",
    }
    for name, content in contents.items():
        (project / name).write_text(content)
        (project / name).chmod(0o644)
    for name in (".", "new", "run.sh"):
        (project / name).chmod(0o755)
    (project / "link.py").symlink_to("fee.py")
    os.link(project / "one.txt", project / "two.txt")


def install_file(source, project):
    name = str(source.relative_to(FIXTURES / "data")).replace("PROJECT", get_project_directory(project).name)
    (target := get_data_directory() / name).parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source.read_bytes())


def run_calls(agent, server, *calls):
    server.script = list(calls)
    return [event for event in agent.run("Take the next step.") if isinstance(event, ToolFinished)]


@pytest.mark.parametrize("name", RESUMED_REQUESTS)
def test_resume_sends_the_same_messages_as_the_release(make_agent, server, name):
    *expected, expected_last = RESUMED_REQUESTS[name]["messages"]
    server.window = RESUMED_REQUESTS[name]["window"]
    server.props = {"modalities": {"vision": True}}
    agent = make_agent(server, auto_compact_at=0, leads=False)
    agent.resume(name)
    assert "damaged" not in join_notices(agent.run("Go on."))
    (request,) = server.requests
    system, *messages, last = request["messages"]
    preamble, messages[0]["content"] = messages[0]["content"].split("\n\n", 1)  # 0.2.0 sent no preamble
    assert preamble.startswith(f"[koda: workspace: {agent.workspace}; time: ")
    assert messages == expected
    assert re.sub(r"\n\n\[koda: the time is now .*]", "", last["content"]) == expected_last["content"]
    assert "Uses tabs" in system["content"]


@pytest.mark.parametrize("name", RESUMED_REQUESTS)
def test_resume_loads_every_message_and_field(agent, name):
    lines = (FIXTURES / f"data/projects/PROJECT/conversations/{name}.jsonl").read_text().splitlines()
    records = [record for record in map(json.loads, lines) if record["type"] == "message"]
    agent.resume(name)
    for message, record in zip(agent.conversation.messages, records, strict=True):
        assert (message.role, message.text) == (record["role"], record["text"])
        for field in ("call_id", "reasoning", "reasoning_details"):
            assert getattr(message, field) == record.get(field, "")
        for loaded, stored in zip(message.calls, record.get("calls", []), strict=True):
            assert {field: getattr(loaded, field) for field in stored} == stored
        for loaded, stored in zip(message.images, record.get("images", []), strict=True):
            assert {field: getattr(loaded, field) for field in stored} == stored
        if effect := record.get("effect"):
            metadata, ending = message.metadata, effect.pop("ending", "")
            for field, stored in ({"ok": True} | effect).items():
                assert getattr(metadata, field) == (tuple(stored) if field == "files" else stored)
            if metadata.kind == "command":
                assert metadata.command_result.format_status() == ending
            else:
                statuses = {"malformed": "malformed", "awaits code": "awaiting_code", "still running": "job_running"}
                assert metadata.status == (statuses[ending] if ending else None)


def test_refusal_reason_survives_a_new_summary(agent, server):
    agent.resume("commands")
    drain(agent.compact())
    agent.ask("Go on.")
    assert "leave fee.py alone" in server.get_last_prompt()


def test_resumed_conversation_can_be_extended_and_resumed_again(make_agent, server):
    server.window = 32768
    first = make_agent(server)
    first.resume("commands")
    run_calls(first, server, make_call("run_command", command="exit 7"))
    first.close()
    expected = server.requests[-1]["messages"][1:]
    second = make_agent(server)
    second.resume("commands")
    assert "damaged" not in join_notices(second.run("Go on."))
    assert server.requests[-1]["messages"][1 : len(expected) + 1] == expected


def test_saved_output_is_readable(agent, server):
    server.window = 32768
    agent.resume("commands")
    (result,) = run_calls(agent, server, make_call("read_file", path="out:1:1500-1501"))
    assert "1500" in result.text
    assert "1501" in result.text


def test_diff_matches_the_release(agent):
    agent.resume("changes")
    assert agent.diff() + "\n" == (FIXTURES / "changes.diff").read_text()


def test_redo_restores_the_last_undone_turn(agent, project):
    agent.resume("changes")
    assert agent.redo().restored == ["notes.md"]
    assert (project / "notes.md").read_text() == "# Notes\n"
    assert agent.redo() is None


def test_undo_reverts_a_command_and_then_the_edits(agent, project):
    agent.resume("changes")
    assert agent.undo().skipped == ["what job 1 did after its start"]
    assert (project / "old.txt").read_text() == "obsolete\n"
    assert (project / "run.sh").stat().st_mode & 0o777 == 0o644
    assert {"link.py", "one.txt", "two.txt", "build.log"}.isdisjoint(os.listdir(project))
    assert agent.undo().skipped == []
    assert (project / "fee.py").read_text() == "FEE = 4\n"
    assert not (project / "new").exists()
    assert agent.undo() is None


def test_unfinished_checkpoint_is_reported_and_can_be_undone(make_agent, server, project):
    (project / "fee.py").write_text("half\n")
    (project / "keep.txt").unlink()
    (project / "partial.txt").write_text("x\n")
    install_file(next(FIXTURES.glob("data/projects/PROJECT/unfinished/*")), project)
    agent = make_agent(server)
    assert (project / "fee.py").read_text() == "half\n"  # the user may have written it
    assert "is left as it is: fee.py, keep.txt, partial.txt" in join_notices(agent.connect())
    agent.resume("killed")
    assert sorted(agent.undo().restored) == ["fee.py", "keep.txt", "partial.txt"]
    assert (project / "fee.py").read_text() == "FEE = 5\n"
    assert (project / "keep.txt").read_text() == "keep\n"
    assert not (project / "partial.txt").exists()
    assert sorted(agent.redo().restored) == ["fee.py", "keep.txt", "partial.txt"]
    assert (project / "fee.py").read_text() == "half\n"


@pytest.mark.parametrize(
    ("command", "is_allowed"),
    [("echo exact", True), ("echo saved two", True), ("echo exact more", False), ("echo saved; echo more", False)],
)
def test_saved_command_permissions_keep_their_scope(make_agent, server, command, is_allowed):
    questions = []
    agent = make_agent(server, lambda question: questions.append(question) or Decision(True))
    run_calls(agent, server, make_call("run_command", command=command, outside=True))
    assert [question.subject for question in questions] == ([] if is_allowed else [command])


def test_saved_mcp_permissions_need_no_question(make_agent, server, project):
    pytest.importorskip("mcp")
    toy = build_launch_config()
    (project.parent / "toy.sh").write_text(f"exec {shlex.join([toy['command'], *toy['args']])}\n")
    agent = make_agent(server, lambda question: pytest.fail(f"Unexpected question: {question}"))
    (result,) = run_calls(agent, server, make_call("use_tool", name="toy.echo", arguments={"text": "hi"}))
    assert result.text == "hi"


def test_memory_reaches_a_new_conversation(agent, server):
    agent.ask("Look around.")
    assert "Uses tabs" in server.get_last_prompt()
    assert "The café opens at 9" in server.get_last_prompt()


def test_every_setting_is_loaded(project):
    text = (FIXTURES / "config.toml").read_text()
    get_config_path().parent.mkdir(parents=True)
    get_config_path().write_text(text)
    settings = load_settings(project)
    expected = tomllib.loads(text)
    assert not settings.warnings
    loaded = settings.config.model_dump(by_alias=True)
    assert {key: loaded[key] for key in expected} == expected
