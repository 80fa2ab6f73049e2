"""A weak model in a file that is too large to show."""
# ruff: noqa: F811

import pytest

from tests.agent.checks.test_policy import CALC, TESTS, files  # noqa: F401
from tests.agent.coaching.test_policy import ANSWER, EDIT, make_code_block, make_json_call, small_agent  # noqa: F401
from tests.support.checks import assert_only_appends, join_notices

FILLER = "".join(f"\n\ndef other_{number}(n):\n    return n + {number}\n" for number in range(400))
FIXED = make_code_block("def double(n):\n    return n * 2")


@pytest.fixture(autouse=True)
def large_file(project, files):
    (project / "calc.py").write_text(CALC + FILLER)


def test_attaches_the_top_ranked_definition(small_agent, server, project):
    server.script = [EDIT, FIXED, ANSWER]
    assert list(small_agent.run("double(3) gives 5"))[-1].checks == "passed"
    assert (project / "calc.py").read_text() == CALC.replace("n + 2", "n * 2") + FILLER
    assert "other_7" not in server.get_last_prompt()


def test_without_localization_the_suspect_is_read_before_a_failing_test_is_edited(small_agent, server, project):
    (project / "test_calc.py").write_text(TESTS + FILLER.replace("other_", "test_other_").replace("(n)", "(n=0)"))
    server.script = [make_json_call("edit_file", path="test_calc.py"), EDIT, FIXED, ANSWER]
    end = list(small_agent.run("Could you sort out test_calc.py?"))[-1]
    assert (end.checks, end.changed) == ("passed", ("calc.py",))
    assert ["n + 2\n" in f"{body['messages'][-1]['content']}\n" for body in server.requests[:2]] == [False, True]
    assert_only_appends(server.requests)


def test_unread_definition_is_shown_and_not_replaced(small_agent, server, project):
    small_agent.config.checks = False
    server.script = [EDIT, make_code_block("def half(n):\n    return 0"), ANSWER]
    assert "has not read half" in join_notices(small_agent.run("Tidy calc.py"))
    assert (project / "calc.py").read_text() == CALC + FILLER
    assert "return n / 2" in server.get_last_prompt()
    server.script = [
        EDIT,
        make_code_block("def half(n):\n    return n // 2"),
        EDIT,
        make_code_block("def half(n):\n    return n >> 1"),
    ]
    small_agent.ask("Go on")
    assert (project / "calc.py").read_text() == CALC.replace("n / 2", "n >> 1") + FILLER
