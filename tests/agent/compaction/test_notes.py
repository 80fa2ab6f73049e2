"""What survives pruning or a summary, through the whole agent."""

import random

import pytest

from koda.agent.compaction.notes_policy import WARNING
from koda.agent.prefill.speculative_compaction import prepare_compacted_fork
from koda.events import Compacted, Cut, drain
from koda.permissions.approvals import Decision
from tests.agent.compaction.test_summary import OPENING, run_turns
from tests.context.test_retained_messages import assert_in_order
from tests.support.checks import assert_only_appends, assert_template_order, generate_source, join_notices
from tests.support.replies import ScriptedReply, make_call, make_error
from tests.support.server import LlamaCpp, is_notes_request, is_summary_request, render_prompt


@pytest.fixture
def make_reads(project):
    """Calls that each read a file of their own."""

    def create_read_calls(number, lines=200, text_template=""):
        calls = []
        for _ in range(number):
            name = f"f{len(list(project.iterdir()))}.txt"
            (project / name).write_text(generate_source(lines, name[:-4]))
            calls.append(make_call("read_file", path=name)._replace(text=text_template.format(name)))
        return calls

    return create_read_calls


def has_event(kind, events):
    return any(isinstance(event, kind) for event in events)


@pytest.mark.parametrize("window", [4096, 8192, 16384, 32768])
@pytest.mark.parametrize("seed", range(2))
def test_every_message_and_finding_is_in_the_last_request_in_order(make_agent, serve, make_reads, seed, window):
    rng = random.Random(seed)
    server = serve(LlamaCpp, window)
    agent = make_agent(server, leads=False)
    texts, events = [], []
    for turn in range(5):
        steps = make_reads(rng.randint(2, 3), window // 60, "{} is flawed.")
        texts += [f"Rule {turn} holds.", *(step.text for step in steps), f"Answer {turn}."]
        server.script = [*steps, ScriptedReply(texts[-1])]
        events += agent.run(f"Rule {turn} holds.")
    assert has_event(Compacted, events)
    assert_in_order(texts[:-1], server.get_last_prompt())
    assert not server.overflows
    for body in server.requests:
        assert_template_order(body["messages"])


def test_refusal_reason_survives_pruning_summary_and_resume(make_agent, server, make_reads):
    agent = make_agent(server, lambda _: Decision(False, reason="never touch api.py"))
    server.script = [make_call("write_file", path="api.py", content="a = 1\n"), *make_reads(5)]
    assert has_event(Cut, list(agent.run("Go")))
    assert "never touch api.py" in server.get_last_prompt()
    drain(agent.compact())
    agent.close()
    (resumed := make_agent(server)).resume()
    server.script = make_reads(5)
    resumed.ask("Go on")
    assert "never touch api.py" in server.get_last_prompt()


@pytest.mark.parametrize("summarised", [False, True])
def test_undone_change_is_removed_from_the_activity_log(agent, server, make_reads, summarised):
    server.script = [make_call("write_file", path="kept.txt", content="a\n")]
    agent.ask("One")
    server.script = [make_call("write_file", path="api.txt", content="a\n"), *make_reads(4)]
    agent.ask("Two")
    if summarised:
        drain(agent.compact())
    assert agent.undo().restored
    server.script = make_reads(5)
    agent.ask("Three")
    assert "Changed in earlier turns: kept.txt\n" in server.get_last_prompt()


def test_a_search_just_before_a_summary_arrives_whole(agent, server, project):
    (project / "found.txt").write_text(generate_source(31, "needle"))
    server.script = [ScriptedReply(generate_source(290))]
    agent.ask("Write")
    server.script = [make_call("search", pattern="needle")]
    assert has_event(Compacted, list(agent.run("Look")))
    assert server.get_tool_results()[-1].count("needle_") == 31


def test_a_silent_model_is_warned_and_then_asked_once_in_a_request_that_extends_the_cache(agent, server, make_reads):
    server.script = make_reads(3)
    server.notes = ScriptedReply("f0 divides by zero.")
    agent.ask("Review them")
    ((body, tokens, cached),) = [usage for usage in server.usages if is_notes_request(usage[0])]
    assert cached > 0.95 * tokens
    assert WARNING in render_prompt(body)
    assert "f0 divides by zero." in server.get_last_prompt()


def test_model_that_wrote_text_or_edited_is_not_asked_for_notes(agent, server, make_reads):
    server.script = make_reads(4, text_template="The one before {} is fine.")
    for number, read in enumerate(make_reads(4)):
        server.script += [make_call("write_file", path=f"{number}.out", content="a\n"), read]
    assert has_event(Cut, list(agent.run("Go")))
    assert not any(map(is_notes_request, server.requests))


def test_notes_that_cost_more_than_reading_again_are_not_asked_for_twice(agent, server, make_reads):
    server.script = make_reads(9)
    server.notes = ScriptedReply(generate_source(40))
    agent.ask("Go")
    assert sum("Write down" in body["messages"][-1]["content"] for body in server.requests) == 1


def test_a_failed_request_for_notes_does_not_end_the_turn(agent, server, make_reads):
    server.script = make_reads(6)
    server.notes = make_error(400, "boom")
    events = list(agent.run("Go"))
    assert join_notices(events).count("boom") == 1
    assert events[-1].answer == "Done."


def test_notes_over_budget_are_condensed_and_stay_readable(agent, server, make_reads, run_tool):
    server.window = 4096
    server.script = make_reads(14, text_template="Before {}: " + "much " * 80)
    server.notes = ScriptedReply("In short, all are flawed.")
    agent.ask("Review them")
    assert_in_order(["out:0", "In short, all are flawed.", "Before f13.txt"], server.get_last_prompt())
    assert "Before f0.txt" not in server.get_last_prompt()
    assert "Before f0.txt" in run_tool("read_file", path="out:0").text


def test_more_requests_than_fit_are_summarised_and_none_is_clipped(agent, server, run_tool):
    server.window = 4096
    requests = [f"Rule {number}: {'keep this in mind, ' * 20}end {number}." for number in range(30)]
    for request in requests:
        agent.ask(request)
    prompt = server.get_last_prompt()
    assert any(map(is_summary_request, server.requests))
    assert requests[0] in prompt
    assert all(request in prompt or f"Rule {number}:" not in prompt for number, request in enumerate(requests))
    assert requests[1] in run_tool("read_file", path="out:0").text


@pytest.mark.parametrize("auto_compact_at", [0.85, 0])
def test_of_two_long_requests_the_current_one_stays_whole(make_agent, server, auto_compact_at):
    server.window = 4096
    agent = make_agent(server, auto_compact_at=auto_compact_at, leads=False)
    agent.ask(generate_source(70, "first"))
    agent.ask(generate_source(70, "second"))
    assert generate_source(70, "second").strip() in server.get_last_prompt()
    assert "out:0" in server.get_last_prompt()
    assert ("lines cut" in server.get_last_prompt()) == (not auto_compact_at)
    assert not server.overflows


def test_nothing_of_a_rewound_attempt_comes_back(agent, server, make_reads, make_agent):
    server.script = [ScriptedReply(generate_source(150))]
    agent.ask(OPENING)
    branch_index = len(agent.conversation.active_messages) + 1
    server.summary = ScriptedReply(f"{server.summary.text} It tried the wrong idea.")
    server.script = [
        make_call("write_file", path="wrong.txt", content="a\n"),
        *make_reads(5, text_template="A wrong idea."),
    ]
    assert has_event(Compacted, list(agent.run("Fix it")))
    agent.conversation.rewind_messages(len(agent.conversation.active_messages) - branch_index)
    agent.close()
    (resumed := make_agent(server, auto_compact_at=0, leads=False)).resume()
    server.script = [*make_reads(5), make_call("read_file", path="out:0")]
    resumed.ask("Go on")
    assert "Fix it" in server.get_last_prompt()
    assert "wrong" not in server.get_last_prompt()


@pytest.fixture
def nearly_full(agent, server, project):
    run_turns(agent, server, project, 4)
    session = agent.session
    lines = max(
        n
        for n in range(0, 300, 3)
        if session.count_tokens() + session.counter.count_text(generate_source(n))
        < session.budget.compaction_threshold - 30
    )
    server.script = [ScriptedReply(generate_source(lines))]
    agent.ask("Talk")
    return agent


def test_speculative_summary_changes_nothing_until_adopted(nearly_full, server):
    saved = nearly_full.conversation.journal.path.read_bytes()
    fork = drain(prepare_compacted_fork(nearly_full.session))
    assert nearly_full.conversation.journal.path.read_bytes() == saved
    assert fork.count_tokens() < nearly_full.session.count_tokens() - 1000
    request_count = len(server.requests)
    assert has_event(Compacted, list(nearly_full.run("Next")))
    assert len(server.requests) == request_count + 1
    assert nearly_full.session.get_messages()[: len(fork.get_messages())] == fork.get_messages()
    nearly_full.close()
    nearly_full.resume()
    nearly_full.ask("Last")
    assert_only_appends(server.requests[-2:])


def test_speculative_pruning_condenses_the_notes_first(nearly_full, server):
    nearly_full.config.auto_compact_at = 0
    server.notes = ScriptedReply("In short, all is fine.")
    drain(prepare_compacted_fork(nearly_full.session))
    nearly_full.ask("Next")
    assert "In short, all is fine." in server.get_last_prompt()


def test_speculative_compaction_is_dropped_if_the_conversation_changed(nearly_full, server):
    drain(prepare_compacted_fork(nearly_full.session))
    drain(nearly_full.run_user_command("seq 200"))
    nearly_full.ask("Next")
    assert sum(map(is_summary_request, server.requests)) == 2
    assert "the user ran: seq 200" in server.get_last_prompt()
