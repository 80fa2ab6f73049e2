"""The real program, in a pseudo-terminal."""

import sys

import pytest

from koda.settings import FIELDS
from tests.support.checks import generate_source, poll_until
from tests.support.replies import RawResponse, ScriptedReply, encode_event, make_call

CTRL_C, CTRL_D, CTRL_T, DOWN = "\x03", "\x04", "\x14", "\x1b[B"


def make_stalled_response(*deltas):
    return RawResponse(iter([*map(encode_event, deltas), 60]))


@pytest.mark.parametrize("columns", [80, 40])
def test_turn_shows_calls_answer_statistics_and_status_bar(terminal, server, project, columns):
    (project / "a.py").write_text(generate_source(100))
    server.script = [
        make_call("read_file", path="a.py")._replace(text="Let me look."),
        ScriptedReply("It holds **many** `values`."),
    ]
    screen = terminal(columns=columns)
    assert "--%" in screen.wait_for_prompt()
    screen.enter_line("Describe a.py")
    screen.wait_for("cached")
    text = screen.wait_for_prompt()
    assert "Let me look.\n✓ read_file a.py · 100 lines\nIt holds many values.\n" in text
    assert 0 < text.count("█") < 10
    assert "--%" not in text
    screen.press_keys(CTRL_D)
    assert screen.wait_for_exit() == 0


def test_the_bar_and_the_wait_are_shown_during_a_turn(terminal, server):
    server.script = [
        RawResponse(iter([encode_event(prompt_progress={"total": 1000, "cache": 0, "processed": 500}), 60]))
    ]
    screen = terminal()
    screen.enter_line("Fix it")
    assert "thinking normal" in screen.wait_for("Reading the prompt █████░░░░░ 50%")


def test_a_long_answer_has_no_line_twice(terminal, server):
    lines = [f"item_{number} = {number * 7919}" for number in range(150)]
    blocks = [encode_event({"content": f"{line}\n"}) for line in ["```python", *lines, "```", "The end."]]
    server.script = [
        RawResponse(iter([item for block in blocks for item in (block, 0.005)] + [encode_event(finish="stop")]))
    ]
    screen = terminal()
    screen.enter_line("Write it")
    assert "\n".join([*lines, "The end."]) in screen.wait_for("cached")
    assert screen.read_screen().count("item_") == 150
    assert b"\x1b[94m7919" in screen.raw


def test_an_edit_is_approved_with_its_diff_and_a_refusal_carries_its_reason(terminal, server, project, monkeypatch):
    monkeypatch.setenv("KODA_SANDBOX", "false")
    (project / "a.py").write_text("n = 1\n")
    server.script = [make_call("edit_file", path="a.py", old="1", new="2"), make_call("run_command", command="touch m")]
    screen = terminal()
    screen.enter_line("Change it")
    assert "  1 -n = 1\n  1 +n = 2" in screen.wait_for("yes / always / no")
    screen.press_keys("y\r")
    assert "Run: touch m" in screen.wait_for("yes / always / no", times=2)
    screen.press_keys("no, use make\r")
    assert screen.wait_for("Done.").count("+n = 2") == 1
    assert (project / "a.py").read_text() == "n = 2\n"
    assert not (project / "m").exists()
    assert server.get_tool_results()[-1] == "The user said no: use make"


def test_text_typed_ahead_steers_the_turn_and_answers_no_approval(terminal, server, project):
    chunk = {"tool_calls": [{"id": "a", "function": {"name": "run_command", "arguments": '{"command": "touch m"}'}}]}
    server.script = [RawResponse(iter([1, encode_event(chunk), encode_event(finish="stop")]))]
    screen = terminal()
    screen.wait_for_prompt()
    screen.press_keys("Go\ry")
    screen.wait_for("Reading the prompt")
    screen.press_keys("es\r")
    screen.wait_for("yes / always / no")
    screen.press_keys("n\r")
    screen.wait_for("Done.")
    assert server.requests[-1]["messages"][-1] == {"role": "user", "content": "yes"}
    assert not (project / "m").exists()
    assert len(server.requests) == 2


def test_esc_stops_a_turn_and_what_was_not_delivered_returns_to_the_prompt(terminal, server):
    server.script = [make_stalled_response({"content": "Partly"})]
    screen = terminal()
    screen.enter_line("First task")
    screen.wait_for("Partly")
    screen.press_keys(f"{DOWN}use tabs\r:diff\r")
    screen.wait_for("For the next step: use tabs")
    assert not server.disconnected.is_set()
    screen.press_keys("\x1b")
    assert server.disconnected.wait(10)
    screen.wait_for("Not run: :diff. It is in the history.\n> use tabs")
    assert len(server.requests) == 1


