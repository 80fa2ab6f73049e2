"""Real Ollama and llama.cpp, with SmolLM2-135M."""

import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from urllib.parse import urlsplit

import psutil
import pytest

from koda import Agent, AgentConfig
from koda.agent.prefill.cache_warming import render_request, warm_cache
from koda.agent.prefill.template_check import detect_turn_rewrite
from koda.backends.http import HttpClient
from koda.backends.servers.base import Server
from koda.backends.wire import Request
from koda.errors import TooLongError
from koda.events import Cut, StepFinished, TextDelta, Waiting, drain
from koda.messages import Message
from koda.runtimes import llamacpp_builds
from koda.runtimes.installation import find_free_port
from koda.runtimes.startup import start_local
from koda.system.subprocesses import start_managed_process
from tests.support.checks import generate_source, join_notices, poll_until
from tests.support.small_model import SMALL_MODEL_DIRECTORY, needs_small_model
from tests.support.template import CHATML_THINKING

HAS_SERVERS = shutil.which("ollama") and shutil.which("llama-server")
pytestmark = [
    pytest.mark.skipif(not HAS_SERVERS, reason="ollama and llama-server are not on PATH"),
    needs_small_model,
    pytest.mark.xdist_group("real_servers"),  # one worker runs them all, so one model computes at a time
]
THREAD_COUNT = 1  # inference threads spin-wait for each other, so they stall when other workers occupy the cores
# Of 30. These tests concern token counts, caches and protocols, not the quality of replies.
PRUNED_LAYERS = range(1, 29)
MAX_AUXILIARY_TOKENS = 60
SHORT_REPLY_SETTINGS = {"extra_body": {"max_tokens": 24}, "temperature": 0, "coaching": False, "tool_protocol": "text"}


@contextmanager
def run_server(command, environment, http):
    with start_managed_process(command, environment, subprocess.DEVNULL):
        assert poll_until(lambda: http.request_optional("/v1/models"), 120)
        yield http


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servers")
    ports = (find_free_port(), find_free_port())
    ollama, llama = (HttpClient(f"http://127.0.0.1:{port}") for port in ports)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "OLLAMA_HOST": ollama.url,
        "OLLAMA_NO_CLOUD": "1",
    }
    run_program = partial(subprocess.run, cwd=directory, env=environment, check=True, capture_output=True)

    def import_model(path):
        (directory / "Modelfile").write_text(f"FROM {path}\nPARAMETER num_thread {THREAD_COUNT}\n")
        run_program(["ollama", "create", "small"])

    with ExitStack() as stack:
        stack.enter_context(run_server(["ollama", "serve"], environment | {"OLLAMA_CONTEXT_LENGTH": "4096"}, ollama))
        import_model(SMALL_MODEL_DIRECTORY)
        imported = max(directory.rglob("sha256-*"), key=lambda path: path.stat().st_size)
        weights = directory / "q8.gguf"
        run_program(["llama-quantize", "--prune-layers", ",".join(map(str, PRUNED_LAYERS)), imported, weights, "Q8_0"])
        import_model(weights)
        options = ["-m", str(weights), "-c", "4096", "-np", "1", "-t", str(THREAD_COUNT), "--jinja"]
        options += ["--host", "127.0.0.1", "--port", str(ports[1])]
        stack.enter_context(run_server(["llama-server", *options], environment, llama))
        yield {"Ollama": ollama, "llama.cpp": llama}


@pytest.fixture
def start_managed_server(servers, tmp_path_factory, tmp_path, monkeypatch):
    """Runs --local on llama.cpp with a template like Qwen3.5's, also if this build lacks vector instructions."""
    weights = next(tmp_path_factory.getbasetemp().glob("servers*/q8.gguf"))
    (template := tmp_path / "template.jinja").write_text(CHATML_THINKING)
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE_FILE", str(template))
    monkeypatch.setenv("LLAMA_ARG_THREADS", str(THREAD_COUNT))
    monkeypatch.setattr(llamacpp_builds, "find_build_problem", lambda *_: "")

    @contextmanager
    def start_agent(project):
        config = AgentConfig(model=str(weights), local_runtime="llamacpp", context_window=4096, **SHORT_REPLY_SETTINGS)
        with ExitStack() as lifetime:
            drain(start_local(config, lifetime, None))
            yield lifetime.enter_context(Agent(config, project))

    return start_agent


@pytest.fixture(autouse=True)
def limit_auxiliary_replies(monkeypatch):
    """A summary has its own max_tokens, and the pruned model never ends a reply."""
    stream_chunks = Server.stream_chunks

    def stream_limited_chunks(server, request):
        return stream_chunks(server, request._replace(max_tokens=min(request.max_tokens, MAX_AUXILIARY_TOKENS)))

    monkeypatch.setattr(Server, "stream_chunks", stream_limited_chunks)


@pytest.mark.parametrize(("kind", "source_of_window"), [("Ollama", "/api/ps"), ("llama.cpp", "/props")])
def test_probes_streams_and_reports_an_overflow(make_agent, servers, kind, source_of_window):
    agent = make_agent(servers[kind], **SHORT_REPLY_SETTINGS)
    events = list(agent.run("Write a long story about a café."))
    assert (agent.model.server.kind, agent.model.reported_protocol) == (kind, "schema")
    assert agent.model.window == (4096, f"loaded ({source_of_window})")
    assert sum(isinstance(event, TextDelta) for event in events) > 3
    assert kind == "Ollama" or any(isinstance(event, Waiting) and event.done for event in events)
    with pytest.raises(TooLongError):
        drain(agent.model.request_reply(Request("", [Message("user", generate_source(600))])))


