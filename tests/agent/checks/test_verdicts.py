"""The closing line, with a scripted model and real test runners."""

import errno
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from koda.agent.checks.manual import run_manual_check
from koda.checkpoints import change_log
from koda.events import drain
from tests.support.checks import assert_template_order
from tests.support.replies import ScriptedReply, make_call
from tests.support.trees import write_files
from tests.support.verdicts import (
    BREAKING_EDIT,
    DONE,
    HARMLESS_EDIT,
    PROJECT_FILES,
    format_test_module,
    list_check_commands,
    make_command,
)

OLD_FAILURE = {"test_a.py": format_test_module("a", one="a.get_one() == 1", old="a.get_one() == 5, 'get_one'")}
RUNNER_SCRIPT = "import sys, unittest\n\nsys.path.insert(0, '.')\nunittest.main(None, argv=sys.argv)\n"
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")


@pytest.fixture
def run_turn(agent, server, project, bare_environment):
    write_files(project, PROJECT_FILES)

    def run_script(*replies, request="Tidy up.", **options):
        server.script = [*replies, DONE, DONE]
        return list(agent.run(request, **options))

    return run_script


def test_a_runner_script_counts_and_a_command_that_ran_no_test_is_not_reused(run_turn, project):
    for name in ("test_a.py", "test_b.py"):
        (project / name).unlink()
    write_files(project, {"tests/runtests.py": RUNNER_SCRIPT, "tests/test_a.py": PROJECT_FILES["test_a.py"]})
    own_run = make_command("python tests/runtests.py test_a 2>&1 | tail -5")
    events = run_turn(make_command("python -m pytest"), HARMLESS_EDIT, own_run)
    assert (events[-1].verdict, list_check_commands(events)) == ("Changed a.py. Checks passed (1 test passed).", [])


@pytest.mark.parametrize("error", ["needs a database", "a_test needs a database"])
def test_a_test_file_that_always_crashes_the_runner_does_not_hide_the_others(run_turn, project, error):
    write_files(project, {"a_test.py": f"{PROJECT_FILES['test_a.py']}\n\nraise RuntimeError({error!r})\n"})
    end = run_turn(BREAKING_EDIT)[-1]
    assert "Checks failed (1 test failing: test_a.Cases.test_one). Not checked: a_test.py (no test ran" in end.verdict


def test_a_scratch_runner_does_not_replace_the_projects(run_turn, project):
    for name in ("test_a.py", "test_b.py"):
        (project / name).unlink()
    write_files(project, {"tests/runtests.py": RUNNER_SCRIPT, "tests/test_a.py": OLD_FAILURE["test_a.py"]})
    scratch_files = {"run_tests.py": RUNNER_SCRIPT, "test_settings.py": "DEBUG = True\n"}
    events = run_turn(HARMLESS_EDIT, *(make_call("write_file", path=p, content=c) for p, c in scratch_files.items()))
    assert "Checks passed (1 test passed; 1 old failure)" in events[-1].verdict
    assert all(command.endswith("tests/runtests.py test_a") for command in list_check_commands(events))


def test_a_deleted_scratch_test_is_not_run_again(run_turn):
    scratch_test = make_call("write_file", path="test_issue.py", content=format_test_module("a", issue="a"))
    commands = map(make_command, ("python -m unittest test_issue", "rm test_issue.py"))
    events = run_turn(HARMLESS_EDIT, scratch_test, *commands)
    assert events[-1].verdict == "Changed a.py. Checks passed (2 tests passed)."
    assert "test_issue" not in str(list_check_commands(events))


@pytest.mark.parametrize(
    "last_step", [make_command("rm probe.py"), make_call("write_file", path="README.md", content="# a\n")]
)
def test_the_models_run_still_counts_after_a_cleanup_or_prose(run_turn, last_step):
    probe = make_call("write_file", path="probe.py", content="import a\n"), make_command("python probe.py")
    events = run_turn(HARMLESS_EDIT, *probe, make_command("python -m unittest"), last_step)
    assert (events[-1].checks, list_check_commands(events)) == ("passed", [])


