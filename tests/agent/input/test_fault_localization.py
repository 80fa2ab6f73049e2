import pytest

from koda import Decision
from koda.agent.input import fault_localization
from koda.events import Waiting
from tests.support.checks import assert_only_appends, assert_template_order, join_notices
from tests.support.faulty_library import FAULTY_LINE, LIBRARY, REQUEST, TESTS, faulty_library  # noqa: F401
from tests.support.replies import ScriptedReply, make_call

pytestmark = pytest.mark.usefixtures("faulty_library")


def is_run_started(event):
    return isinstance(event, Waiting) and event.label.startswith("locating the fault")


@pytest.mark.parametrize("request_", [REQUEST, "修复 test_heavy"])
def test_first_request_has_the_failure_the_test_and_the_faulty_function(agent, server, project, request_):
    agent.ask(request_)
    prompt = server.get_last_prompt()
    assert all(text in prompt for text in ("AssertionError: 6 != 7", "def test_heavy", FAULTY_LINE))
    assert "other_7" not in prompt
    assert not (project / "marker").exists()


@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize("mode", ["plan", "ask"])
def test_sandboxed_run_asks_nothing(make_agent, server, project, mode):
    make_agent(server, lambda permission: pytest.fail(permission.subject), approve=mode).ask(REQUEST)
    assert FAULTY_LINE in server.get_last_prompt()
    assert not (project / "marker").exists()


def test_report_fits_one_output_limit(make_agent, server, project):
    padding = "".join(f"    unused_{number} = weight + {number}\n" for number in range(150))
    (project / "shop.py").write_text(LIBRARY.replace("    # Light", f"{padding}    # Light"))
    agent = make_agent(server, context_tokens=4096)
    agent.ask(REQUEST)
    notes = [message for message in agent.conversation.messages if message.kind == "note"]
    assert sum(map(agent.session.counter.count_message, notes)) <= agent.session.budget.output_tokens
    assert FAULTY_LINE in server.get_last_prompt()


@pytest.mark.parametrize(
    ("request_", "settings"),
    [
        ("What does test_shop.py cover?", {}),
        ("Why does test_shop.py fail?", {"sandbox": False, "approve": "edits"}),
        ("Explain test_shop.py", {"sandbox": False, "approve": "edits"}),
        (REQUEST, {"leads": False}),
    ],
)
def test_nothing_runs_or_asks(make_agent, server, request_, settings):
    agent = make_agent(server, lambda permission: pytest.fail(permission.subject), **{"approve": "all"} | settings)
    assert not any(map(is_run_started, agent.run(request_)))


@pytest.mark.parametrize("is_allowed", [True, False])
def test_without_a_sandbox_it_asks_once(make_agent, server, is_allowed):
    questions = []
    agent = make_agent(server, lambda permission: questions.append(permission) or Decision(is_allowed), sandbox=False)
    assert list(agent.run(REQUEST))[-1].outcome == "answered"
    assert [question.action for question in questions] == ["run"]
    assert (FAULTY_LINE in server.get_last_prompt()) == is_allowed


@pytest.mark.parametrize(("method", "outcome"), [("skip_or_cancel", "answered"), ("cancel_all", "stopped")])
def test_escape_skips_the_run_and_cancel_ends_the_turn(agent, project, method, outcome):
    (project / "test_shop.py").write_text(f"import time\ntime.sleep(60)\n{TESTS}")
    events = []
    for event in agent.run(REQUEST):
        events.append(event)
        if is_run_started(event):
            getattr(agent.services.operations, method)()
    assert events[-1].outcome == outcome
    assert ("it was skipped" in join_notices(events)) == (outcome == "answered")


def test_slow_test_is_stopped_and_reported(agent, server, project, monkeypatch):
    monkeypatch.setattr(fault_localization, "MENTION_TIMEOUT_SECONDS", 0.2)
    (project / "test_shop.py").write_text(f"import time\ntime.sleep(60)\n{TESTS}")
    assert "time ran out after 0.2 s" in join_notices(agent.run("Tidy test_shop.py"))
    assert "def test_light" in server.get_last_prompt()


def test_passing_test_is_reported_in_one_line(agent, server):
    agent.ask("test_light fails")
    assert "koda ran test_light before any change: no failure" in server.get_last_prompt()


def test_import_error_is_shown(agent, server, project):
    (project / "shop.py").write_text(f"import missing_module\n{LIBRARY}")
    agent.ask(REQUEST)
    assert "No module named 'missing_module'" in server.get_last_prompt()


def test_secret_in_an_argument_or_a_message_is_masked(agent, server, project):
    (project / ".env").write_text("API_TOKEN=tk8Zq2LmX91vbN4r\n")
    (project / "test_shop.py").write_text(TESTS.replace("compute_total(11)", "compute_total('tk8Zq2' + 'LmX91vbN4r')"))
    (project / "shop.py").write_text(LIBRARY.replace("    # Light", "    raise ValueError(weight)\n    # Light"))
    agent.ask(REQUEST)
    assert "count_units(weight=" in server.get_last_prompt()
    assert "tk8Zq2LmX91vbN4r" not in server.get_last_prompt()


def test_failed_run_of_the_model_is_followed_by_the_suspects(agent, server):
    server.script = [make_call("run_command", command="python -B -m unittest"), ScriptedReply("Seen.")]
    agent.ask("Go")
    assert [FAULTY_LINE in str(body) for body in server.requests] == [False, True]
    assert_template_order(server.requests[-1]["messages"])


def test_failed_check_comes_with_the_unread_suspects(make_agent, server, project):
    (project / "shop.py").write_text(LIBRARY.replace("return 5", "return 6"))
    server.script = [make_call("edit_file", path="shop.py", old="return 6\n", new="return 5\n"), ScriptedReply("Done.")]
    make_agent(server, attempt_seconds=0).ask("Lower it by one")
    assert [FAULTY_LINE in str(body) for body in server.requests[:3]] == [False, False, True]
    assert_only_appends(server.requests)
