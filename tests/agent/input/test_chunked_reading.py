"""Input that is larger than the window."""

import json
import re

import pytest

from koda.events import Waiting
from tests.context.test_retained_messages import assert_in_order
from tests.support.checks import generate_source, join_notices
from tests.support.replies import ScriptedReply, make_call
from tests.support.server import Server, render_prompt

LINES = 1500
MARKED = [f"x_{number} " for number in range(50, LINES, 100)]


def is_chunk_request(body):
    return "the other parts come separately" in body["messages"][-1]["content"]


def reply_with_findings(body):
    if not is_chunk_request(body):
        return ScriptedReply("Answered.")
    return ScriptedReply(" ".join(f"Saw {name}." for name in MARKED if name in render_prompt(body)) or "None.")


@pytest.fixture(autouse=True)
def small_window(server):
    server.window = 4096
    server.default_reply = reply_with_findings


@pytest.mark.parametrize("input_kind", ["piped", "attached", "pasted"])
def test_each_line_is_shown_with_the_request_and_the_answer_has_every_finding(agent, server, project, input_kind):
    text = generate_source(LINES)
    (project / "big.txt").write_text(text)
    arguments = {"piped": ["Review it", text], "attached": ["Review it @big.txt"], "pasted": [f"Review it\n{text}"]}
    events = list(agent.run(*arguments[input_kind]))
    parts = [usage for usage in server.usages if is_chunk_request(usage[0])]
    assert_in_order(text.splitlines(), "".join(render_prompt(body) for body, _, _ in parts))
    assert all("Review it" in render_prompt(body) for body in server.requests)
    assert all(cached >= agent.session.budget.fixed_tokens for _, _, cached in parts[1:])
    assert_in_order([f"Saw {name}." for name in MARKED], server.get_last_prompt())
    assert "None." not in server.get_last_prompt()
    assert events[-1].answer == "Answered."
    assert not server.overflows
    progress = [event for event in events if isinstance(event, Waiting) and event.label.startswith("Reading part")]
    assert [waiting.label for waiting in progress] == [
        f"Reading part {n + 1} of {len(parts)}" for n in range(len(parts))
    ]
    assert progress[1].seconds > 0


def test_what_fits_the_window_takes_one_request(agent, server):
    list(agent.run("Review it", generate_source(70)))
    assert len(server.requests) == 1
    assert generate_source(70).strip() in server.get_last_prompt()


def test_many_files_that_do_not_fit_together_are_all_read(agent, server, project):
    for number in range(6):
        (project / f"{number}.txt").write_text(generate_source(50, f"f{number}"))
    agent.ask(" ".join(f"@{number}.txt" for number in range(6)))
    shown = "".join(map(render_prompt, server.requests))
    assert all(generate_source(50, f"f{number}").strip() in shown for number in range(6))
    assert not server.overflows


def test_findings_too_long_for_the_window_are_condensed_and_stay_readable(agent, server, run_tool):
    server.default_reply = lambda body: ScriptedReply(
        generate_source(20, "much") if is_chunk_request(body) else "Answered."
    )
    server.notes = ScriptedReply("In short, bad.")
    assert list(agent.run("Review it", generate_source(LINES)))[-1].answer == "Answered."
    assert "In short, bad." in server.get_last_prompt()
    name = re.search(r"read_file (out:\d+) has your notes whole", server.get_last_prompt())[1]
    assert "much_19" in run_tool("read_file", path=name).text


def test_model_that_calls_a_tool_instead_gets_a_schema(agent, server):
    def reply_only_under_schema(body):
        return (
            ScriptedReply(json.dumps({"notes": reply_with_findings(body).text}))
            if "response_format" in body
            else make_call("search")
        )

    server.default_reply = lambda body: (
        reply_only_under_schema(body) if is_chunk_request(body) else ScriptedReply("Answered.")
    )
    assert list(agent.run("Review it", generate_source(LINES)))[-1].answer == "Answered."
    assert_in_order([f"Saw {name}." for name in MARKED], server.get_last_prompt())


def test_truncated_schema_notes_are_used(make_agent, server):
    def reply_truncated(body):
        if not is_chunk_request(body):
            return ScriptedReply(json.dumps({"name": "answer", "arguments": {"text": "Answered."}}))
        return ScriptedReply(json.dumps({"notes": f"{reply_with_findings(body).text} Café"})[:-5], finish="length")

    server.default_reply = reply_truncated
    assert (
        list(make_agent(server, tool_protocol="schema").run("Review it", generate_source(LINES)))[-1].answer
        == "Answered."
    )
    assert_in_order([f"Saw {name}." for name in MARKED], server.get_last_prompt())


def test_smaller_real_window_gets_smaller_chunks(make_agent, serve):
    server = serve(Server, 4096)
    server.default_reply = reply_with_findings
    assert list(make_agent(server).run("Review it", generate_source(LINES)))[-1].answer == "Answered."
    assert server.overflows
    assert_in_order([f"Saw {name}." for name in MARKED], server.get_last_prompt())


def test_an_interrupted_reading_keeps_its_findings_and_the_next_answer_gives_the_share(agent, server):
    events = agent.run("Review it", generate_source(LINES))
    next(event for event in events if getattr(event, "label", "").startswith("Reading part 4 "))
    events.close()
    assert re.search(r"read [12]\d% of the input", agent.ask("What so far?"))
    assert "Saw x_50 ." in server.get_last_prompt()


def test_a_huge_input_is_searched_and_the_answer_says_what_share_was_read(agent, server):
    server.script = [make_call("read_file", path="out:1", offset=5000, limit=20)]
    events = list(agent.run("Why did it fail?", generate_source(20_000)))
    assert "40 parts" in join_notices(events)
    seen = len(set(re.findall(r"x_\d+ = compute\(\d+, 'value'\)", server.get_last_prompt())))
    assert f"under 1% of the input ({seen} of 20,000 lines)" in events[-1].answer
    assert agent.ask("Thanks, now something else") == "Answered."
