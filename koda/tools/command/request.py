"""What to run, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from koda.checkpoints.change_log import ChangeIndex
from koda.messages import CommandResult
from koda.permissions.approvals import DeclinedError, NoApproverError
from koda.shell.jobs import Job

INTERRUPTED = CommandResult("interrupted")


class CommandRequest(NamedTuple):
    command: str
    directory: Path
    seconds: float
    is_job: bool = False
    is_outside: bool = False  # the model asks for that
    quiet_seconds: float = 0  # without output; 0 for no such limit
    environment: Mapping[str, str] = MappingProxyType({})  # added to the project's environment
    output_directory: Path | None = None  # writable in the sandbox, at the same path
    is_isolated: bool = False  # its writes to the project are discarded
    change_index: ChangeIndex | None = None  # it runs isolated, on the files as they were at this index
    current_names: frozenset[str] = frozenset()  # files that keep their current content despite `change_index`
    may_ask_to_connect: bool = True  # if False, a host or port that is not granted yet is refused
    needs_secrets: bool = False  # the model asks for real values instead of placeholders
    needs_writes: bool = False  # the model asks that a job may change existing files

    @property
    def discards_writes(self) -> bool:
        return self.is_isolated or self.change_index is not None


@dataclass
class CommandOutcome:
    output: str = ""  # complete and unmasked
    result: CommandResult = INTERRUPTED
    job: Job | None = None  # if it is still running
    annotations: list[str] = field(default_factory=list)  # for the model
    files: tuple[str, ...] = ()  # changed, and kept so
    diff: str = ""
    refusal: DeclinedError | NoApproverError | None = None
    blocked: list[str] = field(default_factory=list)  # hosts and ports to which a connection was refused
    ran_in_copy: bool = False  # at another path, so an editable install may have imported the real files

    @property
    def ok(self) -> bool:
        return self.result.is_success or self.job is not None
