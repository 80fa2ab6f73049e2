import base64
import hashlib
import json

import pytest

from koda.testing.environment import ProjectEnvironments, build_command_variables, describe_test_command
from tests.support.trees import write_files

VENV = {".venv/bin/python": "", ".venv/lib/python3.12/site-packages/pytest/__init__.py": ""}
BACKEND = {f"backend/{name}": "" for name in (*VENV, "pyproject.toml")}


@pytest.fixture(autouse=True)
def clear_variables(monkeypatch):
    for name in ("VIRTUAL_ENV", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)


def get_search_path(project, command="python", directory="."):
    return build_command_variables(project, project / directory, command, {"PATH": "/bin"})["PATH"].split(":")


def test_virtualenv_is_activated(project):
    write_files(project, VENV)
    variables = build_command_variables(project, project, "python", {"PATH": "/bin", "PYTHONHOME": "/x", "A": "b"})
    assert variables == {"PATH": f"{project}/.venv/bin:/bin", "VIRTUAL_ENV": f"{project}/.venv", "A": "b"}


def test_command_gets_the_environment_of_its_directory(project):
    write_files(project, VENV | BACKEND)
    assert get_search_path(project)[0] == f"{project}/.venv/bin"
    assert get_search_path(project, "cd backend && python")[0] == f"{project}/backend/.venv/bin"
    assert get_search_path(project, f"cd '{project}/backend/app'; python")[0] == f"{project}/backend/.venv/bin"
    assert get_search_path(project, directory="backend")[0] == f"{project}/backend/.venv/bin"


def test_only_an_unambiguous_subproject_lends_its_environment_to_the_root(project):
    write_files(project, BACKEND)
    assert get_search_path(project)[0] == f"{project}/backend/.venv/bin"
    write_files(project, {"worker/.venv/bin/python": ""})
    assert get_search_path(project) == ["/bin"]


def test_node_programs_cannot_replace_system_programs(project):
    write_files(project, {"node_modules/.bin/git": ""})
    assert get_search_path(project) == ["/bin", f"{project}/node_modules/.bin"]


def test_poetry_environment_is_found_by_the_hash_of_the_path(project, home, monkeypatch):
    monkeypatch.setenv("POETRY_VIRTUALENVS_PATH", str(home))
    name = "shop-" + base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest()).decode()[:8]
    write_files(project, {"poetry.lock": ""})
    write_files(home, {f"{name}-py3.{minor}/bin/python": "" for minor in (11, 12)})
    write_files(home, {"envs.toml": f'[{name}]\nminor = "3.11"\n'})
    assert get_search_path(project)[0] == f"{home}/{name}-py3.11/bin"


def test_conda_environment_is_found_by_its_name(project, home):
    write_files(project, {"environment.yml": "name: shop\n"})
    write_files(home, {"shop/bin/python": "", "shop/conda-meta/history": "", ".conda/environments.txt": f"{home}/shop"})
    assert build_command_variables(project, project, "", {})["CONDA_PREFIX"] == f"{home}/shop"


PACKAGES = ".venv/lib/python3.12/site-packages"
DJANGO_APP = {
    ".venv/bin/python": "",
    f"{PACKAGES}/django/__init__.py": "",
    "tox.ini": "[testenv]\nsetenv = DJANGO_SETTINGS_MODULE = demo.ci\n",
}
RUNNER_SCRIPT = {"setup.py": "", ".venv/bin/python": "", "shop/__init__.py": ""}


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (VENV, ".venv/bin/python -m pytest FILE"),
        (BACKEND, "cd ./backend && .venv/bin/python -m pytest FILE"),
        ({".venv/bin/python": "", "pytest.ini": ""}, ""),
        ({".venv/bin/python": "", "manage.py": "import django"}, ""),
        (
            RUNNER_SCRIPT | {"tests/runtests.py": "import argparse\nimport shop\n"},
            "PYTHONPATH=. .venv/bin/python tests/runtests.py DOTTED.MODULE (relative to tests/)",
        ),
        (RUNNER_SCRIPT | {"tests/runtests.py": "import argparse\nimport missing\n"}, ""),
        (DJANGO_APP, ".venv/bin/python -m django test --settings=demo.ci DOTTED.MODULE"),
        (
            DJANGO_APP | {"tox.ini": "", "tests/settings.py": "INSTALLED_APPS = []"},
            ".venv/bin/python -m django test --settings=tests.settings DOTTED.MODULE",
        ),
        (
            DJANGO_APP | VENV | {"conftest.py": "", f"{PACKAGES}/pytest_django.py": ""},
            ".venv/bin/python -m pytest --ds=demo.ci FILE",
        ),
        ({"package.json": '{"scripts": {"test": "jest"}}'}, ""),
        ({"package.json": json.dumps({"scripts": {"test": "node --test 'a\nb'"}})}, ""),
        ({"package.json": json.dumps({"scripts": {"test": "node --test " + "--flag " * 50}})}, ""),
        ({}, ""),
    ],
)
def test_prompt_names_only_a_runner_that_is_installed(project, files, command):
    write_files(project, files)
    assert describe_test_command(project) == (command and f"Run one test file: {command}")


@pytest.mark.parametrize(
    ("files", "name", "commands"),
    [
        (VENV | {".venv/bin/mypy": "", "mypy.ini": "[mypy]\nfiles = a"}, "a.py", (".venv/bin/python -m mypy",)),
        (VENV | {".venv/bin/mypy": "", "pyproject.toml": "[tool.mypy]"}, "a.py", (".venv/bin/python -m mypy .",)),
        (VENV | {".venv/bin/mypy": ""}, "a.py", ()),
        (VENV | {"mypy.ini": ""}, "a.py", ()),
        (
            {"web/package.json": json.dumps({"scripts": {"typecheck": "tsc"}})},
            "web/a.ts",
            ("cd ./web && npm run typecheck",),
        ),
        (
            {"package.json": "{}", "tsconfig.json": "", "node_modules/.bin/tsc": ""},
            "a.ts",
            ("node_modules/.bin/tsc --noEmit --pretty false",),
        ),
    ],
)
def test_type_check_needs_configuration_and_an_installed_checker(project, files, name, commands):
    write_files(project, files)
    assert ProjectEnvironments(project).find_for_file(name).type_check_commands == commands


def test_lint_script_that_rewrites_files_is_not_used(project):
    write_files(project, {"package.json": '{"scripts": {"lint": "eslint --fix ."}}'})
    assert ProjectEnvironments(project).find_for_file("a.js").lint_commands == ()


@pytest.mark.parametrize("manifest", ["{", "[]", '{"scripts": 1}', '{"scripts": {"test": 1}, "packageManager": []}'])
def test_malformed_manifest_counts_as_empty(project, manifest):
    write_files(project, {"package.json": manifest})
    assert [runner.name for runner in ProjectEnvironments(project).find_for_file("a.js").runners] == ["node"]
