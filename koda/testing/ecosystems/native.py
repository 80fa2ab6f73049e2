"""Rust, Go, CMake and Make projects."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence

from koda.testing.ecosystems.manifests import ProjectLocation, read_text
from koda.testing.runner import ProjectEnvironment, TestRunner, prefix_with_cd

_CMAKE_BUILD_DIRECTORIES = ("build", "_build", "out", "cmake-build-debug")


def build_rust_environment(location: ProjectLocation) -> ProjectEnvironment:
    runner = TestRunner(
        "cargo", ("cargo", "test"), options=("--no-fail-fast",), is_installed=bool(shutil.which("cargo"))
    )
    uses_clippy = location.has_file("clippy.toml", ".clippy.toml") or "lints.clippy" in read_text(
        location.root / "Cargo.toml"
    )
    lint_commands = (
        (prefix_with_cd(location.directory, "cargo clippy -q --message-format=short"),) if uses_clippy else ()
    )
    return ProjectEnvironment("rust", location.root, location.directory, "cargo", (runner,), (), lint_commands)


def _format_go_packages(paths: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(f"./{os.path.dirname(path)}".removesuffix("/") for path in paths))


def build_go_environment(location: ProjectLocation) -> ProjectEnvironment:
    runner = TestRunner(
        "go",
        ("go", "test"),
        _format_go_packages,
        ("-json",),
        ("./...",),
        target_placeholder="./PACKAGE",
        is_installed=bool(shutil.which("go")),
    )
    # `go test` compiles only the packages that the selected tests import.
    type_check = prefix_with_cd(location.directory, f"go build -o {os.devnull} ./...")
    lint = prefix_with_cd(location.directory, "go vet ./...")
    return ProjectEnvironment("go", location.root, location.directory, "go", (runner,), (type_check,), (lint,))


def build_cmake_environment(location: ProjectLocation) -> ProjectEnvironment:
    is_top_level = not any(os.path.isfile(path / "CMakeLists.txt") for path in location.list_ancestors()[1:])
    paths = [location.root / "CMakeLists.txt", *location.root.glob("*/CMakeLists.txt")] if is_top_level else []
    text = "\n".join(map(read_text, paths))
    if not re.search(r"(?i)\b(enable_testing *\(|include *\( *CTest)", text):
        return ProjectEnvironment("cmake", location.root, location.directory, "cmake")
    build = "cmake --build {0} --parallel {1} && cd {0} && "
    if directory := next(
        (name for name in _CMAKE_BUILD_DIRECTORIES if location.has_file(f"{name}/CMakeCache.txt")), ""
    ):
        prefix = build.format(directory, os.cpu_count() or 1)
    else:
        test_options = dict.fromkeys(re.findall(r"(?i)\boption *\( *((?:\w+_)?TEST(?:S|ING)?)\s", text))
        configure = shlex.join(["cmake", "-S", ".", *(f"-D{option}=ON" for option in test_options)])
        prefix = f"""build=$(mktemp -d) && trap 'rm -rf "$build"' EXIT && {configure} -B "$build" && """
        prefix += build.format('"$build"', os.cpu_count() or 1)
    runner = TestRunner("ctest", ("ctest",), options=("--output-on-failure",), prefix=prefix)
    return ProjectEnvironment("cmake", location.root, location.directory, "cmake", (runner,))


def build_make_environment(location: ProjectLocation) -> ProjectEnvironment:
    text = read_text(location.root / "GNUmakefile") or read_text(location.root / "Makefile")
    target = re.search(r"(?m)^(tests?)\s*:(?!=)", text) or re.search(r"(?m)^(check)\s*:(?!=)", text)
    runners = (TestRunner("make", ("make", target[1]), has_report=False),) if target else ()
    return ProjectEnvironment("make", location.root, location.directory, "make", runners)
