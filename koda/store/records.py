"""Value types that are stored, and that packages above `store` use."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class PermissionRule(NamedTuple):
    """What an answer of "always" allows."""

    kind: Literal[
        "command", "command_pattern", "mcp_tool", "mcp_server", "hooks", "all_edits", "read", "edit", "host",
        "sandbox_host", "sandbox_port", "sandbox_secrets", "git_refs", "job_writes",
    ]  # fmt: skip
    subject: str = ""
    config_digest: str = ""  # of the project's definition of an "mcp_server" or of "hooks"


class PathState(NamedTuple):
    kind: Literal["file", "link", "folder", "other"]
    mode: int | None = None  # None: whatever it is
    content: str = ""  # a file's digest, or a link's target
    inode: int = 0  # only of a file that has several names


class Change(NamedTuple):
    """None stands for a path that does not exist."""

    name: str
    old: PathState | None
    new: PathState | None
    is_quiet: bool = False  # to a log, dependencies, git's state, or ignored files that commands made


class ChangeLogEntry(NamedTuple):
    """`subject` is the request of "turn", the turn ID of "undone", the description of "uncovered", else a batch ID."""

    kind: Literal["turn", "batch", "unattributed", "uncovered", "undone", "redoable", "redone"]
    subject: str
    turn: str = ""
    changes: Sequence[Change] = ()  # of a "batch": one write, one command or one reversal


class UnfinishedCommand(NamedTuple):
    conversation_id: str
    turn: str
    is_recorded: bool = False  # whatever it has changed is in the change log
