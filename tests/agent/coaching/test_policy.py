"""The coaching that a weak model gets, and that a capable one does not pay for."""

import json

import pytest

from tests.agent.checks.test_policy import CALC, count_check_runs, files  # noqa: F401
from tests.support.checks import assert_only_appends, join_notices
from tests.support.replies import ScriptedReply, make_call
from tests.support.server import render_prompt


def make_json_call(name, **arguments):
    return ScriptedReply(json.dumps({"name": name, "arguments": arguments}))


def make_code_block(code):
    return ScriptedReply(f"```python\n{code}\n```")


FIX_IT = "Mend calc.py for test_calc.py."
EDIT = make_json_call("edit_file", path="calc.py")
ANSWER = make_json_call("answer", text="Fixed.")


@pytest.fixture
def small_agent(make_agent, server):
    server.routes["/v1/models"]["data"][0]["meta"]["n_params"] = 3_000_000_000
    return make_agent(server)


def test_the_code_comes_as_a_plain_block_after_the_failure(small_agent, server, project):
    server.script = [EDIT, make_code_block("def double(n):\n    return n * 2"), ANSWER]
    assert list(small_agent.run(FIX_IT))[-1].checks == "passed"
    assert (project / "calc.py").read_text() == CALC.replace("n + 2", "n * 2")
    assert ["response_format" in body for body in server.requests] == [True, False, True]
    assert "failed" in server.requests[1]["messages"][-1]["content"]
    assert_only_appends(server.requests)


def test_a_question_gets_an_answer_and_no_edit_or_run(small_agent, server, project):
    answer = "Use:\n```python\ndef double(n):\n    return n * 2\n```"
    server.script = [make_json_call("answer", text=answer)]
    events = list(small_agent.run("Why does test_calc.py fail on calc.py?"))
    assert (events[-1].answer, count_check_runs(events), len(server.requests)) == (answer, 0, 1)
    assert (project / "calc.py").read_text() == CALC


@pytest.mark.parametrize("first", ["n + 2", "n * 3"])
def test_a_fresh_attempt_costs_only_the_code(small_agent, server, first):
    wrong = [EDIT, make_code_block(f"def double(n):\n    return {first}")]
    server.script = [*wrong, wrong[-1], make_code_block("def double(n):\n    return n * 2"), ANSWER]
    assert "Attempt 3 passed" in list(small_agent.run(FIX_IT))[-1].verdict
    plain, another_way, plain_again = (render_prompt(body).rstrip() for body in server.requests[1:4])
    assert plain_again == plain
    assert another_way.startswith(plain)
    assert "in another way" in another_way
    assert "response_format" not in server.requests[2]


def test_code_that_only_the_turn_has_broken_is_not_called_wrong(small_agent, server, project):
    (project / "calc.py").write_text(CALC.replace("n + 2", "n * 2"))
    wrong = make_code_block("def double(n):\n    return n")
    server.script = [
        EDIT,
        wrong,
        EDIT,
        make_code_block("def double(n):\n    return 0"),
        make_code_block("def double(n):\n    return n + n"),
    ]
    assert "Attempt 2 passed" in list(small_agent.run("Tidy calc.py"))[-1].verdict
    assert "another way" not in str(server.requests)


@pytest.mark.parametrize(
    ("code", "added"),
    [
        ("def half(n):\n    return math.floor(n)", "import math\n\n\n"),
        ("def half(string):\n    return string.strip()", ""),
        ("def half(n):\n    import math\n    return math.floor(n)", ""),
        ("def half(n):\n    return numpy.floor(n)", ""),
    ],
)
def test_missing_standard_library_import_is_added(small_agent, server, project, code, added):
    server.script = [EDIT, make_code_block(code), ANSWER]
    small_agent.config.checks = False
    assert ("Added `import math`" in join_notices(small_agent.run("Change calc.py"))) == bool(added)
    assert (project / "calc.py").read_text().startswith(f"{added}def double")


def test_code_that_was_cut_off_is_not_written(small_agent, server, project):
    server.script = [EDIT, ScriptedReply("```python\ndef double(n):\n    return n", finish="length")]
    small_agent.config.attempt_seconds = 0
    small_agent.ask("Change calc.py")
    assert (project / "calc.py").read_text() == CALC


def test_a_new_file_and_a_file_that_is_no_code(small_agent, server, project):
    (project / "a.toml").write_text("port = 1\nhost = 'x'\n")
    server.script = [
        make_json_call("write_file", path="b.txt"),
        ScriptedReply("```\ntext\n```"),
        make_json_call("edit_file", path="a.toml"),
    ]
    server.script += [make_json_call("edit_file", path="a.toml", old="1", new="2"), ANSWER]
    small_agent.ask("Change a.toml")
    assert (project / "b.txt").read_text() == "text\n"
    assert (project / "a.toml").read_text() == "port = 2\nhost = 'x'\n"


