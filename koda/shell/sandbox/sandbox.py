"""Confines commands that need no approval. It is used only after blocking a test write, read and connection."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

from koda.checkpoints.change_log import generate_id
from koda.checkpoints.overlay_writes import read_attribute
from koda.checkpoints.states import remove_tree
from koda.checkpoints.transaction import Overlay, get_transaction_directory
from koda.config import AgentConfig
from koda.errors import ToolError, format_error
from koda.shell.process import wait_until_readable
from koda.shell.sandbox.access import (
    TEMPORARY,
    Confinement,
    Rights,
    build_base_rights,
    get_access,
    list_home_directories,
)
from koda.shell.sandbox.bubblewrap import Bubblewrap
from koda.shell.sandbox.destinations import Destination
from koda.shell.sandbox.gateway import Gateway
from koda.shell.sandbox.seatbelt import Seatbelt
from koda.shell.sandbox.sockets import list_unix_sockets
from koda.system.files import get_cache_directory, get_project_directory, make_private_directory, remove_old_entries
from koda.system.subprocesses import Launch
from koda.text import truncate_to_line
from koda.workspace.git import find_git_directories, list_configured_paths
from koda.workspace.path_types import find_repository_root, split_git_path

SELF_TEST_TIMEOUT_SECONDS = 20
LARGE_PACK_BYTES = 2**20
RETENTION_DAYS = 30  # of a project's cache, from its last use
_SELF_TEST_SCRIPT = (
    'echo > "$1/inside/new"; echo > "$1/new"; echo "$(< "$1/hidden/file")"; echo > "/dev/tcp/127.0.0.1/$2"; exit 0'
)
_USER_NAMESPACES = "It needs user namespaces; on Ubuntu 24.04, load the AppArmor profile bwrap-userns-restrict."

Platform = Bubblewrap | Seatbelt


def _get_platform() -> type[Platform]:
    return Seatbelt if sys.platform == "darwin" else Bubblewrap


@cache
def find_sandbox_problem() -> str:
    """Return why no sandbox works here and how to fix it, or an empty string if one works."""
    if lacking := _get_platform().find_missing_requirement():
        return lacking
    try:
        return run_self_test(_get_platform())
    except (ToolError, OSError, subprocess.TimeoutExpired) as error:
        return _format_start_failure(format_error(error) if isinstance(error, OSError) else str(error))


def _format_start_failure(error_text: str) -> str:
    advice = _USER_NAMESPACES if _get_platform() is Bubblewrap else ""
    return f"The sandbox did not start ({truncate_to_line(error_text, 200)}). {advice}".strip()


def run_self_test(platform: type[Platform]) -> str:
    """Test `platform` on temporary files and a temporary server. Return the failure, or an empty string."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="koda-"))).resolve()
        for name in ("inside", "hidden", "temporary", "cache"):
            (directory / name).mkdir()
        word = os.urandom(8).hex()
        (directory / "hidden/file").write_text(word)
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        sandbox = stack.enter_context(closing(platform(directory / "temporary", directory / "cache")))
        command = [
            shutil.which("bash") or "bash",
            "-c",
            _SELF_TEST_SCRIPT,
            "bash",
            str(directory),
            str(server.getsockname()[1]),
        ]
        rights: Rights = {directory: "read", directory / "inside": "write", directory / "hidden": "hidden"}
        launch = stack.enter_context(sandbox.confine_launch(Launch(command, {}, directory), Confinement(rights)))
        done = subprocess.run(
            launch.command,
            env=launch.environment,
            pass_fds=launch.pass_fds,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SELF_TEST_TIMEOUT_SECONDS,
        )
        if done.returncode or not (directory / "inside/new").exists():
            return _format_start_failure(done.stderr.decode(errors="replace"))
        escapes = {
            "a write outside the project": (directory / "new").exists(),
            "a read of a hidden file": word.encode() in done.stdout,
            "a connection": wait_until_readable(server.fileno(), 0),
        }
    leaks = [description for description, has in escapes.items() if has]
    return f"The sandbox failed its test: it let through {' and '.join(leaks)}." if leaks else ""


