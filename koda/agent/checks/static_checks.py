"""Python diagnostics, and the project's type check and linter. Only what the turn introduced counts."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from koda.agent.checks.assessment import StaticResult
from koda.agent.checks.runs import CheckRun, CheckRunner, TimeLimit
from koda.agent.checks.turn_changes import MAX_ANALYZED_FILES
from koda.events import Events
from koda.syntax.validation import find_new_syntax_error
from koda.system.files import decode_text
from koda.testing.diagnostics.comparison import Diagnostic, find_new_diagnostics
from koda.testing.diagnostics.python_changes import PythonChange
from koda.testing.diagnostics.tool_output import parse_diagnostics
from koda.testing.environment import ProjectEnvironments, find_ecosystem
from koda.testing.runner import ProjectEnvironment

LINT_TIME_LIMIT = TimeLimit(20)


class StaticChecker:
    def __init__(self, runner: CheckRunner) -> None:
        self._runner = runner
        self._turn_changes = runner.turn_changes
        self._context = runner.session.tool_context
        self._root = self._context.workspace.root

    def _build_python_change(self) -> PythonChange:
        return PythonChange(self._root, self._turn_changes.read_original, self._turn_changes.read_current)

    def find_edit_diagnostics(self, names: Sequence[str]) -> list[Diagnostic]:
        """Return the turn's diagnostics in the files `names`. This runs no command."""
        change = self._build_python_change()
        names = [name for name in names if name.endswith(".py")][:MAX_ANALYZED_FILES]
        return [
            *change.find_new_errors(names),
            *(item for name in names for item in change.find_uninstalled_imports(name)),
        ]

    def _find_python_errors(self, list_files: Callable[[], list[str]]) -> list[Diagnostic]:
        changes = self._turn_changes
        names = [name for name in changes.list_changed_files() if name.endswith(".py")][:MAX_ANALYZED_FILES]
        errors = []
        for name in names:
            before, after = changes.read_original(name), changes.read_current(name)
            if after and (problem := find_new_syntax_error(name, decode_text(before or b""), decode_text(after))):
                errors.append(Diagnostic(name, 0, problem))
        change = self._build_python_change()
        return errors + change.find_new_errors([*names, *change.find_importers(names, list_files)])

    def run_checks(self, list_files: Callable[[], list[str]]) -> Events[StaticResult]:
        if errors := self._find_python_errors(list_files):
            return StaticResult(tuple(errors))
        environments = self._list_changed_environments()
        passed_commands, skip_reasons = [], []
        time_limit = TimeLimit(self._context.config.command_timeout)
        for command in dict.fromkeys(command for item in environments for command in item.type_check_commands):
            run = yield from self._runner.run_current(command, time_limit)
            new_errors = yield from self._find_new_errors(run, time_limit)
            if new_errors:
                return StaticResult(tuple(new_errors), run)
            if new_errors is None:
                skip_reasons.append(f"{command}: {run.skip_reason or run.command_result.format_status()}")
            else:
                passed_commands.append(command)
        lint_warnings = yield from self._run_linters(environments)
        return StaticResult((), None, tuple(passed_commands), tuple(lint_warnings), tuple(skip_reasons))

    def _list_changed_environments(self) -> list[ProjectEnvironment]:
        environments = ProjectEnvironments(self._root)
        names = filter(find_ecosystem, self._turn_changes.list_changed_files())
        return list(dict.fromkeys(filter(None, map(environments.find_for_file, names))))

    def _find_new_errors(self, run: CheckRun, time_limit: TimeLimit) -> Events[list[Diagnostic] | None]:
        """Return the errors of `run` that the baseline lacks, or None if that cannot be determined."""
        if run.is_success:
            return []
        if run.skip_reason or run.command_result.is_timeout:
            return None
        baseline = yield from self._runner.run_baseline(run.command, time_limit)
        errors, old_errors = self._parse_errors(run), self._parse_errors(baseline)
        if baseline.is_success:
            return errors or [Diagnostic(run.command, 0, run.command_result.format_status())]
        is_comparable = errors and old_errors and not baseline.command_result.is_timeout
        return find_new_diagnostics(old_errors, errors) if is_comparable else None

    def _parse_errors(self, run: CheckRun) -> list[Diagnostic]:
        return [item._replace(path=self._make_relative(item.path)) for item in parse_diagnostics(run.output)]

    def _make_relative(self, path: str) -> str:
        """A baseline may run in a copy of the project, so an absolute `path` is matched by its suffix."""
        parts = PurePosixPath(path).parts
        suffixes = ("/".join(parts[index:]) for index in range(1, len(parts)) if parts[0] == "/")
        return next((suffix for suffix in suffixes if (self._root / suffix).is_file()), path)

    def _run_linters(self, environments: Sequence[ProjectEnvironment]) -> Events[list[Diagnostic]]:
        """A linter is isolated, since its script may rewrite files. It is skipped if it would need an approval."""
        changed_files = self._turn_changes.list_changed_files()
        warnings: list[Diagnostic] = []
        for command in dict.fromkeys(command for item in environments for command in item.lint_commands):
            if self._context.is_sandboxed() or self._context.approvals.allows_command(command):
                run = yield from self._runner.run_current(command, LINT_TIME_LIMIT, is_isolated=True)
                paths = [item.path for item in self._parse_errors(run)]
                if not paths or any(name.endswith(path) for name in changed_files for path in paths):
                    warnings += (yield from self._find_new_errors(run, LINT_TIME_LIMIT)) or []
        return warnings
