"""Matching and formatting of permission rules."""

from collections.abc import Iterable

from koda.shell.parsing import split_simple_command
from koda.store.records import PermissionRule

_RULE_TEMPLATES = {
    "command": "exactly {subject}",
    "command_pattern": "{subject}",
    "mcp_tool": "calls of {subject}",
    "hooks": "the hooks of koda.toml, until they change",
    "mcp_server": "the MCP server {subject} of .mcp.json {digest}",
    "sandbox_host": "connections to {subject} from this project's sandbox",
    "sandbox_port": "connections to localhost:{subject} from this project's sandbox",
    "sandbox_secrets": "real secret values in this project's sandbox",
    "git_refs": "commits, and moves of branches, tags and HEAD, in this project",
    "job_writes": "writes to the project by the job {subject}",
    "all_edits": "edits in this project, until koda exits",
    "read": "read {subject}, until koda exits",
    "edit": "edit {subject}, until koda exits",
    "host": "pages of {subject}, until koda exits",
}


def format_rule(rule: PermissionRule) -> str:
    return _RULE_TEMPLATES[rule.kind].format(subject=rule.subject, digest=rule.config_digest)


def matches_command_pattern(pattern: str, command: str) -> bool:
    """`git commit *` covers any further arguments, but nothing chained, substituted or redirected onto them."""
    if not pattern.endswith(" *"):
        return False
    start = split_simple_command(pattern.removesuffix(" *"))
    return bool(start) and split_simple_command(command)[: len(start)] == start


def covers_command(rules: Iterable[PermissionRule], command: str) -> bool:
    return any(
        rule == PermissionRule("command", command.strip())
        or (rule.kind == "command_pattern" and matches_command_pattern(rule.subject, command))
        for rule in rules
    )
