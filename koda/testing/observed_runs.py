"""Test runs among the commands of the model and the user. A command is a test run if its output holds a report."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from koda.shell.parsing import parse_command
from koda.testing.parsing import parse_test_report
from koda.testing.report import TestReport
from koda.testing.runner import TestRunner, format_module_labels, format_paths, prefix_with_cd
from koda.text import compile_lazily

_SETUP_STEP = compile_lazily(r"(source|\.|export|unset|set)\s|\w+=\S*$")
# These print at most a stored report. The list can only cause a run of koda's own, never skip one.
_DISPLAY_STEP = compile_lazily(r"(cat|tail|head|e?grep|rg|echo|printf|less|ls|pwd|true|wc|git (diff|status|log))(\s|$)")
_WRAPPER = compile_lazily(r"""(?:(?:\w+=(?:"[^"]*"|'[^']*'|\S)*|env|time|timeout \S+)\s+)*""")
_OPTION_WITH_VALUE = compile_lazily(
    r"-[jW]|--(parallel|verbosity|settings|tb|reporter|format|timeout|color|cov|ds|bootstrap)"
)
_NEUTRAL_PAIR = compile_lazily(r"-n (auto|\d+)|-p no:\w+")  # other runners select tests with -n and -p
_NEUTRAL_OPTION = compile_lazily(
    r"--|-[vqsBbux]+|-v\d|-r\w+|-[nj]\d+|-I\w+|-count=\d+|-(race|cover|json)|--(verbose|quiet|silent|no-?input|keepdb|run|ci"
    r"|no-header|no-colou?r|disable-warnings|runInBand|test|workspace|all|offline|frozen|no-fail-fast|failfast"
    r"|exitfirst|output-on-failure|continue-on-collection-errors|watch(All)?=false|(durations|maxfail)=\d+)"
)
_FILTER_OPTION = compile_lazily(
    r"-[ktgem]|-k.+|--?(run|grep|filter|lf|last-failed|deselect|ignore|(exclude-)?tag|example|test-?[nN]ame-?[pP]attern)"
)
_FAIL_FAST_OPTIONS = ("-x", "--exitfirst", "--failfast", "--bail")
_LAUNCHER_WORD = compile_lazily(
    r"(.*/)?(python[\d.]*|py\.?test|unittest|django(-admin)?|discover|uv|poetry|pipenv|pdm|run|exec|npx|npm|pnpm|yarn|node|jest|vitest"
    r"|mocha|cargo|go|mvnw?|gradlew?|bundle|rspec|rake|ruby|php|phpunit|composer|dotnet|ctest|make|test|manage\.py"
    r"|run_?tests\.py)"
)


@dataclass(frozen=True)
class ObservedRun:
    """`arguments` is empty if the report cannot be attributed to one step, as in `git stash; pytest; git stash pop`."""

    report: TestReport
    directory: str = "."  # relative to the workspace
    prefix: str = ""  # the setup steps and variable assignments
    step: str = ""  # the runner's command as typed, without pipes and redirections
    arguments: tuple[str, ...] = ()

    @property
    def command(self) -> str:
        """The test run alone, to be repeated from the workspace's root; empty if it cannot be repeated."""
        return prefix_with_cd(self.directory, self.prefix + self.step) if self.arguments else ""


class _Target(NamedTuple):
    test_files: frozenset[str]
    is_whole: bool  # false if it names a class, a test or a line in the file
    label_directory: str | None  # where a dotted name starts; None for a path


def recognize_test_run(command: str, output: str, workspace: Path, directory: str = ".") -> ObservedRun | None:
    """Return the test run in `output`, if any. `command` started in `directory`, which is relative to `workspace`."""
    if not (report := parse_test_report(output, workspace)):
        return None
    prefix, runs = "", []
    try:
        for step in _list_steps(command):
            words = shlex.split(step)
            if words[0] == "cd":
                previous_directory, directory = directory, os.path.relpath(workspace / directory / words[-1], workspace)
                # The setup steps in `prefix` are repeated after the `cd`, where a relative path would differ.
                if len(words) != 2 or re.search(r"^[-~]|\$", words[1]) or (prefix and directory != previous_directory):
                    return ObservedRun(report)
            elif _SETUP_STEP.match(step):
                prefix += f"{step} && "
            elif not _DISPLAY_STEP.match(step):
                wrapper = match[0] if (match := _WRAPPER.match(step)) else ""
                step = step.removeprefix(wrapper)
                runs.append(ObservedRun(report, directory, prefix + wrapper, step, tuple(shlex.split(step))))
    except ValueError:
        return ObservedRun(report)
    return runs[0] if len(runs) == 1 and not runs[0].directory.startswith("..") else ObservedRun(report)


def _list_steps(command: str) -> list[str]:
    """Return the first command of each pipeline. Raise ValueError if `command` has a more complex structure."""
    steps = []
    pending = [parse_command(command)]
    while pending:
        node = pending.pop()
        text = (node.text or b"").decode(errors="replace")
        if node.has_error or re.search(r"<<|\$\(|`", text):
            raise ValueError(f"{text!r} is not a sequence of simple commands")
        if node.type in ("program", "list", "subshell"):
            pending += reversed(node.children)
        elif node.type in ("pipeline", "redirected_statement"):
            pending.append(node.children[0])
        elif node.type in ("command", "declaration_command", "unset_command", "variable_assignment"):
            steps.append(text)
        elif node.type not in ("comment", "&&", "||", ";", "(", ")", "\n"):
            raise ValueError(f"{text!r} is not a simple command")
    return steps


class RunScope:
    """What an `ObservedRun` selected among `test_files`, which are relative to `workspace`."""

    def __init__(self, run: ObservedRun, workspace: Path, test_files: Sequence[str]) -> None:
        self.run = run
        self._workspace = workspace
        self._test_files = test_files
        self._targets: list[_Target] = []
        self._runner_words: list[str] = []
        self._has_filter = self._has_unknown_word = False
        self._label_directories = [run.directory]
        words = list(run.arguments)
        while words:
            word = words.pop(0)
            option = word.partition("=")[0]
            is_module_flag = word == "-m" and bool(words) and bool(_LAUNCHER_WORD.fullmatch(words[0]))
            if is_module_flag or _NEUTRAL_OPTION.fullmatch(word):
                takes_level = word == "-v" and bool(words) and words[0].isdigit()
                self._runner_words += [word, words.pop(0)] if takes_level else [word]
            elif _OPTION_WITH_VALUE.fullmatch(option) or _NEUTRAL_PAIR.fullmatch(" ".join([word, *words[:1]])):
                has_value = word == option and bool(words) and not words[0].startswith("-")
                self._runner_words += [word, words.pop(0)] if has_value else [word]
            elif not word.startswith("-") and (target := self._resolve_target(word)):
                self._targets.append(target)
            else:
                self._has_filter |= bool(_FILTER_OPTION.fullmatch(option))
                self._has_unknown_word |= not _LAUNCHER_WORD.fullmatch(word)
                self._runner_words.append(word)
                if word.endswith(".py"):  # a script's directory is first on Python's path
                    self._label_directories.append(os.path.dirname(self._resolve_path(word)) or ".")

    def _resolve_path(self, word: str) -> str:
        return os.path.relpath(self._workspace / self.run.directory / word, self._workspace)

    def _find_test_files(self, path: str) -> frozenset[str]:
        return frozenset(
            name for name in self._test_files if path == "." or name.startswith(f"{path}/") or fnmatchcase(name, path)
        )

    def _resolve_target(self, word: str) -> _Target | None:
        if not self._runner_words or (word == "test" and "test" not in self._runner_words[-1]):
            return None  # the program, or its subcommand
        path_text = re.split(r"::|:\d", word)[0]
        files = self._find_test_files(path := self._resolve_path(path_text.removesuffix("/...")))
        if self.run.report.runner == "go" and not word.endswith("/..."):
            files = frozenset(name for name in files if path in (name, os.path.dirname(name) or "."))
        if files:
            return _Target(files, path_text == word, None)
        parts = word.rstrip("/").split(".")
        for directory in reversed(self._label_directories):
            for length in range(len(parts), 0, -1):
                path = os.path.normpath(os.path.join(directory, *parts[:length]))
                is_whole = length == len(parts)
                if files := self._find_test_files(f"{path}.py") or self._find_test_files(path if is_whole else ""):
                    return _Target(files, is_whole, directory)
        return None

    @property
    def _is_conclusive(self) -> bool:
        """False if the run ended early, or has an argument that might have narrowed it."""
        report = self.run.report
        stops_early = report.failed_count and any(word in _FAIL_FAST_OPTIONS for word in self._runner_words)
        has_finished = report.run_count and report.is_complete and not stops_early
        return bool(self.run.arguments and has_finished and not self._has_unknown_word)

    def is_whole_suite(self, directory: str) -> bool:
        """Whether the run was the default suite of the project in `directory`."""
        is_package_only = self.run.report.runner == "go"  # without a target, go tests only the current package
        return self._is_conclusive and not (self._targets or is_package_only) and self.run.directory == directory

    def list_covered_files(self, directory: str) -> frozenset[str]:
        """Return the test files that ran whole, of the project in `directory`."""
        if self.is_whole_suite(directory):
            return frozenset(self._test_files)
        if not self._is_conclusive:
            return frozenset()
        return frozenset(name for target in self._targets if target.is_whole for name in target.test_files)

    def build_runner(self) -> TestRunner | None:
        """Return the runner of this run, for other targets, or None if the run does not show how it takes them."""
        words = tuple(word for word in self._runner_words if word not in _FAIL_FAST_OPTIONS)
        is_bare_interpreter = all(re.fullmatch(r"(.*/)?(python[\d.]*|node|ruby|php)|-[Bu]|-v", word) for word in words)
        has_missing_file = any(
            re.fullmatch(r"[^-].*\.(py|sh|[cm]?[jt]s|rb|php)(::.*)?", word)
            and not os.path.exists(self._workspace / self._resolve_path(word))
            for word in words
        )
        if not (self.run.report.run_count and self._targets) or self._has_filter or is_bare_interpreter:
            return None
        if has_missing_file or "discover" in words or self.run.report.runner in ("go", "phpunit", "minitest"):
            return None
        label_directory = self._targets[0].label_directory
        return TestRunner(
            self.run.report.runner,
            words,
            partial(format_module_labels, os.path.relpath(label_directory, self.run.directory))
            if label_directory
            else format_paths,
            suite_targets=None,
            prefix=self.run.prefix,
            is_installed=True,
            is_python=bool(re.fullmatch(r"python[\d.]*", os.path.basename(words[0]))),
        )
