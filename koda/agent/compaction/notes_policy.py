"""Lets the model take notes before pruning removes results, and condense notes that exceed their budget."""

from koda.agent.compaction.condensing import condense_if_due
from koda.agent.compaction.shortening import NOTHING, Shortener, ShorteningTask, make_instruction
from koda.agent.policy import Policy, ResultAnnotation, TurnState
from koda.agent.session import Session
from koda.context.plan import PruningPlan
from koda.context.pruning import find_in_flight_start
from koda.context.retained_messages import build_findings_note, find_results_without_notes
from koda.errors import ServerError
from koda.events import Events, Notice, Waiting
from koda.messages import ToolCall
from koda.text import format_marker
from koda.tools.base import Result

WRITING_COST = 10  # a generated token takes about as long as ten read ones
CALL_COST = 500  # of a call that fetches something again, in read tokens
DEFAULT_NOTES_TOKENS = 250  # tokens, until the model has shown how much it writes
WARNING = format_marker("the results above will soon be cut; with your next call, say what you need to keep from them")


class NotesPolicy(Policy):
    def __init__(self) -> None:
        self._warned_under: PruningPlan | None = None
        self._has_failed = False

    def handle_result(self, turn: TurnState, call: ToolCall, result: Result) -> ResultAnnotation:
        """Warn of pruning in a line of the result. That costs no request, and nothing if there is nothing to keep."""
        session = turn.session
        if result.metadata.kind == "change" or session.model.protocol == "schema":  # there a call comes with no text
            return ResultAnnotation()
        if session.conversation.plan == self._warned_under:
            return ResultAnnotation()
        budget = session.budget
        size = session.counter.count_text(result.text)
        if session.count_tokens() + size + budget.output_tokens <= budget.compaction_threshold:
            return ResultAnnotation()
        view = session.get_messages()
        if (
            size + sum(session.counter.count_message(view[index]) for index in find_results_without_notes(view))
            < budget.output_tokens // 2
        ):
            return ResultAnnotation()
        self._warned_under = session.conversation.plan
        return ResultAnnotation(WARNING)

    def begin_step(self, turn: TurnState) -> Events[None]:
        session = turn.session
        if self._has_failed or not session.is_over_threshold():
            return
        try:
            if _estimate_refetch_cost(session) > WRITING_COST * (session.tokens_of_notes or DEFAULT_NOTES_TOKENS):
                yield from self._ask_for_notes(session)
            if not (yield from condense_if_due(session)):
                self._has_failed = True
        except ServerError as error:
            self._has_failed = True
            yield Notice(f"Asking for notes failed ({str(error).rstrip('.')}), so pruning goes ahead without them.")

    def _ask_for_notes(self, session: Session) -> Events[None]:
        tokens = session.budget.notes_tokens // 4
        instruction = (
            "The results above will now be cut. Write down what you will still need from them for my request, "
            f'briefly and with exact names, or "{NOTHING}". Do not repeat earlier notes. Use no tools.'
        )
        waiting = Waiting("summarising", label="Taking notes before pruning")
        task = ShorteningTask(make_instruction(instruction), tokens, waiting)
        notes = yield from Shortener(session).shorten_text(task)
        session.tokens_of_notes = notes.generated_tokens
        self._has_failed = not notes.has_answer
        if notes.text:
            session.conversation.append_message(build_findings_note(notes.text))


def _estimate_refetch_cost(session: Session) -> int:
    """Estimate the cost of fetching again the results that the next pruning removes and that have no notes.

    Small results do not count: the model asked for just those lines, and can ask again.
    """
    history = session.conversation.history
    seen = find_in_flight_start(history)
    sizes = {
        index: session.counter.count_message(history[index])
        for index in find_results_without_notes(history)
        if index < seen
    }
    large = {index for index, size in sizes.items() if size >= session.budget.output_tokens // 2}
    large &= session.plan.get_intact_indices(len(history))
    if large:
        large -= session.preview_plan().get_intact_indices(len(history))
    return sum(sizes[index] + CALL_COST for index in large)
