"""Notices that arise where no event can be yielded. The agent delivers them before its next event."""

from collections import deque
from contextlib import closing
from typing import cast

from koda.events import Events, Notice, T


class NoticeQueue:
    """Thread-safe."""

    def __init__(self) -> None:
        self._pending: deque[Notice] = deque()
        self._reported_texts: set[str] = set()

    def add_notice(self, notice: Notice) -> None:
        self._pending.append(notice)

    def add_once(self, notice: Notice) -> None:
        """For a lasting condition, which is reported only when it is first found."""
        if notice.text not in self._reported_texts:
            self._reported_texts.add(notice.text)
            self.add_notice(notice)

    def flush_notices(self) -> Events[None]:
        while self._pending:
            yield self._pending.popleft()

    def interleave_with(self, events: Events[T]) -> Events[T]:
        """Yield `events`, each preceded by the notices that are pending by then."""
        with closing(events):
            yield from self.flush_notices()
            while True:
                try:
                    event = next(events)
                except StopIteration as end:
                    yield from self.flush_notices()
                    return cast(T, end.value)
                yield from self.flush_notices()
                yield event
