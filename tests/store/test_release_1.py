"""Files that koda 0.1.0 wrote open whole."""

import json
import shutil
from pathlib import Path

import pytest

from koda.settings import load_settings
from koda.store.conversation import get_conversations_directory
from koda.system.files import get_config_path, get_data_directory, get_project_directory
from tests.support.checks import assert_template_order, join_notices

WRITTEN = Path(__file__).parents[1] / "formats/release-1"


@pytest.fixture
def resumed(agent, project):
    get_conversations_directory(project).mkdir(parents=True)
    shutil.copy(WRITTEN / "conversation.jsonl", get_conversations_directory(project) / "old.jsonl")
    shutil.copy(WRITTEN / "memory.md", get_project_directory(project))
    changes = shutil.copytree(WRITTEN / "undo", get_data_directory() / "scratch/old") / "changes.jsonl"
    changes.write_text(changes.read_text().replace("/project", str(project)))
    agent.resume()
    return agent


def test_conversation_and_memory_are_loaded(resumed, server):
    records = map(json.loads, (WRITTEN / "conversation.jsonl").read_text().splitlines())
    texts = [record["text"] for record in records if record["type"] == "message"]
    assert [message.text for message in resumed.conversation.messages] == texts
    assert resumed.tool_context.memory.list_facts() == ["Uses tabs", "The café opens at 9"]
    server.window = 4096
    assert join_notices(resumed.run("Go on")) == ""
    assert "Never rename a function" in server.get_last_prompt()
    assert_template_order(server.requests[-1]["messages"])


def test_undo_blobs_are_usable(resumed, project):
    (project / "fee.py").write_text("FEE = 5\n")
    (project / "new").mkdir()
    (project / "new/tax.py").write_text("TAX = 7\n")
    resumed.undo()
    assert (project / "fee.py").read_text() == "FEE = 4\n"
    assert not (project / "new").exists()


def test_settings_are_loaded(project):
    get_config_path().parent.mkdir(parents=True)
    shutil.copy(WRITTEN / "config.toml", get_config_path())
    config, _, warnings = load_settings(project)
    assert not warnings
    assert (config.context_window, config.approve, config.coaching) == (16384, "edits", False)
    assert (config.instructions, config.extra_body) == ("Be brief.\nTest first.", {"seed": 1})
    assert config.tool_prompts == {"search": "Seek."}
