"""PHP projects: PHPUnit and Composer's scripts."""

import os
import shlex
import shutil
from collections.abc import Sequence

from koda.testing.ecosystems.manifests import ProjectLocation, get_table, read_manifest, read_text
from koda.testing.runner import ProjectEnvironment, TestRunner, format_paths, list_file_stems, prefix_with_cd


def build_php_environment(location: ProjectLocation) -> ProjectEnvironment:
    config = "".join(
        read_text(location.root / name) for name in ("phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml")
    )
    directories = [name for name in ("tests", "test") if os.path.isdir(location.root / name)]
    suite_targets = () if config else tuple(directories[:1] or ["."])

    def format_targets(paths: Sequence[str]) -> list[str]:
        """PHPUnit 9 takes only one path."""
        if len(paths) == 1:
            return format_paths(paths)
        return ["--filter", f"/\\b({'|'.join(list_file_stems(paths))})::/", *suite_targets]

    program = next((name for name in ("vendor/bin/pest", "vendor/bin/phpunit") if location.has_file(name)), "phpunit")
    is_installed = "/" in program or bool(shutil.which(program))
    options = ("--do-not-cache-result", "--log-junit", "php://stdout")
    arguments = [program]
    if "/" not in program and "bootstrap=" not in config and location.has_file("vendor/autoload.php"):
        arguments += ["--bootstrap", "vendor/autoload.php"]  # only the project's own PHPUnit loads it by itself
    runners = []
    if config or directories:
        runners.append(
            TestRunner("phpunit", tuple(arguments), format_targets, options, suite_targets, is_installed=is_installed)
        )
    if "test" in get_table(read_manifest(location.root / "composer.json"), "scripts"):
        runners.append(TestRunner("composer", ("composer", "test"), has_report=False))
    type_check = shlex.join(["vendor/bin/phpstan", "analyse", "--no-progress", "--error-format=raw"])
    has_phpstan = location.has_file("vendor/bin/phpstan") and location.has_file("phpstan.neon", "phpstan.neon.dist")
    type_checks = (prefix_with_cd(location.directory, type_check),) if has_phpstan else ()
    return ProjectEnvironment("php", location.root, location.directory, "composer", tuple(runners), type_checks)
