import pytest

from koda import KodaError
from koda.events import Compacted, drain
from tests.support.checks import assert_only_appends, assert_template_order, generate_source, join_notices
from tests.support.replies import ScriptedReply, combine_calls, make_call, make_error
from tests.support.server import LlamaCpp, Ollama, Server, is_summary_request, render_prompt

OPENING = "Tidy the modules. Never rename a public function."


def run_turns(agent, server, project, turns, lines=25):
    events = []
    for number in range(turns):
        (project / f"m{number}.py").write_text(generate_source(lines, f"m{number}"))
        server.script = [make_call("read_file", path=f"m{number}.py"), ScriptedReply(f"Module {number} is fine.")]
        request = f"Look at module {number}." if number else OPENING
        first = len(server.requests)
        events += agent.run(request)
        assert all(OPENING in (text := render_prompt(body)) and request in text for body in server.requests[first:])
    return events


@pytest.mark.parametrize(("window", "lines"), [(4096, 25), (200_000, 120)])
def test_two_hundred_turns_never_overflow(make_agent, serve, project, window, lines):
    server = serve(LlamaCpp, window)
    events = run_turns(make_agent(server), server, project, 200, lines)
    summaries = [(tokens, cached) for body, tokens, cached in server.usages if is_summary_request(body)]
    assert not server.overflows
    assert 0 < len(summaries) < 70
    assert sum(isinstance(event, Compacted) for event in events) == len(summaries)
    assert all(cached >= 0.9 * tokens for tokens, cached in summaries)
    for body in server.requests:
        assert_template_order(body["messages"])


@pytest.mark.parametrize("kind", [Server, Ollama])
@pytest.mark.parametrize("stream", [True, False])
def test_compaction_is_automatic_on_any_server(make_agent, serve, project, kind, stream):
    server = serve(kind, 4096)
    events = run_turns(make_agent(server, context_window=4096, stream=stream), server, project, 15)
    assert not server.overflows
    assert any(isinstance(event, Compacted) for event in events)


def test_auto_compact_at_zero_disables_summaries(make_agent, server, project):
    run_turns(make_agent(server, auto_compact_at=0), server, project, 30)
    assert not server.overflows
    assert not any(map(is_summary_request, server.requests))


def test_three_greetings_are_three_requests(agent, server):
    server.window = 4096
    for _ in range(3):
        agent.ask("hi")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "summary",
    [ScriptedReply(reasoning="Let me think."), ScriptedReply("Sure!"), make_call("search"), make_error(500, "boom")],
)
def test_a_useless_summary_loses_nothing_and_is_not_asked_for_ever(agent, server, project, summary):
    server.window = 4096
    server.summary = summary
    server.script = [make_call("write_file", path="kept.py", content="n = 1\n")]
    agent.ask(OPENING)
    events = run_turns(agent, server, project, 30)
    assert "stand in" in join_notices(events)
    assert "kept.py" in server.get_last_prompt()
    assert sum(map(is_summary_request, server.requests)) == 3
    assert not server.overflows


def test_a_failed_or_interrupted_compact_changes_nothing(agent, server, project):
    run_turns(agent, server, project, 6)
    before = list(agent.conversation.history)
    events = agent.compact()
    next(event for event in events if getattr(event, "phase", "") == "summarising")
    events.close()
    server.summary = make_error(500, "boom")
    with pytest.raises(KodaError, match="boom"):
        drain(agent.compact())
    assert agent.conversation.history == before


def test_the_current_request_survives_a_summary_that_omits_it(agent, server):
    server.window = 4096
    server.script = [ScriptedReply(generate_source(190)), make_call("search")]
    agent.ask("Add a licence")
    agent.ask(f"Fix parse_date\n{generate_source(40)}")
    assert any(map(is_summary_request, server.requests))
    assert "Fix parse_date" in server.requests[-1]["messages"][-3]["content"]


def test_a_large_conversation_resumes_in_a_small_window(make_agent, serve, project):
    large = serve(LlamaCpp, 32768)
    small = serve(LlamaCpp, 4096)
    run_turns(first := make_agent(large), large, project, 20, lines=90)
    first.close()
    (second := make_agent(small)).resume()
    assert second.ask("Go on") == "Done."
    assert not small.overflows
    assert OPENING in small.get_last_prompt()


def test_thirty_steps_of_two_calls_stay_paired_and_need_no_summary(agent, server, project):
    server.window = 4096
    for number in range(60):
        (project / f"{number}.py").write_text(generate_source(80, f"m{number}"))
    server.script = [
        combine_calls(*(make_call("read_file", path=f"{2 * index + n}.py") for n in (0, 1))) for index in range(30)
    ]
    agent.ask(OPENING)
    assert len(server.requests) == 31
    assert not server.overflows
    for body in server.requests:
        assert_template_order(body["messages"])


def test_large_call_is_kept_whole_or_dropped(agent, server, project):
    server.window = 4096
    content = generate_source(100)
    server.script = [make_call("write_file", path="big.py", content=content)]
    server.script += [make_call("run_command", command=f"seq {number} 300") for number in range(6)]
    agent.ask(OPENING)
    assert {render_prompt(body).count("compute(") for body in server.requests} == {0, 100}
    assert "big.py" in server.get_last_prompt()


def test_resume_restores_the_pruning_plan(make_agent, server, project):
    server.window = 4096
    run_turns(first := make_agent(server), server, project, 12)
    server.script = [make_call("run_command", command=f"seq {number} 300") for number in range(5)]
    first.ask("Count")
    drain(first.compact())
    first.ask("Once more")
    first.close()
    (second := make_agent(server)).resume()
    second.ask("Go on")
    assert_only_appends(server.requests[-2:])
    assert len(second.conversation.messages) == len(first.conversation.messages) + 2
