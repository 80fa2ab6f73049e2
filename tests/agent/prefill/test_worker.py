"""What the server prefills while koda waits for input."""

import sys
import threading
import time
import traceback

import pytest

from koda.agent.fast_chat import may_become_small_talk
from koda.agent.prefill.worker import PrefillWorker
from koda.events import Compacted, Cut, drain
from tests.support.checks import generate_source, join_notices, poll_until
from tests.support.replies import RawResponse, ScriptedReply, make_call, make_error
from tests.support.server import LlamaCpp, Ollama, Server
from tests.support.template import PRESERVING, TemplatedLlamaCpp, TemplatedOllama

TASK = "Review the parser"
ONLY_THE_MESSAGE = 40  # tokens, with the template's own


@pytest.fixture(autouse=True)
def files(project):
    (project / "a.py").write_text(generate_source(100))


def is_worker_idle():
    """Whether the worker has ended, or waits for a key."""
    workers = [thread.ident for thread in threading.enumerate() if thread.name == "read-ahead"]
    frames = sys._current_frames()
    stacks = [traceback.extract_stack(frames[ident]) for ident in workers if ident in frames]
    return all(stack[-1].name == "wait" for stack in stacks)


def wait_at_prompt(agent, typed=""):
    drain(agent.connect())
    worker = PrefillWorker(agent)
    with worker.run_while_waiting():
        worker.update_typed_text(typed)
        for _ in range(3):  # it may be just waking
            time.sleep(0.03)
            assert poll_until(is_worker_idle)


def count_uncached_tokens(agent, server):
    agent.ask(TASK)
    _, prompt, cached = server.usages[-1]
    return prompt - cached


def run_coding_turn(agent, server):
    server.script = [make_call("read_file", path="a.py")]
    agent.ask("Read it")


@pytest.mark.parametrize("kind", [LlamaCpp, Ollama, TemplatedLlamaCpp, TemplatedOllama])
def test_the_system_prompt_and_tools_are_read_while_a_task_is_typed(make_agent, serve, kind):
    server = serve(kind)
    agent = make_agent(server)
    wait_at_prompt(agent, "Review th")
    assert count_uncached_tokens(agent, server) < ONLY_THE_MESSAGE
    assert "Review th" not in str(server.prefill_requests)


@pytest.mark.parametrize("kind", [TemplatedLlamaCpp, TemplatedOllama])
def test_a_turn_that_the_template_rewrites_is_read_again_before_anything_is_typed(make_agent, serve, kind):
    server = serve(kind)
    agent = make_agent(server)
    run_coding_turn(agent, server)
    wait_at_prompt(agent)
    assert count_uncached_tokens(agent, server) < ONLY_THE_MESSAGE
    assert len(server.prefill_requests) > 1
    assert server.render_prompt(server.requests[-1]).startswith(server.prefill_requests[-1]["prompt"])


def test_nothing_is_sent_where_the_server_holds_it_all(make_agent, serve):
    server = serve(TemplatedLlamaCpp, PRESERVING)
    agent = make_agent(server)
    run_coding_turn(agent, server)
    wait_at_prompt(agent, TASK)
    assert not server.prefill_requests


@pytest.mark.parametrize(("kind", "typed"), [(TemplatedLlamaCpp, ""), (TemplatedOllama, TASK)])
def test_resumed_conversation_is_prefilled_in_one_request(make_agent, serve, kind, typed):
    server = serve(kind)
    with make_agent(server) as first:
        run_coding_turn(first, server)
    server.clear_cache()
    agent = make_agent(server)
    agent.resume()
    wait_at_prompt(agent, typed)
    assert len(server.prefill_requests) == 1
    assert count_uncached_tokens(agent, server) < ONLY_THE_MESSAGE


@pytest.mark.parametrize("typed", ["", "hel", "What is 12 tim", ":help", "!ls"])
def test_nothing_is_loaded_or_displaced_for_what_may_need_no_tools(make_agent, serve, typed):
    server = serve(Ollama)
    wait_at_prompt(make_agent(server), typed)
    assert not server.loads


def test_what_a_greeting_has_cached_stays(agent, server):
    agent.ask("hi")
    wait_at_prompt(agent)
    assert not server.prefill_requests


@pytest.mark.parametrize("typed", ["Fix", "hi, fix", "What is the b in", "what does"])
def test_a_task_is_known_from_its_first_words(typed):
    assert not may_become_small_talk(typed)


def test_a_greeting_stays_tiny_after_a_task_was_typed_and_erased(agent, server):
    wait_at_prompt(agent, TASK)
    agent.ask("hi")
    assert "tools" not in server.requests[0]


@pytest.mark.parametrize("case", ["off", "hosted", "gateway", "ds4", "cloud"])
def test_prefill_is_skipped_where_unsupported(make_agent, serve, case):
    server = serve({"off": LlamaCpp, "cloud": Ollama}.get(case, Server))
    settings = {"off": {"read_ahead": False}, "hosted": {"provider": "openai"}}.get(case, {})
    if case == "ds4":
        server.routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "ds4.c"}]}
    if case == "cloud":
        server.routes["/api/show"] = {"remote_host": "https://example.invalid"}
    wait_at_prompt(make_agent(server, model="m", **settings), TASK)
    assert not any(request.path == server.chat_path for request in server.received)


def test_enter_disconnects_a_running_prefill(agent, server):
    server.prefill_reply = RawResponse(iter([600]))
    drain(agent.connect())
    worker = PrefillWorker(agent)
    with worker.run_while_waiting():
        worker.update_typed_text(TASK)
        assert poll_until(lambda: server.prefill_requests)
    assert agent.get_fill()
    assert agent.ask(TASK) == "Done."
    assert server.disconnected.wait(20)


def test_a_failure_is_left_to_the_message_and_a_notice_is_kept_for_it(agent, server):
    server.caps["supports_tool_calls"] = False
    server.prefill_reply = make_error(500, "boom")
    wait_at_prompt(agent, TASK)
    assert "Tool protocol: text" in join_notices(agent.run(TASK))


def test_needed_summary_is_made_speculatively(make_agent, serve):
    server = serve(LlamaCpp, 4096)
    agent = make_agent(server)
    server.default_reply = ScriptedReply(generate_source(60))
    agent.ask("Task")
    while not agent.session.is_over_threshold():
        agent.ask("More")
    wait_at_prompt(agent)
    request_count = len(server.requests)
    events = list(agent.run(TASK))
    assert any(isinstance(event, Compacted | Cut) for event in events)
    assert len(server.requests) == request_count + 1
    assert server.usages[-1][1] - server.usages[-1][2] < ONLY_THE_MESSAGE


def test_terminal_prefills_and_ask_does_not(terminal, koda, server):
    koda("ask", TASK)
    assert not server.prefill_requests
    shown = terminal()
    shown.wait_for_prompt()
    shown.press_keys(TASK)
    assert poll_until(lambda: server.prefill_requests)
    shown.press_keys("\r")
    shown.wait_for("Done.")
