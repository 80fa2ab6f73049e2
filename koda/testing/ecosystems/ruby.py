"""Ruby projects: RSpec, Rails, Minitest and Rake."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from koda.testing.ecosystems.manifests import ProjectLocation, read_text
from koda.testing.runner import ProjectEnvironment, TestRunner, format_paths, prefix_with_cd


def build_ruby_environment(location: ProjectLocation) -> ProjectEnvironment:
    uses_bundler = location.has_file("Gemfile.lock") and bool(shutil.which("bundle"))
    prefix = "bundle exec " if uses_bundler else ""
    runners = list(_list_runners(location))
    if uses_bundler:
        runners = [replace(runner, prefix=prefix, is_installed=True) for runner in runners] + runners[:1]
    lint = prefix_with_cd(location.directory, f"{prefix}rubocop --format emacs")
    has_rubocop = location.has_file(".rubocop.yml") and shutil.which("rubocop")
    tool = "bundle" if uses_bundler else "ruby"
    return ProjectEnvironment(
        "ruby", location.root, location.directory, tool, tuple(runners), (), (lint,) if has_rubocop else ()
    )


def _format_spec_files(paths: Sequence[str]) -> list[str]:
    """A project may also have Minitest files, which RSpec would load without running."""
    return format_paths([path for path in paths if path.endswith("_spec.rb")])


def _format_required_files(paths: Sequence[str]) -> list[str]:
    """`ruby` runs only one script, so the test files are loaded as libraries."""
    return ["-e", 'ARGV.shift(ARGV.size - 1).each { |path| require "./#{path}" }', "--", *paths, "-v"]


def _list_runners(location: ProjectLocation) -> Iterator[TestRunner]:
    has_test_directory = os.path.isdir(location.root / "test")
    if location.has_file(".rspec") or any(location.root.glob("spec/**/*_spec.rb")):
        yield TestRunner(
            "rspec", ("rspec",), _format_spec_files, ("--format", "json"), is_installed=bool(shutil.which("rspec"))
        )
    if has_test_directory and location.has_file("bin/rails"):
        yield TestRunner("minitest", ("bin/rails", "test"), format_paths, ("-v",))
    elif has_test_directory or not location.has_file(".rspec"):
        is_installed = has_test_directory and bool(shutil.which("ruby"))
        arguments = ("ruby", "-Ilib", "-Itest")
        yield TestRunner("minitest", arguments, _format_required_files, suite_targets=None, is_installed=is_installed)
    if re.search(r"TestTask|task\W+test\b", read_text(location.root / "Rakefile")):
        yield TestRunner("rake", ("rake", "test"))
