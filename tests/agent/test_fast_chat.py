import pytest

from tests.support.server import Ollama, Server


@pytest.mark.parametrize("text", ["hi", "Hello there!", "What is 2+2?", "hey, what's 12 times 7", "Who are you?"])
def test_small_talk_is_one_tiny_request(agent, server, text):
    agent.ask(text)
    (body,) = server.requests
    assert "tools" not in body
    assert server.usages[0][1] < 60
    assert {seen.path for seen in server.received} == {"/v1/models", server.chat_path}


@pytest.mark.parametrize(
    "text",
    [
        "ok",
        "yes",
        "why?",
        "go on",
        "hi, fix the tests",
        "What is this?",
        "What does main do?",
        "Who wrote Parser?",
        "what is a.py",
        "Who wrote Hamlet?",
    ],
)
def test_anything_else_takes_the_full_path(agent, server, project, text):
    (project / "parser.py").touch()
    agent.ask(text)
    assert "tools" in server.requests[0]


def test_piped_text_and_later_turns_take_the_full_path(agent, server):
    list(agent.run("hi", piped="text"))
    agent.ask("hi")
    assert all("tools" in body for body in server.requests)


def test_ds4_has_no_fast_chat(make_agent, serve):
    (server := serve(Server)).routes["/v1/models"] = {"data": [{"id": "m", "owned_by": "ds4.c"}]}
    make_agent(server).ask("hi")
    assert "tools" in server.requests[0]


def test_ollama_is_not_reloaded_and_no_history_is_restored(make_agent, serve):
    server = serve(Ollama, 4096)
    server.window = 16384
    (first := make_agent(server)).ask("Fix the parser")
    first.close()
    (second := make_agent(server)).resume()
    second.ask("hi")
    assert not server.loads
    assert "parser" not in server.get_last_prompt()
