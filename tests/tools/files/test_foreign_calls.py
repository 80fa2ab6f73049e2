import os
import shlex

import pytest

from koda import Decision
from koda.events import ToolFinished
from tests.support.replies import make_call

SOURCE = "def f():\n    return 1\n\n\ndef g():\n    return 1\n"
UPDATE = "*** Update File: a.py\n@@ def g():\n-    return 1\n+    return 2\n"
UPDATED = "def f():\n    return 1\n\n\ndef g():\n    return 2\n"


def wrap_patch(*sections):
    return f"*** Begin Patch\n{''.join(sections)}*** End Patch"


def read_tree(project):
    return {str(path.relative_to(project)): path.read_text() for path in project.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def source(project):
    (path := project / "a.py").write_text(SOURCE)
    return path


def test_patch_adds_updates_moves_and_deletes_and_undo_restores(execute, offline_agent, project, write_files):
    write_files({"old.txt": "x\n", "run.sh": "echo 1\n"})
    (project / "run.sh").chmod(0o755)
    before = read_tree(project)
    move = "*** Update File: run.sh\n*** Move to: bin/run.sh\n-echo 1\n+echo 2\n"
    patch = wrap_patch(UPDATE, "*** Add File: b.py\n+x = 1\n\n+y = 2\n\n", "*** Delete File: old.txt\n", move)
    result = execute("apply_patch", input=patch)
    assert read_tree(project) == {"a.py": UPDATED, "b.py": "x = 1\n\ny = 2\n", "bin/run.sh": "echo 2\n"}
    assert os.access(project / "bin/run.sh", os.X_OK)
    assert result.metadata.files == ("a.py", "b.py", "old.txt", "bin/run.sh", "run.sh")
    assert "a.py::g" in result.metadata.symbols
    offline_agent.undo()
    assert read_tree(project) == before


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\r\nb\r\nc", "@@\n b\n-c\n+C\n+d\n", b"a\r\nb\r\nC\r\nd"),
        (b"a  \nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+B\n", b"a  \nB\n"),
        (b"x\ny\nx\n", "@@\n-x\n+1\n@@\n-x\n+2\n", b"1\ny\n2\n"),
        (b"x\ny\nx\n", "@@\n-x\n+2\n*** End of File\n", b"x\ny\n2\n"),
        (b"a\n\nb\n", " a\n\n-b\n", b"a\n\n"),
        (b"a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A\n", b"A\nB\n"),
        (b"a\nb\n", "@@\n+c\n", b"a\nb\nc\n"),
        (b"a\nb\n", "@@ a\n+c\n", b"a\nc\nb\n"),
        (
            b"if a:\n\tb()\n\tc()\n",
            "@@\n     b()\n-    c()\n+    if d:\n+        c()\n",
            b"if a:\n\tb()\n\tif d:\n\t\tc()\n",
        ),
        (b"A:\n f:\n  x\nB:\n f:\n  x\n", "@@ B:\n@@  f:\n-  x\n+  y\n", b"A:\n f:\n  x\nB:\n f:\n  y\n"),
    ],
)
def test_hunks_change_only_their_lines(execute, project, before, hunks, after):
    (project / "f").write_bytes(before)
    assert not execute("apply_patch", patch=wrap_patch("*** Update File: f\n", hunks)).error
    assert (project / "f").read_bytes() == after


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ("*** Update File: a.py\n-    return 1\n+    return 2\n", "matches 2 places"),
        ("*** Update File: a.py\n def g():\n-    return 3\n+    return 4\n", "Line 6 is: return 1"),
        ("*** Update File: a.py\n@@ def h():\n-    return 1\n", "after @@ is not in the file"),
        ("*** Update File: a.py\n-def g():\n-    return 1\n+# ... existing code ...\n", "Placeholders"),
        ("*** Update File: a.py\n*** Move to: link\n", "exists"),
        ("*** Update File: missing.py\n-a\n", "There is no missing.py"),
        ("*** Update File: a.py\nreturn 2\n", "invalid line"),
        ("*** Add File: a.py\n+x = 1\n", "not seen all"),
        ("*** Delete File: link\n", "symbolic link"),
        ("*** Add File: other/file\n+x\n", "other"),
    ],
)
def test_failed_patch_changes_no_file(execute, project, section, expected):
    (project / "other").write_text("x")
    (project / "link").symlink_to("other")
    before = read_tree(project)
    assert expected in execute("apply_patch", input=wrap_patch("*** Add File: new.py\n+x = 1\n", section)).text
    assert read_tree(project) == before


def test_truncated_patch_is_refused(execute):
    assert "cut off" in execute("apply_patch", input=f"*** Begin Patch\n{UPDATE}").text


