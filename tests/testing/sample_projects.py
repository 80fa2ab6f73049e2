"""One tiny project for each runner. In each, `adds` fails, one test passes and one is skipped.

`python -m tests.testing.sample_projects [NAME ...]` records the installed runners' output in `samples/`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from koda.testing.selection import select_tests
from tests.support.trees import write_files

SAMPLES = Path(__file__).with_name("samples")


class SampleProject(NamedTuple):
    program: str  # that must be installed
    files: dict[str, str]  # the faulty source file first
    console_command: str  # as a model would run the tests
    failing_test: str


_PYTHON = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": '''import unittest

from calc import add


class CalcTest(unittest.TestCase):
    def test_adds(self):
        """A docstring moves the result to the next line."""
        self.assertEqual(add(1, 2), 3)

    def test_ok(self):
        """So does this one."""

    @unittest.skip("later")
    def test_later(self):
        pass
''',
}
_MANAGE = """import sys
from django.conf import settings
from django.core.management import execute_from_command_line

settings.configure()
execute_from_command_line(sys.argv)
"""
_RUNNER_SCRIPT = "import sys, unittest\n\nunittest.main(None, argv=sys.argv)\n"
_JAVA = {
    "src/main/java/shop/Calc.java": "package shop;\nclass Calc { static int add(int a, int b) { return a - b; } }\n",
    "src/test/java/shop/CalcTest.java": """package shop;
import org.junit.*;
public class CalcTest {
  @Test public void adds() { Assert.assertEquals(3, Calc.add(1, 2)); }
  @Test public void ok() {}
  @Ignore @Test public void later() {}
}
""",
}
_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>shop</groupId><artifactId>shop</artifactId><version>1</version>
<properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
<dependencies><dependency>
<groupId>junit</groupId><artifactId>junit</artifactId><version>4.13.2</version>
</dependency></dependencies></project>
"""
_GRADLE = """apply plugin: 'java'
dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
"""
_GO_TEST = """package calc

import "testing"

func TestCalc(t *testing.T) {
	t.Run("adds", func(t *testing.T) {
		if sum := Add(1, 2); sum != 3 {
			t.Errorf("got %d", sum)
		}
	})
	t.Run("ok", func(t *testing.T) {})
}
func TestLater(t *testing.T) { t.Skip() }
"""
_RUST = """pub fn add(a: i32, b: i32) -> i32 { a - b }
#[test] fn adds() { assert_eq!(add(1, 2), 3); }
#[test] fn ok() {}
#[test] #[ignore] fn later() {}
"""
_RSPEC = """require "calc"
RSpec.describe "calc" do
  it("adds") { expect(add(1, 2)).to eq 3 }
  it("is ok") {}
  xit("later") {}
end
"""
_PHP_TEST = """<?php
require_once __DIR__ . '/../src/Calc.php';
class CalcTest extends PHPUnit\\Framework\\TestCase {
  function testAdds() { $this->assertSame(3, add(1, 2)); }
  function testOk() { $this->assertTrue(true); }
  function testLater() { $this->markTestSkipped(); }
}
"""
_CMAKE = """cmake_minimum_required(VERSION 3.10)
project(shop C)
enable_testing()
add_executable(calc calc.c)
add_test(NAME adds COMMAND calc)
add_test(NAME ok COMMAND true)
add_test(NAME later COMMAND true)
set_tests_properties(later PROPERTIES DISABLED TRUE)
"""


def _build_javascript_files(script, imports=""):
    return {
        "calc.js": "exports.add = (a, b) => a - b;\n",
        "package.json": f'{{"scripts": {{"test": "{script}"}}}}',
        "test/calc.test.js": f"""const assert = require("assert"), {{ add }} = require("../calc.js");{imports}
describe("calc", () => {{
  it("adds", () => {{ assert.equal(add(1, 2), 3); }});
  it("is ok", () => {{}});
  it.skip("later", () => {{}});
}});
""",
    }


def _build_ruby_files(library, base_class, skip):
    return {
        "lib/calc.rb": "def add(a, b) = a - b\n",
        "Rakefile": 'require "rake/testtask"\nRake::TestTask.new { |task| task.pattern = "test/*_test.rb" }\n',
        "test/calc_test.rb": f"""require "{library}"
require "calc"
class CalcTest < {base_class}
  def test_adds = assert_equal(3, add(1, 2))
  def test_ok = assert(true)
  def test_later = {skip}
end
""",
    }


