"""Pure upgrades of the records of earlier releases. The sentences here are stored data, and must never change."""

import re
from pathlib import PurePath

from koda.messages import Json

_REFUSAL_PREFIX = "The user said no: "
_STATUSES = {"malformed": "malformed", "awaits code": "awaiting_code", "still running": "job_running"}
_NOTE_TYPES = {
    "[koda: plan mode: look, but change nothing; answer with what you would do]": "plan_mode_start",
    "[koda: plan mode is over; you may change files]": "plan_mode_end",
}


def upgrade_conversation_record(record: Json, version: int) -> Json:
    """`version` is that of the preceding header. 0.2.0 appended its records to files of version 1 with no header."""
    if version < 2:
        record = _upgrade_to_version_2(record)
    return _upgrade_to_version_3(record) if version < 3 else record


def _upgrade_to_version_2(record: Json) -> Json:
    if record["type"] == "summary" and "carried" not in record:
        return record | {"carried": [], "carries_opening_request": True}
    if record["type"] == "plan" and record.get("ledger"):
        entries, index = record["kept"], record["ledger_at"]
        return record | {"kept": [*entries[:index], [0, "gap", record["ledger"]], *entries[index:]]}
    effect = record.get("effect")
    is_failure = effect and effect["kind"] == "other" and not (effect.get("ok", True) or effect.get("declined"))
    if effect and is_failure and record["text"].startswith(_REFUSAL_PREFIX):
        return record | {"effect": effect | {"declined": True, "reason": record["text"].removeprefix(_REFUSAL_PREFIX)}}
    return record


def _upgrade_to_version_3(record: Json) -> Json:
    if "carried" in record:
        return record | {"carried": list(map(_upgrade_to_version_3, record["carried"]))}
    if record.get("kind") == "note" and record["text"] in _NOTE_TYPES:
        return record | {"note_type": _NOTE_TYPES[record["text"]]}
    if "ending" not in (effect := record.get("effect", {})):
        return record
    if effect["kind"] != "command":
        return record | {"effect": effect | {"status": _STATUSES.get(effect["ending"])}}
    ending = effect["ending"].removesuffix(", undone")
    return record | {"effect": effect | {"command": _parse_ending(ending) | {"reverted": ending != effect["ending"]}}}


def _parse_ending(ending: str) -> Json:
    match ending.split():
        case ["exit", code]:
            return {"termination": "exited", "exit_code": int(code)}
        case ["exit", code, "in", "the", "pipe"]:
            return {"termination": "exited", "exit_code": 0, "pipeline_exit_codes": [int(code)]}
        case ["ended", "by", "signal", number]:
            return {"termination": "signaled", "exit_code": -int(number)}
        case ["stopped:", "time", "ran", "out", "after", seconds, "s", *condition]:
            return {"termination": "idle_timeout" if condition else "timeout", "timeout_seconds": float(seconds)}
        case ["stopped:", "output", *_]:
            return {"termination": "output_limit"}
        case ["running", "as", "job", number]:
            return {"termination": "running", "job_number": int(number)}
    return {"termination": "interrupted" if ending == "interrupted by the user" else "stopped"}


def upgrade_permission_record(record: Json) -> Json:
    """0.1.0 generated patterns itself, under `command`: each now covers only its own words. 0.2.0 stored sentences."""
    if "kind" in record:
        return record
    text = str(record.get("allows", record.get("command")))
    if text.startswith("exactly "):
        return {"kind": "command", "subject": text.removeprefix("exactly ")}
    if "allows" not in record:
        return {"kind": "command", "subject": text.removesuffix(" *").strip()}
    if server := re.fullmatch(r"the MCP server (.*) of \.mcp\.json (\w+)", text, re.DOTALL):
        return {"kind": "mcp_server", "subject": server[1], "digest": server[2]}
    if text.startswith("calls of "):
        return {"kind": "mcp_tool", "subject": text.removeprefix("calls of ")}
    return {"kind": "command_pattern", "subject": text}


def upgrade_change_log_record(record: Json, root: PurePath) -> list[Json]:
    """0.1.0 stored one record for each write or command, with absolute paths. `root` is the workspace."""
    if record.keys() & {"request", "batch", "uncovered", "undone", "redoable", "redone"}:
        return [record]

    def get_name(path: str) -> str:
        return str(PurePath(path).relative_to(root)) if PurePath(path).is_relative_to(root) else path

    upgraded: list[Json] = [{"request": ""}]
    if record.get("command"):
        upgraded.append({"uncovered": "what commands did"})
    if "path" in record:
        directories = [[get_name(path), None, ["folder", None, "", 0], False] for path in reversed(record["folders"])]
        old = ["file", None, record["before"], 0] if record["before"] else None
        file = [get_name(record["path"]), old, ["file", None, record["after"], 0], False]
        upgraded.append({"batch": "", "changes": [*directories, file]})
    return [fields | {"turn": record.get("turn", "")} for fields in upgraded]
