"""Maven and Gradle projects. A module's tests run from the top of its build, which compiles its dependencies."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from koda.testing.ecosystems.manifests import ProjectLocation
from koda.testing.runner import ProjectEnvironment, TestRunner, list_file_stems

_GRADLE_SETTINGS = ("settings.gradle", "settings.gradle.kts")
# Gradle prints no result for a passing test. `cleanTest` has removed the reports of earlier runs.
_PRINT_GRADLE_REPORTS = "; code=$?; find . -path '*/test-results/test/*.xml' -exec cat {} +; exit $code"


def build_jvm_environment(location: ProjectLocation) -> ProjectEnvironment:
    tool, runners = "mvn" if location.has_file("pom.xml") else "gradle", []
    manifests = ("pom.xml",) if tool == "mvn" else _GRADLE_SETTINGS
    is_module = any(os.path.isfile(path / name) for path in location.list_ancestors()[1:] for name in manifests)
    if not is_module or location.has_file(*_GRADLE_SETTINGS):
        programs = [f"./{tool}w"] if location.has_file(f"{tool}w") else []
        programs += [tool] if shutil.which(tool) or not programs else []
        runners = [_build_maven_runner(name) if tool == "mvn" else _build_gradle_runner(name) for name in programs]
    # Offline first, which needs no approval for the network.
    offline_runners = [replace(runner, options=("--offline", *runner.options)) for runner in runners]
    return ProjectEnvironment("jvm", location.root, location.directory, tool, (*offline_runners, *runners[:1]))


def _build_maven_runner(program: str) -> TestRunner:
    return TestRunner(
        "maven",
        (program, "test"),
        lambda paths: [
            "-Dsurefire.failIfNoSpecifiedTests=false",
            "-DfailIfNoTests=false",
            f"-Dtest={','.join(list_file_stems(paths))}",
        ],
        ("-B", "-Dmaven.test.failure.ignore", "-Dsurefire.reportFormat=plain"),
        target_placeholder="-Dtest=CLASS",
        is_installed=bool(shutil.which(program)),
    )


def _list_gradle_tasks(paths: Sequence[str]) -> Iterator[str]:
    modules: dict[str, list[str]] = {}
    for path in paths:
        modules.setdefault(f"/{path}".partition("/src/")[0].replace("/", ":"), []).append(path)
    for module, module_paths in modules.items():
        yield f"{module}:test"
        for stem in list_file_stems(module_paths):
            yield from ("--tests", f"*{stem}")


def _build_gradle_runner(program: str) -> TestRunner:
    return TestRunner(
        "gradle",
        (program,),
        lambda paths: list(_list_gradle_tasks(paths)),
        ("--console=plain", "--continue", "cleanTest"),
        ("test",),
        suffix=_PRINT_GRADLE_REPORTS,
        target_placeholder="test --tests CLASS",
        is_installed=bool(shutil.which(program)),
    )