def test_deleting_a_new_module_invalidates_the_models_run(run_turn):
    module = make_call("write_file", path="one.py", content="ONE = 1\n")
    edit = make_call("edit_file", path="a.py", old="return 1", new="return __import__('one').ONE")
    events = run_turn(module, edit, make_command("python -m unittest"), make_command("rm one.py"))
    assert events[-1].checks == "failed"


@pytest.mark.parametrize("is_run_first", [True, False])
def test_an_unrelated_test_run_does_not_cover_the_change(run_turn, is_run_first):
    steps = [make_command("python -m unittest test_a.py"), make_call("edit_file", path="b.py", old="2", new="3")]
    end = run_turn(*(steps if is_run_first else reversed(steps)))[-1]
    assert end.verdict == "Changed b.py. Checks failed (1 test failing: test_b.Cases.test_two)."


def test_only_the_test_files_that_the_model_omitted_are_run(run_turn):
    second_edit = make_call("edit_file", path="b.py", old="2", new="1 + 1")
    events = run_turn(HARMLESS_EDIT, second_edit, make_command("python -m unittest test_a.py"))
    assert events[-1].verdict == "Changed a.py, b.py. Checks passed (2 tests passed)."
    assert [command.split()[-1] for command in list_check_commands(events)] == ["test_b.py"]


def test_an_old_failure_that_mentions_the_changed_function_does_not_fail_the_turn(run_turn, project, server):
    write_files(project, OLD_FAILURE)
    end = run_turn(HARMLESS_EDIT)[-1]
    assert (end.verdict, len(server.requests)) == ("Changed a.py. Checks passed (2 tests passed; 1 old failure).", 2)


def test_an_old_failure_in_the_models_run_costs_only_the_baseline(run_turn, project):
    write_files(project, OLD_FAILURE)
    events = run_turn(HARMLESS_EDIT, make_command("python -m unittest"))
    assert (events[-1].checks, list_check_commands(events)) == ("passed", ["python -m unittest"])


def test_feedback_shows_the_new_failure_and_only_counts_the_old_one(run_turn, project, server):
    write_files(project, OLD_FAILURE)
    end = run_turn(BREAKING_EDIT)[-1]
    assert end.verdict == "Changed a.py. Checks failed (1 test failing: test_a.Cases.test_one; 1 old failure)."
    feedback = server.requests[-1]["messages"][-1]["content"]
    assert ("test_one" in feedback, "test_old" in feedback, "1 old failure" in feedback) == (True, False, True)


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("Fix test_old.", "failed"),
        ("Make test_a.py pass.", "failed"),
        ("Make `python -m unittest` pass.", "failed"),
        ("Fix test_a.py::Cases::test_one.", "passed"),
    ],
)
def test_an_old_failure_counts_only_if_the_request_names_it(run_turn, agent, project, request_text, expected):
    drain(agent.configure({"attempt_seconds": 0}))
    write_files(project, OLD_FAILURE)
    assert run_turn(HARMLESS_EDIT, request=request_text)[-1].checks == expected


def test_a_new_test_file_does_not_turn_old_failures_into_new_ones(run_turn, project):
    write_files(project, OLD_FAILURE)
    new_test = make_call("write_file", path="test_new.py", content=format_test_module("a", new="a.get_one()"))
    assert "Checks passed (3 tests passed; 1 old failure)" in run_turn(HARMLESS_EDIT, new_test)[-1].verdict


def test_a_new_test_that_fails_fails_the_turn(run_turn):
    new_test = make_call("write_file", path="test_new.py", content=format_test_module("a", new="not a"))
    assert "Checks failed (1 test failing: test_new.Cases.test_new)" in run_turn(new_test)[-1].verdict


