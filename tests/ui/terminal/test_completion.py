import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from koda.ui.terminal.completion import ReplCompleter, should_open_menu
from tests.support.trees import write_files


@pytest.mark.parametrize(
    ("typed", "expected_texts"),
    [
        ("@", ['"my notes.md"', "shop/", "tests/", "shop/prices.py", "tests/test_prices.py", ".gitignore"]),
        ("See @PRICES", ["shop/prices.py", "tests/test_prices.py"]),
        (":plan (@tstpri", ["tests/test_prices.py"]),
        ("@shop/", ["shop/prices.py"]),
        ("@shop/prices.py", []),
        ("@out/l", ["og.txt"]),
        ("@[^\\", []),
        ("me@sh", []),
    ],
)
def test_a_mention_completes_from_the_projects_files(make_agent, project, typed, expected_texts):
    names = ("shop/prices.py", "tests/test_prices.py", "my notes.md", ".git/HEAD", ".venv/prices.py", "out/log.txt")
    write_files(project, {**dict.fromkeys(names, ""), ".gitignore": "out/\n"})
    completions = ReplCompleter(make_agent()).get_completions(Document(typed), CompleteEvent())
    assert [completion.text for completion in completions] == expected_texts


def test_the_menu_opens_only_for_a_command_name_or_a_mention():
    lines = [":", "/re", "See @", "one\n@a", ":model ", "/usr/b", "a: b", "me@example.com", "@a.py then"]
    assert [line for line in lines if should_open_menu(Document(line))] == lines[:4]
