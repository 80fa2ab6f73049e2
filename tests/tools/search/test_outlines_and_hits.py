"""Outlines, maps, ranges and what search finds."""

import re
import shutil
import subprocess

import pytest

from koda import Agent, AgentConfig
from koda.system.files import get_data_directory
from tests.support.checks import generate_source
from tests.support.replies import make_call


def write_files(project, files):
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)


def generate_classes(number, methods=6):
    body = "".join(f"    def step_{index}(self):\n" + "        self.count += 1\n" * 9 for index in range(methods))
    return "".join(f"class Part{index}:\n{body}" for index in range(number))


@pytest.mark.parametrize(
    ("window", "number", "row"),
    [(32768, 40, "\n step_5 2431"), (8192, 40, "class Part39 2380: step_0, "), (4096, 40, "class Part39 2380")],
)
def test_a_long_file_gives_its_outline_in_the_detail_that_fits(run_tool, project, server, window, number, row):
    server.window = window
    write_files(project, {"a.py": generate_classes(number)})
    text = run_tool("read_file", path="a.py").text
    assert row in text
    assert "symbol=" in text
    assert server.usages[-1][1] - server.usages[-2][1] < window // 5
    assert run_tool("read_file", path="a.py", offset=1).text.startswith("class Part0:\n")


def test_an_outline_of_very_many_definitions_still_names_the_last(run_tool, project):
    write_files(
        project,
        {"a.ts": "".join(f"interface Shape{index} {{}}\nfunction f{index}() {{{' ' * 80}}}\n" for index in range(300))},
    )
    text = run_tool("read_file", path="a.ts").text
    assert "f298, f299" in text
    assert "300 types and variables are left out" in text


def test_class_over_the_output_limit_gives_its_methods(run_tool, project):
    write_files(project, {"a.py": generate_classes(2, methods=90)})
    assert "step_89 1793-1802" in run_tool("read_file", path="a.py", symbol="Part1").text


def test_definitions_of_one_name_are_told_apart(run_tool, project):
    write_files(project, {"a.py": generate_classes(2)})
    text = run_tool("read_file", path="a.py", symbol="step_0").text
    assert re.findall(r"\[koda: (.*)\]", text) == ["Part0.step_0, lines 2-11", "Part1.step_0, lines 63-72"]


def test_a_directory_gives_a_map(run_tool, project):
    write_files(project, {"shop/cart.py": generate_classes(2), "shop/notes.txt": "x"})
    assert run_tool("read_file", path="shop").text.split("\n")[1:] == ["shop/cart.py: Part0, Part1", "shop/notes.txt"]
    write_files(project, {f"data/{directory}/table_{number}.csv": "" for directory in "abc" for number in range(400)})
    text = run_tool("read_file", path=".").text
    assert "data/b/ (400 files)" in text
    assert "data/ (1,200 files)" in text


@pytest.mark.parametrize(
    ("arguments", "first", "last"),
    [
        ({"path": "f", "start_line": 35, "end_line": 65}, 35, 65),
        ({"path": "f:51"}, 51, 90),
        ({"path": "f:51:8", "limit": 2}, 51, 52),
        ({"path": "f:35-40"}, 35, 40),
        ({"path": "f#L35-L40"}, 35, 40),
    ],
)
def test_a_range_is_read_however_it_is_given(run_tool, project, arguments, first, last):
    write_files(project, {"f": generate_source(90)})
    assert run_tool("read_file", **arguments).text.partition("\n[koda")[0] == "\n".join(
        generate_source(90).split("\n")[first - 1 : last]
    )


def test_paths_in_results_are_relative(run_tool, project):
    write_files(project, {"src/a.py": "x = 1\n"})
    path = str(project / "src/a.py")
    results = [
        run_tool("edit_file", path=path, old="1", new="2"),
        run_tool("write_file", path=path, content=""),
        run_tool("write_file", path=f"{path}/b", content="x"),
        run_tool("search", pattern="x", path=path),
        run_tool("read_file", path=f"{path}x"),
        run_tool("edit_file", path=str(project / "src"), old="1", new="2"),
    ]
    assert [result.text for result in results if str(project) in result.text or "src" not in result.text] == []
    assert "Did you mean src/a.py?" in run_tool("read_file", path="/tmp/garbled/src/a.py").text


def test_hits_are_grouped_with_definitions_first(run_tool, project):
    write_files(
        project, {"a.py": "class A:\n    def f(self):\n        load()\n", "b.py": "load()\n\ndef load():\n    pass\n"}
    )
    assert run_tool("search", pattern="load").text == "b.py\n3: def load():\n1: load()\na.py\n3 in A.f: load()"


