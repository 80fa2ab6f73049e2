"""`koda ask` and the other subcommands, as scripts call them."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from koda import __version__
from koda.system.files import MAX_INPUT_BYTES
from tests.support.checks import generate_source, poll_until
from tests.support.replies import RawResponse, ScriptedReply, make_call

KODA = [sys.executable, "-m", "koda"]


def test_only_the_answer_goes_to_stdout(koda, server, project):
    (project / "a.py").write_text("n = 4\n")
    server.script = [make_call("read_file", path="a.py")._replace(text="Looking."), ScriptedReply("n is 4.")]
    done = koda("ask", "What is n?")
    assert (done.returncode, done.stdout) == (0, "n is 4.\n")
    assert "read_file a.py" in done.stderr
    assert os.listdir(project) == ["a.py"]


def test_a_plain_question_is_exactly_one_request(koda, server):
    server.script = [ScriptedReply("4")]
    assert koda("ask", "What is 2+2?").stdout == "4\n"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("arguments", "piped", "sent"),
    [
        (["Fix", "it"], b"", "Fix it"),
        ([], b"Fix it\n", "Fix it"),
        (["Fix"], b"\xef\xbb\xbfa\r\n\xe9\r\n", "Fix\n\na\n\ufffd"),
    ],
)
def test_the_prompt_comes_from_the_argument_the_input_or_both(koda, server, arguments, piped, sent):
    assert koda("ask", *arguments, input=piped).returncode == 0
    assert server.requests[0]["messages"][-1]["content"].partition("]\n\n")[2] == sent


@pytest.mark.parametrize(
    ("arguments", "piped", "cause"),
    [
        ([], b"", "no prompt"),
        (["x"], b"\x89PNG\0\0", "binary"),
        (["x", "--context", "lots"], b"", "8192 or 16k"),
        (["x", "--provider", "nobody"], b"", "'openai'"),
        (["x", "--continue"], b"", "no saved conversation"),
        (["x", "--local", "--base-url", "box"], b"", "does not go with"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(koda, arguments, piped, cause):
    done = koda("ask", *arguments, input=piped)
    assert done.returncode == 2
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1


def test_input_past_the_limit_is_refused(koda):
    done = koda("ask", "x", input=b"a" * (MAX_INPUT_BYTES + 1))
    assert done.returncode == 2
    assert "limit of 128 MB" in done.stderr


def test_a_huge_pipe_keeps_both_ends_and_the_rest_is_readable(koda, server):
    server.script = [make_call("search", pattern="x_50000 ", path="out:1")]
    done = koda("ask", "Review this", input=generate_source(100_000))
    assert "too large for the window" in done.stderr
    assert not server.overflows
    assert all(name in server.get_last_prompt() for name in ("Review this", "x_0 ", "x_99999 ", "x_50000 = compute"))


def test_without_a_terminal_or_yes_a_change_is_refused(koda, server, project):
    server.default_reply = make_call("write_file", path="m", content="x")
    done = koda("ask", "Write it")
    assert done.returncode == 3
    assert "--approve edits" in done.stderr
    assert not (project / "m").exists()
    server.script, server.default_reply = [server.default_reply], ScriptedReply("Done.")
    assert koda("ask", "--yes", "Write it").returncode == 0
    assert (project / "m").exists()


def test_a_loop_exits_4(koda, server):
    server.default_reply = make_call("edit_file", path="gone.py", old="a", new="b")
    assert koda("ask", "--yes", "Fix it").returncode == 4


def test_json_has_one_event_a_line_and_the_answer_last(koda, server):
    server.script = [make_call("search"), ScriptedReply("Nothing \x1b here\u2028.")]
    events = [json.loads(line) for line in koda("ask", "--json", "Look").stdout.splitlines()]
    assert {"Waiting", "Fill", "ToolFinished", "TextDelta", "StepFinished"} <= {event["type"] for event in events}
    assert (events[-1]["type"], events[-1]["answer"]) == ("Finished", "Nothing \x1b here\u2028.")


def test_json_ends_with_the_failure(koda, closed_address):
    done = koda("ask", "--json", "--base-url", closed_address, "Look")
    assert done.returncode == 1
    assert json.loads(done.stdout.splitlines()[-1])["outcome"] == "failed"


def test_control_codes_in_an_answer_are_spelled_out(koda, server):
    server.script = [ScriptedReply("a\x1b]0;title\x07b")]
    assert koda("ask", "Say it").stdout == "a\\x1b]0;title\\x07b\n"


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_url_may_have_v1_and_the_key_is_sent_to_it(koda, serve, monkeypatch, suffix):
    named = serve()
    monkeypatch.setenv("KODA_BASE_URL", named.url + suffix)
    monkeypatch.setenv("KODA_API_KEY", "secret-key")
    assert koda("ask", "Fix it").stdout == "Done.\n"
    assert named.received[-1].headers["Authorization"] == "Bearer secret-key"
    assert "secret-key" not in koda("config").stdout + koda("ask", "--debug", "Fix it").stderr


def test_with_no_server_the_error_says_what_was_tried_and_what_to_type(koda, monkeypatch, closed_address):
    monkeypatch.setenv("LLAMACPP_HOST", closed_address)
    done = koda("ask", "Fix it")
    assert done.returncode == 1
    assert closed_address in done.stderr
    assert "koda --local" in done.stderr


def test_debug_has_the_request_and_the_traceback(koda, server):
    server.default_reply = RawResponse(b"<html>oops</html>")
    plain, debug = koda("ask", "Fix it").stderr, koda("ask", "--debug", "Fix it").stderr
    assert "HTML page" in plain
    assert plain.count("\n") == 1
    assert "Traceback" in debug
    assert "Fix it" in debug


def test_a_silent_pipe_is_waited_for_and_mentioned(koda, server, project):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*KODA, "ask", "Review"], cwd=project, **pipes) as process:
        assert b"Waiting for standard input" in process.stderr.readline()
        assert process.communicate(b"late text")[0] == b"Done.\n"
    assert "late text" in server.get_last_prompt()


def test_a_silent_server_is_waited_for_and_mentioned(koda, server, project):
    server.script = [RawResponse(iter([60]))]
    with subprocess.Popen(
        [*KODA, "ask", "Go"], cwd=project, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert b"Reading the prompt" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert len(server.requests) == 1


def test_a_closed_pipe_is_no_traceback(koda, project):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*KODA, "ask", "Go"], cwd=project, stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_command_and_both_calls_get_a_result(koda, server, project, ending):
    commands = ("touch started; sleep 30", "touch b")
    server.script = [
        ScriptedReply(calls=tuple(("run_command", json.dumps({"command": command})) for command in commands))
    ]
    with subprocess.Popen([*KODA, "ask", "--yes", "Go"], cwd=project, stdin=subprocess.DEVNULL) as process:
        assert poll_until((project / "started").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
    assert poll_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert koda("ask", "--continue", "Go on").returncode == 0
    assert ["interrupted" in result for result in server.get_tool_results()] == [True, True]
    assert not (project / "b").exists()


def test_a_deleted_working_directory_is_named(koda, project):
    done = subprocess.run(
        ["sh", "-c", 'rmdir "$PWD"; "$@"', "sh", *KODA, "ask", "x"], cwd=project, input=b"", capture_output=True
    )
    assert b"has been deleted" in done.stderr
    assert b"Traceback" not in done.stderr


def test_models_sessions_and_config(koda, server, project):
    (project / "koda.toml").write_text('context_tokens = "16k"\n')
    koda("ask", "Fix the parser")
    assert f"llama.cpp at {server.url}\n  m  loaded, trained for 131,072" in koda("models").stdout
    assert "Fix the parser" in koda("sessions").stdout
    lines = {" ".join(line.split()) for line in koda("config", "--model", "x").stdout.splitlines()}
    assert {
        f"context_tokens = 16384 # {project}/koda.toml",
        "model = x # the command line",
        "max_steps = 200 # default",
    } <= lines


def test_doctor_advises_a_larger_window_and_tests_the_cache(koda, server):
    server.window = 4096
    done = koda("doctor")
    assert done.returncode == 0
    assert "trained for 131,072" in done.stdout
    assert "-c 16384" in done.stdout
    assert "tokens a second" in done.stdout
    assert "Cache:   works" in done.stdout


def test_doctor_fails_without_a_server(koda, closed_address):
    assert koda("doctor", "--base-url", closed_address).returncode == 1


def test_version_and_shell_completion(koda, monkeypatch):
    assert koda("--version").stdout == f"koda {__version__}\n"
    for name, value in {"_KODA_COMPLETE": "complete_bash", "COMP_WORDS": "koda ask --js", "COMP_CWORD": "2"}.items():
        monkeypatch.setenv(name, value)
    assert koda().stdout.split() == ["--json"]


@pytest.mark.parametrize("module", ["typer", "pydantic"])
def test_ctrl_c_during_start_up_exits_with_130(koda, tmp_path, monkeypatch, module):
    (tmp_path / f"{module}.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    process = koda("ask", "Go")
    assert process.returncode == 130
    assert "Traceback" not in process.stderr