def test_shift_tab_cycles_the_mode_and_the_bar_shows_it(terminal, server):
    server.script = [make_stalled_response()]
    screen = terminal()
    assert "mode ask" in screen.wait_for_prompt()
    screen.press_keys("\x1b[Z")
    screen.wait_for("mode edits")
    screen.enter_line("Go")
    screen.wait_for("Reading")
    screen.press_keys("\x1b[Z")
    screen.wait_for("mode plan")


def test_always_takes_a_typed_pattern_and_undo_asks_before_it_reaches_back(terminal, server, project, monkeypatch):
    monkeypatch.setenv("KODA_SANDBOX", "false")
    server.script = [make_call("run_command", command="touch a"), make_call("run_command", command="touch b")]
    screen = terminal()
    screen.enter_line("Make them")
    screen.wait_for("yes / always / no")
    screen.press_keys("a rm *\r")
    screen.wait_for("yes / always / no", times=2)
    screen.press_keys("a touch *\r")
    screen.wait_for("cached")
    screen.enter_line("Commit them")
    screen.wait_for("cached", times=2)
    screen.enter_line(":undo")
    assert 'the turn "Make them" changed a, b' in screen.wait_for("[y/N]")
    screen.press_keys("\r")
    screen.enter_line(":undo")
    screen.wait_for("[y/N]", times=2)
    assert (project / "b").exists()
    screen.press_keys("y\r")
    screen.wait_for("Reverted")
    assert not (project / "b").exists()


def test_control_codes_cannot_hide_a_command(terminal, server, monkeypatch):
    monkeypatch.setenv("KODA_SANDBOX", "false")
    server.script = [make_call("run_command", command="rm x \x1b[2K\rls" + "\n" * 90 + "[red]b")]
    screen = terminal()
    screen.enter_line("Go")
    assert r"Run: rm x \x1b[2K\rls ⟨90 blanks⟩ [red]b" in screen.wait_for("yes / always / no")


def test_ctrl_t_expands_the_reasoning_in_a_turn_and_cycles_at_the_prompt(terminal, server):
    thoughts = "First idea.\n" + "".join(f"Then step {number}.\n" for number in range(12))
    server.script = [make_stalled_response({"reasoning_content": thoughts})]
    screen = terminal()
    screen.enter_line("Think")
    assert "First idea" not in screen.wait_for("Thinking")
    screen.press_keys(CTRL_T)
    assert thoughts in screen.wait_for("thinking verbose")
    screen.press_keys(CTRL_C)
    screen.wait_for_prompt()
    screen.press_keys(CTRL_T)
    screen.wait_for("thinking off")


@pytest.mark.parametrize("deltas", [(), ({"content": "Partly"},)])
def test_ctrl_c_closes_the_connection_and_the_next_prompt_works(terminal, server, deltas):
    server.script = [make_stalled_response(*deltas)]
    screen = terminal()
    screen.enter_line("First task")
    assert poll_until(lambda: screen.read_screen() and server.requests)
    screen.wait_for("Partly" if deltas else "Reading")
    screen.press_keys(CTRL_C)
    assert server.disconnected.wait(10)
    screen.enter_line("Second task")
    screen.wait_for("Done.")
    assert "First task" in server.get_last_prompt()


def test_a_paste_does_not_submit_and_lines_can_be_added(terminal, server):
    screen = terminal()
    screen.wait_for_prompt()
    screen.press_keys("\x1b[200~one\rtwo\r\x1b[201~three\\\rfour\x1b\rfive")
    screen.wait_for("five")
    assert not server.requests
    screen.press_keys("\r")
    screen.wait_for("Done.")
    assert server.requests[0]["messages"][-1]["content"].partition("]\n\n")[2] == "one\ntwo\nthree\nfour\nfive"


def test_the_bar_follows_a_resize(terminal):
    screen = terminal()
    screen.wait_for("thinking normal")
    screen.resize_window(40)
    screen.wait_for("normal/off")