def test_ollamas_vocabulary_counts_as_llama_cpp_does(make_agent, servers):
    counters = [drain(make_agent(server).prepare_session()).model.counter for server in servers.values()]
    for text in (
        generate_source(50),
        random.Random(1).randbytes(500).hex(),
        "配置文件不存在 " * 40,
        (SMALL_MODEL_DIRECTORY / "config.json").read_text(),
    ):
        assert counters[0].count_unscaled(text) == pytest.approx(counters[1].count_unscaled(text), rel=0.01)


def test_on_ollama_a_long_conversation_is_counted_within_five_percent(make_agent, servers):
    agent = make_agent(servers["Ollama"], auto_compact_at=0, **SHORT_REPLY_SETTINGS)
    events = []
    for number in range(18):
        events += agent.run(f"Note part {number}:\n{generate_source(40, f'p{number}')}")
    steps = [event for event in events if isinstance(event, StepFinished)]
    assert sum(map(agent.model.counter.count_message, agent.conversation.messages)) > 3 * 4096
    assert all(abs(step.prompt_tokens / step.counted - 1) < 0.05 for step in steps[1:])
    assert any(isinstance(event, Cut) for event in events)
    assert "did not fit" not in join_notices(events)


def test_context_tokens_reloads_ollama_and_auto_restores_it(make_agent, servers):
    agent = make_agent(servers["Ollama"])
    drain(agent.prepare_session())
    assert "8,192" in join_notices(agent.pin_window(16384))
    assert agent.model.server.fetch_window().tokens == 8192
    assert drain(agent.pin_window(0)).model.window == (4096, "loaded (/api/ps)")


def test_llama_cpp_reuses_its_cache_for_a_turn_and_for_a_summary(make_agent, servers):
    agent = make_agent(servers["llama.cpp"], reasoning_effort="none", **SHORT_REPLY_SETTINGS)
    steps = []
    for number in range(10):
        events = list(agent.run(f"Note part {number}:\n{generate_source(30, f'p{number}')}"))
        steps.append(next(event for event in events if isinstance(event, StepFinished)))
        if Waiting("summarising") in events:
            break
    assert Waiting("summarising") in events
    assert len(steps) > 3
    assert all(after.cached_tokens >= before.prompt_tokens for before, after in pairwise(steps))
    assert steps[-1].cached_tokens >= 0.9 * steps[-1].prompt_tokens


@pytest.mark.parametrize("kind", ["Ollama", "llama.cpp"])
def test_the_schema_protocol_gets_a_valid_reply(make_agent, servers, kind):
    agent = make_agent(servers[kind], coaching=False, max_steps=1, extra_body={"max_tokens": 60})
    events = list(agent.run("List the files."))
    reply = agent.conversation.messages[1]
    assert "Tool protocol: schema" in join_notices(events)
    assert reply.calls or not reply.text.startswith("{")


@pytest.mark.parametrize("kind", ["Ollama", "llama.cpp"])
def test_prefilled_text_is_the_prefix_of_the_next_prompt(make_agent, servers, kind, monkeypatch):
    agent = make_agent(
        servers[kind], leads=False, instructions=f"Say {kind}.", system_prompt="Be brief.", **SHORT_REPLY_SETTINGS
    )
    session = drain(agent.prepare_session())
    server = agent.model.server
    read_text = server.prefill_text
    texts = []
    monkeypatch.setattr(server, "prefill_text", lambda text: texts.append(text) or read_text(text))
    warm_cache(session, is_cache_known=True)
    step = next(event for event in list(agent.run("Write a story.")) if isinstance(event, StepFinished))
    assert render_request(agent.model, agent.model.throughput.last).startswith(texts[-1])
    if not step.cache_estimated:
        assert step.prompt_tokens - step.cached_tokens < 30
    assert detect_turn_rewrite(agent.model) is None


@pytest.mark.parametrize("signal_number", [None, signal.SIGINT, signal.SIGTERM])
def test_local_starts_an_ollama_and_stops_it(project, signal_number):
    command = [sys.executable, "-m", "koda", "chat", "--local", "--model", SMALL_MODEL_DIRECTORY]
    with subprocess.Popen(command, cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b":context\n")
        assert b"8,192 tokens  (loaded (/api/ps))" in next(line for line in process.stdout if b"Window" in line)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number) if signal_number else process.stdin.close()
        process.wait()
    assert len(children) >= 2
    assert poll_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


def test_local_llama_cpp_restores_its_cache_after_a_resume_and_a_crash(start_managed_server, project):
    with start_managed_server(project) as agent:
        for number in range(2):
            agent.conversation.append_message(Message("user", generate_source(20, f"p{number}")))
            agent.conversation.append_message(Message("assistant", "Noted.", reasoning=f"Part {number} is short."))
        first = next(event for event in list(agent.run("Go on.")) if isinstance(event, StepFinished))
        assert agent.model.reasoning_replay == "inline"
        assert detect_turn_rewrite(agent.model) is None
        assert not HttpClient(agent.config.base_url).request_optional("/props")
    with start_managed_server(project) as agent:
        agent.resume()
        second = next(event for event in list(agent.run("And again.")) if isinstance(event, StepFinished))
        assert first.cached_tokens == 0
        assert second.cached_tokens >= first.prompt_tokens - 10  # less the header of a reply that had no text
        assert drain(agent.pin_window(6144)).model.server.fetch_window().tokens == 6144
        port = str(urlsplit(agent.config.base_url).port)
        (server_process,) = [child for child in psutil.Process().children() if port in child.cmdline()]
        server_process.kill()
        third = next(event for event in list(agent.run("Once more.")) if isinstance(event, StepFinished))
        assert third.cached_tokens >= second.prompt_tokens - 10
