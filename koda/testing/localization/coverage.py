"""Instruments a test command through environment variables, and reads the coverage that it writes.

Python records each test. Node and Go record a whole run. No package is added to the project's environment.
"""

import json
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from pydantic import TypeAdapter, ValidationError

from koda.messages import Json
from koda.system.files import decode_text
from koda.testing.localization import python_tracer
from koda.testing.localization.traces import Trace
from koda.workspace.mentions import FileSuffixIndex
from koda.workspace.test_files import is_runnable_test

MAX_COVERAGE_BYTES = 2**26  # of one file
_GO_PROFILE = "go.cover"
_NODE_DIRECTORY = "v8"

TestFilter = Sequence[Sequence[str]]  # selects each test whose name has all the words of one element; empty selects all


def instrument_command(command: str, root: Path, output_directory: Path, test_filter: TestFilter = ()) -> str:
    """Return the shell `command` with the settings that write its coverage to `output_directory`."""
    shutil.copyfile(python_tracer.__file__, output_directory / "sitecustomize.py")
    directory = shlex.quote(str(output_directory))
    variables = [
        f'PYTHONPATH={directory}"${{PYTHONPATH:+:$PYTHONPATH}}"',
        f'{python_tracer.ROOT_VARIABLES[0]}="$PWD"',
        f"{python_tracer.ROOT_VARIABLES[1]}={shlex.quote(str(root))}",
        f"{python_tracer.FILTER_VARIABLE}={shlex.quote(json.dumps(test_filter))}",
    ]
    if re.search(r"\bgo test\b", command):
        is_filtered = test_filter and all(test_filter)
        selection = f" -run=^({'|'.join(words[-1] for words in test_filter)})$" if is_filtered else ""
        flags = f" -coverpkg=./... -coverprofile={output_directory / _GO_PROFILE}{selection}"
        variables.append(f'GOFLAGS="$GOFLAGS"{shlex.quote(flags)}')
    elif re.search(r"\b(node|npm|npx|pnpm|yarn)\b|node_modules/", command):
        variables.append(f"NODE_V8_COVERAGE={directory}/{_NODE_DIRECTORY}")
    # An assignment in the command would otherwise drop the tracer from the import path.
    command = re.sub(r"(?<![\w$])PYTHONPATH=", lambda match: f"{match[0]}{directory}:", command)
    return f"export {' '.join(variables)}; {command}"


def _read_output_file(path: Path) -> str:
    """The project's code can write to the output directory, so `path` may be a link, a pipe or very large."""
    with suppress(OSError):
        if not path.is_symlink() and path.is_file() and path.stat().st_size <= MAX_COVERAGE_BYTES:
            return decode_text(path.read_bytes())
    return ""


def read_python_traces(output_directory: Path) -> list[Trace]:
    """Return a trace for each run of a Python test, with the lines that its subprocesses executed."""
    adapter = TypeAdapter(Trace)
    records = []
    for path in sorted(output_directory.glob("*.jsonl")):
        for line in _read_output_file(path).splitlines():
            with suppress(ValidationError):  # a killed run leaves an incomplete line
                records.append(adapter.validate_json(line))
    traces = [_drop_runner_frames(record) for record in records if record.outcome]
    for child in (record for record in records if not record.outcome):
        for trace in (trace for trace in traces if trace.name == child.name):
            for name, lines in child.lines.items():
                trace.lines.setdefault(name, set()).update(lines)
    return traces


def _drop_runner_frames(trace: Trace) -> Trace:
    """Drop the frames above the test's own: a project may contain its test runner."""
    start = next((index for index, frame in enumerate(trace.frames) if is_runnable_test(frame.path)), 0)
    return replace(trace, frames=trace.frames[start:])


def read_run_coverage(output_directory: Path, root: Path, files: FileSuffixIndex) -> dict[str, set[int]]:
    """Return the lines of the project's `files` that a Node or Go run executed."""
    lines: dict[str, set[int]] = defaultdict(set)
    profile = _read_output_file(output_directory / _GO_PROFILE)
    resolve_path = cache(lambda path: next((location.path for location in files.find_mentions(path)), ""))
    for import_path, line in re.findall(r"(?m)^(.+):(\d+)\.\d+,\S+ \d+ [1-9]\d*$", profile):
        if name := resolve_path(import_path):
            lines[name].add(int(line))
    for path in (output_directory / _NODE_DIRECTORY).glob("*.json"):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            for name, line in _iter_called_functions(json.loads(_read_output_file(path))["result"], root, resolve_path):
                lines[name].add(line)
    return dict(lines)


def _iter_called_functions(
    scripts: list[Json], root: Path, resolve_path: Callable[[str], str]
) -> Iterator[tuple[str, int]]:
    """Yield the path and first line of each function that V8's coverage of `scripts` counts as called."""
    for script in scripts:
        url = script["url"]
        if url.startswith("file://") and "/node_modules/" not in url and (name := resolve_path(unquote(url[7:]))):
            source = _read_output_file(root / name).encode("utf-16-le", "replace")  # offsets count UTF-16 units
            is_transformed = 2 * script["functions"][0]["ranges"][0]["endOffset"] != len(source)
            for function in () if is_transformed else script["functions"]:
                whole = function["ranges"][0]
                if whole["count"] and (function["functionName"] or whole["startOffset"]):  # not the module's body
                    yield name, source[: 2 * whole["startOffset"]].decode("utf-16-le", "replace").count("\n") + 1