def test_a_failure_that_passes_unchanged_is_flaky(run_turn, project, tmp_path, server):
    marker = str(tmp_path / "marker")
    once = f"'0 +' not in open('a.py').read() or a.os.path.exists({marker!r}) or a.os.mkdir({marker!r})"
    write_files(
        project, {"a.py": f"import os\n{PROJECT_FILES['a.py']}", "test_a.py": format_test_module("a", once=once)}
    )
    end = run_turn(HARMLESS_EDIT)[-1]
    assert (end.checks, len(server.requests)) == ("passed", 2)
    assert "Flaky, as it failed and then passed unchanged: test_a.Cases.test_once" in end.verdict


@pytest.mark.parametrize("is_run_by_model", [True, False])
def test_a_failure_that_a_command_cures_is_neither_stale_nor_flaky(run_turn, project, tmp_path, is_run_by_model):
    service = tmp_path / "service"
    edit = make_call("edit_file", path="a.py", old="return 1", new=f"return int(open({str(service)!r}).read())")
    test_step = make_command("python -m unittest") if is_run_by_model else DONE
    end = run_turn(edit, test_step, make_command(f"echo 1 > {service}"), test_step)[-1]
    assert end.verdict == "Changed a.py. Checks passed (2 tests passed)."


def test_an_unrelated_run_does_not_replace_tests_that_cannot_load(run_turn, project):
    write_files(project, {f"test_filler{index}.py": "" for index in range(70)} | {"test_a.py": "import a, absent\n"})
    assert run_turn(HARMLESS_EDIT, make_command("python -m unittest test_b.py"))[-1].checks == "none"


def test_a_test_file_that_never_loaded_is_no_failing_test(run_turn, project, server):
    write_files(project, {"test_a.py": f"import absent\n{PROJECT_FILES['test_a.py']}"})
    end = run_turn(HARMLESS_EDIT)[-1]
    assert (end.checks, len(server.requests)) == ("none", 2)
    assert "no test ran: test_a could not be loaded" in end.verdict
    assert "No module named 'absent'" in end.verdict


@pytest.mark.parametrize("statement", ["raise ImportError('gone')", "import os; os.abort()"])
def test_a_change_that_stops_the_tests_from_running_fails(run_turn, statement):
    end = run_turn(make_call("edit_file", path="a.py", old="return 1", new=f"return 1\n\n\n{statement}"))[-1]
    assert (end.checks, "no test ran" in end.verdict) == ("failed", True)


def test_the_model_knows_the_result_in_the_next_turn(run_turn, agent, server):
    server.script = [BREAKING_EDIT, ScriptedReply("An answer that is cut", finish="length")]
    assert list(agent.run("Return seven."))[-1].checks == "failed"
    run_turn(request="Why did the check fail?")
    prompt = server.get_last_prompt()
    assert all(text in prompt for text in ("Checks failed", "-m unittest", "test_a.Cases.test_one", "AssertionError"))
    assert_template_order(server.requests[-1]["messages"])


def test_a_question_in_the_answer_does_not_skip_the_check(run_turn):
    assert run_turn(HARMLESS_EDIT, ScriptedReply("Fixed. Anything else?"))[-1].checks == "passed"


@pytest.mark.parametrize("name", ["requirements.txt", "NOTES.md"])
def test_the_check_command_runs_whatever_changed(run_turn, agent, name):
    drain(agent.configure({"check_command": "true"}))
    end = run_turn(make_call("write_file", path=name, content="six\n"), must_pass=True)[-1]
    assert end.verdict == f"Changed {name}. Checks passed (true)."


def test_the_check_command_is_judged_by_its_exit_code_and_an_old_failure_is_not_retried(
    run_turn, agent, project, server
):
    write_files(project, OLD_FAILURE)
    drain(agent.configure({"check_command": "python -m unittest"}))
    end = run_turn(HARMLESS_EDIT)[-1]
    assert (end.checks, len(server.requests)) == ("failed", 2)
    assert "exit 1, and it failed before this turn too" in end.verdict