PROJECTS = {
    "pytest": SampleProject("pytest", _PYTHON, "pytest", "test_calc.py::CalcTest::test_adds"),
    "script": SampleProject(
        "python",
        _PYTHON | {"runtests.py": _RUNNER_SCRIPT},
        "python -m unittest -v test_calc",
        "test_calc.CalcTest.test_adds",
    ),
    "django": SampleProject(
        "django-admin", _PYTHON | {"manage.py": _MANAGE}, "python manage.py test", "test_calc.CalcTest.test_adds"
    ),
    "jest": SampleProject("jest", _build_javascript_files("jest"), "npm test", "test/calc.test.js > calc > adds"),
    "vitest": SampleProject(
        "vitest", _build_javascript_files("vitest --globals"), "CI=1 npm test", "test/calc.test.js > calc > adds"
    ),
    "mocha": SampleProject("mocha", _build_javascript_files("mocha --reporter dot test/"), "mocha", "calc adds"),
    "node": SampleProject(
        "node",
        _build_javascript_files("node --test", '\nconst { describe, it } = require("node:test");'),
        "node --test --test-reporter=spec",
        "calc > adds",
    ),
    "go": SampleProject(
        "go",
        {
            "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
            "go.mod": "module shop\n\ngo 1.20\n",
            "calc_test.go": _GO_TEST,
        },
        "go test -v ./...",
        "shop.TestCalc/adds",
    ),
    "cargo": SampleProject(
        "cargo",
        {"src/lib.rs": _RUST, "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n'},
        "cargo test -q",
        "adds",
    ),
    "maven": SampleProject("mvn", _JAVA | {"pom.xml": _POM}, "mvn -B -o -q test", "CalcTest.adds"),
    "gradle": SampleProject(
        "gradle", _JAVA | {"build.gradle": _GRADLE}, "gradle --offline --console=plain test", "shop.CalcTest.adds"
    ),
    "rspec": SampleProject(
        "rspec", {"lib/calc.rb": "def add(a, b) = a - b\n", "spec/calc_spec.rb": _RSPEC}, "rspec", "calc adds"
    ),
    "minitest": SampleProject(
        "rake", _build_ruby_files("minitest/autorun", "Minitest::Test", "skip"), "rake test", "CalcTest#test_adds"
    ),
    "test-unit": SampleProject(
        "rake", _build_ruby_files("test/unit", "Test::Unit::TestCase", "omit"), "rake test", "CalcTest#test_adds"
    ),
    "phpunit": SampleProject(
        "phpunit",
        {"src/Calc.php": "<?php function add($a, $b) { return $a - $b; }\n", "tests/CalcTest.php": _PHP_TEST},
        "phpunit tests",
        "CalcTest.testAdds",
    ),
    "ctest": SampleProject(
        "ctest",
        {"calc.c": "int main(void) { return 1; }\n", "CMakeLists.txt": _CMAKE},
        "cmake -S . -B out >/dev/null && cmake --build out >/dev/null && cd out && ctest",
        "adds",
    ),
}


def create_project(sample, root):
    """Write `sample` to `root`, and return the command that koda selects for its faulty file."""
    write_files(root, sample.files)
    if "package.json" in sample.files and sample.program != "node":
        (root / "node_modules/.bin").mkdir(parents=True)
        (root / "node_modules/.bin" / sample.program).symlink_to(shutil.which(sample.program))
    return select_tests(root, list(sample.files), list(sample.files)[:1]).stages[0].candidates[0].text


def run_shell_command(command, root):
    variables = os.environ | {"NO_COLOR": "1", "RUST_BACKTRACE": "0"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["bash", "-c", command], cwd=root, env=variables, text=True, **streams).stdout


def record_samples(names):
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory).resolve()
            commands = {"selected": create_project(PROJECTS[name], root), "console": PROJECTS[name].console_command}
            for variant, command in commands.items():
                output = run_shell_command(command, root).replace(str(root), "/project")
                output = re.sub(r"/(?!project|/)[\w./-]*/(node_modules|site-packages|gems)/", r"/opt/\1/", output)
                (SAMPLES / f"{name}.{variant}.txt").write_text(re.sub(r"/tmp/tmp[\w.]+", "/tmp/build", output))


if __name__ == "__main__":
    record_samples(sys.argv[1:] or [name for name, sample in PROJECTS.items() if shutil.which(sample.program)])
