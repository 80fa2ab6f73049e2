"""The values that a conversation is made of."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from koda.text import format_marker

Json = dict[str, Any]
NoteType = Literal["plan_mode_start", "plan_mode_end", "rewind"]
Termination = Literal[
    "exited", "signaled", "timeout", "idle_timeout", "output_limit", "interrupted", "stopped", "running"
]

MAX_OUTPUT_BYTES = 32 * 2**20  # of a command
MAX_OUTPUT_LINES = 500_000


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # valid JSON, as received where possible: re-encoding could change the cached prefix
    signature: str = ""  # Gemini wants its thought signature back
    problem: str = ""  # why the call must not run
    is_noop: bool = False  # the problem is an edit that changes nothing


class CommandResult(NamedTuple):
    termination: Termination
    exit_code: int | None = None  # negative for a signal; None unless termination is "exited" or "signaled"
    pipeline_exit_codes: tuple[int, ...] = ()  # of the last pipeline's failed stages, without its final stage
    timeout_seconds: float = 0  # the timeout that expired
    job_number: int = 0  # if termination is "running"
    is_reverted: bool = False  # koda reverted the command's file changes

    @property
    def is_success(self) -> bool:
        return self.exit_code == 0 and not self.pipeline_exit_codes

    @property
    def is_program_missing(self) -> bool:
        return 127 in (self.exit_code, *self.pipeline_exit_codes)

    @property
    def is_timeout(self) -> bool:
        return self.termination in ("timeout", "idle_timeout")

    def format_timeout(self) -> str:
        condition = " without output" if self.termination == "idle_timeout" else ""
        return f"time ran out after {self.timeout_seconds:g} s{condition}"

    def format_status(self) -> str:
        """Return the text that the model and the user read."""
        pipeline_code = self.pipeline_exit_codes[0] if self.pipeline_exit_codes and not self.exit_code else 0
        status = {
            "exited": f"exit {pipeline_code} in the pipe" if pipeline_code else f"exit {self.exit_code}",
            "signaled": f"ended by signal {-(self.exit_code or 0)}",
            "timeout": f"stopped: {self.format_timeout()}",
            "idle_timeout": f"stopped: {self.format_timeout()}",
            "output_limit": f"stopped: output passed {MAX_OUTPUT_BYTES >> 20} MB or {MAX_OUTPUT_LINES:,} lines",
            "interrupted": "interrupted by the user",
            "stopped": "stopped",
            "running": f"running as job {self.job_number}",
        }[self.termination]
        return f"{status}, undone" if self.is_reverted else status


class ResultMetadata(NamedTuple):
    """What a tool call did, or what a note contains, so that pruning need not read the text."""

    kind: Literal["read", "change", "command", "undo", "findings", "other"]
    subject: str  # the path or the command
    ok: bool = True
    first: int = 0  # the lines that a read showed
    last: int = 0
    command_result: CommandResult | None = None  # if kind is "command"
    saved: str = ""  # the name under which the whole output is kept
    files: tuple[str, ...] = ()  # those that a command or a redo changed, or that an undo restored
    declined: bool = False  # the user refused the call
    reason: str = ""  # the user's reason for the refusal
    status: Literal["malformed", "awaiting_code", "job_running", "todo_list"] | None = None
    digest: str = ""  # of the file as it was read or written
    previous_digest: str = ""  # of the file before an edit
    line_count: int = 0  # of the file that `first` and `last` index
    symbols: tuple[str, ...] = ()  # the definitions that an edit changed


FINDINGS = ResultMetadata("findings", "")  # of a note that contains the model's own text


class Image(NamedTuple):
    media_type: str
    data: str  # base64
    tokens: int  # an estimate


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    metadata: ResultMetadata | None = None
    # Of a user message: a task, small talk, something that koda tells the model, or a compaction's summary.
    kind: Literal["request", "chat", "note", "summary"] = "request"
    reasoning: str = ""  # sent back where the chat template renders it
    images: tuple[Image, ...] = ()
    reasoning_details: str = ""  # JSON that OpenRouter wants back unchanged
    note_type: NoteType | None = None

    @property
    def is_request(self) -> bool:
        return self.role == "user" and self.kind == "request"

    @property
    def starts_turn(self) -> bool:
        return self.role == "user" and self.kind in ("request", "chat")


def make_note(
    text: str, body: str = "", metadata: ResultMetadata | None = None, note_type: NoteType | None = None
) -> Message:
    """Return a message from koda itself to the model."""
    return Message(
        "user", f"{format_marker(text)}\n{body}".rstrip(), metadata=metadata, kind="note", note_type=note_type
    )


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: Json
