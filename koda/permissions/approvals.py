"""Decides which actions need approval, and asks for it."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from koda.config import AgentConfig
from koda.errors import ToolError
from koda.permissions.rules import covers_command, format_rule, matches_command_pattern
from koda.shell.sandbox.destinations import Destination
from koda.store.journal import Journal, read_records
from koda.store.migrations import upgrade_permission_record
from koda.store.records import PermissionRule
from koda.store.serialization import decode_permission_rule, encode_permission_rule
from koda.system.files import get_project_directory

MADE_BY_COMMAND = "already made by a command"
_ALL_EDITS = PermissionRule("all_edits")
_GIT_REFS = PermissionRule("git_refs")
_SECRETS = PermissionRule("sandbox_secrets")


class Permission(NamedTuple):
    """A question for the user. `always` says what answering "always" would cover."""

    action: Literal["read", "edit", "run", "call", "start", "fetch", "connect"]
    subject: str  # the path, or the whole command
    diff: str = ""
    concern: str = ""
    always: str = ""
    secrets: str = ""  # of "connect": the withheld files and variables that the answer may release too


class KeepChangesPermission(Permission):
    """Asks whether to keep the writes of a sandboxed command that has already run."""


class Decision(NamedTuple):
    allowed: bool
    always: bool = False
    reason: str = ""  # of a refusal; the model gets it
    pattern: str = ""  # with `always` for a command: what to allow instead of that command alone, as `git commit *`
    with_secrets: bool = False  # for "connect": commands in this project get real secret values from now on


Approver = Callable[[Permission], Decision]


class DeclinedError(ToolError):
    """The user refused a permission."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(f"The user said no: {reason}" if reason else "The user said no.")
        self.reason = reason


class NoApproverError(ToolError):
    pass


def _build_connection_rule(destination: Destination) -> PermissionRule:
    if destination.host:
        return PermissionRule("sandbox_host", destination.format_name())
    return PermissionRule("sandbox_port", str(destination.port))