@pytest.mark.parametrize(
    "command",
    [
        f"apply_patch <<'EOF'\n{wrap_patch(UPDATE)}\nEOF\n",
        f'cd . && applypatch << "PATCH"\n{wrap_patch(UPDATE)}\nPATCH',
        f"cat <<EOF | apply_patch\n{wrap_patch(UPDATE)}\nEOF",
        f"apply_patch {shlex.quote(wrap_patch(UPDATE))}",
        ["apply_patch", wrap_patch(UPDATE)],
        ["bash", "-lc", f"apply_patch <<'EOF'\n{wrap_patch(UPDATE)}\nEOF"],
    ],
)
def test_patch_in_a_command_never_reaches_the_shell(execute, source, command):
    assert execute("run_command", command=command).text == "Changed a.py."
    assert source.read_text() == UPDATED


def test_patch_command_follows_its_directory_and_runs_nothing_else(execute, project, write_files):
    write_files({"sub/a.py": SOURCE})
    command = f"cd sub && apply_patch <<'EOF'\n{wrap_patch(UPDATE)}\nEOF"
    assert "only command" in execute("run_command", command=f"{command}\ntouch ran").text
    execute("run_command", command=command)
    assert read_tree(project) == {"a.py": SOURCE, "sub/a.py": UPDATED}


def test_patch_is_approved_like_other_edits_and_is_not_advertised(user, project):
    user.answers = [Decision(True), Decision(False)]
    patch = wrap_patch(UPDATE, "*** Add File: .env\n+A=1\n", "*** Add File: b.py\n+x = 1\n")
    user.run_turn(make_call("apply_patch", input=patch))
    assert [question.subject for question in user.questions] == [".env", "a.py, b.py"]
    assert read_tree(project) == {"a.py": SOURCE}
    assert "apply_patch" not in str(user.agent.services.tool_registry.build_specs({}))


@pytest.mark.parametrize("name", ["str_replace_editor", "str_replace_based_edit_tool"])
def test_editor_commands_work(execute, project, name):
    assert execute(name, command="view", path="a.py", view_range=[5, -1]).text == "def g():\n    return 1"
    execute(name, command="create", path="b", file_text="1\n3\n4\n")
    execute(name, command="insert", path="b", insert_line=1, new_str="2")
    execute(name, command="insert", path="b", insert_line=0, insert_text="0\n")
    execute(name, command="str_replace", path="b", old_str="3", new_str="three")
    execute(name, command="str_replace", path="b", old_str="4\n")
    assert (project / "b").read_text() == "0\n1\n2\nthree\n"
    assert "only 4 lines" in execute(name, command="insert", path="b", insert_line=9, new_str="x").text
    assert "must be one of view" in execute(name, command="undo_edit", path="b").text


def test_view_range_and_absolute_path_work(execute, source):
    assert execute("read_file", absolute_path=str(source), view_range="[2, 2]").text.startswith(
        "    return 1\n[koda: 4"
    )


def test_empty_old_creates_a_missing_file(execute, project):
    assert execute("edit_file", path="pkg/b.py", old="", new="x = 1\n").text == "Created pkg/b.py."
    assert (project / "pkg/b.py").read_text() == "x = 1\n"


def test_write_with_a_placeholder_is_refused(run_tool, source):
    run_tool("read_file", path="a.py")
    content = "def f():\n    return 2\n\n# ... rest of the file unchanged ...\n"
    assert "would replace code of a.py, near line 5" in run_tool("write_file", path="a.py", content=content).text
    assert source.read_text() == SOURCE


def test_file_tools_share_the_sandboxs_tmp(sandbox, make_agent, server, project):
    path = f"/tmp/scratch-{os.urandom(6).hex()}/x.sh"
    server.script = [
        make_call("write_file", path=path, content="echo one\n"),
        make_call("edit_file", path=path, old="one", new="two"),
        make_call("run_command", command=f"sh {path} > {path}.out"),
        make_call("read_file", path=f"{path}.out"),
    ]
    agent = make_agent(server, approve="edits", checks=False)
    results = [event for event in agent.run("Take the next step.") if isinstance(event, ToolFinished)]
    assert [result.ok for result in results] == [True] * 4
    assert results[-1].text == "two"
    assert not os.path.exists(path)
    assert agent.tool_context.changes.list_changed_since(0) == []


def test_hooks_see_each_file_of_a_patch(make_agent, server, project, tmp_path):
    hooks = [
        {"event": "before_tool", "match": "edit_file | write_file", "command": "! grep -q generated.py"},
        {"event": "after_edit", "command": f"cat >> {tmp_path}/log"},
    ]
    patches = [wrap_patch(UPDATE, f"*** Add File: {name}\n+x = 1\n") for name in ("generated.py", "b.py")]
    server.script = [make_call("apply_patch", input=patch) for patch in patches]
    make_agent(server, hooks=hooks, checks=False).ask("Take the next step.")
    assert read_tree(project) == {"a.py": UPDATED, "b.py": "x = 1\n"}
    assert (tmp_path / "log").read_text().count('"after_edit"') == 2
