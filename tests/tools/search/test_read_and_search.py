import os
import re
import shutil
import subprocess

import pytest

from koda.tools.search import scanning
from koda.workspace.walk import walk_files
from tests.support.checks import generate_source


def test_the_pages_of_a_file_add_up_to_it(run_tool, project, server):
    server.window = 4096
    pages = []
    offset = 1
    (project / "f").write_text(generate_source(900))
    while match := re.search(
        r"\n\[koda: .* offset=(\d+)\]", text := run_tool("read_file", path="f", offset=offset).text
    ):
        pages.append(text[: match.start()])
        offset = int(match[1])
    assert len(pages) > 3
    assert "\n".join([*pages, text, ""]) == generate_source(900)
    assert not server.overflows


def test_huge_line_is_truncated_and_can_be_searched(run_tool, project, server):
    server.window = 4096
    (project / "f").write_text("a" * 10**6 + "NEEDLE" + "b" * 10**6)
    assert "is cut here; search" in run_tool("read_file", path="f").text
    assert not server.overflows
    assert re.fullmatch("f\n1: …a{80}NEEDLEb+…", run_tool("search", pattern="NEEDLE").text)


@pytest.mark.parametrize(
    ("name", "arguments", "expected_text"),
    [
        ("read_file", {"path": "pipe"}, "a pipe or a device"),
        ("search", {"pattern": "a", "path": "pipe"}, "a pipe or a device"),
        ("write_file", {"path": "pipe", "content": "x"}, "a pipe or a device"),
        ("read_file", {"path": "/dev/zero"}, "a pipe or a device"),
        ("read_file", {"path": "binary"}, "binary"),
        ("read_file", {"path": ".", "symbol": "f"}, "is a folder"),
        ("read_file", {"path": "text", "offset": 9}, "only 2 lines"),
        ("read_file", {"path": "a\0b"}, "NUL"),
        ("read_file", {"path": "a" * 5000}, "too long"),
        ("read_file", {"path": "loop"}, "There is no"),
        ("search", {"pattern": "f("}, "text\n1: f(x)"),
        ("search", {"pattern": "(a|aa)+$"}, "too slow"),
        ("search", {"pattern": "hidden"}, "binary (binary or UTF-16)"),
        ("search", {"pattern": "*.py"}, "No matches"),
    ],
)
def test_unusual_input_gets_a_clear_result(run_tool, project, monkeypatch, name, arguments, expected_text):
    monkeypatch.setattr(scanning, "PATTERN_TIMEOUT_SECONDS", 0.2)
    os.mkfifo(project / "pipe")
    (project / "loop").symlink_to("loop")
    (project / "binary").write_bytes(b"hidden\0")
    (project / "text").write_text("f(x)\n" + "a" * 80 + "b\n")
    assert expected_text in run_tool(name, **arguments).text


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_the_files_are_those_that_git_does_not_ignore(project):
    names = (
        "a.log keep.log build/x src/build/y src/a.tmp src/deep/b.tmp docs/a/b/c.md docs/c.txt out/keep out/no sp ace #x"
    )
    for name in [*names.split(), "lib/out", "cache/a/keep.log", "star/a/b", "star/c"]:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    (project / ".gitignore").write_bytes(
        b"*.log\r\n!keep.log\n/build\ndocs/**/*.md\nout/*\n!out/keep\n\\#x\ncache/\nstar/**\n!star/c\n["
    )
    (project / "src/.gitignore").write_text("*.tmp\n!deep/*.tmp\n")
    listed = subprocess.check_output(
        "git init -q; git ls-files -o --exclude-standard", shell=True, cwd=project, text=True
    )
    assert sorted(os.path.relpath(path, project) for path in walk_files(project)) == sorted(listed.split())
    assert [os.path.basename(path) for path in walk_files(project / "docs")] == ["c.txt"]


@pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")
@pytest.mark.parametrize("pattern", ["x_7 ", r"^x_1\d = .*\)$", "(?i)CAFÉ", r"\bvalue\b", "(?<=_)59", "end$", "caf."])
def test_the_results_are_the_same_without_ripgrep(run_tool, project, monkeypatch, pattern):
    for number in range(70):
        (project / f"{number}.py").write_text(generate_source(number))
    (project / "odd").write_bytes(b"\xef\xbb\xbfx_11 = f()\r\nend\r\ncaf\xe9\nCaf\xc3\xa9\n")
    with_it = run_tool("search", pattern=pattern).text
    monkeypatch.setenv("PATH", "")
    assert re.search(r"\n\d+[: ]|are counted", with_it)
    assert re.sub(r"out:\d", "", run_tool("search", pattern=pattern).text) == re.sub(r"out:\d", "", with_it)
