"""The core's only output. The REPL, `--json` and Python programs all read the same stream."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, ClassVar, Literal, TypeVar, cast

Outcome = Literal["answered", "refused", "stopped", "failed"]
Checks = Literal["passed", "failed", "none"]


class Event:
    """A frozen value, equal only to one of its own type.

    It unpacks to its positional fields. A new field is keyword-only, so that programs which unpack keep working.
    """

    __match_args__: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self.__match_args__)

    def _asdict(self) -> dict[str, Any]:
        return asdict(cast(Any, self))


@dataclass(frozen=True)
class Waiting(Event):
    """`done` and `total` are tokens (bytes for a download). `seconds` is an estimate where there is no `done`."""

    phase: Literal["loading", "reading", "summarising", "downloading", "preparing"]
    done: int | None = None
    total: int = 0
    seconds: float = 0.0
    _: KW_ONLY
    label: str = ""  # says more than the phase does


@dataclass(frozen=True)
class Fill(Event):
    """How full the window is now."""

    used: int
    window: int


@dataclass(frozen=True)
class TextDelta(Event):
    text: str


@dataclass(frozen=True)
class ReasoningDelta(Event):
    text: str


@dataclass(frozen=True)
class CallDelta(Event):
    """A chunk of a tool call that the model is still writing."""

    text: str


@dataclass(frozen=True)
class OutputDelta(Event):
    """A chunk of the running command's output."""

    text: str


@dataclass(frozen=True)
class StepFinished(Event):
    """One request was answered. `counted` is koda's own count of it, `prompt_tokens` the server's if it gave one."""

    counted: int
    prompt_tokens: int | None
    cached_tokens: int
    generated_tokens: int
    cache_estimated: bool


@dataclass(frozen=True)
class ToolStarted(Event):
    name: str
    subject: str
    _: KW_ONLY
    call_id: str = ""


@dataclass(frozen=True)
class ToolFinished(Event):
    """Every call gets one, also a call that was skipped."""

    name: str
    subject: str
    ok: bool
    text: str
    brief: str = ""
    diff: str = ""
    _: KW_ONLY
    call_id: str = ""


@dataclass(frozen=True)
class Cut(Event):
    before: int
    after: int
    what: str


@dataclass(frozen=True)
class Compacted(Event):
    before: int
    after: int


@dataclass(frozen=True)
class Notice(Event):
    text: str
    _: KW_ONLY
    level: Literal["info", "warning"] = "warning"


@dataclass(frozen=True)
class Finished(Event):
    """The last event of a turn. Token figures are sums over its requests."""

    outcome: Outcome
    answer: str = ""
    reason: str = ""
    seconds: float = 0.0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    cache_estimated: bool = False
    _: KW_ONLY
    changed: tuple[str, ...] = ()  # files
    checks: Checks = "none"
    verdict: str = ""  # koda's own one-line summary of `changed` and `checks`
    step_limit_reached: bool = False
    conversation_id: str = ""


Delta = TextDelta | ReasoningDelta | CallDelta
T = TypeVar("T")
Events = Generator[Event, None, T]  # reports as it works, then returns a T


def filter_events(events: Events[T], predicate: Callable[[Event], object]) -> Events[T]:
    """Yield the `events` that satisfy `predicate`, which is called for every event and so may also count them."""
    with closing(events):
        while True:
            try:
                event = next(events)
            except StopIteration as end:
                return cast(T, end.value)
            if predicate(event):
                yield event


def drain(events: Events[T]) -> T:
    """Exhaust `events`, and return its result."""
    try:
        while True:
            next(events)
    except StopIteration as end:
        return cast(T, end.value)


def watch_events(events: Events[T], show: Callable[[Event], object]) -> T:
    return drain(filter_events(events, show))


def serialize_event(event: Event) -> dict[str, Any]:
    return {"type": type(event).__name__, **event._asdict()}
