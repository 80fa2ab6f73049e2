"""A project's environment and test runners, and the commands that they produce."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

TargetFormatter = Callable[[Sequence[str]], list[str]]


def prefix_with_cd(directory: str, command: str) -> str:
    return command if directory == "." else f"cd {shlex.quote(f'./{directory}')} && {command}"


def format_paths(paths: Sequence[str]) -> list[str]:
    return [f"./{path}" if path.startswith("-") else path for path in paths]


def list_file_stems(paths: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(PurePosixPath(path).stem for path in paths))


def format_module_labels(base_directory: str, paths: Sequence[str]) -> list[str]:
    """Return the dotted names of the `paths` under `base_directory`."""
    modules = [PurePosixPath(path).with_suffix("") for path in paths]
    return [
        ".".join(module.relative_to(base_directory).parts)
        for module in modules
        if module.is_relative_to(base_directory)
    ]


@dataclass(frozen=True)
class TestRunner:
    __test__ = False

    name: str
    arguments: tuple[str, ...]  # runs the whole suite from the project's directory
    format_targets: TargetFormatter | None = None  # from test files to arguments; None if it cannot select tests
    options: tuple[str, ...] = ()  # for koda's own runs: a result for each test, and no early stop
    suite_targets: tuple[str, ...] | None = ()  # None if it finds no test unless the files are listed
    prefix: str = ""  # shell text, such as variable assignments
    suffix: str = ""  # shell text that prints report files
    target_placeholder: str = "FILE"  # for the system prompt
    is_installed: bool = False  # its files were found, so it is known to start
    has_report: bool = True  # false for a script of unknown output, which has only its exit code
    is_python: bool = False  # `arguments[0]` is a Python interpreter


@dataclass(frozen=True)
class TestCommand:
    __test__ = False

    runner: TestRunner
    directory: str  # relative to the workspace
    targets: tuple[str, ...] = ()
    test_files: tuple[str, ...] = ()  # relative to the workspace

    @property
    def text(self) -> str:
        """The shell command, to be run from the workspace's root."""
        return self.format_with_launcher(())

    def select_files(self, test_files: Sequence[str]) -> "TestCommand | None":
        """Return this command for only `test_files`, or None if the runner cannot select any of them."""
        paths = [name if self.directory == "." else os.path.relpath(name, self.directory) for name in test_files]
        targets = self.runner.format_targets(paths) if self.runner.format_targets and paths else []
        return replace(self, targets=tuple(targets), test_files=tuple(test_files)) if targets else None

    def format_with_launcher(self, launcher: Sequence[str]) -> str:
        """Insert `launcher` between a Python runner's interpreter and its `-m MODULE` or script."""
        runner = self.runner
        # Bytecode is validated by size and mtime in seconds, and two versions of a file can agree in both.
        interpreter_options = ["-B", *launcher] if runner.is_python else []
        words = [runner.arguments[0], *interpreter_options, *runner.arguments[1:], *runner.options, *self.targets]
        return prefix_with_cd(self.directory, f"{runner.prefix}{shlex.join(words)}{runner.suffix}")


@dataclass(frozen=True)
class ProjectEnvironment:
    """One subproject in one language."""

    ecosystem: str  # python, node, rust, go, jvm, ruby, php, dotnet, cmake or make
    root: Path
    directory: str  # `root` relative to the workspace
    tool: str  # the interpreter or package manager
    runners: tuple[TestRunner, ...] = ()  # alternatives, the most likely first
    type_check_commands: tuple[str, ...] = ()  # shell commands, to be run from the workspace's root
    lint_commands: tuple[str, ...] = ()
