import pytest

from koda.errors import UsageError
from tests.support.trees import write_files


@pytest.mark.parametrize(
    ("line", "advice"), [("/doctor", "Try :help"), ("/reveiw main", "Did you mean /review"), ("/a:b", "Try :help")]
)
def test_an_unknown_command_is_refused(enter_line, server, line, advice):
    with pytest.raises(UsageError, match=advice):
        enter_line(line)
    assert not server.requests


@pytest.mark.parametrize("line", ["/tmp is full", "/usr/bin/nope fails", ":8080 is in use", "/main.py is broken", "!"])
def test_a_path_or_a_port_begins_a_message(enter_line, server, line):
    enter_line(line)
    assert line in server.get_last_prompt()


@pytest.mark.parametrize("name", ["new", "plan", "status", "init", "review", "commit", "output", "copy", "retry"])
def test_a_prompt_file_wins_over_a_newer_command(enter_line, server, project, name):
    write_files(project, {f".claude/commands/{name}.md": "The project's own."})
    enter_line(f"/{name}")
    assert "The project's own." in server.get_last_prompt()
