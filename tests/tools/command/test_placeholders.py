"""Secret files and variables in the sandbox."""

import base64
import shutil

import pytest

from tests.support.commands import YES
from tests.support.trees import commit_all, write_files

TOKEN = "Zq81mX72kLp93Vb"
DOTENV = f"PORT=8080\nAPI_TOKEN={TOKEN}\n"


@pytest.mark.parametrize("kind", ["overlay", "job", "no overlay", "copy"])
def test_no_encoding_reveals_a_secret(make_user, project, monkeypatch, kind):
    write_files(project, {"api/.env": DOTENV})
    monkeypatch.setenv("SHOP_TOKEN", TOKEN[::-1])
    user = make_user(approve="edits", has_overlay=kind in ("overlay", "job"))
    outcome = user.run_request(
        "echo $SHOP_TOKEN | cat api/.env - | base64", is_job=kind == "job", is_isolated=kind == "copy"
    )
    decoded = base64.b64decode(outcome.output).decode()
    assert decoded.startswith("PORT=8080\nAPI_TOKEN=[secret:")
    assert decoded.count("[secret:") == 2


def test_harmless_variables_pass_and_a_withheld_one_is_named_once(editor, monkeypatch):
    for name, value in {"TOKEN_LIMIT": "100", "COOKIE_DOMAIN": "shop.test", "SHOP_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, value)
    assert editor.run_command("echo $TOKEN_LIMIT $COOKIE_DOMAIN").text == "100 shop.test"
    assert ["$SHOP_TOKEN" in editor.run_command("false").text for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sed -i s/8080/9090/ .env", {".env": DOTENV.replace("8080", "9090")}),
        ("mv .env .env.old", {".env.old": DOTENV}),
        ("touch .env", {".env": DOTENV}),
    ],
)
def test_a_command_that_rewrites_a_secret_file_keeps_its_real_values(editor, project, command, expected):
    write_files(project, {".env": DOTENV})
    editor.answers = [YES]
    editor.run_command(command)
    assert {path.name: path.read_text() for path in project.iterdir()} == expected
    assert len(editor.questions) == (not command.startswith("touch"))
    assert TOKEN[::-1] not in editor.run_command("cat .env* | rev").text


def test_a_copy_under_another_name_holds_placeholders(editor, project):
    write_files(project, {".env": DOTENV})
    editor.run_command("cp .env copy.txt")
    assert "[secret:" in (project / "copy.txt").read_text()


def test_the_model_can_ask_for_the_real_values(editor, project):
    write_files(project, {".env": DOTENV})
    editor.answers = [YES]
    assert TOKEN[::-1] in editor.run_command("rev .env", secrets=True).text
    assert ".env" in editor.questions[0].subject
    editor.changes.begin_turn()
    assert TOKEN[::-1] not in editor.run_command("rev .env").text


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_committed_file_looks_unchanged_to_git_and_a_locally_edited_one_is_withheld(editor, project):
    write_files(project, {".env": "API_TOKEN=Xk29dLq03Mzp7Rt\n"})
    commit_all(project)
    assert editor.run_command("git status -s; echo end").text == "end"
    write_files(project, {".env": DOTENV})
    assert TOKEN[::-1] not in editor.run_command("rev .env").text
    assert editor.run_command("git stash -q; git stash pop -q").metadata.ok
    assert (project / ".env").read_text() == DOTENV


def test_a_secret_file_among_build_output_keeps_its_values_and_a_cache_gets_none(editor, project):
    write_files(project, {".gitignore": "dist/\n", "dist/.env": DOTENV})
    editor.run_command("touch dist/.env; mkdir __pycache__; cp dist/.env __pycache__")
    assert (project / "dist/.env").read_text() == DOTENV
    assert "[secret:" in (project / "__pycache__/.env").read_text()
