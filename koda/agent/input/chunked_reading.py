"""Has the model read an input that exceeds the context window, one chunk at a time."""

import time
from collections.abc import Sequence
from itertools import islice

from koda.agent.compaction.shortening import NOTHING, ShortenedText, Shortener, ShorteningTask
from koda.agent.session import Session
from koda.context.chunks import Chunk, split_into_chunks
from koda.context.inputs import Input, InputCoverage
from koda.context.truncation import CHARACTERS_PER_TOKEN, fits_token_limit, truncate_middle
from koda.errors import TooLongError
from koda.events import Events, Notice, Waiting
from koda.messages import FINDINGS, make_note
from koda.text import format_count, format_marker, truncate_to_line
from koda.tools.output.pagination import format_read_hint, save_output

MAX_CHUNKS = 40  # past this, searching is the better way
MAX_CHUNK_TOKENS = 16_000  # tokens; models overlook more in a longer one
CHUNK_OVERHEAD_TOKENS = 200  # tokens: its heading, the instruction and the request again
CONDENSING_ROUNDS = 2
MAX_OVERFLOWS = 3


def split_input(session: Session, text: str, first_line: int = 1) -> list[Chunk]:
    """Split `text` into chunks that fit the window. Return an empty list if there would be too many."""
    tokens = min(session.budget.compaction_threshold - session.count_tokens(), MAX_CHUNK_TOKENS) - CHUNK_OVERHEAD_TOKENS
    if len(text) > MAX_CHUNKS * tokens * CHARACTERS_PER_TOKEN:
        return []
    chunks = list(islice(split_into_chunks(text, tokens, session.counter.count_text, first_line), MAX_CHUNKS + 1))
    return chunks if len(chunks) <= MAX_CHUNKS else []


class ChunkedReader:
    """Each chunk follows the same messages, which the server therefore prefills once. No chunk is stored."""

    def __init__(self, session: Session, source: Input, request: str, token_budget: int) -> None:
        self.session = session
        self.source = source
        self.request = truncate_to_line(request, 240)
        self.token_budget = token_budget  # for the findings
        self.findings: list[str] = []
        self.coverage = InputCoverage(source)
        self._shortener = Shortener(session)

    def read_input(self, chunks: list[Chunk]) -> Events[None]:
        """Read `chunks`. The findings are stored even if the reading is interrupted."""
        chunk_count = format_count(len(chunks), "part")
        yield Notice(f"{self.source.heading} is too large for the window, so the model reads it in {chunk_count}.")
        try:
            yield from self._read_chunks(chunks)
            findings, saved = yield from self._fit_findings("\n".join(self.findings))
        except BaseException:
            self._store_findings("\n".join(self.findings))
            raise
        self._store_findings(findings, saved)
        self.session.conversation.append_message(make_note("go on with the request, from your notes on all the parts"))

    def _read_chunks(self, chunks: list[Chunk]) -> Events[None]:
        started = time.monotonic()
        done = overflows = 0
        while done < len(chunks):
            label = f"Reading part {done + 1} of {len(chunks)}"
            seconds = self._estimate_remaining_seconds(chunks, done, time.monotonic() - started)
            try:
                yield from self._read_chunk(
                    chunks[done], done + 1, len(chunks), Waiting("reading", seconds=seconds, label=label)
                )
                done += 1
            except TooLongError:  # the error has updated the window
                overflows += 1
                if overflows > MAX_OVERFLOWS:
                    raise
                yield from self.session.prune_if_needed()
                chunks[done:] = split_input(
                    self.session, "".join(chunk.text for chunk in chunks[done:]), chunks[done].first
                )

    def _estimate_remaining_seconds(self, chunks: Sequence[Chunk], done: int, elapsed: float) -> float:
        if done:
            return elapsed / done * (len(chunks) - done)
        rate = self.session.model.throughput.rate
        return self.session.counter.count_text(chunks[0].text) * len(chunks) / rate if rate else 0

    def _read_chunk(self, chunk: Chunk, number: int, total: int, waiting: Waiting) -> Events[None]:
        lines = f"lines {chunk.first}-{chunk.last}"
        inside = f", which begin inside {chunk.diff_file}" if chunk.diff_file else ""
        heading = f"part {number} of {total} of {self.source.title}: {lines}{inside}"
        instruction = (
            f"the other parts come separately. Write down briefly what this part holds for the request, with exact "
            f'names and values, or "{NOTHING}". Use no tools'
        )
        notes = yield from self._request_notes(
            heading, chunk.text, instruction, self.session.budget.notes_tokens // 2, waiting
        )
        if notes.is_failure:
            return
        self.coverage.record_read(chunk.first, chunk.last)
        if notes.text:
            self.findings.append(f"In {lines}: {notes.text}")

    def _request_notes(
        self, heading: str, text: str, instruction: str, tokens: int, waiting: Waiting
    ) -> Events[ShortenedText]:
        body = f"{text.rstrip()}\n{format_marker(instruction)}\nThe request: {self.request}"
        return self._shortener.shorten_text(
            ShorteningTask(make_note(heading, body), tokens, waiting, has_own_text=True)
        )

    def _condense_findings(self, findings: str) -> Events[str]:
        count = self.session.counter.count_text
        for _ in range(CONDENSING_ROUNDS):
            if fits_token_limit(findings, self.token_budget, count) or not (
                groups := split_input(self.session, findings)
            ):
                break
            tokens = self.token_budget // len(groups)
            instruction = (
                f"Condense your notes above to under {tokens // 2} words. Keep each finding that the request needs, "
                "with its exact names and values. Use no tools"
            )
            shorter = []
            for number, group in enumerate(groups, 1):
                waiting = Waiting("summarising", label=f"Condensing the notes, {number} of {len(groups)}")
                notes = yield from self._request_notes(
                    f"your notes on {self.source.title}", group.text, instruction, tokens, waiting
                )
                shorter.append(notes.text or group.text)
            findings = "\n".join(shorter)
        return findings

    def _fit_findings(self, whole: str) -> Events[tuple[str, str]]:
        """Return the findings within their budget, and the name of the saved original if they were shortened."""
        count = self.session.counter.count_text
        if fits_token_limit(whole, self.token_budget, count):
            return whole, ""
        _, name = save_output(whole, self.session.tool_context.artifacts)
        findings = yield from self._condense_findings(whole)
        self.coverage.lost_notes = not fits_token_limit(findings, self.token_budget, count)
        return truncate_middle(findings, self.token_budget, count, lambda _: format_read_hint(name, 1)), name

    def _store_findings(self, findings: str, name: str = "") -> None:
        session = self.session
        saved = f"; read_file {name} has your notes whole" if name else ""
        extent = f"{self.coverage.percent_read}% of " if self.coverage.unread_line_count else ""
        heading = f"you read {extent}{self.source.title} ({self.source.name}) in parts{saved}. You wrote"
        session.conversation.append_message(make_note(heading, findings or NOTHING, FINDINGS))
        session.state.input_coverages.append(self.coverage)