def test_many_hits_become_counts_that_keep_the_definition(run_tool, project):
    write_files(project, {f"use_{number}.py": "load(1)\n" * number for number in range(1, 40)})
    write_files(project, {"z.py": "def load(a): ...\n"})
    rows = run_tool("search", pattern="load").text.split("\n")
    assert "781 matches in 40 files" in rows[0]
    assert rows[1:4] == ["z.py:1: def load(a): ...", "use_39.py (39)", "use_38.py (38)"]


def test_plain_words_give_the_likely_definitions(run_tool, project):
    write_files(project, {"a.py": "def retryRequest():\n    backoff()\n", "b.py": "def other(): ...\n"})
    assert run_tool("search", pattern="retries with backoff").text.split("\n")[1:] == ["a.py: retryRequest"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "WORD", "case_insensitive": True}, "src/a.py src/deep/b.ts c.tsx"),
        ({"pattern": "WORD", "case_sensitive": False, "glob": "*.py"}, "src/a.py"),
        ({"pattern": "word", "include": "*.ts,*.tsx"}, "src/deep/b.ts c.tsx"),
        ({"pattern": "word", "glob": "!src"}, "c.tsx"),
        ({"pattern": "word", "exclude": ["deep/", "*.tsx"]}, "src/a.py"),
        ({"pattern": "word", "path": "src/**/*.py"}, "src/a.py"),
        ({"pattern": "word", "path": "src/*"}, "src/a.py"),
        ({"pattern": "word", "path": "src", "glob": "deep/*.ts"}, "src/deep/b.ts"),
        ({"pattern": "word", "-n": True, "output_mode": "files_with_matches", "head_limit": 1}, "c.tsx"),
        ({"pattern": r"word\nafter"}, "src/a.py"),
        ({"pattern": "**/*.{ts,tsx}"}, "src/deep/b.ts c.tsx"),
        ({"pattern": "src/**"}, "src/a.py src/deep/b.ts"),
        ({"pattern": "a*.py"}, "src/a.py"),
        ({"path": "**/*.ts"}, "src/deep/b.ts"),
    ],
)
def test_globs_and_case_work(run_tool, project, arguments, expected):
    write_files(project, {"src/a.py": "word\nafter\n", "src/deep/b.ts": "word\n", "c.tsx": "word\n"})
    assert set(re.findall(r"(?m)^[\w/]+\.\w+", run_tool("search", **arguments).text)) == set(expected.split())


def test_context_lines_are_shown(run_tool, project):
    write_files(project, {"f": "a\n b\nword\nc\nd\n"})
    assert run_tool("search", pattern="word", context=1).text == "f\n2-  b\n3: word\n4- c"


def test_search_reports_skipped_paths(run_tool, project, tmp_path):
    write_files(project, {".gitignore": "build/\n", "build/a": "needle", ".env": "needle", "b": ""})
    write_files(tmp_path, {"elsewhere/c": "needle"})
    (project / "lib").symlink_to(tmp_path / "elsewhere")
    text = run_tool("search", pattern="needle").text
    assert "No matches" not in text
    for skipped in ("build/ (ignored)", ".env (may hold secrets)", "lib (link to outside)"):
        assert skipped in text
    assert run_tool("search", pattern="needle", path="build").text == "build/a\n1: needle"
    assert run_tool("search", pattern="needle", path="b").text == "No matches."


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_tracked_and_linked_files_in_ignored_directories_are_found(run_tool, project):
    write_files(
        project, {".gitignore": "build/\n", "build/kept": "needle", "build/lib/a": "needle", "build/b": "needle"}
    )
    (project / "lib").symlink_to("build/lib")
    (project / "loop").symlink_to(".")
    subprocess.run("git init -q && git add -f build/kept", shell=True, cwd=project, check=True)
    assert run_tool("search", pattern="needle").text == "build/kept\n1: needle\nbuild/lib/a\n1: needle"


def test_a_repository_of_dotfiles_above_hides_nothing(run_tool, project):
    write_files(project.parent, {".git/HEAD": "", ".gitignore": "*\n"})
    write_files(project, {"src/a": "needle"})
    assert run_tool("search", pattern="needle").text == "src/a\n1: needle"


def test_kodas_own_data_is_never_searched(home, server):
    write_files(get_data_directory(), {"projects/other/conversation.jsonl": "needle"})
    server.script = [
        make_call("search", pattern="needle"),
        make_call("search", pattern="needle", path=str(get_data_directory())),
    ]
    with Agent(AgentConfig(base_url=server.url, approve="all"), home) as agent:
        agent.ask("Go")
    assert server.get_tool_results() == ["No matches.", "That is koda's own data, which is never searched."]
