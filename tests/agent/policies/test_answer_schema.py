"""Answers that must match a JSON Schema."""

import pytest

from koda import KodaError
from koda.events import drain
from tests.support.replies import ScriptedReply, make_error

SCHEMA = {"type": "object", "properties": {"fee": {"type": "number"}}, "required": ["fee"]}
VALID = '{"fee": 5}'


@pytest.mark.parametrize("answer", [VALID, f"```json\n{VALID}\n```"])
def test_a_valid_answer_costs_no_further_request(agent, server, answer):
    server.script = [ScriptedReply(answer)]
    assert drain(agent.run("hi", schema=SCHEMA)).answer == VALID
    assert len(server.requests) == 1


@pytest.mark.parametrize("answer", ["The fee is 5.", '{"fee": "5"}', '{"fee": NaN}'])
def test_an_invalid_answer_is_requested_again_under_the_schema(agent, server, answer):
    server.script = [ScriptedReply(answer), ScriptedReply(VALID)]
    assert drain(agent.run("Find the fee", schema=SCHEMA)).answer == VALID
    assert server.requests[1]["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_server_that_refuses_the_schema_is_asked_without_it(agent, server):
    server.script = [ScriptedReply("Five."), make_error(400, "unsupported keyword"), ScriptedReply(VALID)]
    assert drain(agent.run("Find the fee", schema=SCHEMA)).answer == VALID


def test_an_answer_that_stays_invalid_ends_the_turn_with_the_cause(agent, server):
    server.script = [ScriptedReply("{}")] * 3
    end = drain(agent.run("Find the fee", schema=SCHEMA))
    assert (end.outcome, end.answer) == ("stopped", "")
    assert "'fee' is a required property" in end.reason


def test_an_invalid_schema_is_refused_before_any_request(agent, server):
    with pytest.raises(KodaError, match=r"invalid at \$.type"):
        drain(agent.run("Find the fee", schema={"type": "text"}))
    assert not server.requests
