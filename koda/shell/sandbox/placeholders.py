"""What sandboxed commands see in place of secret files and variables."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from koda.backends.servers.hosted import KEY_VARIABLES
from koda.redaction.redactor import Redactor
from koda.workspace.git import list_committed_files
from koda.workspace.path_types import is_non_source_directory
from koda.workspace.secret_names import is_secret


class Placeholders:
    def __init__(self, root: Path, redactor: Redactor, directory: Path) -> None:
        self.files: dict[Path, bytes] = {}  # the content that commands see, by real path
        self.variables: list[str] = []
        self.reported_names: set[str] = set()  # to the model
        self._root = root
        self._redactor = redactor
        self._directory = directory
        self._versions: dict[Path, tuple[int, int]] = {}
        self._committed: set[Path] = set()
        self._tree = directory / "no-secrets"  # holds a copy of each of `files` under its absolute path

    def update_files(self, is_withheld: bool) -> None:
        """A file that is committed as it is keeps its content: git has it anyway, and would commit placeholders."""
        versions = {}
        if is_withheld:
            new_files = (self._root / name for name in os.listdir(self._root) if is_secret(name))
            for path in {*self._redactor.list_secret_files(), *new_files}:
                with suppress(OSError):
                    if stat.S_ISREG((status := path.stat()).st_mode):
                        versions[path] = (status.st_ctime_ns, status.st_size)
        if versions != self._versions:
            self._committed = list_committed_files(self._root, [path for path in versions if not path.is_symlink()])
        contents = {path: self._redactor.redact_secret_file(path) for path in versions.keys() - self._committed}
        files = {path.resolve(): content for path, content in contents.items() if content is not None}
        if (files, versions) != (self.files, self._versions):
            self.files, self._versions = files, versions
            self._write_tree()

    def _write_tree(self) -> None:
        self._tree = Path(tempfile.mkdtemp(dir=self._directory))  # a job may still use the previous one
        for path, content in self.files.items():
            self.get_copy(path).parent.mkdir(parents=True, exist_ok=True)
            self.get_copy(path).write_bytes(content)
        for path in {path for file in self.files for path in (file, *file.parents)}:
            with suppress(OSError):  # an overlay shows the attributes of its top layer
                status = path.stat()
                self.get_copy(path).chmod(stat.S_IMODE(status.st_mode))
                os.utime(self.get_copy(path), ns=(status.st_atime_ns, status.st_mtime_ns))

    def get_copy(self, path: Path) -> Path:
        """Return the substitute for the file `path`, or the overlay layer for the directory `path`."""
        return self._tree / path.relative_to("/")

    def redact_variables(self, is_withheld: bool) -> dict[str, str]:
        """Return the placeholder value of each secret variable in koda's environment."""
        redacted = {
            name: placeholder
            for name, value in (os.environ.items() if is_withheld else ())
            if name not in KEY_VARIABLES and (placeholder := self._redactor.redact_variable(name, value)) != value
        }
        self.variables = sorted(redacted)
        return redacted

    def list_names(self) -> list[str]:
        return [
            *sorted(os.path.relpath(path, self._root) for path in self.files),
            *(f"${name}" for name in self.variables),
        ]

    def _will_be_withheld(self, path: Path) -> bool:
        name = str(path).removeprefix(f"{self._root}/")
        return is_secret(name) and not (os.path.isabs(name) or any(map(is_non_source_directory, name.split("/"))))

    def restore_values(self, path: Path, source: Path) -> bool:
        """Put the real values into `source`, a command's version of `path`. Return whether `path` is withheld.

        Only a secret file gets them, since the next command could read any other.
        """
        if not (self.files and (path in self.files or self._will_be_withheld(path))):
            return False
        status = source.stat()
        source.chmod(0o600)
        data = source.read_bytes()
        # A moved or copied file. Binary files all have the same empty substitute, so only the name identifies them.
        originals = [
            original
            for original, content in self.files.items()
            if content == data and original.exists() and (data or original.name == path.name)
        ]
        if originals:
            restored = (path if path in originals else originals[0]).read_bytes()
        else:
            restored = self._redactor.restore_secret_file(path, data)
        if restored != data:
            source.write_bytes(restored)
            os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
        source.chmod(stat.S_IMODE(status.st_mode))
        return path in self.files or restored != data
