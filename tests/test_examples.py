import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from koda.settings import load_settings
from koda.system.files import get_config_path
from tests.support.replies import make_call

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def shop(project, koda, monkeypatch):
    shutil.copytree(EXAMPLES / "shop", project, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def test_the_program_fixes_the_shop_and_allows_only_the_tests(server, project):
    tests = make_call("run_command", command="python3 -m unittest")
    fix = make_call("edit_file", path="prices.py", old="order - SHIPPING_FEE", new="order + SHIPPING_FEE")
    server.script = [tests, fix, make_call("run_command", command="touch m"), tests]
    printed = subprocess.check_output([sys.executable, EXAMPLES / "fix_tests.py", project], text=True)
    assert "+    return order + SHIPPING_FEE" in printed
    assert not (project / "m").exists()
    assert "FAILED" in server.get_tool_results()[0]
    assert server.get_tool_results()[-1].endswith("OK")


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_the_script_pipes_the_diff(server, project):
    setup = "git init -q; git add .; git -c user.name=n -c user.email=e commit -qm first; echo 'TAX = 7' >> settings.py"
    subprocess.run(setup, shell=True, cwd=project, check=True)
    assert subprocess.check_output([EXAMPLES / "review.sh"], cwd=project) == b"Done.\n"
    assert "+TAX = 7" in server.get_last_prompt()


def test_the_settings_file_loads_cleanly(project):
    get_config_path().parent.mkdir(parents=True)
    shutil.copy(EXAMPLES / "config.toml", get_config_path())
    config, _, warnings = load_settings(project)
    assert config.context_window == 16384
    assert not warnings