class Sandbox:
    """One conversation's sandbox. Its commands share a temporary directory, and those of one project share a cache."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._temporary = tempfile.TemporaryDirectory(prefix="koda-", ignore_cleanup_errors=True)
        self.directory = Path(self._temporary.name).resolve()  # commands see only its `tmp`
        (self.directory / "tmp").mkdir()
        cache = make_private_directory(get_cache_directory() / "sandbox" / get_project_directory(root).name)
        os.utime(cache)
        remove_old_entries(cache.parent, RETENTION_DAYS)
        self.platform = _get_platform()(self.directory / "tmp", cache.resolve())
        self.gateway: Gateway | None = None
        self._git_paths: tuple[object, dict[Path, str]] = (None, {})

    def close(self) -> None:
        if self.gateway:
            self.gateway.close()
        self.platform.close()
        self._temporary.cleanup()

    def open_gateway(self, is_granted: Callable[[Destination], bool]) -> Gateway:
        namespace = self.platform.get_namespace() if isinstance(self.platform, Bubblewrap) else None
        if not (self.gateway and self.gateway.namespace is namespace):
            if self.gateway:
                self.gateway.close()
            self.gateway = Gateway(namespace, Path(tempfile.mkdtemp(dir=self.directory)), is_granted)
        self.gateway.update_port_listeners()
        return self.gateway

    def list_overlaid_directories(self) -> list[Path]:
        """git writes its own directory and the whole work tree, though the workspace may be only a part of that."""
        directories = [find_repository_root(self._root) or self._root]
        for directory in find_git_directories(self._root):
            if split_git_path(str(directory)) and not any(map(directory.is_relative_to, directories)):
                directories.append(directory)
        return directories

    @cached_property
    def overlay_problem(self) -> str:
        """Why this project cannot have an overlay, or an empty string. The proof is a real write through one."""
        if not isinstance(self.platform, Bubblewrap):
            return "macOS has no overlay file system"
        if Path.home().resolve().is_relative_to(self._root):
            return "the workspace contains the home directory"
        directory = get_transaction_directory(self._root, generate_id())
        try:
            for index, lower in enumerate(self.list_overlaid_directories()):
                if ((status := lower.stat()).st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                    return f"{lower} belongs to another user or group"
                self._probe_overlay(Overlay(lower, directory / str(index)))
        except (OSError, ToolError) as error:
            return (
                f"mounting one failed ({format_error(error)}); that needs Linux 5.11, unrestricted user namespaces, "
                "no mount below the project, and koda's data directory on a local file system outside it"
            )
        finally:
            with suppress(OSError):
                remove_tree(directory)
        return ""

    def _probe_overlay(self, overlay: Overlay) -> None:
        assert isinstance(self.platform, Bubblewrap)
        layer, name = overlay.directory / "layer", f"koda-{generate_id()}"
        for directory in (overlay.upper, overlay.work, overlay.merged, layer / name):
            make_private_directory(directory)
        with self.mount_overlay(overlay, [layer]):
            probe = self.platform.get_namespace().get_host_path(overlay.merged / name)
            probe.rmdir()
            probe.mkdir()
        if read_attribute(overlay.upper / name, "opaque") != b"y" or not (layer / name).is_dir():
            raise OSError("the upper directory does not record a replaced directory")

    @contextmanager
    def mount_overlay(self, overlay: Overlay, layers: Sequence[Path]) -> Iterator[None]:
        """`layers` lie between the project and the command's writes, the top one first."""
        assert isinstance(self.platform, Bubblewrap)
        namespace = self.platform.get_namespace()
        namespace.mount_overlay(overlay.merged, [*layers, overlay.lower], overlay.upper, overlay.work, is_volatile=True)
        try:
            yield
        finally:
            with suppress(OSError):
                namespace.unmount_overlay(overlay.merged)

    def get_git_paths(self) -> dict[Path, str]:
        """Return the paths that git's config names, each with its key. git is asked again when a config changes."""
        configs = [directory / "config" for directory in find_git_directories(self._root)]
        configs += [Path.home() / ".gitconfig", Path.home() / ".config/git/config"]
        versions = [path.stat().st_ctime_ns for path in configs if path.is_file()]
        if versions != self._git_paths[0]:
            self._git_paths = (versions, list_configured_paths(self._root) if versions else {})
        return self._git_paths[1]

    def list_control_paths(self) -> frozenset[str]:
        """Return the hook directories and included config files, wherever git's config has put them."""
        keys = self.get_git_paths()
        paths = [path for path, key in keys.items() if key.startswith(("include", "core.hookspath"))]
        # husky's `.husky/_` only calls the scripts in its parent.
        return frozenset(
            str(path.parent if path.name == "_" else path) for path in paths if not split_git_path(str(path))
        )

    def build_rights(self, config: AgentConfig, required_paths: Iterable[Path] = ()) -> Rights:
        return build_base_rights(self._root, config, [*self.get_git_paths(), *required_paths])

    def list_large_packs(self) -> list[Path]:
        """git sets the mtime of a pack whose object it reuses, which would copy the pack into the overlay."""
        packs = [
            pack for directory in find_git_directories(self._root) for pack in directory.glob("objects/pack/*.pack")
        ]
        return [pack for pack in packs if pack.stat().st_size > LARGE_PACK_BYTES]

    def substitute_host_sockets(self, rights: Rights, overlaid: Sequence[Path]) -> dict[Path, Path]:
        """Cover each Unix socket that a command could see. Through an overlay, none can be reached."""
        if not isinstance(self.platform, Bubblewrap):
            return {}
        sockets = {path for path in list_unix_sockets() if rights.get(path) != "write"}
        mounted = [path for path in rights if path not in overlaid and any(map(path.is_relative_to, overlaid))]
        substitutes = {
            path: Path(os.devnull)
            for path in sockets
            if get_access(path, rights) != "hidden"
            and (not any(map(path.is_relative_to, overlaid)) or any(map(path.is_relative_to, mounted)))
        }
        return substitutes | (self.gateway.substitute_database_sockets(sockets) if self.gateway else {})

    def map_temporary_path(self, path: Path, config: AgentConfig) -> Path | None:
        """Return the host file that commands see at `path`, or None unless that is in their private /tmp."""
        top = next((Path(name) for name in TEMPORARY if path.is_relative_to(name)), None)
        if not (top and isinstance(self.platform, Bubblewrap)):
            return None
        if get_access(path, self.build_rights(config)) != "hidden" or any(
            map(path.is_relative_to, list_home_directories())
        ):
            return None
        mapped = (self.directory / "tmp" / path.relative_to(top)).resolve()
        return mapped if mapped.is_relative_to(self.directory / "tmp") else None  # a command may have left a symlink


def find_overlay_problem(root: Path) -> str:
    with closing(Sandbox(root)) as sandbox:
        return sandbox.overlay_problem
