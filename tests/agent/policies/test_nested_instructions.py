import pytest

from koda import Agent, AgentConfig
from koda.events import Notice
from tests.support.replies import combine_calls, make_call


@pytest.fixture
def repository(project):
    files = {
        ".git/HEAD": "",
        "pyproject.toml": "",
        "AGENTS.md": "Use tabs.",
        "web/AGENTS.md": "Never use jQuery.",
        "web/CLAUDE.md": "Never use jQuery.",
        "web/app/main.js": "start()",
        "web/index.js": "index()",
        "api/main.py": "serve()",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    return project


def fetch_system_prompt(directory, server):
    with Agent(AgentConfig(base_url=server.url), directory) as agent:
        agent.ask("Look around.")
    return server.requests[-1]["messages"][0]["content"]


def test_start_in_a_subdirectory_sends_parent_instructions(repository, server):
    (repository.parent / "AGENTS.md").write_text("Beyond the repository.")
    system = fetch_system_prompt(repository / "web/app", server)
    assert system.index("Use tabs.") < system.index("Never use jQuery.")
    assert system.count("jQuery") == 1
    assert "Project type: Python" in system
    assert "Beyond" not in system


def test_nothing_is_taken_from_above_outside_a_repository_or_from_one_of_dotfiles(project, home, server):
    (home / ".git").mkdir()
    for directory in (project, home):
        (directory / "AGENTS.md").write_text("Use tabs.")
        (directory / "sub").mkdir()
        assert "Use tabs." not in fetch_system_prompt(directory / "sub", server)


def test_a_nested_file_comes_once_with_the_first_result_from_its_directory(repository, agent, server):
    reads = [make_call("read_file", path=name) for name in ("api/main.py", "web/app/main.js", "web/index.js")]
    server.script = [combine_calls(*reads)]
    agent.ask("Look around.")
    assert "jQuery" not in str(server.requests[0])
    assert [text.count("Never use jQuery.") for text in server.get_tool_results()] == [0, 1, 0]
    server.script = [make_call("search", pattern="index", path="web")]
    agent.ask("Go on.")
    assert server.get_last_prompt().count("jQuery") == 1
    assert server.get_last_prompt().count("Use tabs.") == 1


def test_instructions_are_resent_after_leaving_the_context(repository, agent, run_tool, server):
    run_tool("read_file", path="web/index.js")
    agent.conversation.rewind_messages(len(agent.conversation.history))
    run_tool("read_file", path="web/index.js")
    assert server.get_last_prompt().count("Never use jQuery.") == 1


def test_an_ignored_directory_gives_no_instructions(repository, run_tool, server):
    (repository / ".gitignore").write_text("web/\n")
    assert run_tool("read_file", path="web/app/main.js").ok
    assert "jQuery" not in server.get_last_prompt()


@pytest.mark.parametrize("request_", ["Tidy @web/index.js.", "Tidy web/index.js, please."])
def test_instructions_accompany_an_attachment(repository, agent, server, request_):
    agent.ask(request_)
    assert "Never use jQuery." in server.get_last_prompt()


def test_long_file_is_truncated_and_external_symlink_is_not_followed(repository, home, agent, server):
    (repository / "web/AGENTS.md").write_text("One more rule.\n" * 5000)
    (home / "diary").write_text("Private.")
    (repository / "api/AGENTS.md").symlink_to(home / "diary")
    server.script = [make_call("read_file", path="web/index.js"), make_call("read_file", path="api/main.py")]
    notices = " ".join(event.text for event in agent.run("Look around.") if isinstance(event, Notice))
    assert "read_file web/AGENTS.md offset=" in server.get_tool_results()[0]
    assert "Private." not in server.get_last_prompt()
    assert "web/AGENTS.md is too large" in notices
    assert "api/AGENTS.md is not read" in notices
