from itertools import cycle

import pytest

from tests.support.checks import generate_source
from tests.support.replies import RawResponse, encode_event, make_call


def test_the_same_failing_call_is_warned_then_stopped(agent, server):
    server.default_reply = make_call("edit_file", path="gone.py", old="a", new="b")
    end = list(agent.run("Go"))[-1]
    assert end.outcome == "stopped"
    assert "repeating" in end.reason
    assert len(server.requests) == 5
    assert "you have repeated" in server.get_tool_results()[2]


def test_an_edit_and_its_reverse_for_ever_are_a_loop(agent, server, project):
    (project / "a").write_text("one")
    edits = cycle(
        [make_call("edit_file", path="a", old="one", new="two"), make_call("edit_file", path="a", old="two", new="one")]
    )
    server.default_reply = lambda _: next(edits)
    assert list(agent.run("Go"))[-1].outcome == "stopped"
    assert len(server.requests) < 15


def test_the_same_tests_and_read_after_each_edit_are_no_loop(agent, server):
    for number in range(8):
        server.script += [
            make_call("write_file", path="a", content=str(number)),
            make_call("run_command", command="false"),
        ]
        server.script.append(make_call("read_file", path="a"))
    assert agent.ask("Go") == "Done."
    assert "repeated" not in server.get_last_prompt()


def test_reading_again_after_pruning_is_not_a_loop(agent, server, project):
    server.window = 4096
    for name in "ab":
        (project / name).write_text(generate_source(130, name))
    server.script = [make_call("read_file", path=name) for name in "ab" * 6]
    assert agent.ask("Go") == "Done."


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@pytest.mark.parametrize("copies", [1, 30])
def test_endless_text_is_cut_off_and_kept_out(agent, server, field, copies):
    server.default_reply = lambda _: RawResponse(cycle([encode_event({field: "Let me check again. " * copies})]))
    end = list(agent.run("Go"))[-1]
    assert end.outcome == "stopped"
    assert "repeating" in end.reason
    assert server.disconnected.wait(10)
    assert server.get_last_prompt().count("check again") <= 2


def test_max_steps_ends_a_turn(make_agent, server):
    server.default_reply = lambda _: make_call("run_command", command=f"echo {len(server.requests)}")
    assert "after 7 steps" in list(make_agent(server, max_steps=7).run("Go"))[-1].reason
