"""A conversation's saved outputs and undo copies. Unlike conversations, these are pruned."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from koda.messages import Message
from koda.system.files import get_data_directory, make_private_directory, remove_old_entries
from koda.text import compile_lazily

RETENTION_DAYS = 14
MAX_RETAINED_BYTES = 512 * 2**20
OUTPUT_NAME = compile_lazily(r"out:(\d{1,9})")  # short, because the model pays for it in every folded result


class ArtifactStore:
    def __init__(self, conversation_id: str, messages: Sequence[Message] = ()) -> None:
        self.directory = get_data_directory() / "scratch" / conversation_id
        # A name that the history holds must never come to mean another output, even after pruning.
        names = (OUTPUT_NAME.findall(message.text) for message in messages if "out:" in message.text)
        self._last_output = max((int(number) for numbers in names for number in numbers if len(number) < 7), default=0)
        self._written = MAX_RETAINED_BYTES  # so that the first write prunes

    def get_output_path(self, name: str) -> Path | None:
        match = OUTPUT_NAME.fullmatch(name)
        return self.directory / f"out-{match[1]}" if match else None

    def save_output(self, text: str) -> str:
        """Return the name of `text` for `read_file` and `search`, or an empty string if it could not be saved."""
        self._last_output += 1
        while (self.directory / f"out-{self._last_output}").exists():
            self._last_output += 1
        try:
            self.write_artifact(f"out-{self._last_output}", text.encode())
        except OSError:
            return ""
        return f"out:{self._last_output}"

    def copy_from(self, conversation_id: str) -> None:
        if (original := self.directory.with_name(conversation_id)).is_dir():
            shutil.copytree(original, self.directory, dirs_exist_ok=True)

    def write_artifact(self, name: str, data: bytes) -> None:
        if self._written > MAX_RETAINED_BYTES // 8:
            self._written = 0
            with suppress(OSError):  # another koda may be pruning too
                _prune_artifacts(self.directory.parent)
        temporary_path = make_private_directory(self.directory) / "draft"
        with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
        temporary_path.replace(self.directory / name)
        self._written += len(data)


def _prune_artifacts(root: Path) -> None:
    remove_old_entries(root, RETENTION_DAYS)
    files = [(path.stat(), path) for path in root.glob("*/*") if path.suffix != ".jsonl"]
    total = 0
    for status, path in sorted(files, key=lambda file: file[0].st_mtime, reverse=True):
        total += status.st_size
        if total > MAX_RETAINED_BYTES:
            os.unlink(path)
