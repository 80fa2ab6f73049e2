"""Adds context to a request: a located fault, or else the best-matching files, and the files that it names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from koda.agent.input.attachments import Attachment, store_attachment
from koda.agent.input.fault_localization import FaultLocalizer
from koda.agent.input.implicit_attachments import (
    MAX_ATTACHED,
    get_attachment_budget,
    load_guessed_files,
    load_named_files,
)
from koda.agent.policy import Policy, TurnState
from koda.agent.session import Session
from koda.events import Events, Notice, Waiting
from koda.messages import Message, make_note
from koda.text import replace_surrogates
from koda.tools.files.maps import format_ranked_files
from koda.workspace.locations import Location
from koda.workspace.mentions import contains_definition_name
from koda.workspace.test_files import is_test_file

if TYPE_CHECKING:
    from koda.index.ranking import RankedFile

TITLE = "likely places, guessed from the words of the request"
MAX_TOKENS = 250
BUDGET_DIVISOR = 16
MAX_GUESSED = 3
TINY_PROJECT_FILES = 12  # files


class RetrievalPolicy(Policy):
    def __init__(self, localizer: FaultLocalizer) -> None:
        self._localizer = localizer

    def begin_turn(self, turn: TurnState) -> Events[None]:
        session = turn.session
        if not session.config.leads:
            return
        yield from _wait_for_index(session)
        index = session.tool_context.index
        named = session.tool_context.workspace.find_named_files(turn.request, index.paths if index.is_ready else ())
        localization = yield from self._localizer.localize_request(turn, named)
        attachments = None
        token_budget = get_attachment_budget(session)
        if localization and localization.failures:
            from koda.agent.input.fault_report import build_failure_note, load_fault_attachments

            session.conversation.append_message(note := build_failure_note(session, localization))
            token_budget -= session.counter.count_message(note)
            if localization.suspects:
                attachments = load_fault_attachments(session, localization, named, token_budget)
        if attachments is None:
            attachments = _retrieve_by_words(session, turn.request, named, token_budget)
        for attachment in attachments:
            store_attachment(session, attachment, attachment.text)
        if attachments:
            yield Notice(f"Attached {', '.join(attachment.name for attachment in attachments)}.", level="info")


def _retrieve_by_words(session: Session, request: str, named: list[Location], token_budget: int) -> list[Attachment]:
    """Add the list of ranked files to the conversation, and return the files to attach after it."""
    index = session.tool_context.index
    requests = [message.text for message in session.conversation.history if message.is_request]
    ranked_files = index.rank_files(requests[-1] if requests else request, is_follow_up=len(requests) > 1)
    if len(named) > MAX_ATTACHED:
        order = {ranked_file.path: index for index, ranked_file in enumerate(ranked_files)}
        named.sort(key=lambda location: order.get(location.path, len(order)))
    locations = [_narrow_to_definition(location, ranked_files, request) for location in named]
    attachments = load_named_files(session, locations, token_budget)
    is_guessing = session.model.coaching.attaches_guessed_files and all(is_test_file(item.path) for item in named)
    if is_guessing:
        guesses = [Location(ranked_file.path) for ranked_file in ranked_files[:MAX_GUESSED]]
        if ranked_files and not named:
            guesses[0] = _get_best_location(ranked_files[0])
        elif not (guesses or named) and len(index.paths) <= TINY_PROJECT_FILES:
            guesses = [Location(path) for path in index.paths if not is_test_file(path)]
        attachments += load_guessed_files(session, guesses, attachments)
    if tested := _find_tested_file(session, attachments):
        ranked_files = _insert_tested_file(ranked_files, tested)
        if is_guessing:  # shown only a test, a weak model changes the test
            attachments += load_guessed_files(session, [_get_best_location(tested)], attachments)
    if is_guessing and not ranked_files:
        _list_files(session, index.paths)
    whole = {attachment.name for attachment in attachments}
    if any(
        ranked_file.path not in whole and not session.tool_context.reads.is_fully_read(ranked_file.path)
        for ranked_file in ranked_files
    ):
        _add_ranked_files(session, ranked_files)
    return attachments


def _wait_for_index(session: Session) -> Events[None]:
    index = session.tool_context.index
    for _ in index.wait_for_update():
        session.tool_context.cancellation.raise_if_cancelled()
        yield Waiting("preparing", label="indexing the project")
    if reason := index.describe_unavailability():
        session.tool_context.notices.add_once(Notice(reason))


def _add_ranked_files(session: Session, ranked_files: Sequence["RankedFile"]) -> None:
    """Add `ranked_files` in the most detail that fits, unless the same list is already in context."""
    token_budget = min(MAX_TOKENS, session.budget.conversation_tokens // BUDGET_DIVISOR)
    for files, definitions in [
        *((len(ranked_files), max_count) for max_count in (3, 2, 1, 0)),
        *((max_count, 0) for max_count in (3, 1)),
    ]:
        message = make_note(TITLE, "\n".join(format_ranked_files(ranked_files[:files], definitions)))
        if session.counter.count_message(message) <= token_budget:
            _add_unless_present(session, message)
            return


def _get_best_location(ranked_file: "RankedFile") -> Location:
    return Location(ranked_file.path, symbol=ranked_file.definitions[0].name if ranked_file.definitions else "")


def _narrow_to_definition(location: Location, ranked_files: Sequence["RankedFile"], request: str) -> Location:
    """Narrow `location` to one of the file's top-ranked definitions, if `request` names it."""
    if location.first or location.symbol:
        return location
    best_names = (
        unit.name
        for ranked_file in ranked_files
        if ranked_file.path == location.path
        for unit in ranked_file.definitions
    )
    return location._replace(symbol=next((name for name in best_names if contains_definition_name(request, name)), ""))


def _find_tested_file(session: Session, attached: list[Attachment]) -> "RankedFile | None":
    """Return the file that the `attached` tests exercise. An outline identifies the file, but not the definition."""
    if not attached or not all(
        attachment.metadata and is_test_file(attachment.metadata.subject) for attachment in attached
    ):
        return None
    ranked_files = session.tool_context.index.rank_files(attached[0].text, lambda path: not is_test_file(path))
    return next(
        (
            ranked_file if attached[0].metadata and attached[0].metadata.first else ranked_file._replace(definitions=())
            for ranked_file in ranked_files
        ),
        None,
    )


def _insert_tested_file(ranked_files: list["RankedFile"], tested: "RankedFile") -> list["RankedFile"]:
    """Insert `tested` first, but not before non-test code that the request's own words rank first."""
    first = [ranked_file for ranked_file in ranked_files[:1] if not is_test_file(ranked_file.path)]
    by_path: dict[str, RankedFile] = {}
    for ranked_file in (*first, tested, *ranked_files):
        by_path.setdefault(ranked_file.path, ranked_file)
    return list(by_path.values())[: max(len(ranked_files), 2)]


def _list_files(session: Session, paths: list[str]) -> None:
    if 0 < len(paths) <= TINY_PROJECT_FILES:
        _add_unless_present(session, make_note("the project's files", replace_surrogates(", ".join(paths))))


def _add_unless_present(session: Session, message: Message) -> None:
    if message not in session.get_messages():
        session.conversation.append_message(message)