class Approvals:
    def __init__(self, config: AgentConfig, workspace: Path, approver: Approver | None) -> None:
        self.config = config
        self.approver = approver
        self.path = get_project_directory(workspace) / "allowed.jsonl"
        self.typed_urls: set[str] = set()
        self._session_rules: set[PermissionRule] = set()
        self._step_rules: set[PermissionRule] = set()
        self._turn = ""
        self._turn_answers: dict[PermissionRule, bool] = {}

    def load_rules(self) -> set[PermissionRule]:
        records = read_records(self.path)[0] if self.path.is_file() else []
        rules = (decode_permission_rule(upgrade_permission_record(record)) for record in records)
        return set(filter(None, rules)) | self._session_rules

    def clear_rules(self) -> None:
        self.path.unlink(missing_ok=True)
        self._session_rules.clear()
        self._turn_answers.clear()

    def set_turn(self, turn: str) -> None:
        """An answer about a host, a port or secrets lasts for one turn, so that checks need not ask again."""
        if turn != self._turn:
            self._turn = turn
            self._turn_answers.clear()

    def begin_step(self) -> None:
        """An approval to move git refs lasts for the calls of one reply."""
        self._step_rules.clear()

    def allows_edits(self) -> bool:
        mode = self.config.approve
        return mode in ("edits", "all") or (mode == "ask" and _ALL_EDITS in self._session_rules)

    def allows_command(self, command: str) -> bool:
        """Return whether `command` may run outside the sandbox without a question."""
        mode = self.config.approve
        return mode == "all" or (mode != "plan" and covers_command(self.load_rules(), command))

    def approve_file(self, action: Literal["read", "edit"], name: str, approval_reason: str, diff: str = "") -> bool:
        """Return whether the user's own answer allowed it, rather than the mode."""
        if action == "edit":
            self._refuse_in_plan_mode()
        if self.config.approve == "all" or (not approval_reason and (action == "read" or self.allows_edits())):
            return False
        rule = PermissionRule(action, name) if approval_reason else _ALL_EDITS
        self._ask_for_this_run(Permission(action, name, diff, approval_reason), rule)
        return True

    def allows_ref_moves(self) -> bool:
        return _GIT_REFS in self._step_rules or _GIT_REFS in self.load_rules()

    def approve_changes(self, names: str, diff: str, approval_reason: str = "", moves_refs: bool = False) -> None:
        """Get approval for a command's writes. Nothing allows those with an `approval_reason` in advance."""
        concern = approval_reason or ("moves a git branch, a tag or HEAD" if moves_refs else MADE_BY_COMMAND)
        permission = KeepChangesPermission("edit", names, diff, concern)
        if approval_reason:
            self._ask_approver(permission, None)
        elif not moves_refs:
            self._ask_for_this_run(permission, _ALL_EDITS)
        elif self._ask_approver(permission, _GIT_REFS).always:
            self._save_rule(_GIT_REFS)
        if moves_refs:
            self._step_rules.add(_GIT_REFS)

    def allows_connection(self, destination: Destination) -> bool:
        """Thread-safe. In the settings, a private address must be listed itself."""
        if self.config.approve == "plan":
            return False
        rule = _build_connection_rule(destination)
        if destination.host:
            listed = destination._replace(host=destination.private_address or destination.host)
            patterns = [pattern.lower() for pattern in self.config.sandbox_hosts]
            is_listed = listed.authority in patterns or (
                not destination.private_address and any(fnmatchcase(listed.authority, pattern) for pattern in patterns)
            )
        else:
            is_listed = destination.port in self.config.sandbox_ports
        return is_listed or self._turn_answers.get(rule, False) or rule in self.load_rules()

    def list_granted_ports(self) -> list[int]:
        saved = [
            int(rule.subject) for rule in self.load_rules() if rule.kind == "sandbox_port" and rule.subject.isdigit()
        ]
        return [] if self.config.approve == "plan" else sorted({*saved, *self.config.sandbox_ports})

    def approve_connection(self, destination: Destination, withheld_names: str) -> bool:
        """Return False in plan mode, and if the user has refused `destination` earlier in the turn."""
        rule = _build_connection_rule(destination)
        if self.allows_connection(destination):
            return True
        if self.config.approve == "plan" or rule in self._turn_answers:
            return False
        concern = "a private address" if destination.private_address else ""
        permission = Permission("connect", destination.format_name(), concern=concern, secrets=withheld_names)
        if self._ask_for_this_turn(permission, rule).with_secrets and withheld_names:
            self._save_rule(_SECRETS)
        return True

    def allows_secrets(self) -> bool:
        return self._turn_answers.get(_SECRETS, False) or _SECRETS in self.load_rules()

    def approve_secrets(self, names: str) -> None:
        self._refuse_in_plan_mode()
        self._ask_for_this_turn(Permission("read", names, concern="real secret values, for commands"), _SECRETS)

    def approve_job_writes(self, command: str) -> None:
        self._refuse_in_plan_mode()
        rule = PermissionRule("job_writes", command.strip())
        permission = Permission("run", command, concern="a job that may change project files, without undo")
        if rule not in self.load_rules() and self._ask_approver(permission, rule).always:
            self._save_rule(rule)

    def _ask_for_this_turn(self, permission: Permission, rule: PermissionRule) -> Decision:
        if self.approver:
            self._turn_answers[rule] = False
        decision = self._ask_approver(permission, rule)
        self._turn_answers[rule] = True
        if decision.always:
            self._save_rule(rule)
        return decision

    def approve_command(self, command: str, approval_reason: str = "") -> None:
        """Get approval to run `command` outside the sandbox."""
        self._refuse_in_plan_mode()
        if self.allows_command(command):
            return
        rule = PermissionRule("command", command.strip())
        decision = self._ask_approver(Permission("run", command, concern=approval_reason), rule)
        if decision.always:
            is_pattern = matches_command_pattern(decision.pattern, command)
            self._save_rule(PermissionRule("command_pattern", decision.pattern) if is_pattern else rule)

    def approve_tool_call(self, name: str, arguments: str) -> None:
        """Get approval for a call to an MCP server. `name` is server.tool."""
        self._refuse_in_plan_mode()
        rule = PermissionRule("mcp_tool", name)
        if self.config.approve == "all" or rule in self.load_rules():
            return
        if self._ask_approver(Permission("call", f"{name} {arguments}"), rule).always:
            self._save_rule(rule)

    def approve_server(self, name: str, launch: str, version: str) -> None:
        """Approval of a server in the project's .mcp.json lasts until `version`, the file's digest, changes."""
        permission = Permission("start", f"{name}: {launch}", "", "an MCP server that this project names")
        self._approve_project_programs(permission, PermissionRule("mcp_server", name, version))

    def approve_hooks(self, description: str, digest: str) -> None:
        """Approval of the hooks in the project's koda.toml lasts until their `digest` changes."""
        permission = Permission("start", description, "", "hooks that this project names")
        self._approve_project_programs(permission, PermissionRule("hooks", "", digest))

    def _approve_project_programs(self, permission: Permission, rule: PermissionRule) -> None:
        if self.config.approve != "all" and rule not in self.load_rules():
            self._refuse_in_plan_mode()
            self._ask_approver(permission, rule)
            self._save_rule(rule)

    def is_server_approved(self, name: str, version: str) -> bool:
        return PermissionRule("mcp_server", name, version) in self.load_rules()

    def approve_url(self, url: str, approval_reason: str = "") -> None:
        if self.config.approve != "all":
            rule = PermissionRule("host", urlsplit(url).netloc)
            self._ask_for_this_run(Permission("fetch", url, concern=approval_reason), rule)

    def _refuse_in_plan_mode(self) -> None:
        if self.config.approve == "plan":
            raise ToolError("Not done: in plan mode nothing may change. Answer with what you would do.")

    def _ask_for_this_run(self, permission: Permission, rule: PermissionRule) -> None:
        if rule not in self._session_rules and self._ask_approver(permission, rule).always:
            self._session_rules.add(rule)

    def _save_rule(self, rule: PermissionRule) -> None:
        journal = Journal(self.path)
        journal.append_records(encode_permission_rule(rule))
        journal.close()
        self._session_rules.add(rule)

    def _ask_approver(self, permission: Permission, rule: PermissionRule | None) -> Decision:
        """Ask for `permission`. Raise DeclinedError on a refusal."""
        if not self.approver:
            raise NoApproverError("Not done: this needs the user's approval, and nobody can be asked.")
        decision = self.approver(permission._replace(always=format_rule(rule) if rule else ""))
        if not decision.allowed:
            raise DeclinedError(decision.reason)
        return decision
