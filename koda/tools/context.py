"""All that the tools of one conversation work with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from koda.checkpoints.change_log import ChangeLog
from koda.config import AgentConfig
from koda.events import Events, Notice
from koda.hooks.runner import HookRunner
from koda.permissions.approvals import Approvals
from koda.redaction.redactor import Redactor
from koda.store.artifacts import ArtifactStore
from koda.store.memory import Memory
from koda.system.cancellation import CancellationToken, Operations
from koda.system.notices import NoticeQueue
from koda.workspace.approval_reasons import ApprovalReason
from koda.workspace.read_tracker import ReadTracker
from koda.workspace.workspace import Workspace

if TYPE_CHECKING:
    from koda.checkpoints.checkpoint import Checkpoints
    from koda.index.indexer import Index
    from koda.shell.jobs import Jobs
    from koda.shell.sandbox.gateway import Gateway
    from koda.shell.sandbox.placeholders import Placeholders
    from koda.shell.sandbox.sandbox import Sandbox


class PreHookContent(NamedTuple):
    """A file as the model wrote it, and as the `after_edit` hooks left it."""

    written: bytes
    formatted: bytes


@dataclass(kw_only=True)
class ToolContext:
    """The parts that only commands or retrieval need are created, and imported, on first use."""

    config: AgentConfig
    workspace: Workspace
    approvals: Approvals
    memory: Memory
    hooks: HookRunner
    operations: Operations
    notices: NoticeQueue
    artifacts: ArtifactStore
    changes: ChangeLog
    secrets: Redactor
    reads: ReadTracker
    supports_images: Callable[[], bool]
    pre_hook_contents: dict[Path, PreHookContent] = field(default_factory=dict)

    def close(self) -> None:
        for name in ("jobs", "sandbox", "index"):
            if service := vars(self).pop(name, None):
                service.close()
        vars(self).pop("placeholders", None)  # its files were in the sandbox's directory
        self.changes.close()

    @property
    def cancellation(self) -> CancellationToken:
        return self.operations.token

    @cached_property
    def checkpoints(self) -> "Checkpoints":
        from koda.checkpoints.checkpoint import Checkpoints

        return Checkpoints(self.changes, self.artifacts)

    @cached_property
    def sandbox(self) -> "Sandbox":
        from koda.shell.sandbox.sandbox import Sandbox

        return Sandbox(self.workspace.root)

    @cached_property
    def placeholders(self) -> "Placeholders":
        from koda.shell.sandbox.placeholders import Placeholders

        return Placeholders(self.workspace.root, self.secrets, self.sandbox.directory)

    @cached_property
    def jobs(self) -> "Jobs":
        from koda.shell.jobs import Jobs

        return Jobs()

    @cached_property
    def index(self) -> "Index":
        from koda.index.indexer import Index

        return Index(self.workspace.root)

    def count_running_jobs(self) -> int:
        return len(self.jobs.list_running()) if "jobs" in vars(self) else 0

    def get_gateway(self) -> "Gateway | None":
        return self.sandbox.gateway if "sandbox" in vars(self) else None

    def is_sandboxed(self) -> bool:
        """Return whether a command would run in the sandbox, without a question."""
        from koda.shell.sandbox.sandbox import find_sandbox_problem

        if self.config.approve == "all" or not self.config.sandbox:
            return False
        return not (find_sandbox_problem() or (self.checkpoints.get_skip_reason() and self.sandbox.overlay_problem))

    def approve_read(self, name: str, approval_reason: str) -> None:
        """A secret file that the user lets the model read is no longer redacted."""
        if self.approvals.approve_file("read", name, approval_reason) and approval_reason is ApprovalReason.SECRET_FILE:
            self.secrets.allow_file(self.workspace.root / name)

    def report_once(self, text: str) -> Events[None]:
        """Delivered at once, since a question may follow before the next event."""
        self.notices.add_once(Notice(text))
        return self.notices.flush_notices()
