import pytest

from koda.events import Notice
from koda.workspace.instructions import read_instructions
from tests.support.replies import make_call
from tests.support.trees import write_files


def test_imports_are_relative_recursive_and_read_once(project):
    files = {
        "AGENTS.md": "Agents.",
        "CLAUDE.md": "@AGENTS.md\nSee @docs/style.md, mail a@b.md, use @types/node and `@code.md`.\n```\n@code.md\n```",
        "docs/style.md": "Style. (@my\\ rules.md) @../CLAUDE.md",
        "docs/my rules.md": "Rules. @style.md",
        "code.md": "Code.",
    }
    write_files(project, files)
    instructions, problems = read_instructions(project, project)
    assert list(dict(instructions)) == ["AGENTS.md", "CLAUDE.md", "docs/style.md", "docs/my rules.md"]
    assert (len(instructions), problems) == (4, [])


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("~/diary.md", "outside the project"),
        ("../home/diary.md", "outside the project"),
        ("link.md", "outside the workspace"),
        (".env", "may hold secrets"),
        ("missing.md", "no such file"),
        ("picture.png", "picture.png is not imported"),
        ("0.md", "limited to 5 levels"),
    ],
)
def test_a_refused_import_is_reported(project, home, reference, reason):
    write_files(home, {"diary.md": "Private."})
    chain = {f"{number}.md": f"@{number + 1}.md" for number in range(5)} | {"5.md": "Private."}
    write_files(project, {"CLAUDE.md": f"@{reference}", ".env": "Private.", "picture.png": "Private.\0", **chain})
    (project / "link.md").symlink_to(home / "diary.md")
    instructions, (problem,) = read_instructions(project, project)
    assert reason in problem
    assert "Private." not in str(instructions)


def test_imports_reach_the_model_within_the_budget(agent, server, project):
    files = {
        "CLAUDE.md": "@docs/style.md @docs/long.md",
        "docs/style.md": "Use tabs.",
        "docs/long.md": "One more rule.\n" * 5000,
        "api/AGENTS.md": "@../docs/style.md @../docs/api.md",
        "docs/api.md": "Version every route.",
        "api/a.py": "n = 1\n",
    }
    write_files(project, files)
    server.script = [make_call("read_file", path="api/a.py")]
    notices = [event.text for event in agent.run("Take the next step.") if isinstance(event, Notice)]
    assert any("docs/long.md is too large" in text for text in notices)
    assert server.get_last_prompt().count("Use tabs.") == 1
    assert "Version every route." in server.get_tool_results()[0]
    assert agent.get_fill().used < 8192 // 5 + 1200