def test_a_failed_write_is_not_listed_as_a_change(run_turn, monkeypatch):
    def refuse_write(path, *_):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(change_log, "replace_file", refuse_write)
    assert run_turn(HARMLESS_EDIT)[-1].verdict == "Changed no file. Checks were not run."


@pytest.mark.parametrize(
    ("old", "new", "is_altered"),
    [
        ("== 1\n", "== 1\n\n    def test_more(self):\n        assert a\n", False),
        ("import a\n", "import a, b\n", False),
        ("== 1", "> 0", True),
        ("    def test_one", "    @unittest.skip('later')\n    def test_one", True),
        ("        assert", "        return\n        assert", True),
    ],
)
def test_only_an_altered_test_is_called_changed(run_turn, agent, old, new, is_altered):
    drain(agent.configure({"checks": False}))
    end = run_turn(make_call("edit_file", path="test_a.py", old=old, new=new))[-1]
    assert end.changed == ("test_a.py",)
    assert ("The tests themselves were changed" in end.verdict) == is_altered


@pytest.mark.parametrize(("request_text", "is_scratch"), [("Tidy up.", True), ("Tidy up, and add probe.py.", False)])
def test_the_closing_line_names_a_scratch_file(run_turn, agent, request_text, is_scratch):
    drain(agent.configure({"checks": False}))
    files = [make_call("write_file", path=name, content="import a\n") for name in ("probe.py", "module.py")]
    end = run_turn(HARMLESS_EDIT, *files, make_command("python probe.py"), request=request_text)[-1]
    assert end.verdict.endswith("Possible scratch files: probe.py.") == is_scratch


def test_a_subproject_is_tested_in_its_directory_with_its_python(agent, server, project):
    venv.create(project / "backend/.venv", symlinks=True)
    location_test = format_test_module("sys, a", one="a.get_one() == 1", python="sys.prefix.endswith('backend/.venv')")
    write_files(project / "backend", {"pyproject.toml": "", "a.py": PROJECT_FILES["a.py"], "test_a.py": location_test})
    server.script = [make_call("edit_file", path="backend/a.py", old="1", new="0 + 1"), DONE]
    assert list(agent.run("Tidy up."))[-1].verdict == "Changed backend/a.py. Checks passed (2 tests passed)."


def test_the_models_python_is_the_projects(run_turn, server, bare_environment):
    run_turn(make_command("python -c 'import sys; print(sys.prefix)'"))
    assert str(bare_environment) in server.requests[-1]["messages"][-1]["content"]


def test_a_django_project_is_tested_through_manage_py(make_agent, server, project, monkeypatch):
    pytest.importorskip("django")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    subprocess.run([sys.executable, "-m", "django", "startproject", "site1", "."], cwd=project, check=True)
    tests = format_test_module("a", one="a.get_one() == 1").replace("import unittest", "import django.test as unittest")
    write_files(project, {"a.py": PROJECT_FILES["a.py"], "site1/tests.py": tests.replace("TestCase", "SimpleTestCase")})
    server.script = [BREAKING_EDIT, DONE, DONE]
    events = list(make_agent(server).run("Return seven."))
    assert "Checks failed (1 test failing: site1.tests.Cases.test_one)" in events[-1].verdict
    assert "manage.py test" in list_check_commands(events)[0]


@pytest.mark.skipif(not shutil.which("rake"), reason="rake is not installed")
def test_a_rake_project_is_tested(agent, server, project):
    test = (
        'require "minitest/autorun"\nrequire "a"\nclass T < Minitest::Test\ndef test_one = assert_equal(1, ONE)\nend\n'
    )
    rakefile = 'require "rake/testtask"\nRake::TestTask.new { |task| task.pattern = "test/*_test.rb" }\n'
    write_files(project, {"Rakefile": rakefile, "lib/a.rb": "ONE = 1\n", "test/a_test.rb": test})
    server.script = [make_call("edit_file", path="lib/a.rb", old="1", new="0 + 1"), DONE]
    assert list(agent.run("Tidy up."))[-1].verdict == "Changed lib/a.rb. Checks passed (1 test passed)."


