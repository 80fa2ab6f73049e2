"""What a model says is never judged by its words."""

import json

import pytest

from koda import Decision
from koda.events import drain
from koda.store.model_traits import ModelTraits
from tests.support.replies import ScriptedReply, make_call, make_error
from tests.support.server import Server

CALC = "import json\n\n\ndef load(f):\n    return json.load(f)['load']\n"


@pytest.fixture(autouse=True)
def files(project):
    (project / "calc.py").write_text(CALC)


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        ("write a commit message for this", "```\nFix the total\n```"),
        ("Do not change any files. How would you make calc.py faster?", "Use:\n```python\nsum(x)\n```"),
        ("review this", "I don't see any problems in this diff."),
        ("review this", "Later we can use sum() here."),
        ("Migrate, but wait for me.", "This drops the users table. Once you confirm, I'll run the migration."),
    ],
)
def test_text_with_no_call_is_the_answer_in_one_request(agent, server, project, request_, answer):
    server.script = [ScriptedReply(answer)]
    assert drain(agent.run(request_, piped="+x = 1")).answer == answer
    assert len(server.requests) == 1
    assert agent.model.protocol == "native"
    assert (project / "calc.py").read_text() == CALC


def test_a_call_runs_whatever_text_comes_with_it(agent, server, project):
    server.script = [
        make_call("run_command", command="touch m")._replace(text="I don't see the error yet, so I'll run it")
    ]
    agent.ask("Fix calc.py")
    assert (project / "m").exists()


@pytest.mark.parametrize(
    "request_",
    ["Could you bump the timeout in calc.py?", "Kannst du calc.py ändern?", "Create shipping.py", "Rename load to x"],
)
def test_a_schema_offers_every_tool_and_the_answer_at_every_step(make_agent, server, request_):
    server.script = [ScriptedReply(json.dumps({"name": "search", "arguments": {"pattern": "load"}}))]
    agent = make_agent(server, tool_protocol="schema")
    agent.ask(request_)
    for body in server.requests:
        options = body["response_format"]["json_schema"]["schema"]["anyOf"]
        assert {option["properties"]["name"]["enum"][0] for option in options} == {
            *(name for name, tool in agent.services.tool_registry.tools.items() if tool.is_advertised),
            "answer",
        }


def test_an_edit_does_only_what_the_call_said(make_agent, server, project):
    edit = {"path": "calc.py", "old": "def load", "new": "def read_config"}
    server.script = [ScriptedReply(json.dumps({"name": "edit_file", "arguments": edit}))]
    make_agent(server, tool_protocol="schema").ask("Rename load to read_config")
    assert (project / "calc.py").read_text() == CALC.replace("def load", "def read_config")


@pytest.mark.parametrize(("mode", "is_saved"), [("ask", False), ("edits", True)])
def test_the_user_is_asked_before_a_fact_is_saved(make_agent, server, mode, is_saved):
    server.script = [make_call("remember", fact="Please provide details")]
    agent = make_agent(server, lambda _: Decision(False), approve=mode)
    agent.ask("Go")
    assert bool(agent.tool_context.memory.list_facts()) == is_saved


def test_what_was_learned_holds_in_the_next_run_until_it_is_reset(make_agent, serve):
    server = serve(Server)
    server.script = [make_error(400, "m does not support tools")]
    make_agent(server).ask("Go")
    second = make_agent(server)
    second.ask("Go")
    assert ["tools" in body for body in server.requests] == [True, False, False]
    second.model.update_traits(ModelTraits())
    make_agent(server).ask("Go")
    assert "tools" in server.requests[-1]
