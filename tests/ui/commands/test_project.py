import pytest

from koda.errors import UsageError
from tests.support.replies import make_call
from tests.support.trees import write_files


def test_new_begins_another_conversation(enter_line, server):
    enter_line("First task")
    enter_line("/new")
    enter_line("Second task")
    assert "First task" not in server.get_last_prompt()


def test_plan_changes_nothing_and_names_the_way_back(enter_line, server, project):
    server.script = [make_call("write_file", path="a.py", content="n = 1\n")]
    assert ":approve all" in enter_line("/plan Add a module")
    assert "Add a module" in server.get_last_prompt()
    assert not (project / "a.py").exists()


def test_status_sends_no_request_and_follows_the_conversation(enter_line, agent, server, project):
    write_files(project, {"AGENTS.md": "Be brief."})
    assert "Instructions  AGENTS.md" in enter_line(":status")
    assert not server.received
    server.script = [make_call("write_file", path="a.txt", content="x")]
    enter_line("Write it")
    shown = enter_line(":status")
    for expected_text in (f"{agent.conversation.id}, 1 turn", "of 8,192 tokens", "Changed       a.txt", server.url):
        assert expected_text in shown


def test_init_drafts_from_the_environment_and_never_overwrites(enter_line, server, project):
    manifest = "[tool.pytest.ini_options]\n"
    write_files(project, {"pyproject.toml": manifest, "shop/prices.py": "", "tests/test_a.py": "import pytest\n"})
    enter_line("Look around")
    assert ":init yes writes it" in enter_line(":init")
    assert not (project / "AGENTS.md").exists()
    enter_line(":init yes")
    assert "-m pytest" in (project / "AGENTS.md").read_text()
    enter_line("Go on")
    assert "- `shop/`: 1 source file" in server.get_last_prompt()
    with pytest.raises(UsageError, match="exists already"):
        enter_line(":init yes")
