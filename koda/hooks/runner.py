"""Selects the hooks of an event, runs them and reports their failures."""

from fnmatch import fnmatchcase
from pathlib import Path

from koda.config import AgentConfig, Hook, HookEvent
from koda.errors import ToolError, format_error
from koda.events import Notice
from koda.messages import Json
from koda.permissions.approvals import Approvals
from koda.system.cancellation import Operations
from koda.system.files import compute_digest
from koda.system.notices import NoticeQueue
from koda.text import truncate_to_line


class HookRunner:
    def __init__(self, config: AgentConfig, root: Path, operations: Operations, notices: NoticeQueue) -> None:
        self._config = config
        self._root = root
        self._operations = operations
        self._notices = notices
        self._approved_project_hooks: list[Hook] | None = None  # None until consent has been sought

    def approve_project_hooks(self, approvals: Approvals) -> None:
        """Ask once in a run, or at each turn while plan mode prevents the question."""
        hooks = self._config.project_hooks
        if not hooks or self._approved_project_hooks is not None:
            return
        description = "\n".join(f"{hook.event}: {hook.command}" for hook in hooks)
        digest = compute_digest("".join(hook.model_dump_json() for hook in hooks).encode())
        try:
            approvals.approve_hooks(description, digest)
            self._approved_project_hooks = hooks
        except ToolError:
            self._notices.add_once(Notice("The hooks of koda.toml do not run, since they are not approved."))
            if self._config.approve != "plan":
                self._approved_project_hooks = []

    def find_hooks(self, event: HookEvent, subject: str) -> list[Hook]:
        """Return the hooks of `event` of which one `match` glob matches `subject`."""
        return [
            hook
            for hook in (*self._config.hooks, *(self._approved_project_hooks or ()))
            if hook.event == event and any(fnmatchcase(subject, glob.strip()) for glob in hook.match.split("|"))
        ]

    def run_hooks(self, event: HookEvent, subject: str, /, **fields: object) -> list[str]:
        """Run the matching hooks in order. Return the output, or else the exit status, of each that failed."""
        payload: Json = {"event": event, "workspace": str(self._root), **fields}
        failures = (self._run_hook(hook, payload) for hook in self.find_hooks(event, subject))
        return list(filter(None, failures))

    def _run_hook(self, hook: Hook, payload: Json) -> str:
        from koda.hooks.process import run_hook_command

        try:
            result, output = run_hook_command(hook, payload, self._root, self._operations.token)
            if result.is_success:
                return ""
            status = result.format_status()
        except OSError as error:
            status, output = format_error(error), ""
        detail = f": {truncate_to_line(output, 300)}" if output else "."
        command = truncate_to_line(hook.command, 60)
        self._notices.add_notice(Notice(f"The {hook.event} hook `{command}` failed ({status}){detail}"))
        return output or status
