from tests.support.replies import make_call
from tests.support.trees import snapshot_tree


def test_undo_works_turn_by_turn_after_a_resume_and_informs_the_model(run_tool, agent, make_agent, server, project):
    (project / "a").write_text("one")
    run_tool("edit_file", path="a", old="one", new="two")
    server.script = [
        make_call("edit_file", path="a", old="two", new="three"),
        make_call("write_file", path="new/b", content="b"),
    ]
    agent.ask("Go")
    run_tool("search")
    agent.close()
    (agent := make_agent(server)).resume()
    assert "-one\n+three" in agent.diff()
    assert "+++ new/b" in agent.diff()
    assert agent.undo().restored == ["new/b", "a"]
    assert (project / "a").read_text() == "two"
    assert not (project / "new").exists()
    agent.undo()
    assert (project / "a").read_text() == "one"
    assert agent.undo() is None
    assert agent.diff() == ""
    agent.ask("Go on")
    assert "took back your last changes to a" in server.get_last_prompt()


def test_what_the_user_changed_is_left_and_named(agent, server, project):
    server.script = [make_call("write_file", path="a", content="x"), make_call("run_command", command="touch b c")]
    agent.ask("Go")
    (project / "a").write_text("mine")
    (project / "b").write_text("mine")
    assert agent.undo()[:2] == (["c"], ["b (changed since)", "a (changed since)"])
    assert [path.read_text() for path in project.iterdir()] == ["mine", "mine"]


def test_a_rename_by_a_command_and_an_edit_go_back_and_forth_together(agent, server, project):
    for name in "abcdef":
        (project / name).write_bytes(b"load\r\n")
    (project / "a").chmod(0o600)
    rename = "for f in a b c d e; do echo read > new; mv new $f; done"
    server.script = [make_call("run_command", command=rename), make_call("edit_file", path="f", old="load", new="read")]
    agent.ask("Rename it")
    changed = snapshot_tree(project)
    assert "a: mode 600 → " in agent.diff()
    assert sorted(agent.undo().restored) == list("abcdef")
    assert {path.read_bytes() for path in project.iterdir()} == {b"load\r\n"}
    assert (project / "a").stat().st_mode & 0o777 == 0o600
    assert len(agent.redo().restored) == 6
    assert snapshot_tree(project) == changed
    assert agent.redo() is None
    assert len(agent.undo().restored) == 6


def test_change_indices_restore_in_both_directions_and_the_turn_stays_undoable(run_tool, agent, project):
    (project / "a").write_text("one")
    changes = agent.tool_context.changes
    start = changes.get_change_index()
    run_tool("run_command", command="printf two > a; mkdir -p new __pycache__; touch new/b __pycache__/c")
    attempt = changes.get_change_index()
    (project / "mine").touch()
    assert changes.list_changed_since(start) == ["a", "new/b"]
    assert [changes.read_content_at(start, name) for name in ("a", "new/b")] == [b"one", None]
    assert sorted(changes.roll_back_to(start).restored) == ["a", "new/b"]
    assert changes.list_changed_since(start) == []
    changes.roll_back_to(attempt)
    assert (project / "a").read_text() == "two"
    agent.undo()
    assert sorted(snapshot_tree(project)) == [".", "a", "mine"]
    assert (project / "a").read_text() == "one"


def test_unconfined_small_ignored_data_comes_back_and_large_data_is_never_removed(run_tool, agent, project):
    (project / ".gitignore").write_text("/small\n/large\n.env\n")
    for name in (".env", "small/a", *(f"large/{number}" for number in range(600))):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(name)
    run_tool("run_command", command="rm -r .env small .gitignore; mv large moved")
    undone = agent.undo()
    assert sorted(undone.restored) == [".env", ".gitignore", "small/a"]
    assert undone.skipped == ["large (no checkpoint holds it)", "moved (no checkpoint holds it)"]
    assert len(list((project / "moved").iterdir())) == 600


def test_reaching_past_the_last_turn_names_it_and_needs_a_yes(koda, server, project):
    server.script = [make_call("write_file", path="a", content="x")]
    koda("ask", "--yes", "Write a")
    koda("ask", "--continue", "Commit it")
    assert 'the turn "Write a" changed a' in koda("chat", "--continue", input=":undo\n").stdout
    assert (project / "a").exists()
    koda("chat", "--continue", input=":undo yes\n")
    assert not (project / "a").exists()
    assert "Restored the changes to a" in koda("chat", "--continue", input=":redo\n").stdout
    assert (project / "a").read_text() == "x"


def test_a_second_koda_has_the_outputs_and_the_undo_of_the_first(run_tool, make_agent, server, project):
    assert "out:1" in run_tool("run_command", command="touch a; seq 100000").text
    second = make_agent(server)
    second.resume()
    server.script = [make_call("read_file", path="out:1", offset=777, limit=1)]
    second.ask("Go")
    assert server.get_tool_results()[-1].startswith("777")
    assert "+++ a" in second.diff()
    assert second.undo().restored == ["a"]
