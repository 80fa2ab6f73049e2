"""The protocol's own servers for time, git and files. `.ci/install_extensions` installs them."""

import shutil
import subprocess

import pytest

from koda.backends.token_counting import estimate_tokens
from koda.permissions.approvals import Decision
from tests.support.server import render_prompt
from tests.tools.mcp.test_use_tool import collect_results, get_tool_description, use_tool

PROGRAMS = {"time": "mcp-server-time", "git": "mcp-server-git", "files": "mcp-server-filesystem"}

pytestmark = pytest.mark.skipif(not all(map(shutil.which, PROGRAMS.values())), reason="needs the reference MCP servers")


def test_calls_a_refusal_and_the_cost_in_the_prompt(name_servers, make_agent, server, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / "notes.txt").write_text("buy milk")
    make_agent(server).ask("Look around.")
    servers = {name: {"command": program} for name, program in PROGRAMS.items()}
    name_servers(**servers | {"files": servers["files"] | {"args": ["."]}})
    agent = make_agent(server, lambda permission: Decision("write_file" not in permission.subject))
    time, status, read, written = collect_results(
        agent,
        server,
        use_tool("time.convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        use_tool("git.git_status", repo_path=str(project)),
        use_tool("files.read_text_file", path=str(project / "notes.txt")),
        use_tool("files.write_file", path=str(project / "notes.txt"), content="gone"),
    )
    assert "21:00" in time.text
    assert "notes.txt" in status.text
    assert read.text == "buy milk"
    assert not written.ok
    assert (project / "notes.txt").read_text() == "buy milk"

    make_agent(server).ask("Look around.")
    assert all(tool in get_tool_description(server) for tool in ("convert_time(", "git_commit(", "move_file("))
    without, with_servers = (estimate_tokens(render_prompt(server.requests[index])) for index in (0, -1))
    assert with_servers - without <= 350
