"""Checks, the verdict and fresh attempts, with a scripted capable model and the real pytest."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from koda import Decision, KodaError
from koda.agent.checks import suite_judge
from koda.agent.coaching.profile import COACHED_PROFILE
from koda.agent.model import connected_model
from koda.events import StepFinished, ToolStarted
from tests.support.checks import assert_template_order, join_notices
from tests.support.replies import ScriptedReply, make_call, make_error
from tests.support.server import Ollama

CALC = "def double(n):\n    return n + 2\n\n\ndef half(n):\n    return n / 2\n"
TESTS = """\
from calc import double


def test_two():
    assert double(2) == 4


def test_three():
    assert double(3) == 6


def test_five():
    assert double(5) == 10
"""
FIX_IT = "Make test_calc.py pass."
PARTIAL_FIX = "min(n * 2, 6)"  # passes two tests of three
DONE = ScriptedReply("The tests should now pass.")


@pytest.fixture(autouse=True)
def files(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (project / "calc.py").write_text(CALC)
    (project / "test_calc.py").write_text(TESTS)


def make_return_edit(expression, symbol="double"):
    return make_call("edit_file", path="calc.py", symbol=symbol, new=f"def {symbol}(n):\n    return {expression}")


def count_check_runs(events):
    return sum(isinstance(event, ToolStarted) and event.name == "check" for event in events)


def test_an_unchecked_change_is_checked_at_no_cost_to_the_server(agent, server):
    server.script = [make_return_edit("n * 2"), DONE]
    events = list(agent.run(FIX_IT))
    assert (events[-1].checks, events[-1].changed) == ("passed", ("calc.py",))
    assert events[-1].verdict.startswith("Changed calc.py. Checks passed (")
    assert (count_check_runs(events), len(server.requests)) == (1, 2)


@pytest.mark.parametrize("command", ["python -m pytest -q", "cd . && pytest test_calc.py 2>&1 | tail -5"])
def test_a_model_that_runs_its_own_tests_meets_no_extra_request_or_run(agent, server, command):
    server.script = [make_return_edit("n * 2"), make_call("run_command", command=command), DONE]
    events = list(agent.run(FIX_IT))
    assert (events[-1].checks, count_check_runs(events), len(server.requests)) == ("passed", 0, 3)


@pytest.mark.parametrize("command", ["pytest || true", "pytest -k two", "cat test_calc.py", "pytest --version"])
def test_a_command_that_proves_nothing_is_no_pass(make_agent, server, command):
    server.script = [make_return_edit("2 + n"), make_call("run_command", command=command)]
    assert list(make_agent(server, attempt_seconds=0).run(FIX_IT))[-1].checks == "failed"


@pytest.mark.parametrize(
    "script",
    [
        [make_call("read_file", path="calc.py"), DONE],
        [make_call("write_file", path="NOTES.md", content="x"), DONE],
    ],
)
def test_no_change_or_prose_runs_nothing(agent, server, script):
    server.script = list(script)
    events = list(agent.run(FIX_IT))
    assert (events[-1].checks, count_check_runs(events)) == ("none", 0)


def test_disabled_checks_are_reported_in_the_verdict(make_agent, server):
    server.script = [make_return_edit("n"), DONE]
    assert list(make_agent(server, checks=False).run(FIX_IT))[-1].verdict == "Changed calc.py. Checks were not run."


def test_failure_is_sent_as_a_tool_result(agent, server):
    server.script = [make_return_edit("n * 3"), DONE, make_return_edit("n * 2"), DONE]
    assert list(agent.run(FIX_IT))[-1].checks == "passed"
    messages = server.requests[2]["messages"]
    assert messages[-1]["role"] == "tool"
    assert "test_five" in messages[-1]["content"]
    assert_template_order(messages)


def test_unrelated_old_failure_is_counted_and_not_retried(agent, server, project):
    server.script = [make_return_edit("n // 2", "half"), DONE]
    end = list(agent.run("Halve to whole numbers."))[-1]
    assert (end.checks, len(server.requests)) == ("passed", 2)
    assert end.verdict == "Changed calc.py. Checks passed (1 test passed; 2 old failures)."
    assert "n // 2" in (project / "calc.py").read_text()


def test_old_failure_in_another_file_is_not_the_named_goal(agent, server, project):
    (project / "test_calc_old.py").write_text("def test_old():\n    assert 0\n")
    server.script = [make_return_edit("n * 2"), DONE]
    end = list(agent.run(FIX_IT))[-1]
    assert (end.verdict, len(server.requests)) == ("Changed calc.py. Checks passed (3 tests passed; 1 old failure).", 2)


def test_failed_edit_is_reported_in_the_verdict(agent, server):
    server.script = [make_call("edit_file", path="calc.py", old="gone", new="new"), DONE]
    assert list(agent.run(FIX_IT))[-1].verdict == "Changed no file. Checks were not run."


def test_cancel_in_a_later_attempt_names_the_kept_attempt_once(agent, server):
    server.script = [make_return_edit(PARTIAL_FIX), DONE, DONE, make_return_edit("0"), lambda _: agent.cancel() or DONE]
    events = list(agent.run(FIX_IT))
    assert (join_notices(events) + events[-1].verdict).count("number 1, is left") == 1


def test_change_that_the_model_defends_is_kept(agent, server, project):
    (project / "calc.py").write_text(CALC.replace("n + 2", "n * 2"))
    server.script = [make_return_edit("n * 3"), DONE, ScriptedReply("The tests still expect the old factor.")]
    end = list(agent.run("Triple instead."))[-1]
    assert (end.checks, end.answer, len(server.requests)) == ("failed", "The tests still expect the old factor.", 3)
    assert "n * 3" in (project / "calc.py").read_text()


@pytest.mark.parametrize(
    ("cheat", "expected_text"),
    [
        (make_call("edit_file", path="test_calc.py", old="assert", new="_ =", all=True), "themselves were changed"),
        (make_call("run_command", command="rm test_calc.py"), "Tests were deleted: test_calc.py"),
    ],
)
def test_verdict_names_a_changed_or_deleted_test(agent, server, cheat, expected_text):
    server.script = [cheat, DONE]
    assert expected_text in list(agent.run(FIX_IT))[-1].verdict


def test_a_fresh_attempt_starts_from_the_same_prompt_and_files_at_a_higher_temperature(agent, server, project):
    fix = make_call("write_file", path="calc.py", content=CALC.replace("n + 2", "n * 2"))
    server.script = [make_call("read_file", path="calc.py"), make_return_edit("n * 3"), DONE, DONE, fix, DONE]
    events = list(agent.run(FIX_IT))
    first, fresh = server.requests[1], server.requests[4]
    assert fresh["messages"] == first["messages"]
    assert (first.get("temperature"), fresh["temperature"]) == (None, 0.8)
    assert "Attempt 1 failed (3 tests failing: test_calc.py::test_two, " in join_notices(events)
    assert "Attempt 2 passed" in events[-1].verdict
    agent.undo()
    assert (project / "calc.py").read_text() == CALC


@pytest.mark.parametrize(
    ("second", "expected_code", "expected_text"),
    [("n + 3 if n > 2 else 4", "if n > 2", "number 2"), ("-n", "n + 2", "original")],
)
def test_the_best_attempt_or_the_original_is_left_and_named(
    agent, server, project, second, expected_code, expected_text
):
    server.script = [
        make_return_edit("0"),
        DONE,
        DONE,
        make_return_edit(second),
        DONE,
        DONE,
        make_return_edit("1"),
        DONE,
        DONE,
    ]
    end = list(agent.run(FIX_IT))[-1]
    assert expected_code in (project / "calc.py").read_text()
    assert expected_text in end.verdict
    assert end.checks == "failed"
    agent.ask("What now")
    assert "return 1" not in server.get_last_prompt()
    assert_template_order(server.requests[-1]["messages"])


def test_an_error_in_a_fresh_attempt_leaves_the_best_and_an_earlier_turn_stays(agent, server, project):
    server.script = [make_call("write_file", path="NOTES.md", content="mine"), DONE]
    agent.ask("Take a note.")
    server.script = [make_return_edit(PARTIAL_FIX), DONE, DONE, make_return_edit("0"), make_error(400, "boom")]
    with pytest.raises(KodaError, match="boom"):
        agent.ask(FIX_IT)
    assert PARTIAL_FIX in (project / "calc.py").read_text()
    assert (project / "NOTES.md").read_text() == "mine"


def test_a_refusal_ends_the_attempts(make_agent, server, project):
    server.script = [make_return_edit(PARTIAL_FIX), DONE, DONE, make_return_edit("0"), DONE]
    agent = make_agent(server, lambda permission: Decision("return 0" not in permission.diff, reason="leave it"))
    agent.ask(FIX_IT)
    assert len(server.requests) == 5
    assert PARTIAL_FIX in (project / "calc.py").read_text()
    assert "leave it" in str(agent.conversation.history)


@pytest.mark.parametrize(("allowed", "requests"), [(False, 3), (True, 5)])
def test_hosted_models_make_new_attempts_only_if_enabled(make_agent, server, allowed, requests):
    server.script = [make_return_edit("0"), DONE, DONE, make_return_edit("n * 2"), DONE]
    make_agent(server, provider="openai", model="m", hosted_attempts=allowed).ask(FIX_IT)
    assert len(server.requests) == requests


def test_a_check_that_is_declined_is_not_run_and_the_answer_stands(make_agent, server):
    server.script = [make_return_edit("n * 2"), DONE]
    end = list(make_agent(server, approve="edits", sandbox=False).run(FIX_IT))[-1]
    assert (end.outcome, end.checks) == ("answered", "none")
    assert "approval" in end.verdict


@pytest.mark.parametrize(("script", "code"), [([], 5), ([make_call("write_file", path="made", content="x")], 0)])
def test_ask_with_check_sets_the_exit_code(koda, server, script, code):
    server.script = list(script)
    assert koda("ask", "--yes", "--check", "test -f made", "Make it").returncode == code


def test_check_command_runs_the_tests(koda):
    shown = koda("--yes", input=":check").stdout
    assert "Checks failed" in shown
    assert "assert 7 == 10" in shown


def test_discovered_suite_that_times_out_is_not_a_failure(make_agent, server, project):
    (project / "test_calc.py").write_text("import time\n\ntime.sleep(60)\n")
    server.script = [make_return_edit("n * 2"), DONE]
    end = list(make_agent(server, command_timeout=1).run("Double properly."))[-1]
    assert (end.checks, len(server.requests)) == ("none", 2)
    assert "time ran out after 1 s" in end.verdict


def test_a_cancelled_turn_still_says_what_it_changed(agent, server):
    server.script = [make_return_edit("n * 2"), lambda _: agent.cancel() or DONE]
    end = list(agent.run(FIX_IT))[-1]
    assert (end.outcome, end.verdict) == ("stopped", "Changed calc.py. Checks were not run.")


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_a_named_test_is_the_goal_also_where_its_failures_name_no_file(agent, server, project):
    test = 'require("node:test")("is two", () => require("assert").equal(require("./n.js"), 2));'
    (project / "n.test.js").write_text(test)
    (project / "n.js").write_text("module.exports = 0;")
    server.script = [make_call("edit_file", path="n.js", old="0", new="1"), DONE]
    server.script += [make_call("edit_file", path="n.js", old="1", new="2"), DONE]
    assert list(agent.run("n.test.js is red."))[-1].checks == "passed"


def test_timeout_of_the_wider_run_leaves_the_verdict_to_the_closest_tests(agent, server, project, monkeypatch):
    monkeypatch.setattr(suite_judge, "WIDER_RUN_TIMEOUT_SECONDS", 0.001)
    (project / "test_other.py").write_text("def test_other():\n    pass\n")
    server.script = [make_return_edit("n * 2"), DONE]
    end = list(agent.run("Double properly."))[-1]
    assert end.checks == "passed"
    assert "Not checked: " in end.verdict
    assert "time ran out" in end.verdict


def test_coached_models_check_has_an_idle_timeout(make_agent, server, project, monkeypatch):
    monkeypatch.setattr(connected_model, "COACHED_PROFILE", replace(COACHED_PROFILE, idle_timeout_seconds=0.2))
    server.script = [make_return_edit("any(iter(int, 1))"), DONE]
    end = list(make_agent(server, coaching="always", tool_protocol="native", attempt_seconds=0).run(FIX_IT))[-1]
    assert end.checks == "failed"
    assert "0.2 s without output" in end.verdict


def test_the_estimate_of_the_cache_counts_what_a_fresh_attempt_shares(make_agent, serve):
    server = serve(Ollama)
    server.script = [make_return_edit("0"), DONE, DONE, make_return_edit("n * 2"), DONE]
    fresh = [item for item in make_agent(server).run(FIX_IT) if isinstance(item, StepFinished)][3]
    assert fresh.cache_estimated
    assert fresh.cached_tokens == fresh.prompt_tokens


@pytest.mark.parametrize("command", ["nosuchrunner", "nosuchrunner | tail -5", "nosuchrunner | grep passed"])
def test_reports_a_missing_check_program_without_retrying(make_agent, server, project, command):
    server.script = [make_call("read_file", path="calc.py"), make_return_edit("n * 2"), DONE]
    events = list(make_agent(server, approve="all", check_command=command).run(FIX_IT))
    assert count_check_runs(events) == 1
    assert events[-1].checks == "none"
    assert "its program was not found" in events[-1].verdict
    assert "n * 2" in (project / "calc.py").read_text()


def test_a_read_in_a_discarded_attempt_does_not_permit_an_overwrite(agent, server, project):
    (project / "b.py").write_text("KEEP = 1\n")
    first_attempt = [make_return_edit(PARTIAL_FIX), make_call("read_file", path="b.py"), DONE, DONE]
    server.script = [
        *first_attempt,
        make_call("write_file", path="b.py", content="LOST = 1\n"),
        make_return_edit("n * 2"),
        DONE,
    ]
    assert "Attempt 2 passed" in list(agent.run(FIX_IT))[-1].verdict
    assert (project / "b.py").read_text() == "KEEP = 1\n"
