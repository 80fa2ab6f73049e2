"""The one path that every tool call takes: parse, hooks, approve, run, hooks, and turn a failure into a result."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from koda.errors import KodaError, MalformedCallError, ToolError, format_error
from koda.events import Events
from koda.messages import Json, ResultMetadata, ToolCall
from koda.permissions.approvals import DeclinedError
from koda.syntax.diffs import format_unified_diff
from koda.system.files import compute_digest
from koda.tools.base import Arguments, Drafts, OutputLimit, PendingChange, Result, Tool
from koda.tools.context import ToolContext
from koda.tools.edit_hooks import run_edit_hooks
from koda.tools.files.patch import APPLY_PATCH, list_equivalent_calls
from koda.tools.files.write import OverwriteWarning
from koda.tools.registry import ToolRegistry
from koda.workspace.read_tracker import hash_file

Draft = Callable[[Any, ToolContext, Drafts], PendingChange]


class ToolExecutor:
    """Runs the calls of one step. One question covers all the edits among them."""

    def __init__(self, tool_registry: ToolRegistry, context: ToolContext) -> None:
        self._tool_registry = tool_registry
        self._context = context
        self._approved_diffs: set[str] = set()
        context.approvals.begin_step()

    def execute_call(
        self, call: ToolCall, output_limit: OutputLimit, later_calls: Sequence[ToolCall] = ()
    ) -> Events[Result]:
        """A call that fails returns a result whose `error` is set."""
        try:
            tool, arguments = self._tool_registry.parse_call(call)
            self._run_guard_hooks(call.name, json.loads(call.arguments))
            if tool.draft:
                change = self._draft_edit(tool.draft, arguments, call)
                for name, equivalent_arguments in list_equivalent_calls(change) if tool is APPLY_PATCH else ():
                    self._run_guard_hooks(name, equivalent_arguments)
                self._approve_changes(change.list_changes(), later_calls)
                result = yield from self._run_tool(tool, change, output_limit)
                for file_change in change.list_changes():
                    result = run_edit_hooks(file_change, result, self._context)
                return result
            return (yield from self._run_tool(tool, arguments, output_limit))
        except (KodaError, OSError) as error:
            return self._convert_error(error, self._tool_registry.get_subject(call))

    def _run_tool(self, tool: Tool, request: Arguments | PendingChange, output_limit: OutputLimit) -> Events[Result]:
        outcome = tool.run(request, self._context, output_limit)
        return outcome if isinstance(outcome, Result) else (yield from outcome)

    def _run_guard_hooks(self, name: str, arguments: Json) -> None:
        """Any failure refuses the call, so that a broken guard lets nothing through."""
        if reasons := self._context.hooks.run_hooks("before_tool", name, tool=name, arguments=arguments):
            raise ToolError("\n".join(["Not done: the user's hook refused it.", *reasons]))

    def _draft_edit(self, draft: Draft, arguments: Arguments, call: ToolCall) -> PendingChange:
        """If the edit does not match a file that a hook has reformatted, apply it to the model's own version."""
        try:
            return draft(arguments, self._context, {})
        except ToolError as error:
            workspace = self._context.workspace
            path = workspace.resolve_path(self._tool_registry.get_subject(call))
            contents = self._context.pre_hook_contents.get(path)
            is_unchanged = contents and hash_file(path) == compute_digest(contents.formatted)
            if not (contents and is_unchanged) or type(error) is not ToolError:
                raise
            change = draft(arguments, self._context, {path: contents.written})
            if change.is_whole_file or change.path != path:  # only the overwrite guard can have refused it
                raise
            diff = format_unified_diff(workspace.get_display_name(path), contents.formatted, change.after)
            return change._replace(before=contents.formatted, diff=diff)

    def _approve_changes(self, changes: list[PendingChange], later_calls: Sequence[ToolCall]) -> None:
        """What is approved is the diffs, so a later edit that turns out differently is asked about again."""
        approvals = self._context.approvals
        for change in changes:
            if change.approval_reason:
                approvals.approve_file("edit", change.name, change.approval_reason, change.diff)
        unapproved = [
            change for change in changes if not (change.approval_reason or change.diff in self._approved_diffs)
        ]
        if not unapproved:
            return
        later_changes: list[PendingChange] = []
        if self._context.config.approve == "ask" and not self._approved_diffs:
            for call in later_calls:
                drafts = {change.path: change.after for change in (*changes, *later_changes)}
                if later_change := self._draft_change(call, drafts):
                    later_changes += (change for change in later_change.list_changes() if not change.approval_reason)
        names = dict.fromkeys(change.name for change in (*unapproved, *later_changes))
        diff = "\n".join(change.diff for change in (*unapproved, *later_changes))
        approvals.approve_file("edit", ", ".join(names), "", diff)
        self._approved_diffs.update(change.diff for change in later_changes)

    def _draft_change(self, call: ToolCall, drafts: Drafts) -> PendingChange | None:
        """Return None for a call that is no edit, that will fail, or that needs a question of its own."""
        workspace = self._context.workspace
        try:
            tool, arguments = self._tool_registry.parse_call(call)
            name = self._tool_registry.get_subject(call)
            if (
                not tool.draft
                or not name
                or workspace.get_approval_reason(name, workspace.resolve_path(name), writing=True)
            ):
                return None
            return tool.draft(arguments, self._context, drafts)
        except (KodaError, OSError):
            return None

    def _convert_error(self, error: KodaError | OSError, subject: str) -> Result:
        text = format_error(error)
        metadata = ResultMetadata("other", subject, ok=False)
        if isinstance(error, OSError) and error.strerror and isinstance(error.filename, str):
            text = f"{error.strerror}: {self._context.workspace.get_display_name(error.filename)}"
        elif isinstance(error, MalformedCallError):
            metadata = metadata._replace(status="malformed")
        elif isinstance(error, DeclinedError):
            metadata = metadata._replace(declined=True, reason=error.reason)
        elif isinstance(error, OverwriteWarning):
            metadata = error.metadata
        return Result(text, metadata, summary=text, error=error)
