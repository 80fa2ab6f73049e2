"""`koda chat` with piped input, and so the command table."""

import pytest

from koda.ui.commands import COMMANDS
from tests.support.checks import generate_source
from tests.support.replies import ScriptedReply, make_call, make_error


@pytest.fixture
def chat(koda):
    return lambda *lines: koda("--yes", input="\n".join(lines))


def test_context_command_prints_the_budget(chat, server):
    server.window = 16384
    assert chat(":context").stdout.startswith(
        "Window:      16,384 tokens  (loaded (/props))\n"
        "Compact at:  13,108 tokens\n"
        "Keep recent: ~6,553 tokens\n"
        "Auto-compact: ON\n"
        "The reserve of 3,276 tokens sets the threshold"
    )


def test_context_command_sets_and_resets_the_window(chat):
    done = chat(":context 4096", ":context 16k", ":context 12", ":context auto")
    assert [line for line in done.stdout.splitlines() if line.startswith("Window")] == [
        "Window:      4,096 tokens  (configured)",
        "Window:      16,384 tokens  (configured)",
        "Window:      8,192 tokens  (loaded (/props))",
    ]
    assert "context window of 8,192 tokens" in done.stdout
    assert "at least 2048" in done.stderr


def test_context_command_reports_settings_usage_and_pruning(chat, server, project, monkeypatch):
    monkeypatch.setenv("KODA_AUTO_COMPACT_AT", "0")
    for number in range(5):
        (project / f"{number}.py").write_text(generate_source(150))
    server.script = [make_call("read_file", path=f"{number}.py") for number in range(5)]
    done = chat("Read them", ":context")
    assert all(
        word in done.stdout for word in ("Auto-compact: OFF", "results", "█", "Pruned from the prompt", "left out")
    )
    assert "Pruned from" in done.stderr


def test_a_file_as_an_editor_saves_it_is_one_turn_a_line(koda, server):
    done = koda(
        "chat", input=b"\xef\xbb\xbf:reason high\r\n\r\nFix caf\xc3\xa9\r\n/usr/bin/python fails\r\n:quit\r\nNever"
    )
    assert done.stdout == "Reasoning effort: high\nDone.\nDone.\n"
    assert done.returncode == 0
    assert [body["messages"][-1]["content"].split("\n\n")[-1] for body in server.requests] == [
        "Fix café",
        "/usr/bin/python fails",
    ]


def test_a_failed_turn_does_not_end_the_chat_but_sets_the_exit_code(chat, server):
    server.script = [make_error(500, "boom")]
    done = chat("One", "Two")
    assert (done.returncode, done.stdout) == (1, "Done.\n")
    assert "boom" in done.stderr


def test_help_lists_the_table_and_a_typo_gets_the_nearest(chat, server):
    done = chat("/help", ":contxt", "/compcat")
    assert all(f":{name}" in done.stdout for name in COMMANDS)
    assert "Did you mean :context?" in done.stderr
    assert "Did you mean /compact?" in done.stderr
    assert not server.requests


def test_reason_cycles_and_thinking_says_how_to_change_it(chat):
    lines = chat(*[":reason"] * 4, ":thinking").stdout.splitlines()
    assert [line.split()[2] for line in lines[:4]] == ["low", "medium", "high", "off"]
    assert "normal" in lines[4]
    assert "Ctrl+T" in lines[4]


def test_a_bang_command_and_an_attachment_reach_the_model(chat, server, project):
    (project / "a b.txt").write_text("attached text")
    assert chat("!echo $((6 * 7))", 'Explain @"a b.txt" to me@example.org').stdout == "42\nDone.\n"
    assert "42" in server.get_last_prompt()
    assert "attached text" in server.get_last_prompt()


def test_diff_undo_export_and_clear(chat, server, project):
    (project / "a.py").write_text("n = 1\n")
    server.script = [make_call("edit_file", path="a.py", old="1", new="2")]
    done = chat("Change it", ":diff", ":undo", ":export", ":export a.py", ":clear", "Another task")
    assert "-n = 1\n+n = 2" in done.stdout
    assert (project / "a.py").read_text() == "n = 1\n"
    assert "## You\n\nChange it" in next(project.glob("koda-*.md")).read_text()
    assert "File exists" in done.stderr
    assert "Change it" not in server.get_last_prompt()


def test_memory_and_prompt(chat, server):
    done = chat(":memory add Uses tabs", ":memory add Runs on port 80", ":memory forget 2", ":memory", ":prompt", "Go")
    assert "1. Uses tabs\n" in done.stdout
    assert "── tools: " in done.stdout
    assert "Uses tabs" in server.get_last_prompt()
    assert "port 80" not in server.get_last_prompt()


def test_compact_reports_the_freed_tokens(chat, server):
    server.script = [ScriptedReply(generate_source(60, name)) for name in "abc"]
    assert "freed" in chat("One", "Two", "Three", ":compact the parser").stdout
    assert "Focus on: the parser" in server.get_last_prompt()


def test_model_switches_server_and_window(chat, serve, monkeypatch):
    other = serve()
    other.window, other.routes["/v1/models"] = 4096, {"data": [{"id": "small", "owned_by": "llamacpp"}]}
    monkeypatch.setenv("VLLM_HOST", other.url)
    done = chat("First", ":model", ":model small", "Second")
    assert "small, with a window of 4,096" in done.stdout
    assert "First" in other.get_last_prompt()


def test_settings_take_a_value_but_never_a_key(chat, server, home):
    done = chat(":settings temperature 0.3", ":settings api_key hush", ":settings max_steps 0", ":settings", "Go")
    assert (home / ".config/koda/config.toml").read_text() == "temperature = 0.3\n"
    assert server.requests[0]["temperature"] == 0.3
    assert "max_steps = 200" in done.stdout


def test_approve_changes_the_mode(koda, server, project, monkeypatch):
    monkeypatch.setenv("KODA_SANDBOX", "false")
    server.script = [make_call("write_file", path="a", content="x"), make_call("run_command", command="touch b")]
    assert koda(input=":approve edits\nGo").returncode == 3
    assert [path.name for path in project.iterdir()] == ["a"]


def test_setting_that_exceeds_the_window_is_one_error_line_and_is_not_saved(chat, home):
    done = chat(":settings compaction_reserve_tokens 8k", "Go")
    assert "too small" in done.stderr
    assert done.stdout == "Done.\n"
    assert not (home / ".config/koda/config.toml").exists()


def test_continue_shows_the_last_request_and_answer(koda, server):
    server.script = [ScriptedReply("It is 4.")]
    koda("ask", "Find the fee")
    assert "> Find the fee\nIt is 4." in koda("--continue").stderr


def test_what_was_learned_is_shown_and_forgotten(chat, server):
    server.script = [make_error(400, "m does not support tools")]
    lines = chat("Go", ":learned", ":learned forget").stdout.splitlines()
    assert "JSON schema" in lines[1]
    assert lines[2] == "Learned about m: nothing."
