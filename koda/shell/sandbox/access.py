"""Platform-independent read and write rights of a sandboxed command."""

import os
import pwd
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple

from koda.config import AgentConfig
from koda.redaction.patterns import find_secrets_by_form
from koda.workspace.git import find_git_directories
from koda.workspace.path_types import find_repository_root
from koda.workspace.skills import list_user_skill_directories
from koda.workspace.walk import get_own_directories

Access = Literal["hidden", "read", "write"]
Rights = dict[Path, Access]  # the deepest path that has one decides. Elsewhere, all can be read

_PRIVATE = ("/home", "/root", "/Users", "/Volumes", "/mnt", "/media", "/run")
TEMPORARY = ("/tmp", "/var/tmp")
# In the home directory. Where a tool keeps credentials beside its packages, only the packages are named.
_TOOLCHAINS = shlex.split("""
    .pyenv .virtualenvs .conda/envs miniconda3 miniforge3 anaconda3 micromamba .pixi .cache/pypoetry/virtualenvs
    .local/lib .local/pipx .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/virtualenvs
    .local/share/hatch .local/share/mise .config/mise .asdf .tool-versions .python-version .nix-profile
    .nvm .volta .fnm .local/share/fnm .bun .deno .local/share/pnpm .yarn/berry .cache/node/corepack .cache/ms-playwright
    .rustup .cargo/bin .cargo/registry .cargo/git .cargo/config.toml .cargo/env go/pkg go/bin sdk .config/go
    .sdkman .m2/repository .gradle/caches .gradle/wrapper .rbenv .rvm .gem/ruby .nuget/packages .dotnet .ghcup .opam
    .gitconfig .config/git/config .config/git/ignore .config/git/attributes
    Library/Caches/pypoetry/virtualenvs Library/Caches/ms-playwright Library/pnpm Library/Java Library/Python
    "Library/Application Support/pypoetry/venv"
""")
_PATH_VARIABLES = """
    PYTHONPATH NODE_PATH LD_LIBRARY_PATH VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT NVM_DIR RUSTUP_HOME GOROOT GOMODCACHE
    JAVA_HOME SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS
""".split()  # noqa: SIM905
# They name the user's package registries. One that holds credentials stays hidden.
_INSTALLER_SETTINGS = (".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".npmrc", ".yarnrc.yml")
_SYSTEM_PATHS = ("/run/current-system", "/run/opengl-driver", "/run/wrappers")  # of NixOS
_QUIET_TOOLS = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
    "GIT_OPTIONAL_LOCKS": "0",
}


class Confinement(NamedTuple):
    rights: Rights
    substitutes: Mapping[Path, Path] = MappingProxyType({})  # what a command sees at a path, under that path's right
    ports: Sequence[int] = ()  # that it may connect to where it shares the host's loopback


def list_home_directories() -> list[Path]:
    candidates = [Path.home()]
    with suppress(KeyError):
        candidates.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return [
        home for home in dict.fromkeys(path.resolve() for path in candidates) if home.is_dir() and home != home.parent
    ]


def is_within(path: Path, directory: Path) -> bool:
    """Like `is_relative_to`, which is too slow for the hundreds of comparisons before each command."""
    return path.parts[: len(directory.parts)] == directory.parts


def get_access(path: Path, rights: Rights) -> Access:
    enclosing = [directory for directory in rights if is_within(path, directory)]
    return rights[max(enclosing, key=lambda directory: len(directory.parts))] if enclosing else "read"


def build_base_rights(root: Path, config: AgentConfig, required_paths: Iterable[Path] = ()) -> Rights:
    """Return the rights for all paths except those inside the project. `required_paths` become readable."""
    hidden = [*(Path(name).resolve() for name in (*_PRIVATE, *TEMPORARY)), *list_home_directories()]
    rights: Rights = {path: "hidden" for path in hidden if path.is_dir()}
    for path in _add_real_paths(dict.fromkeys([*_find_required_paths(root), *required_paths])):
        contains_hidden_path = any(is_within(hidden_path, path) for hidden_path in hidden)
        if not (contains_hidden_path or is_within(path, root)) and get_access(path, rights) == "hidden":
            rights[path] = "read"
    rights[root] = "write"
    for path in _add_real_paths(Path(os.path.expanduser(name)) for name in config.sandbox_readable):
        rights[path] = "write" if path.is_relative_to(root) else "read"
    rights |= dict.fromkeys(list_configured_writable_paths(root, config), "write")
    for own in map(Path, get_own_directories()):
        if own.is_dir() and get_access(own, rights) != "hidden":
            rights[own] = "hidden"
    return rights