def test_an_undefined_name_comes_with_the_edit_and_fails_the_turn(run_turn, project, server):
    write_files(project, {"a.py": "LIMIT = 1\n\n\ndef get_one():\n    return 1\n\n\ndef unused():\n    return LIMIT\n"})
    end = run_turn(make_call("edit_file", path="a.py", old="LIMIT = 1", new="MAXIMUM = 1"))[-1]
    diagnostic = "a.py:9: undefined name 'LIMIT'"
    assert [diagnostic in request["messages"][-1]["content"] for request in server.requests] == [False, True, True]
    assert end.verdict == f"Changed a.py. Checks failed ({diagnostic}; 2 tests passed)."
    assert_template_order(server.requests[-1]["messages"])


def test_a_broken_import_in_an_untested_file_fails_the_turn(run_turn, project):
    write_files(project, {"a.py": f"LIMIT = 1\n{PROJECT_FILES['a.py']}", "cli.py": "from a import LIMIT\n"})
    end = run_turn(make_command("sed -i s/LIMIT/MAXIMUM/ a.py"))[-1]
    assert "Checks failed (cli.py:1: cannot import 'LIMIT' from 'a'" in end.verdict


@needs_npm
@pytest.mark.parametrize(
    ("script", "expected_checks", "expected_text"),
    [
        ("typecheck", "failed", "Checks failed (a.ts:2: error TS1: new)"),
        ("lint", "none", "Lint: a.ts:2: error TS1: new"),
    ],
)
def test_only_new_type_errors_fail_a_turn_and_lint_never_does(
    agent, server, project, script, expected_checks, expected_text
):
    print_errors = r"sed -n 's/^bad \(.*\)/a.ts(2,1): error TS1: \1/p' a.ts; exit 2"
    write_files(project, {"package.json": json.dumps({"scripts": {script: print_errors}}), "a.ts": "bad old\ngood\n"})
    server.script = [make_call("edit_file", path="a.ts", old="good", new="bad new"), DONE, DONE]
    end = list(agent.run("Add a parameter."))[-1]
    assert (end.checks, expected_text in end.verdict) == (expected_checks, True)


def test_a_new_failure_that_the_model_saw_outside_the_selection_counts(run_turn, project):
    fillers = {f"test_filler{index}.py": "" for index in range(70)}
    write_files(
        project, fillers | {"test_far.py": format_test_module("b", b="b", far="'0 +' not in open('a.py').read()")}
    )
    end = run_turn(HARMLESS_EDIT, make_command("python -m unittest test_far"))[-1]
    assert "Checks failed (1 test failing: test_far.Cases.test_far" in end.verdict


def test_the_models_new_test_does_not_displace_the_existing_ones(run_turn, project):
    (project / "test_a.py").unlink()
    importers = {f"test_user{index}.py": "import middle\n" for index in range(70)}
    write_files(project, importers | {"middle.py": "import a\n", "test_numbers.py": PROJECT_FILES["test_a.py"]})
    new_test = make_call("write_file", path="test_a.py", content=format_test_module("a", seven="a.get_one() == 7"))
    end = run_turn(BREAKING_EDIT, new_test, make_command("python -m unittest test_a.py"))[-1]
    assert "Checks failed (1 test failing: test_numbers.Cases.test_one" in end.verdict


def test_the_manual_check_shows_the_command_and_old_failures(run_turn, agent, project):
    write_files(project, OLD_FAILURE)
    run_turn(HARMLESS_EDIT)
    end = drain(run_manual_check(agent.session))
    assert end.checks == "passed"
    assert all(text in end.reason for text in ("$ ", "-m unittest", "Old failure: test_a.Cases.test_old"))