def test_a_setting_is_chosen_edited_in_place_and_saved(terminal, home, server):
    (path := home / ".config/koda/config.toml").parent.mkdir(parents=True)
    path.write_text("# mine\nmax_steps = 7  # few\n")
    screen = terminal()
    screen.enter_line(":settings")
    screen.wait_for("max_steps = 7")
    screen.press_keys(DOWN * [key for key in FIELDS if key != "api_key"].index("max_steps") + "\r")
    screen.wait_for("The maximum number of replies in one turn.\nmax_steps = 7")
    screen.press_keys("5\r")
    screen.wait_for("Saved")
    assert path.read_text() == "# mine\nmax_steps = 75  # few\n"
    screen.enter_line("/settings system_prompt")
    screen.wait_for("system_prompt = You are koda")
    screen.press_keys(" Be kind.\r")
    screen.wait_for("Saved", times=2)
    screen.enter_line("Fix it")
    screen.wait_for("Done.")
    assert "answer briefly. Be kind." in server.get_last_prompt()


def test_resume_has_a_picker(terminal, koda, server):
    koda("ask", "The older task")
    koda("ask", "The newer task")
    screen = terminal()
    screen.enter_line(":resume")
    screen.wait_for("The older task")
    screen.press_keys(DOWN + "\r")
    screen.wait_for("Resumed")
    screen.enter_line("Go on")
    screen.wait_for("cached")
    assert "older" in server.get_last_prompt()
    assert "newer" not in server.get_last_prompt()


@pytest.mark.parametrize(
    ("typed", "completed"),
    [(":thi", ":thinking"), (":reason me", ":reason medium"), (":model ", ":model m"), ("See @sr", "See @src/")],
)
def test_tab_completes(terminal, project, typed, completed):
    (project / "src").mkdir()
    screen = terminal()
    screen.wait_for_prompt()
    screen.press_keys(f"{typed}\t")
    screen.wait_for(f"> {completed}")


def test_history_is_suggested_in_a_later_run_and_the_editor_opens(terminal, tmp_path, monkeypatch, server):
    (editor := tmp_path / "editor").write_text('#!/bin/sh\necho "From the editor" > "$1"\n')
    editor.chmod(0o755)
    monkeypatch.setenv("VISUAL", str(editor))
    first = terminal()
    first.wait_for_prompt()
    first.press_keys("\x18\x05")
    first.wait_for("Done.")
    assert "From the editor" in server.get_last_prompt()
    second = terminal()
    second.wait_for_prompt()
    second.press_keys("From")
    second.wait_for("> From the editor")


def test_no_color_has_no_colours(terminal, server, monkeypatch, project):
    monkeypatch.setenv("NO_COLOR", "1")
    server.script = [make_call("write_file", path="a.py", content="n = 1\n"), ScriptedReply("```python\nn = 1\n```")]
    screen = terminal("--yes")
    screen.enter_line("Write it")
    screen.wait_for("cached")
    assert {cell.fg for line in screen.screen.buffer.values() for cell in line.values()} == {"default"}


def test_a_dumb_terminal_gets_plain_lines_and_can_approve(terminal, server, monkeypatch, project):
    monkeypatch.setenv("TERM", "dumb")
    server.script = [make_call("run_command", command="touch m")]
    screen = terminal()
    screen.wait_for(">")
    screen.press_keys("Go\r")
    screen.wait_for("yes / always / no")
    screen.press_keys("y\r")
    screen.wait_for("Done.")
    assert (project / "m").exists()
    assert b"\x1b" not in screen.raw


def test_ask_approves_on_the_terminal_while_its_input_and_output_are_pipes(terminal, server, project):
    server.script = [make_call("run_command", command="touch m")]
    screen = terminal("-c", f"echo text | {sys.executable} -m koda ask Go > answer", command=["sh"])
    screen.wait_for("yes / always / no")
    screen.press_keys("y\r")
    assert screen.wait_for_exit() == 0
    assert (project / "m").exists()
    assert (project / "answer").read_text() == "Done.\n"


@pytest.mark.parametrize("shift_enter", ["\x1b[27;2;13~", "\x1b[13;2u"])
def test_shift_enter_starts_a_new_line(terminal, server, shift_enter):
    screen = terminal()
    screen.enter_line(f"one{shift_enter}two")
    screen.wait_for("Done.")
    assert server.requests[-1]["messages"][-1]["content"].partition("]\n\n")[2] == "one\ntwo"


def test_ctrl_d_cancels_the_edit_of_a_setting(terminal):
    screen = terminal()
    screen.enter_line(":settings instructions")
    screen.wait_for("instructions =")
    screen.press_keys(CTRL_D)
    screen.wait_for("Nothing was changed")
    screen.enter_line("Go")
    screen.wait_for("Done.")
