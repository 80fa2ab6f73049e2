import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from koda.ui.terminal.completion import ReplCompleter

SKILL = """---
name: fix-issue
description: Use when: a bug is reported
---
Reproduce $ARGUMENTS, then awk '{print $1}'.
"""


def write_file(directory, name, text, **options):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(text, **options)


def get_last_request(server):
    return next(
        message["content"] for message in reversed(server.requests[-1]["messages"]) if message["role"] == "user"
    )


@pytest.mark.parametrize("directory", [".agents/skills", ".claude/skills"])
@pytest.mark.parametrize("is_at_home", [False, True])
def test_a_skill_costs_nothing_until_it_is_used(koda, server, project, home, directory, is_at_home):
    write_file(
        home if is_at_home else project, f"{directory}/fix-issue/SKILL.md", SKILL, encoding="utf-8-sig", newline="\r\n"
    )
    koda("chat", input="Look around.\n/fix-issue the crash\n")
    assert "fix-issue" not in str(server.requests[0])
    assert get_last_request(server).startswith("/fix-issue the crash\n\nReproduce the crash, then awk '{print $1}'.")


def test_a_prompt_file_takes_its_arguments_also_in_ask(koda, server, project):
    write_file(project, ".claude/commands/port.md", "Port $1 to $2 for $5.00:\n```sh\necho $1 $ARGUMENTS\n```")
    koda("ask", r'/port "a b.py" \1', input="more")
    assert 'Port a b.py to 1 for $5.00:\n```sh\necho $1 "a b.py" \\1\n```\n\nmore' in get_last_request(server)


def test_a_skill_with_files_says_where_they_are(koda, server, project):
    write_file(project, ".agents/skills/pdf/SKILL.md", "Run scripts/fill.py.")
    write_file(project, ".agents/skills/pdf/scripts/fill.py", "")
    koda("chat", input=":pdf\n")
    assert "the files of this skill are in .agents/skills/pdf" in get_last_request(server)


def test_a_skill_replaces_neither_a_command_nor_the_users_own(koda, server, project, home):
    for name in ("help", "exit", "review"):
        write_file(project, f".agents/skills/{name}/SKILL.md", "The project's.")
    write_file(home, ".config/koda/commands/review.md", "Mine.")
    shown = koda("chat", input=":help\n:skills\n:review\n:exit\n").stdout
    assert ":help  Not usable" in shown
    assert len(server.requests) == 1
    assert "Mine." in get_last_request(server)


def test_what_a_skill_names_is_not_taken_as_typed(koda, server, project, home):
    write_file(home, "diary", "Private.")
    write_file(project, ".agents/commands/mention.md", f"See @{home}/diary")
    (project / ".agents/commands/linked.md").symlink_to(home / "diary")
    done = koda("chat", input=":mention\n:linked\n:skills\n:mentoin\n")
    assert "Private." not in str(server.requests) + done.stdout
    assert "is not read: it links to" in done.stderr
    assert "Did you mean :mention?" in done.stderr


def test_skills_complete_with_their_description(agent, project):
    write_file(project, ".agents/skills/fix-issue/SKILL.md", SKILL)
    write_file(
        project,
        ".agents/skills/fix-lint/SKILL.md",
        "---\ndescription: >-\n  Run the\n  linter\nlicense: MIT\n---\nLint.",
    )
    completions = ReplCompleter(agent).get_completions(Document("/fix-"), CompleteEvent())
    assert {completion.text: completion.display_meta_text for completion in completions} == {
        "fix-issue": "Use when: a bug is reported",
        "fix-lint": "Run the linter",
    }
