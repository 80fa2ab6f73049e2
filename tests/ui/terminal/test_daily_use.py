"""Editing, queued input and the terminal's own features, in a pseudo-terminal."""

import base64
import subprocess
import threading

from koda.ui.terminal import desktop
from tests.support.checks import poll_until
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call
from tests.support.trees import write_files

ESC, CTRL_A, CTRL_C, CTRL_D, CTRL_U, CTRL_W = "\x1b", "\x01", "\x03", "\x04", "\x15", "\x17"


def make_gated_response(gate, first_delta):
    """Stream `first_delta`, and finish once `gate` is set."""

    def iter_blocks():
        yield encode_event(first_delta)
        gate.wait(60)
        yield encode_event(finish="stop")

    return RawResponse(iter_blocks())


def list_user_texts(server):
    return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "user"]


def test_input_during_a_turn_is_edited_and_each_line_is_handled(terminal, server, project):
    write_files(project, {"shop/prices.py": "n = 1\n"})
    server.script = [make_gated_response(gate := threading.Event(), {"content": "Partly"})]
    screen = terminal()
    screen.enter_line("First task")
    assert "s · Esc stops" in screen.wait_for("Partly")
    screen.press_keys(f"delete everything{CTRL_U}keep it\r:context\rin junk{CTRL_W}@pric\t{CTRL_A}look \r")
    screen.press_keys(f"{ESC}[200~one\rtwo{ESC}[201~\r:new\rSecond task\r")
    assert "For the next step: look in @shop/prices.py" in screen.wait_for("After this turn: Second task")
    gate.set()
    assert "Compact at:" in screen.wait_for("cached", times=2)
    steered = server.requests[1]["messages"][-1]["content"].split("\n\n")
    assert [text for text in steered if "n = 1" not in text] == ["keep it", "look in @shop/prices.py", "one\ntwo"]
    assert "Partly\nSent: keep it" in screen.read_screen()
    assert len(list_user_texts(server)) == 1
    assert "Second task" in list_user_texts(server)[0]


def test_a_question_rings_and_esc_stops_there_and_loses_no_letter(terminal, server, project):
    server.script = [make_call("write_file", path="a.txt", content="x"), RawResponse(iter([60]))]
    screen = terminal()
    screen.wait_for_prompt()
    assert b"\a" not in screen.raw
    assert screen.screen.title == "koda: ready · project"
    screen.enter_line("Write it")
    screen.wait_for("yes / always / no")
    assert screen.raw.count(b"\a") == 1
    assert screen.screen.title == "koda: waiting for your answer · project"
    screen.press_keys(ESC)
    screen.wait_for("Stopped.")
    assert not (project / "a.txt").exists()
    screen.enter_line("Again")
    screen.wait_for("Reading the prompt")
    screen.press_keys(f"{ESC}{ESC}d")
    screen.wait_for("Stopped.", times=2)
    screen.wait_for_prompt()
    screen.press_keys(f"{ESC}{ESC}bx")
    screen.wait_for("> dbx")
    screen.press_keys(CTRL_U + CTRL_D)
    screen.wait_for_exit()
    assert screen.raw.count(b"\a") == 1
    assert desktop.RESTORE_TITLE.encode() in screen.raw


def test_menus_vi_keys_and_a_redacted_history(terminal, server, project, home, monkeypatch):
    monkeypatch.setenv("KODA_VI_KEYS", "true")
    write_files(project, {"shop/prices.py": "", ".venv/lib.py": ""})
    screen = terminal()
    screen.wait_for_prompt()
    screen.press_keys("/")
    screen.wait_for("Replace the older turns")
    screen.press_keys(f"{CTRL_U}@")
    assert ".venv" not in screen.wait_for("shop/prices.py")
    screen.press_keys(f"prices\t wrong{ESC}bcwhas api_key=zq81Lm0xPw72Ka9fTT3b\r")
    screen.wait_for("cached")
    assert "@shop/prices.py has api_key=" in server.get_last_prompt()
    (history,) = home.rglob("history")
    assert "@shop/prices.py has api_key=" in history.read_text()
    assert "zq81" not in history.read_text()


def test_a_shell_command_gets_the_terminal_and_the_model_its_output(terminal, server):
    screen = terminal()
    screen.enter_line("!test -t 0 && stty size && read -p 'Name? ' name && echo \"got $name\" && sleep 60")
    screen.wait_for("24 80\nName?")
    screen.press_keys("Ada\r")
    screen.wait_for("got Ada")
    screen.press_keys(CTRL_C)
    screen.enter_line("Explain it")
    screen.wait_for("cached")
    assert "Name? Ada\ngot Ada" in server.get_last_prompt()


def test_a_long_diff_is_paged_the_answer_copied_and_the_commit_message_edited(terminal, server, project, monkeypatch):
    monkeypatch.setenv("PAGER", "cat > ../paged")
    monkeypatch.setenv("SSH_CONNECTION", "set, so that no clipboard program is used")
    subprocess.run("git init -q; git config user.name n; git config user.email e", shell=True, cwd=project, check=True)
    content = "".join(f"line {number}\n" for number in range(1, 61))
    answer = ScriptedReply("Wrote **it**\x1b[201~.")
    server.script = [make_call("write_file", path="a.txt", content=content), answer, ScriptedReply("Add lines")]
    screen = terminal("--yes")
    screen.enter_line("Write it")
    screen.wait_for("cached")
    screen.enter_line(":diff")
    assert poll_until(lambda: (project / "../paged").exists() and "+line 60" in (project / "../paged").read_text())
    screen.enter_line(":copy")
    screen.wait_for("clipboard")
    assert b"\x1b]52;c;" + base64.b64encode(rb"Wrote **it**\x1b[201~.") in screen.raw
    screen.enter_line(":commit")
    screen.wait_for("Commit? yes / edit / no?")
    screen.press_keys("e\r")
    screen.wait_for("Add lines", times=2)
    screen.press_keys(" to a.txt\r")
    screen.wait_for("Commit? yes / edit / no?", times=2)
    screen.press_keys("y\r")
    assert "] Add lines to a.txt" in screen.wait_for("1 file changed")


def test_a_title_and_a_notification_hold_only_text(monkeypatch):
    monkeypatch.setenv("TERM_PROGRAM", "WezTerm")
    assert desktop.format_title("a\a\x1b]0;b\nc\x9c") == "\x1b]2;a\\x07\\x1b]0;b c\\x9c\x1b\\"
    assert desktop.format_notification("4;\x1b") == "\x1b]9;koda: 4;\\x1b\x1b\\\a"