def test_what_a_block_leaves_out_goes_only_if_the_model_then_deletes_it(small_agent, server, project):
    remaining_code = "def double(n):\n    return n + 2"
    server.script = [
        EDIT,
        make_code_block(remaining_code),
        make_json_call("edit_file", path="calc.py", symbol="half", new=""),
        ANSWER,
    ]
    small_agent.config.checks = False
    small_agent.ask("Drop half from calc.py")
    assert ['"half"' in json.dumps(body.get("response_format")) for body in server.requests] == [0, 0, 1, 0]
    assert (project / "calc.py").read_text() == f"{remaining_code}\n"


@pytest.mark.parametrize("request_", ["Mend calc.py", "In calc.py, make double the inverse of half"])
def test_unchanged_block_asks_for_other_code_and_offers_no_deletion(small_agent, server, request_):
    server.script = [
        EDIT,
        make_code_block("def double(n):\n    return n + 2"),
        EDIT,
        make_code_block("def double(n):\n    return n * 2"),
    ]
    assert list(small_agent.run(request_))[-1].checks == "passed"
    assert not any('"half"' in json.dumps(body.get("response_format")) for body in server.requests)
    assert ["another way" in str(body) for body in server.requests[:4]] == [False, False, False, True]


@pytest.mark.parametrize(
    ("path", "request_", "is_read"),
    [
        ("/no/such/calc.py", "Go", True),
        ("/no/such/calc.py", "Read /no/such/calc.py", False),
        ("{home}/calc.py", "Go", False),
        ("/no/such/other.py", "Go", False),
    ],
)
def test_an_invented_directory_before_a_files_name_is_dropped(small_agent, server, home, path, request_, is_read):
    server.script = [make_json_call("read_file", path=path.format(home=home)), ANSWER]
    small_agent.config.leads = False
    assert ("taken for calc.py" in join_notices(small_agent.run(request_))) == is_read
    assert ("return n + 2" in server.get_last_prompt()) == is_read


def test_capable_model_is_not_coached(agent, server):
    server.routes["/v1/models"]["data"][0]["meta"]["n_params"] = 9_000_000_000
    server.script = [
        make_call("edit_file", path="gone.py", old="a", new="b"),
        make_call("browse"),
        make_call("search"),
    ] * 3
    agent.ask("Go")
    assert all("tools" in body for body in server.requests)


def test_malformed_calls_enable_coaching_persistently(agent, make_agent, server):
    server.script = [
        make_call("browse"),
        make_call("read_file"),
        ScriptedReply(calls=(("search", '{"pattern": "a"b"}'),)),
    ]
    assert "gets coaching" in join_notices(agent.run("Go"))
    make_agent(server).ask("Go")
    make_agent(server, coaching=False).ask("Go")
    assert ["response_format" in body for body in server.requests] == [False, False, False, True, True, False]


def test_a_named_test_comes_with_the_code_that_it_tests(small_agent, server):
    small_agent.ask("See test_calc.py")
    assert "return n + 2" in server.get_last_prompt()


def test_reports_a_removed_name_that_is_still_used(small_agent, server):
    server.script = [EDIT, make_code_block("def twice(n):\n    return n + 2")]
    small_agent.config.checks = False
    small_agent.ask(FIX_IT)
    assert "double no longer exists, but test_calc.py still uses it" in server.get_last_prompt()


def test_a_model_with_no_tool_support_gets_examples_that_are_no_turns(agent, server):
    server.caps["supports_tools"] = False
    agent.ask("What did I ask you before?")
    system, request = server.requests[0]["messages"]
    assert "made-up examples" in system["content"]
    assert "demo.py" not in request["content"]


def test_after_a_redundant_read_only_an_edit_or_the_answer_is_offered(small_agent, server, project):
    (project / "fees.py").write_text("FEE = 6\n")
    server.script = [make_json_call("read_file", path="fees.py"), make_json_call("answer", text="It is 6.")]
    assert small_agent.ask("What is the fee in fees.py?") == "It is 6."
    first, second = (
        {
            option["properties"]["name"]["enum"][0]
            for option in body["response_format"]["json_schema"]["schema"]["anyOf"]
        }
        for body in server.requests[:2]
    )
    assert "read_file" in first
    assert second == {"edit_file", "write_file", "answer"}
