from koda.events import TextDelta, ToolStarted
from tests.support.checks import assert_template_order
from tests.support.replies import ScriptedReply, make_call


def test_a_message_arrives_at_the_next_step_and_only_extends_the_prompt(agent, server):
    server.script = [make_call("search"), ScriptedReply("Done, with tabs.")]
    for event in agent.run("Tidy up"):
        if isinstance(event, ToolStarted):
            agent.steer("Use tabs")
    first, second = (request["messages"] for request in server.requests)
    assert second[: len(first)] == first
    assert second[-1] == {"role": "user", "content": "Use tabs"}
    assert_template_order(second)


def test_a_message_during_the_answer_keeps_the_turn_going(agent, server):
    server.script = [ScriptedReply("One."), ScriptedReply("Two.")]
    for event in agent.run("Tidy up"):
        if event == TextDelta("One."):
            agent.steer("And the tests?")
    assert event.answer == "Two."
    assert [message["content"] for message in server.requests[-1]["messages"][-2:]] == ["One.", "And the tests?"]
