"""The text of the macOS profile. Nothing here runs Seatbelt."""

from pathlib import Path

import pytest

from koda import AgentConfig
from koda.shell.sandbox.access import Confinement, build_base_rights, get_access
from koda.shell.sandbox.seatbelt import Seatbelt
from koda.system.subprocesses import Launch

PROJECT = Path('/Users/u/a "b"')


@pytest.fixture
def profile():
    rights = {PROJECT / ".git": "read", PROJECT: "write", Path("/Users"): "hidden", Path("/tmp").resolve(): "hidden"}
    confinement = Confinement(rights, {PROJECT / ".env": Path("/substitute")}, [5432])
    with Seatbelt(Path("/scratch"), Path("/cache")).confine_launch(
        Launch(["true"], {}, PROJECT), confinement
    ) as launch:
        return launch.command[2]


def test_deeper_paths_win_and_are_quoted(profile):
    assert profile.index('(subpath "/Users")') < profile.index(r'(subpath "/Users/u/a \"b\"")') < profile.index("/.git")
    assert r'(deny file-read-data file-write* (subpath "/Users/u/a \"b\"/.env"))' in profile


def test_connections_go_only_to_granted_ports_and_private_sockets(profile):
    assert [line for line in profile.splitlines() if "network-outbound" in line] == [
        '(allow network-outbound (remote ip "localhost:5432"))',
        '(allow network-outbound (remote unix-socket (subpath "/scratch")))',
    ]


def test_sysctls_are_allowed_by_name_and_not_the_environment_of_other_processes(profile):
    (rule,) = [line for line in profile.splitlines() if "sysctl-read" in line]
    assert rule.startswith("(allow sysctl-read (sysctl-name")
    assert not any("kern.procargs2".startswith(name) for name in rule.split('"')[1::2])


def test_tmp_terminals_and_parent_listings_work(profile):
    assert f'(allow file-read-data file-write* (subpath "{Path("/tmp").resolve()}"))' in profile
    assert '(literal "/dev/ptmx")' in profile
    assert profile.index('(allow file-read-data (literal "/Users/u"))') > profile.index('(subpath "/Users")')


@pytest.mark.parametrize(
    ("name", "access"),
    [
        *((name, "read") for name in ("Caches/pypoetry/virtualenvs", "Caches/ms-playwright", "pnpm", "Java/JDK")),
        ("Keychains", "hidden"),
    ],
)
def test_toolchains_under_library_are_readable(project, home, name, access):
    (directory := home / "Library" / name).mkdir(parents=True)
    assert get_access(directory, build_base_rights(project, AgentConfig())) == access
