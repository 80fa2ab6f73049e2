"""koda's calls, diffs and saved messages in the protocol's terms."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acp import schema

from koda.agent.agent import Agent
from koda.store.catalog import wrap_in_code_fence
from koda.text import compile_lazily, printable, replace_surrogates, truncate_to_line
from koda.tools.registry import ToolRegistry
from koda.tools.web.fetch import is_url
from koda.workspace.workspace import Workspace

_HUNK = compile_lazily(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def build_text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=replace_surrogates(text))


def build_message_chunk(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=build_text_block(text))


def build_thought_chunk(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=build_text_block(text))


def build_output_content(text: str) -> schema.ContentToolCallContent:
    """Wrap `text` in a code fence, since editors render it as Markdown."""
    return schema.ContentToolCallContent(type="content", content=build_text_block(wrap_in_code_fence(text)))


def build_call_start(
    call_id: str, name: str, subject: str, workspace: Path, tool_registry: ToolRegistry
) -> schema.ToolCallStart:
    category = "execute" if name == "check" else tool_registry.get_category(name)
    kind: schema.ToolKind = "fetch" if category == "read" and is_url(subject) else category
    is_file = kind == "edit" or (kind == "read" and not subject.startswith("out:"))
    return schema.ToolCallStart(
        session_update="tool_call",
        tool_call_id=call_id,
        title=printable(f"{name} {truncate_to_line(subject, 200)}"),
        kind=kind,
        status="in_progress",
        locations=[_build_location(subject, workspace)] if is_file and subject and "\0" not in subject else [],
    )


def _build_location(subject: str, workspace: Path) -> schema.ToolCallLocation:
    location = Workspace(workspace).parse_location(subject)
    path = replace_surrogates(str(workspace / os.path.expanduser(location.path)))
    return schema.ToolCallLocation(path=path, line=location.first or None)


def build_call_progress(call_id: str, status: schema.ToolCallStatus, content: list[Any]) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(
        session_update="tool_call_update", tool_call_id=call_id, status=status, content=content
    )


def convert_diff(diff: str, workspace: Path) -> list[schema.FileEditToolCallContent]:
    """The old and the new text of each hunk of a unified diff."""
    edits = []
    names = {"---": "", "+++": ""}
    lines = iter(replace_surrogates(diff).split("\n"))
    for line in lines:
        if line[:3] in names:
            names[line[:3]] = line[4:]
        elif hunk := _HUNK.match(line):
            old, new = _read_hunk(lines, int(hunk[1] or 1), int(hunk[2] or 1))
            path = workspace / (names["---"] if names["+++"] == "/dev/null" else names["+++"])
            before = None if names["---"] == "/dev/null" else old
            edits.append(schema.FileEditToolCallContent(type="diff", path=str(path), old_text=before, new_text=new))
    return edits


def _read_hunk(lines: Iterator[str], old_size: int, new_size: int) -> tuple[str, str]:
    """Read the hunk by its line counts, since a removed line may itself begin with two dashes."""
    old: list[str] = []
    new: list[str] = []
    while (len(old) < old_size or len(new) < new_size) and (line := next(lines, None)) is not None:
        if line.startswith((" ", "-")):
            old.append(f"{line[1:]}\n")
        if line.startswith((" ", "+")):
            new.append(f"{line[1:]}\n")
    return "".join(old), "".join(new)


def replay_conversation(agent: Agent) -> Iterator[Any]:
    """A loaded conversation, as the updates that would have shown it."""
    call_ids: dict[str, str] = {}
    for index, message in enumerate(agent.conversation.messages):
        if message.starts_turn:
            yield schema.UserMessageChunk(session_update="user_message_chunk", content=build_text_block(message.text))
        elif message.role == "assistant":
            if message.text:
                yield build_message_chunk(message.text)
            for number, call in enumerate(message.calls):
                call_ids[call.id] = f"saved-{index}-{number}"
                yield build_call_start(
                    call_ids[call.id],
                    call.name,
                    agent.services.tool_registry.get_subject(call),
                    agent.workspace,
                    agent.services.tool_registry,
                )
        elif message.role == "tool":
            has_failed = message.metadata is not None and not message.metadata.ok
            status: schema.ToolCallStatus = "failed" if has_failed else "completed"
            yield build_call_progress(call_ids[message.call_id], status, [build_output_content(message.text)])