def list_configured_writable_paths(root: Path, config: AgentConfig) -> list[Path]:
    """Skip a symlink in the project, since a command could have created it."""
    named = (Path(os.path.normpath(root / os.path.expanduser(name))) for name in config.sandbox_writable)
    return list(_add_real_paths(path for path in named if path.resolve() == path or not path.is_relative_to(root)))


def _add_real_paths(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_absolute() and os.path.exists(path):
            yield Path(os.path.realpath(path))
            if path.is_symlink():
                yield path.parent.resolve() / path.name


def _find_required_paths(root: Path) -> Iterator[Path]:
    if top := find_repository_root(root):
        yield top
        yield from find_git_directories(top)
    yield from map(Path, _SYSTEM_PATHS)
    yield from list_user_skill_directories()
    yield from (Path(sys.prefix), Path(sys.base_prefix))
    for home in list_home_directories():
        yield from (home / name for name in _TOOLCHAINS if os.path.exists(f"{home}/{name}"))
        yield from filter(_is_free_of_secrets, (home / name for name in _INSTALLER_SETTINGS))
    values = filter(None, map(os.environ.get, _PATH_VARIABLES))
    named = [Path(name) for value in values for name in value.split(os.pathsep)]
    programs = [Path(name) for name in os.environ.get("PATH", "").split(os.pathsep)]
    for path in [*named, *map(_find_installation_root, programs)]:
        if not is_within(path, root):  # a command could replace a path in the project with a symlink
            yield path
    private_prefixes = tuple(f"{prefix}/" for prefix in (Path.home(), *_PRIVATE, *TEMPORARY))
    for directory in programs:
        if str(directory).startswith(private_prefixes) and not is_within(directory, root):
            yield from _find_linked_programs(directory)
    for directory in [*(program.parent for program in programs), root / ".venv", root / "venv"]:
        yield from _find_virtualenv_paths(directory)


def _is_free_of_secrets(path: Path) -> bool:
    try:
        text = path.read_text("utf-8", "replace")
    except OSError:
        return False
    return not (re.search(r"auth|token|password", text, re.IGNORECASE) or any(find_secrets_by_form(text)))


def _find_linked_programs(directory: Path) -> set[Path]:
    """Follow the symlinks in `directory`: installers put links on the PATH, and the programs elsewhere."""
    installations = set()
    with suppress(OSError), os.scandir(directory) as entries:
        for link in (entry.path for entry in entries if entry.is_symlink() and "/" in os.readlink(entry.path)):
            program = Path(os.path.realpath(link))
            if os.path.isfile(program) and os.access(program, os.X_OK):
                installation = _find_installation_root(program.parent)
                installations.add(program if installation == program.parent else installation)
    return installations


def _find_virtualenv_paths(directory: Path) -> Iterator[Path]:
    """Yield the virtualenv at `directory` and the Python installation that it was created from."""
    if not os.path.isfile(directory / "pyvenv.cfg"):
        return
    real = Path(os.path.realpath(directory))
    if os.path.isfile(real / "bin/activate") and os.path.lexists(real / "bin/python"):
        yield real
    python = Path(os.path.realpath(directory / "bin/python"))
    if python.name.startswith(("python", "pypy")) and _find_installation_root(python.parent) != python.parent:
        yield python.parent.parent


def _find_installation_root(programs: Path) -> Path:
    """Return the parent of `programs` if it is a whole installation with libraries, otherwise `programs`."""
    is_whole = programs.name == "bin" and programs.parent.name != ".local" and os.path.isdir(programs.parent / "lib")
    return programs.parent if is_whole and programs.parent not in list_home_directories() else programs


def build_sandbox_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Drop what leads to the host's services, and stop tools from contacting hosts that no command needs."""
    retained = {
        name: value
        for name, value in environment.items()
        if not (name.lower().endswith("_proxy") or name in ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"))
    }
    # git's automatic maintenance runs in the background, where it would be killed.
    count = int(retained["GIT_CONFIG_COUNT"]) if retained.get("GIT_CONFIG_COUNT", "").isdigit() else 0
    for key, value in (("gc.auto", "0"), ("maintenance.auto", "false"), ("core.fsmonitor", "false")):
        retained |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    retained.setdefault("UV_LINK_MODE", "copy")  # its cache is on another mount, which it would warn about
    return retained | _QUIET_TOOLS | {"GIT_CONFIG_COUNT": str(count)}
