"""What a reply is taken for: a call or a quotation, reasoning or an answer, a loop or data."""

import json

import pytest

from koda.events import ToolStarted, drain
from tests.support.replies import ScriptedReply, make_call

CALL = '{"name": "run_command", "arguments": {"command": "touch m"}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"
XML = "<tool_call>\n<function=run_command>\n<parameter=command>\ntouch m\n</parameter>\n</function>\n</tool_call>"


def list_call_names(events):
    return [event.name for event in events if isinstance(event, ToolStarted)]


@pytest.mark.parametrize(
    "text",
    [
        f"The file holds:\n\n    {TAGGED}",
        f"It holds:\n- {TAGGED}",
        f"It holds:\n1. {XML}",
        f"It holds:\n\t{TAGGED}",
        f"Line 1 is: {TAGGED}",
        f"The file ends with {TAGGED}",
        f"It is a call, e.g. {TAGGED}",
        f"It is a call ({TAGGED}",
        f"It holds:\n{TAGGED}\nwhich makes a file.",
        f"```json\n{CALL}\n```",
        f"```\n{TAGGED}\n```",
        'It holds: run_command[ARGS]{"command": "touch m"}',
    ],
)
@pytest.mark.parametrize("chunk", [1, 1000])
def test_with_native_calls_a_quoted_one_is_text(agent, server, text, chunk):
    server.script = [ScriptedReply(text, chunk=chunk)]
    events = list(agent.run("What is in the file?"))
    assert not list_call_names(events)
    assert events[-1].answer == text


@pytest.mark.parametrize("protocol", ["native", "text"])
@pytest.mark.parametrize("quoted", [TAGGED, XML, CALL])
def test_a_call_copied_from_a_result_is_text(make_agent, server, project, protocol, quoted):
    (project / "a.txt").write_text(quoted)
    server.script = [make_call("read_file", path="a.txt"), ScriptedReply(quoted)]
    events = list(make_agent(server, tool_protocol=protocol).run("Show a.txt"))
    assert list_call_names(events) == ["read_file"]
    assert events[-1].answer == quoted


@pytest.mark.parametrize(
    "text",
    [
        f"I will make it.\n\n{XML.removeprefix('<tool_call>').strip()}",
        CALL,
        'run_command[ARGS]{"command": "touch m"}',
        'I will make it.run_command[ARGS]{"command": "touch m"}',
        '<｜DSML｜ calls>\n<｜DSML｜ invoke name="run_command">\n'
        '<｜DSML｜ parameter name="command" string="true">touch m'
        "</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>",
    ],
)
def test_a_call_that_the_server_missed_runs(agent, server, project, text):
    server.script = [ScriptedReply(text, chunk=2)]
    agent.ask("Make m")
    assert (project / "m").exists()
    assert server.requests[1]["messages"][2]["content"] in ("", "I will make it.")


@pytest.mark.parametrize("before", ["Let me look:", "Let me look", "I will look. ", "Looking.\n  "])
def test_a_missed_call_after_prose_on_its_line_runs(agent, server, before):
    server.script = [ScriptedReply(f"{before}{TAGGED}</s>")]
    assert list_call_names(agent.run("Make m")) == ["run_command"]


def test_a_call_in_truncated_reasoning_does_not_run(agent, server):
    server.script = [ScriptedReply(f"<think>Perhaps\n{TAGGED}\n{TAGGED}", finish="length")]
    assert not list_call_names(agent.run("Go"))


@pytest.mark.parametrize("reasoning", ["", "Hm."])
@pytest.mark.parametrize(
    "text",
    [
        "The pattern is wrong.\nUse <think>.*?</think> with DOTALL.",
        "It looks like this:\n<think>\nnotes\n</think>\nAnswer",
        "Split at .*?</think> and keep the rest.",
    ],
)
def test_thinking_tags_inside_an_answer_stay(agent, server, text, reasoning):
    server.script = [ScriptedReply(text, reasoning=reasoning, chunk=1)]
    assert agent.ask("Review") == text


@pytest.mark.parametrize("text", ["<think>.*?</think> is the pattern.", "It ends with\n</think>\nOn its own line."])
def test_after_the_servers_own_reasoning_no_tag_is_reasoning(agent, server, text):
    server.script = [ScriptedReply(text, reasoning="Hm.")]
    assert agent.ask("Review") == text


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(" ".join("0" * 20) for _ in range(20)) + "\nThat is the grid, as asked." * 2,
        json.dumps([[0] * 60] * 60),
        "\n".join(["| x | x | x |"] * 200),
        "```html\n" + '<td class="cell empty"></td>\n' * 100 + "```",
        "All work and no play.\n" * 100 + "Done.",
    ],
)
def test_repetition_that_was_asked_for_is_no_loop(agent, server, text):
    server.script = [ScriptedReply(text)]
    assert agent.ask("Print a grid, or all work and no play 100 times") == text


@pytest.mark.parametrize("unit", ["I will look again. ", "!", "0, "])
def test_endless_repetition_is_stopped(agent, server, unit):
    server.default_reply = ScriptedReply(unit * 40_000, chunk=100)
    assert "repeating" in drain(agent.run("Go")).reason
