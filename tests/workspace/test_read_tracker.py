"""The overwrite guard, which rests on the reads that are in the model's context."""

import os

from tests.support.replies import make_call


def test_a_read_still_counts_after_a_resume(agent, run_tool, project):
    (project / "a.txt").write_text("old\n")
    run_tool("read_file", path="a.txt")
    agent.resume()
    assert run_tool("write_file", path="a.txt", content="new\n").ok


def test_a_change_of_equal_size_and_time_makes_the_read_stale(run_tool, project):
    (path := project / "a.txt").write_text("old\n")
    run_tool("read_file", path="a.txt")
    status = path.stat()
    path.write_text("own\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "has changed since you read it" in run_tool("write_file", path="a.txt", content="new\n").text
    assert path.read_text() == "own\n"


def test_an_edit_does_not_make_the_users_change_known(agent, server, run_tool, project):
    (path := project / "a.txt").write_text("old\n")
    run_tool("read_file", path="a.txt")
    path.write_text("old\nown\n")
    server.script = [
        make_call("edit_file", path="a.txt", old="old", new="new"),
        make_call("write_file", path="a.txt", content="x"),
    ]
    agent.ask("Go on")
    assert path.read_text() == "new\nown\n"
