"""Budgets the text retained from dropped steps: user messages first, then the model's notes."""

from collections.abc import Sequence

from koda.context.activity_log import collect_activity, format_activity_log
from koda.context.budget import GAP_NOTE_TOKENS, Budget, MessageCostFunction, TokenCountFunction
from koda.context.plan import PlanEntry, PruningPlan
from koda.context.retained_messages import MessageSelector, Selection
from koda.context.todo_list import build_todo_note
from koda.messages import Message

# of their budget. Dropping one note at each pruning would make the server prefill the rest each time.
NOTES_AFTER_OVERFLOW = 0.6


class Retention:
    """`dropped` holds the indices of dropped messages, and `pinned_tokens` the size of the pinned requests."""

    def __init__(
        self,
        history: Sequence[Message],
        budget: Budget,
        previous_plan: PruningPlan,
        cost: MessageCostFunction,
        count: TokenCountFunction,
    ) -> None:
        self.history = history
        self.budget = budget
        self.previous_plan = previous_plan
        self.cost = cost
        self.count = count
        self.selector = MessageSelector(history, cost)
        self.condensed_size = count(previous_plan.condensed)

    def count_retained_tokens(self, dropped: Sequence[int], token_budget: int, pinned_tokens: int) -> tuple[int, int]:
        """Return the tokens of the task list and user messages that fit `token_budget`, and those of the notes."""
        todo_tokens = self.count(self._format_todo_list(dropped, token_budget))
        users = self.selector.select_user_messages(dropped, token_budget - todo_tokens)
        notes, _ = self._select_notes(dropped, pinned_tokens + users.tokens)
        return users.tokens + todo_tokens, notes.tokens + self.condensed_size

    def build_entries(
        self, dropped: Sequence[int], token_budget: int, pinned_tokens: int
    ) -> tuple[list[PlanEntry], int]:
        """Return the entries that replace `dropped`, and the index from which the notes fit their budget."""
        activity_log = format_activity_log(
            collect_activity(self.history, set(dropped)), self.budget.activity_log_tokens, self.count
        )
        if todo_list := self._format_todo_list(dropped, token_budget - self.count(activity_log) - GAP_NOTE_TOKENS):
            activity_log = f"{activity_log}\n{todo_list}".lstrip()
        limit = token_budget
        while True:  # the markers' cost is known only after the messages are selected
            users = self.selector.select_user_messages(dropped, limit)
            notes, notes_from = self._select_notes(dropped, pinned_tokens + users.tokens)
            remaining = limit - users.tokens - self.condensed_size if users.is_complete else -1
            condensed = self.previous_plan.condensed if remaining >= 0 else ""
            notes = self.selector.select_model_notes(notes.indices, remaining)
            entries = self.selector.build_entries(dropped, {*users.indices, *notes.indices}, condensed, activity_log)
            excess = sum(self.cost(entry.build_message(self.history)) for entry in entries) - token_budget
            if excess <= 0 or limit < 0:
                return entries, notes_from
            limit = min(limit, users.tokens + notes.tokens + self.count(condensed)) - excess

    def _format_todo_list(self, dropped: Sequence[int], token_budget: int) -> str:
        note = build_todo_note(self.history, set(dropped), self.budget.todo_list_tokens, self.count)
        return note.text if note and self.count(note.text) <= token_budget else ""

    def _select_notes(self, dropped: Sequence[int], users_tokens: int) -> tuple[Selection, int]:
        share = max(
            min(self.budget.notes_tokens, self.budget.retained_tokens - users_tokens), self.budget.notes_tokens // 2
        )
        indices = [index for index in dropped if index >= self.previous_plan.notes_from]
        choice = self.selector.select_model_notes(indices, share - self.condensed_size)
        if choice.is_complete:
            return choice, self.previous_plan.notes_from
        choice = self.selector.select_model_notes(indices, int(share * NOTES_AFTER_OVERFLOW) - self.condensed_size)
        return choice, choice.indices[0] if choice.indices else indices[-1] + 1
