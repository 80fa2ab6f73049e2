"""Prefills the cache while the user types. One thread uses the agent at a time, so the core stays blocking."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from koda.agent import fast_chat
from koda.agent.agent import Agent
from koda.agent.model.connected_model import ConnectedModel
from koda.agent.prefill.cache_warming import warm_cache
from koda.agent.prefill.speculative_compaction import prepare_compacted_fork
from koda.agent.session import Session
from koda.errors import KodaError
from koda.events import Event, Notice, Waiting, drain, watch_events
from koda.system.cancellation import CancellationToken, Cancelled

TRUSTED_SECONDS = 60  # after that, another program may have used the server, or the model may be unloaded
COMMAND_SIGNS = (":", "/", "!")

log = logging.getLogger("koda")


class PrefillWorker:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._text = ""
        self._wake_event = threading.Event()
        self._is_over = False
        self._state: object = None  # of the conversation, at the last wait
        self._last_change_time = 0.0
        self._fork: Session | None = None

    def update_typed_text(self, text: str) -> None:
        self._text = text
        self._wake_event.set()

    @contextmanager
    def run_while_waiting(self) -> Iterator[None]:
        """Prefill until the block exits. That disconnects, and the server keeps what it has prefilled."""
        agent = self._agent
        if not (agent.config.read_ahead and agent.model):
            yield
            return
        self._text = ""
        self._is_over = False
        token = agent.services.operations.create_token()
        worker = threading.Thread(target=self._run_worker, args=(agent.model, token), name="read-ahead", daemon=True)
        worker.start()
        try:
            yield
        finally:
            self._is_over = True
            self._wake_event.set()
            token.cancel()
            while worker.is_alive():
                with suppress(KeyboardInterrupt):  # no turn may begin beside the worker
                    worker.join()

    def _run_worker(self, model: ConnectedModel, token: CancellationToken) -> None:
        try:
            with self._agent.services.operations.activate_token(token):
                if not model.server.may_prefill():
                    return
                if self._has_changed() and self._is_sure_to_continue(model):
                    self._prefill_request(model, "")
                if request := self._wait_for_typed_request():
                    self._prefill_request(model, request)
        except Cancelled:
            pass
        except Exception:  # the message itself will meet the same failure, and report it
            log.debug("Reading ahead failed", exc_info=True)

    def _has_changed(self) -> bool:
        agent = self._agent
        state = (agent.model, agent.conversation, list(agent.conversation.history), agent.conversation.facts_are_stale)
        if state == self._state:
            return False
        self._state = state
        self._last_change_time = time.monotonic()
        self._fork = None
        return True

    def _is_sure_to_continue(self, model: ConnectedModel) -> bool:
        """Return True after a coding turn or a resume. After a greeting, or at the start, another greeting may come."""
        turns = (message for message in reversed(self._agent.conversation.history) if message.starts_turn)
        if not ((last := next(turns, None)) and last.is_request):
            return False
        # A loaded model's cache is unknown, so the whole conversation would go in one request that cannot be
        # interrupted.
        return bool(model.throughput.last or model.server.can_be_interrupted() or not model.server.is_loaded())

    def _wait_for_typed_request(self) -> str:
        """Return the typed text once it can only become a task, or an empty string if the wait ends first."""
        while not self._is_over:
            text = self._text.strip()
            if text and not text.startswith(COMMAND_SIGNS) and not fast_chat.may_become_small_talk(text):
                return text
            self._wake_event.wait()
            self._wake_event.clear()
        return ""

    def _prefill_request(self, model: ConnectedModel, request: str) -> None:
        conversation = self._agent.conversation
        is_recent = time.monotonic() - self._last_change_time < TRUSTED_SECONDS
        facts_were_stale = conversation.facts_are_stale
        try:
            session, was_cold = self._open_session()
            if facts_were_stale:
                session.refresh_facts(request)
            else:
                session = self._get_compacted_fork(session)
            if was_cold:
                model.throughput.last = None
            warm_cache(session, is_cache_known=was_cold or (is_recent and bool(model.throughput.last)))
            self._last_change_time = time.monotonic()
        finally:
            conversation.facts_are_stale = facts_were_stale  # the whole message chooses them

    def _open_session(self) -> tuple[Session, bool]:
        """Return the session, and whether the model had to be loaded. Notices are deferred to the next turn."""
        events: list[Event] = []
        try:
            return watch_events(self._agent.open_session(), events.append), Waiting("loading") in events
        except KodaError:
            events.clear()  # of a failure that may be over when the message goes
            raise
        finally:
            for event in events:
                if isinstance(event, Notice):
                    self._agent.services.notices.add_notice(event)

    def _get_compacted_fork(self, session: Session) -> Session:
        if not (self._fork and session.prepared and session.prepared[0] is self._fork.conversation):
            self._fork = drain(prepare_compacted_fork(session))
        return self._fork
