"""The objects that live as long as an agent, whichever conversation it has open."""

from functools import partial
from pathlib import Path

from koda.config import AgentConfig
from koda.hooks.runner import HookRunner
from koda.permissions.approvals import Approvals, Approver, Decision, Permission
from koda.settings import validate_profiles
from koda.store.memory import Memory
from koda.system.cancellation import Operations
from koda.system.notices import NoticeQueue
from koda.tools.mcp.servers import McpServers
from koda.tools.registry import ToolRegistry
from koda.workspace.workspace import Workspace


class ProjectServices:
    def __init__(self, config: AgentConfig, root: Path, approver: Approver | None) -> None:
        self.config = config.model_copy(deep=True)  # `Agent.configure` is its only writer
        self.workspace = Workspace(root)
        self.operations = Operations()
        self.notices = NoticeQueue()
        validate_profiles(self.config)
        self.hooks = HookRunner(self.config, root, self.operations, self.notices)
        self.approvals = Approvals(self.config, root, approver and partial(self._ask_approver, approver))
        self.memory = Memory(root)
        self.tool_registry = ToolRegistry()
        self.mcp = McpServers(root, self.approvals, self.operations)

    def _ask_approver(self, approver: Approver, permission: Permission) -> Decision:
        action, subject = permission.action, permission.subject
        self.hooks.run_hooks("approval_needed", action, action=action, subject=subject, concern=permission.concern)
        return approver(permission)
