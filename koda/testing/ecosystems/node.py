"""JavaScript and TypeScript projects. The test script of `package.json` shows the runner and its options."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from glob import glob
from typing import Any

from koda.testing.ecosystems.manifests import ProjectLocation, get_table, read_manifest
from koda.testing.runner import ProjectEnvironment, TestRunner, prefix_with_cd
from koda.text import compile_lazily

MAX_SCRIPT_DEPTH = 4
_LOCK_FILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_REPORT_OPTIONS = {
    "vitest": ("--reporter=default", "--reporter=json", "--coverage.enabled=false"),
    "jest": ("--ci", "--json", "--coverage=false"),
    "mocha": ("--reporter=json",),
    "ava": ("--tap",),
    "tape": (),
    "node": ("--test-reporter=tap",),
}
_NPM_PLACEHOLDER = "no test specified"  # what `npm init` writes
_SCRIPT_CALL = compile_lazily(r"(?:npm|pnpm|yarn|bun)(?: run(?:-script)?)?(?: -s| --silent)? ([\w:.-]+)(?: -- (.*))?")
_STATIC_CHECK = compile_lazily(
    r"(npx )?(eslint|xo|standard|semistandard|jshint|prettier|biome|oxlint|tsd|attw|publint|(vue-)?tsc .*--noEmit)\b"
)
_REPLACED_OPTION = compile_lazily(
    r"--(watch\w*|bail|(test-)?reporters?|coverage|verbose|experimental-test-coverage)|-[Rbw]"
)
_PATH_OPTION = compile_lazily(
    r"-[rc]|--(require|config|file|import|loader|ignore|exclude|root|rootDir|dir|opts|project)"
)


def build_node_environment(location: ProjectLocation) -> ProjectEnvironment:
    manifest = read_manifest(location.root / "package.json")
    scripts = {name: text for name, text in get_table(manifest, "scripts").items() if isinstance(text, str)}
    declared = str(manifest.get("packageManager", "")).partition("@")[0]
    managers = [declared, *(manager for name, manager in _LOCK_FILES.items() if location.find_upward(name))]
    manager = next((name for name in managers if name in _LOCK_FILES.values() and shutil.which(name)), "npm")

    def list_script_commands(pattern: str) -> list[str]:
        names = [name for name in scripts if re.fullmatch(pattern, name)]
        return [f"{manager} run {name}" for name in names if not re.search(r"--(fix|write|watch)", scripts[name])][:1]

    type_checks = list_script_commands(r"(test:|lint:|check[:-])?(type[:-]?check|types|tsc)")
    if not type_checks and location.has_file("tsconfig.json") and (compiler := _find_program(location, "tsc")):
        type_checks = [shlex.join([*compiler, "--noEmit", "--pretty", "false"])]
    return ProjectEnvironment(
        "node",
        location.root,
        location.directory,
        manager,
        tuple(_list_runners(location, manifest, scripts, manager)),
        tuple(prefix_with_cd(location.directory, command) for command in type_checks),
        tuple(prefix_with_cd(location.directory, command) for command in list_script_commands("lint")),
    )


def _find_program(location: ProjectLocation, name: str) -> list[str]:
    if path := location.find_upward(f"node_modules/.bin/{name}"):
        return [location.format_program(path)]
    return ["yarn", name] if name in (*_REPORT_OPTIONS, "tsc") and location.find_upward(".pnp.cjs") else []


def _expand_script(scripts: dict[str, str], name: str, depth: int = 0) -> Iterator[str]:
    """Yield the `&&`-separated steps of the script `name`, with its pre-script and the scripts that it calls."""
    for text in filter(None, (scripts.get(f"pre{name}"), scripts[name])):
        for step in map(str.strip, text.split("&&")):
            call = _SCRIPT_CALL.fullmatch(step)
            if call and call[1] in scripts and depth < MAX_SCRIPT_DEPTH:
                *steps, last_step = [*_expand_script(scripts, call[1], depth + 1)] or [""]
                yield from [*steps, f"{last_step} {call[2] or ''}".strip()]
            else:
                yield step


def _list_runners(
    location: ProjectLocation, manifest: dict[str, Any], scripts: dict[str, str], manager: str
) -> Iterator[TestRunner]:
    script_names = [
        name for name in ("test", "test:unit") if _NPM_PLACEHOLDER not in scripts.get(name, _NPM_PLACEHOLDER)
    ]
    for script_name in script_names[:1]:
        all_steps = list(_expand_script(scripts, script_name))
        steps = [step for step in all_steps if step and not _STATIC_CHECK.match(step)]
        programs = location.find_upward("node_modules/.bin")
        search_path = (
            f'export PATH="$PWD"/{shlex.quote(os.path.relpath(programs, location.root))}:"$PATH" && '
            if programs
            else ""
        )
        for index, step in enumerate(steps):
            if runner := _parse_runner_step(location, step):
                build_steps = "".join(f"{earlier} && " for earlier in steps[:index])
                yield replace(runner, prefix=search_path + build_steps + runner.prefix) if build_steps else runner
                break
        else:
            if steps and steps != all_steps:  # a lint error is no test failure
                script = ("sh", "-c", " && ".join(steps))
                yield TestRunner("package.json", script, prefix=f"{search_path}CI=1 ", has_report=False)
        # CI keeps runners out of their watch mode.
        arguments = (manager, "test") if script_name == "test" and manager != "bun" else (manager, "run", script_name)
        yield TestRunner("package.json", arguments, prefix="CI=1 ", has_report=False)
    if script_names:
        return
    dependencies = get_table(manifest, "devDependencies") | get_table(manifest, "dependencies")
    names = [name for name in _REPORT_OPTIONS if name in dependencies]
    yield from filter(None, (_parse_runner_step(location, name) for name in names))
    is_workspace_member = any(os.path.isfile(path / "package.json") for path in location.list_ancestors()[1:])
    if not (names or is_workspace_member) and (runner := _parse_runner_step(location, "node --test")):
        yield replace(runner, suite_targets=None, is_installed=False)


def _format_relative_paths(paths: Sequence[str]) -> list[str]:
    return [f"./{path}" for path in paths]


def _parse_runner_step(location: ProjectLocation, step: str) -> TestRunner | None:
    """Return the runner that `step` starts, without its coverage wrapper, reporter and targets."""
    try:
        words = [] if re.search(r"[;|&<>$`]", step) else shlex.split(step)
    except ValueError:
        return None
    names = ["node" if word == "--test" else os.path.basename(word).strip("_").removesuffix(".js") for word in words]
    indices = [index for index, name in enumerate(names) if name in _REPORT_OPTIONS and words[index] != "node"]
    if not indices:
        return None
    index, name = indices[0], names[indices[0]]
    starts = [start for start in range(index) if words[start] in ("node", "tsx")]
    start = starts[0] if starts else index
    is_on_path = words[start] == "node" or "/" in words[start]
    if not (program := [words[start]] if is_on_path else _find_program(location, words[start])):
        return None
    arguments, targets = [*program, *words[start + 1 : index + 1]], []
    for previous, word in zip(words[index:], words[index + 1 :], strict=False):
        is_reporter_name = re.fullmatch(r"-R|--(test-)?reporters?", previous)
        if is_reporter_name or _REPLACED_OPTION.fullmatch(word.partition("=")[0]) or word in ("run", "watch"):
            continue
        paths = [] if word.startswith("-") else sorted(glob(word, root_dir=location.root, recursive=True))
        if (paths or ("*" in word and not word.startswith("-"))) and not _PATH_OPTION.fullmatch(previous):
            targets += paths if name == "node" and paths else [word]  # Node.js 20 expands no pattern
        else:
            arguments.append(word)
    assignments = [word.split("=", 1) for word in words[:start] if re.match(r"\w+=", word)]
    return TestRunner(
        name,
        (*arguments, "run") if name == "vitest" else tuple(arguments),
        (lambda paths: ["--runTestsByPath", *_format_relative_paths(paths)])
        if name == "jest"
        else _format_relative_paths,
        _REPORT_OPTIONS[name],
        tuple(targets),
        "".join(f"{variable}={shlex.quote(value)} " for variable, value in assignments),
        is_installed=bool(shutil.which("node")),
    )
