"""A random fault or kill in every turn. FAULT_TURNS=500 gives the long run."""

import os
import random
import shlex
import signal
import subprocess
import sys
import time

import psutil

from koda.store.conversation import get_conversations_directory
from tests.support.checks import assert_template_order, generate_source, poll_until
from tests.support.conversations import load_conversation
from tests.support.replies import RawResponse, ScriptedReply, combine_calls, encode_event, make_call, make_error

TURNS = int(os.environ.get("FAULT_TURNS", "20"))
BAD_REPLIES = [
    RawResponse(encode_event({"content": "Half a"})),
    RawResponse(b"\xff\x00garbage"),
    RawResponse(b"<html>Bad gateway</html>"),
    RawResponse(b""),
    make_error(500, "out of memory"),
    ScriptedReply(calls=(("write_file", '{"path": "f", "content": "def f('),), finish="length"),
]
SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]


def list_processes_in(directory):
    processes = psutil.process_iter(["cwd", "status"])
    return [
        process for process in processes if process.info["cwd"] == str(directory) and process.info["status"] != "zombie"
    ]


def test_every_conversation_stays_loadable_and_paired_and_no_process_is_left(koda, server, project):
    rng = random.Random(7)
    versions = {generate_source(60, "first")}
    (project / "f").write_text(generate_source(60, "first"))
    server.window = 4096
    koda("ask", "The opening")
    for turn in range(TURNS):
        fault = rng.choice([*SIGNALS, "reply", "reply", "disk", "model"])
        versions.add(content := generate_source(60, f"t{turn}"))
        work = combine_calls(make_call("read_file", path="f"), make_call("run_command", command="sleep 30 & sleep 0.1"))
        server.script = [work, make_call("write_file", path="f", content=content), work]
        if fault == "reply":
            server.script.insert(rng.randrange(4), rng.choice(BAD_REPLIES))
        elif fault == "model":
            server.routes["/v1/models"] = {"data": [{"id": f"m{turn}", "owned_by": "llamacpp"}]}
            server.window = rng.choice([4096, 8192])
        limit = f"ulimit -f {rng.randrange(20)}; " if fault == "disk" else ""
        command = [sys.executable, "-B", "-m", "koda", "ask", "--yes", f"Task {turn}"]
        if turn % 25:
            command.append("--continue")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        sent = len(server.requests)
        with subprocess.Popen(
            f"{limit}exec {shlex.join(command)} </dev/null", shell=True, cwd=project, **pipes
        ) as process:
            if fault in SIGNALS:
                assert poll_until(lambda sent=sent: len(server.requests) > sent)
                time.sleep(rng.random() * 0.25)
                process.send_signal(fault)
            errors = process.communicate(timeout=60)[1].decode()
        assert "Traceback" not in errors, (turn, fault, errors)
        assert "Unexpected" not in errors, (turn, fault, errors)
        assert (project / "f").read_text() in versions
    assert poll_until(lambda: not list_processes_in(project))
    for body in server.requests:
        assert_template_order(body["messages"])
    for path in get_conversations_directory(project).iterdir():
        conversation = load_conversation(project, path)
        conversation.journal.close()
        calls = [tool_call.id for message in conversation.messages for tool_call in message.calls]
        assert calls == [message.call_id for message in conversation.messages if message.role == "tool"]
