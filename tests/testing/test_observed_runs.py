import pytest

from koda.testing.observed_runs import recognize_test_run

OUTPUT = "1 passed in 0.1s"


@pytest.mark.parametrize(
    ("command", "repeated_command"),
    [
        ("./anything --fast", "./anything --fast"),
        ("cd web && CI=1 npm test 2>&1 | tail", "cd ./web && CI=1 npm test"),
        ("cd {root}/api; . env.sh; pytest tests/*.py || true", "cd ./api && . env.sh && pytest tests/*.py"),
        (". env.sh && cd {root} && pytest", ". env.sh && pytest"),
        (". env.sh && cd api && pytest", ""),
        ("cd $DIRECTORY && pytest", ""),
        ("rm -rf data && pytest", ""),
        ("pytest; git checkout a.py", ""),
        ("python - <<EOF\nimport unittest\nEOF", ""),
        ("pytest $(cat names)", ""),
        ("for name in a b; do pytest $name; done", ""),
        ("pytest 'unclosed", ""),
    ],
)
def test_only_the_test_run_itself_is_repeated(project, command, repeated_command):
    assert recognize_test_run(command.format(root=project), OUTPUT, project).command == repeated_command


def test_command_without_a_report_is_no_test_run(project):
    assert recognize_test_run("python -m pytest", "No module named pytest", project) is None
