"""The stored schemas. docs/conversations.md describes that of conversations.

Every key and position is spelled out, so that renaming or reordering an in-memory field leaves the files unchanged.
"""

import json
from typing import Any

from koda.context.plan import PlanEntry, PruningPlan
from koda.messages import CommandResult, Image, Json, Message, ResultMetadata, ToolCall
from koda.store.records import Change, ChangeLogEntry, PathState, PermissionRule, UnfinishedCommand

VERSION = 3  # of conversations
_SAVED_RULE_KINDS = (
    *("command", "command_pattern", "mcp_tool", "mcp_server", "hooks"),
    *("sandbox_host", "sandbox_port", "sandbox_secrets", "git_refs", "job_writes"),
)
_CHANGE_LOG_KEYS = {  # the key that identifies each kind of entry and holds its subject
    "turn": "request",
    "batch": "batch",
    "unattributed": "unattributed",
    "uncovered": "uncovered",
    "undone": "undone",
    "redoable": "redoable",
    "redone": "redone",
}


def _omit_empty(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


def encode_message(message: Message) -> Json:
    return {"role": message.role, "text": message.text} | _omit_empty(
        calls=list(map(_encode_call, message.calls)),
        call_id=message.call_id,
        effect=message.metadata and _encode_metadata(message.metadata),
        kind=message.kind if message.role == "user" else "",
        note_type=message.note_type,
        reasoning=message.reasoning,
        reasoning_details=message.reasoning_details,
        images=[
            {"media_type": image.media_type, "data": image.data, "tokens": image.tokens} for image in message.images
        ],
    )


def decode_message(record: Json) -> Message:
    if record["role"] not in ("user", "assistant", "tool") or not isinstance(record["text"], str):
        raise ValueError("not a message")
    return Message(
        role=record["role"],
        text=record["text"],
        calls=tuple(map(_decode_call, record.get("calls", ()))),
        call_id=record.get("call_id", ""),
        metadata=_decode_metadata(record["effect"]) if "effect" in record else None,
        kind=record.get("kind", "request"),
        note_type=record.get("note_type"),
        reasoning=record.get("reasoning", ""),
        reasoning_details=record.get("reasoning_details", ""),
        images=tuple(
            Image(media_type=image["media_type"], data=image["data"], tokens=image["tokens"])
            for image in record.get("images", ())
        ),
    )


def _encode_call(call: ToolCall) -> Json:
    optional = _omit_empty(signature=call.signature, problem=call.problem, noop=call.is_noop)
    return {"id": call.id, "name": call.name, "arguments": call.arguments} | optional


def _decode_call(record: Json) -> ToolCall:
    return ToolCall(
        id=record["id"],
        name=record["name"],
        arguments=record["arguments"],
        signature=record.get("signature", ""),
        problem=record.get("problem", ""),
        is_noop=record.get("noop", False),
    )


def _encode_metadata(metadata: ResultMetadata) -> Json:
    return {"kind": metadata.kind, "subject": metadata.subject, "ok": metadata.ok} | _omit_empty(
        first=metadata.first,
        last=metadata.last,
        command=metadata.command_result and _encode_command_result(metadata.command_result),
        saved=metadata.saved,
        files=metadata.files,
        declined=metadata.declined,
        reason=metadata.reason,
        status=metadata.status,
        digest=metadata.digest,
        previous_digest=metadata.previous_digest,
        line_count=metadata.line_count,
        symbols=metadata.symbols,
    )


def _decode_metadata(record: Json) -> ResultMetadata:
    return ResultMetadata(
        kind=record["kind"],
        subject=record["subject"],
        ok=record.get("ok", True),
        first=record.get("first", 0),
        last=record.get("last", 0),
        command_result=_decode_command_result(record["command"]) if "command" in record else None,
        saved=record.get("saved", ""),
        files=tuple(record.get("files", ())),
        declined=record.get("declined", False),
        reason=record.get("reason", ""),
        status=record.get("status"),
        digest=record.get("digest", ""),
        previous_digest=record.get("previous_digest", ""),
        line_count=record.get("line_count", 0),
        symbols=tuple(record.get("symbols", ())),
    )


def _encode_command_result(result: CommandResult) -> Json:
    return {"termination": result.termination, "exit_code": result.exit_code} | _omit_empty(
        pipeline_exit_codes=result.pipeline_exit_codes,
        timeout_seconds=result.timeout_seconds,
        job_number=result.job_number,
        reverted=result.is_reverted,
    )


def _decode_command_result(record: Json) -> CommandResult:
    return CommandResult(
        termination=record["termination"],
        exit_code=record.get("exit_code"),
        pipeline_exit_codes=tuple(record.get("pipeline_exit_codes", ())),
        timeout_seconds=record.get("timeout_seconds", 0),
        job_number=record.get("job_number", 0),
        is_reverted=record.get("reverted", False),
    )


def encode_plan(plan: PruningPlan) -> Json:
    entries = [[entry.message_index, entry.state, entry.text] for entry in plan.entries]
    optional = _omit_empty(notes_from=plan.notes_from, condensed=plan.condensed, lasting=plan.unprunable_tokens)
    return {"window": plan.window, "upto": plan.pruned_count, "kept": entries} | optional


def decode_plan(record: Json) -> PruningPlan:
    return PruningPlan(
        window=record["window"],
        pruned_count=record["upto"],
        entries=tuple(PlanEntry(message_index=index, state=state, text=text) for index, state, text in record["kept"]),
        notes_from=record.get("notes_from", 0),
        condensed=record.get("condensed", ""),
        unprunable_tokens=record.get("lasting", 0),
    )


def encode_permission_rule(rule: PermissionRule) -> Json:
    return {"kind": rule.kind, "subject": rule.subject} | _omit_empty(digest=rule.config_digest)


def decode_permission_rule(record: Json) -> PermissionRule | None:
    """Return None for a damaged record, which allows nothing."""
    if record["kind"] not in _SAVED_RULE_KINDS or "subject" not in record:
        return None
    return PermissionRule(
        kind=record["kind"], subject=str(record["subject"]), config_digest=str(record.get("digest", ""))
    )


def _encode_state(state: PathState | None) -> list[Any] | None:
    return [state.kind, state.mode, state.content, state.inode] if state else None


def _decode_state(fields: list[Any]) -> PathState:
    return PathState(kind=fields[0], mode=fields[1], content=fields[2], inode=fields[3])


def encode_change_log_entry(entry: ChangeLogEntry) -> Json:
    changes = [
        [change.name, _encode_state(change.old), _encode_state(change.new), change.is_quiet] for change in entry.changes
    ]
    return {_CHANGE_LOG_KEYS[entry.kind]: entry.subject} | _omit_empty(turn=entry.turn, changes=changes)


def decode_change_log_entry(record: Json) -> ChangeLogEntry:
    kind: Any = next(kind for kind, key in _CHANGE_LOG_KEYS.items() if key in record)
    changes = [
        Change(name=name, old=old and _decode_state(old), new=new and _decode_state(new), is_quiet=is_quiet)
        for name, old, new, is_quiet in record.get("changes", ())
    ]
    return ChangeLogEntry(
        kind=kind, subject=record[_CHANGE_LOG_KEYS[kind]], turn=record.get("turn", ""), changes=changes
    )


def encode_unfinished_command(command: UnfinishedCommand) -> Json:
    record = {"conversation": command.conversation_id, "turn": command.turn}
    return record | _omit_empty(recorded=command.is_recorded)


def decode_unfinished_command(records: list[Json]) -> UnfinishedCommand:
    first = records[0]
    return UnfinishedCommand(
        conversation_id=first["conversation"],
        turn=first["turn"],
        is_recorded="recorded" in records[-1],
    )


def encode_snapshot(
    is_confined: bool, states: dict[str, PathState], untracked: dict[str, str], read_only: list[str]
) -> bytes:
    encoded_states = {name: _encode_state(state) for name, state in states.items()}
    return json.dumps([is_confined, encoded_states, untracked, read_only]).encode()


def decode_snapshot(data: bytes) -> tuple[bool, dict[str, PathState], dict[str, str], list[str]]:
    """Return the arguments of `encode_snapshot`."""
    is_confined, states, untracked, read_only = json.loads(data)
    return is_confined, {name: _decode_state(fields) for name, fields in states.items()}, untracked, read_only
