import base64
import json
import queue
import shlex
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.mcp_server import build_launch_config, list_started_pids
from tests.support.replies import ScriptedReply, make_call, make_error
from tests.support.site import make_image
from tests.support.waiting import is_alive, wait_until
from tests.tools.files.test_images import get_sent_images

pytest.importorskip("acp")
SLOW = "echo $$ > pid; sleep 600"


class Editor:
    """Speaks the protocol's JSON itself, so that the tests see what is on the wire."""

    def __init__(self, project, *flags):
        self.project = project
        command = [sys.executable, "-m", "koda", "acp", *flags]
        self.process = subprocess.Popen(command, cwd=project.parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lines = queue.Queue()
        self.updates, self.questions, self.answers = [], [], []
        self.session = ""
        threading.Thread(target=self._read_lines, daemon=True).start()
        self.greeting = self.send_request("initialize", protocolVersion=1)["result"]

    def _read_lines(self):
        for line in self.process.stdout:
            self.lines.put(line)

    def close(self):
        self.process.stdin.close()
        return self.process.wait(60)

    def write_message(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def send_request(self, method, **parameters):
        self.write_message(id="mine", method=method, params=parameters)
        return self.read_response()

    def read_response(self):
        while "method" in (message := json.loads(self.lines.get(timeout=60))):
            if message["method"] == "session/update":
                self.updates.append(message["params"]["update"])
            elif message["method"] == "session/request_permission":
                self.questions.append(message["params"])
                if answer := self.answers.pop(0):
                    self.write_message(
                        id=message["id"], result={"outcome": {"outcome": "selected", "optionId": answer}}
                    )
                else:
                    self.cancel_turn()
        return message

    def begin_session(self, *servers):
        opened = self.send_request("session/new", cwd=str(self.project), mcpServers=servers)["result"]
        self.session = opened["sessionId"]
        return opened

    def send_prompt(self, text, *blocks):
        prompt = [{"type": "text", "text": text}, *blocks]
        self.write_message(id="mine", method="session/prompt", params={"sessionId": self.session, "prompt": prompt})

    def run_prompt(self, text, *blocks):
        self.send_prompt(text, *blocks)
        answer = self.read_response()
        return answer["result"]["stopReason"] if "result" in answer else answer["error"]["message"]

    def cancel_turn(self):
        self.write_message(method="session/cancel", params={"sessionId": self.session})

    def get_updates(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    def get_text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.get_updates(kind))


@pytest.fixture
def open_editor(project, server, cleanup):
    def start_editor(*flags):
        editor = Editor(project, "--base-url", server.url, *flags)
        cleanup.callback(editor.process.kill)
        cleanup.callback(editor.close)
        return editor

    return start_editor


@pytest.fixture
def editor(open_editor):
    opened = open_editor()
    opened.begin_session()
    return opened


def test_text_and_reasoning_stream_and_a_conversation_loads(editor, open_editor, server, project):
    (project / "a.txt").write_text("milk\n")
    server.script = [
        make_call("read_file", path="a.txt"),
        ScriptedReply("It lists milk, and no more.", reasoning="One line only."),
    ]
    assert editor.run_prompt("What does the list hold?") == "end_turn"
    assert editor.get_text().endswith("It lists milk, and no more.")
    assert editor.get_text().count("It lists") == 1
    assert len(editor.get_updates("agent_message_chunk")) > 1
    assert editor.get_text("agent_thought_chunk") == "One line only."
    assert editor.get_updates("tool_call")[0]["locations"] == [{"path": str(project / "a.txt")}]
    assert editor.close() == 0

    later = open_editor()
    assert later.greeting["agentCapabilities"]["loadSession"]
    (listed,) = later.send_request("session/list", cwd=str(project))["result"]["sessions"]
    later.session = listed["sessionId"]
    assert later.session == editor.session
    assert "error" in later.send_request("session/load", cwd=str(project), sessionId="none", mcpServers=[])
    later.send_request("session/load", cwd=str(project), sessionId=later.session, mcpServers=[])
    assert later.get_text("user_message_chunk") == "What does the list hold?"
    assert later.get_text() == "It lists milk, and no more."
    assert [update["status"] for update in later.get_updates("tool_call_update")] == ["completed"]
    later.run_prompt("Add bread to it.")
    assert "It lists milk" in server.get_last_prompt()


def test_an_edit_is_asked_about_with_its_diff_and_modes_change_that(editor, server, project):
    (path := project / "a.sql").write_text("-- one\nselect 1;\n")
    edit = make_call("edit_file", path="a.sql", old="-- one", new="-- two")
    editor.answers = ["no", "yes"]
    server.script = [edit, edit]
    editor.run_prompt("Change the comment.")
    diff = {"type": "diff", "path": str(path), "oldText": "-- one\nselect 1;\n", "newText": "-- two\nselect 1;\n"}
    assert editor.questions[0]["toolCall"]["content"] == [diff]
    assert editor.questions[0]["toolCall"]["toolCallId"] == editor.get_updates("tool_call")[0]["toolCallId"]
    refused, done = editor.get_updates("tool_call_update")
    assert (refused["status"], done["status"], done["content"][0]) == ("failed", "completed", diff)

    for mode, exists in (("plan", False), ("edits", True)):
        editor.send_request("session/set_mode", sessionId=editor.session, modeId=mode)
        server.script = [make_call("write_file", path="new.txt", content="new\n")]
        editor.run_prompt("Write the file.")
        assert (project / "new.txt").exists() == exists
    assert len(editor.questions) == 2
    assert "error" in editor.send_request("session/set_mode", sessionId=editor.session, modeId="fast")


def test_a_cancel_ends_a_question_and_a_turn_that_has_hardly_begun(editor, server, project):
    editor.answers = [None]
    server.script = [make_call("write_file", path="new.txt", content="new\n")]
    assert editor.run_prompt("Write the file.") == "cancelled"
    assert not (project / "new.txt").exists()
    assert editor.get_updates("tool_call_update")[-1]["status"] == "failed"
    server.default_reply = make_call("run_command", command="sleep 600")
    editor.send_request("session/set_mode", sessionId=editor.session, modeId="all")
    editor.send_prompt("Wait.")
    editor.cancel_turn()
    assert editor.read_response()["result"]["stopReason"] == "cancelled"
    server.default_reply = ScriptedReply("Done.")
    assert editor.run_prompt("Go on.") == "end_turn"


@pytest.mark.parametrize("how", ["cancel", "close", "terminate"])
def test_a_running_command_is_ended(open_editor, server, project, how):
    editor = open_editor("--yes")
    assert editor.begin_session()["modes"]["currentModeId"] == "all"
    server.script = [make_call("run_command", command=SLOW)]
    editor.send_prompt("Wait.")
    wait_until(lambda: (project / "pid").exists() and (project / "pid").read_text())
    if how == "cancel":
        editor.cancel_turn()
        assert editor.read_response()["result"]["stopReason"] == "cancelled"
    elif how == "close":
        assert editor.close() == 0
    else:
        editor.process.terminate()
        assert editor.process.wait(60) == 128 + signal.SIGTERM
    wait_until(lambda: not is_alive(int((project / "pid").read_text())))


def test_files_and_images_are_attached(editor, server, project):
    (project / "my notes.txt").write_text("saved text")
    editor.run_prompt(
        "Compare",
        {"type": "resource_link", "name": "notes", "uri": (project / "my notes.txt").as_uri()},
        {"type": "resource", "resource": {"uri": (project / "draft.py").as_uri(), "text": "unsaved = True"}},
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(make_image()).decode()},
    )
    assert "saved text" in server.get_last_prompt()
    assert "unsaved = True" in server.get_last_prompt()
    assert [image.size for image in get_sent_images(server)] == [(40, 30)]


def test_the_editors_mcp_servers(open_editor, server, project):
    pytest.importorskip("mcp")
    editor = open_editor()
    editor.begin_session(build_launch_config(name="toy", env=[{"name": "COLOUR", "value": "green"}]))
    editor.answers = ["yes"]
    server.script = [make_call("use_tool", name="toy.variable", arguments={"name": "COLOUR"})]
    editor.run_prompt("Ask the toy.")
    assert server.get_tool_results() == ["green"]
    editor.close()
    assert not is_alive(list_started_pids(project)[0])


def test_commands_skills_and_failures(open_editor, server, project):
    (project / ".agents/commands").mkdir(parents=True)
    (project / ".agents/commands/review.md").write_text("Review $ARGUMENTS with care.")
    editor = open_editor()
    editor.begin_session()
    editor.run_prompt("/review a.py")
    assert "Review a.py with care." in server.get_last_prompt()
    editor.run_prompt("/skills")
    assert ".agents/commands/review.md" in editor.get_text()
    assert "only in koda's own terminal" in editor.run_prompt("/quit")
    server.script = [make_error(400, "the model is asleep")]
    assert "the model is asleep" in editor.run_prompt("Wake up.")
    assert editor.run_prompt("Try again.") == "end_turn"
    while not editor.get_updates("available_commands_update"):
        editor.send_request("session/list", cwd=str(project))
    assert {"review", "compact"} <= {
        item["name"] for item in editor.get_updates("available_commands_update")[0]["availableCommands"]
    }


def test_without_pipes_it_says_what_it_is_for(project):
    command = [sys.executable, "-m", "koda", "acp"]
    done = subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "is for an editor to start" in done.stderr


@pytest.mark.skipif(not shutil.which("acpx"), reason="needs acpx")
class TestWithAcpx:
    @pytest.fixture
    def acpx(self, project, server):
        def build_command(*arguments):
            koda = shlex.join([sys.executable, "-m", "koda", "acp", "--base-url", server.url])
            return ["acpx", "--cwd", str(project), "--agent", koda, *arguments]

        return build_command

    @pytest.mark.parametrize(("flag", "is_written"), [("--approve-all", True), ("--deny-all", False)])
    def test_a_call_and_a_refusal(self, acpx, server, project, flag, is_written):
        server.script = [make_call("write_file", path="new.txt", content="new\n"), ScriptedReply("That is all.")]
        command = acpx(flag, "exec", "Write the file.")
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
        assert "That is all." in done.stdout
        assert (project / "new.txt").exists() == is_written
        assert ("The user said no" in server.get_tool_results()[0]) != is_written

    def test_a_cancel(self, acpx, server, project):
        server.script = [make_call("run_command", command="sleep 600")]
        quietly = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        subprocess.run(acpx("sessions", "new"), check=True, timeout=120, **quietly)
        try:
            with subprocess.Popen(acpx("--approve-all", "--ttl", "1", "prompt", "Wait."), **quietly) as prompting:
                next(line for line in prompting.stdout if "sleep 600" in line)
                subprocess.run(acpx("cancel"), check=True, timeout=120, **quietly)
                assert "cancelled" in prompting.communicate(timeout=120)[0]
        finally:
            subprocess.run(acpx("sessions", "close"), timeout=120, **quietly)


def test_a_location_has_its_line_and_the_step_limit_its_stop_reason(open_editor, server, project, monkeypatch):
    monkeypatch.setenv("KODA_MAX_STEPS", "2")
    (project / "a.py").write_text("a = 1\nb = 2\nc = 3\n")
    server.script = [make_call("read_file", path=path) for path in ("a.py:2-3", "a.py:1-1", "a.py")]
    editor = open_editor()
    editor.begin_session()
    assert editor.run_prompt("Read it") == "max_turn_requests"
    assert editor.get_updates("tool_call")[0]["locations"] == [{"path": str(project / "a.py"), "line": 2}]
    assert "There is no command /nosuch" in editor.run_prompt("/nosuch")
    assert editor.run_prompt("/plan") == "end_turn"
    assert editor.get_updates("current_mode_update")[0]["currentModeId"] == "plan"


def test_a_fork_goes_on_apart_from_its_original(editor, server, project):
    editor.run_prompt("First task")
    original = editor.session
    editor.session = editor.send_request("session/fork", sessionId=original, cwd=str(project))["result"]["sessionId"]
    editor.run_prompt("Second task")
    assert "First task" in server.get_last_prompt()
    editor.session = original
    editor.run_prompt("Third task")
    assert "Second task" not in server.get_last_prompt()
