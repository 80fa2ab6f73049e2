import shutil
import subprocess

import pytest

from koda.syntax.validation import find_new_syntax_error

GUARDED = '#ifdef __cplusplus\nextern "C" {\n#endif\nint f(void);\n#ifdef __cplusplus\n}\n#endif\n'
BRANCHED = "int f(int a) {\n#if A\n  if (a) {\n#else\n  if (!a) {\n#endif\n    return 1;\n  }\n  return 0;\n}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "type Id = int\n"),
        ("a.py", "def first[T = int](items: list[T]) -> T:\n    return f'{items[0]!r:{'>'}9}'\n"),
        ("a.py", "try:\n    t'{a}'\nexcept OSError, ValueError:\n    pass\n"),
        ("a.py", "lazy import json\n"),
        ("Cargo.toml", "a = {\n  b = 1,\n}\n"),
        ("a.rb", "class <%= name %>Controller\nend\n"),
        ("a.py", "{% if cli %}\nimport {{ cookiecutter.name }}\n{% endif %}\n"),
        ("a.h", GUARDED),
        ("a.c", GUARDED),
        ("a.c", BRANCHED),
        ("a.c", "void f() {\n#ifdef A\n  if (a) {\n#endif\n  g();\n#ifndef NO_A\n#else\n  }\n#endif\n}\n"),
        ("a.c", "#define BEGIN(name) void name(void) {\nBEGIN(f) return; }\n"),
        ("a.cpp", "class EXPORT A final : public B {\n  Q_OBJECT\npublic slots:\n  void f() ATTRIBUTE(1);\n};\n"),
        ("a.ts", "export type * from './a';\nexport type * as b from './b';\n"),
        ("a.ts", "interface A<in out T> { a: T }\nconst pattern = /[({]/;\n"),
        ("a.js", "// @flow\nconst a: Array<number> = [];\n"),
        ("a.js", "export const A = () => <a>Fish & chips :)</a>;\n"),
        ("A.cs", "class A {\n#if X\n  void F() {\n#else\n  void F(int a) {\n#endif\n  }\n}\n"),
        ("tsconfig.json", '{\n  // why\n  "a": 1,\n}\n'),
    ],
)
def test_valid_code_is_not_reported(project, name, text):
    assert find_new_syntax_error(name, None, text, project) == ""


@pytest.mark.parametrize(
    ("name", "before", "after", "expected"),
    [
        ("a.py", "type Id = int\nif a:\n    b()\n", "type Id = int\nif a:\n    b()\n  c()\n", "at line 4: c()"),
        ("a.py", "def f():\n    return 1\n", "def f():\n    pass\nreturn 1\n", "'return' outside function at line 3"),
        ("a.c", GUARDED, GUARDED.replace("(void)", "(void"), "of line 4"),
        ("a.h", "#ifndef A\nint f();\n#endif\n", "#ifndef A\nint f());\n#endif\n", "unmatched ) at line 2"),
        ("a.c", BRANCHED, BRANCHED.replace("  }\n", ""), "unclosed { at line 1"),
        ("a.ts", "export type * from './a';\nf(1);\n", "export type * from './a';\nf(1));\n", "unmatched ) at line 2"),
        ("a.tsx", "const A = <a>{b}</a>;\n", "const A = <a>{b}</a>;\n}\n", "unmatched } at line 2"),
        ("A.cs", "class A {\n  void F() {}\n}\n", "class A {\n  void F() {\n}\n", "the change begins at line 2"),
        ("a.go", "package a\nfunc F() {}\n", "package a\nfunc F() {\n", "unclosed {"),
        ("a.toml", "a = 1\n", "a = 1\nb =\n", "at line 2: b ="),
    ],
)
def test_new_error_is_reported_without_a_compiler(name, before, after, expected):
    assert expected in find_new_syntax_error(name, before, after)


@pytest.mark.parametrize(
    ("program", "name", "before"),
    [
        ("node", "a.js", "import a from 'a';\nconst b = 1;\n"),
        ("ruby", "a.rb", "def f\n  puts(a = 1)\nend\n"),
        ("php", "a.php", "<?php\n$a = 1;\n"),
        ("gofmt", "a.go", "package a\nvar a = 1\n"),
        ("rustfmt", "a.rs", "mod missing;\nconst A: u8 = 1;\n"),
        ("javac", "A.java", "class A {\n  Missing a = 1;\n}\n"),
    ],
)
def test_installed_compiler_confirms_an_error(project, program, name, before):
    if not shutil.which(program) or (program == "rustfmt" and subprocess.call([program, "--version"])):
        pytest.skip(f"{program} is not installed")  # rustup's proxy finds no toolchain in the test's home
    assert "at line 2" in find_new_syntax_error(name, before, before.replace("= 1", "= = 1"), project)


def test_error_that_was_there_is_not_reported():
    assert find_new_syntax_error("a.py", "print 'a'\n", "print 'a'\nprint 'b'\n") == ""
    assert find_new_syntax_error("a.c", "int f() {\n", "int f() {\nint a;\n") == ""


def test_compiler_inside_the_project_is_not_run(project, monkeypatch):
    (program := project / "node").write_text(f"#!/bin/sh\n: > {project}/ran\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(project))
    assert "unclosed (" in find_new_syntax_error("a.js", "", "f(1;\n", project)
    assert not (project / "ran").exists()
