"""Selects the messages to send. A server prefills all after the first changed token, so pruning is rare and deep."""

from collections.abc import Iterable, Sequence
from itertools import chain

from koda.context.allocation import allocate_tokens
from koda.context.budget import CALL_OVERHEAD_TOKENS, GAP_NOTE_TOKENS, Budget, MessageCostFunction, TokenCountFunction
from koda.context.message_truncation import contains_any_name, extract_names, strip_message, truncate_message
from koda.context.plan import PlanEntry, PruningPlan
from koda.context.retained_messages import GAP, get_model_text, get_user_text
from koda.context.retention import Retention
from koda.context.superseded_reads import find_superseded_reads
from koda.context.todo_list import is_todo_list
from koda.messages import Message

RECENT_STEPS = 3  # before the one in flight
OLD_RESULT_TOKENS = 80  # tokens: enough to recognise a result and see how it ended
MIN_RESULT_TOKENS = 24  # little more than the marker


def prune_history(
    history: Sequence[Message],
    budget: Budget,
    plan: PruningPlan,
    cost: MessageCostFunction,
    count: TokenCountFunction,
    force: bool = False,
) -> tuple[list[Message], PruningPlan]:
    """Return the messages to send and the plan for the next call. `force` prunes even below the threshold."""
    plan = reset_plan_if_resized(budget, plan)
    if force or needs_pruning(history, budget, plan, cost):
        plan = _Pruner(history, budget, plan, cost, count).build_plan(force)
    return plan.build_messages(history), plan


def reset_plan_if_resized(budget: Budget, plan: PruningPlan) -> PruningPlan:
    """Discard `plan` if the window has changed, so that a larger window restores the pruned detail."""
    return plan if plan.window == budget.window else PruningPlan(budget.window)


def needs_pruning(history: Sequence[Message], budget: Budget, plan: PruningPlan, cost: MessageCostFunction) -> bool:
    view = plan.build_messages(history)
    return count_newest_fitting(view, budget.conversation_tokens, cost) < len(view)


def count_newest_fitting(messages: Sequence[Message], limit: int, cost: MessageCostFunction) -> int:
    """Return how many of the last `messages` fit `limit` tokens. Earlier messages are never tokenized."""
    for number, message in enumerate(reversed(messages)):
        limit -= cost(message)
        if limit < 0:
            return number
    return len(messages)


def find_pinned_indices(history: Sequence[Message]) -> set[int]:
    """Return the indices of the first request, the summary and the current request."""
    forwards = range(len(history))
    opening = next((index for index in forwards if history[index].is_request), None)
    summary = next((index for index in forwards if history[index].kind == "summary"), None)
    current = next((index for index in reversed(forwards) if history[index].starts_turn), None)
    return {index for index in (opening, summary, current) if index is not None}


def find_in_flight_start(history: Sequence[Message]) -> int:
    """Return the index where the unanswered messages start, including the calls whose results they are."""
    for index in reversed(range(len(history))):
        if history[index].role == "assistant":
            return index if history[index].calls else index + 1
        if history[index].kind == "summary":
            return index + 1
    return 0


class _Pruner:
    """One pruning operation. Its passes escalate, and stop as soon as the remaining messages fit the target."""

    def __init__(
        self,
        history: Sequence[Message],
        budget: Budget,
        plan: PruningPlan,
        cost: MessageCostFunction,
        count: TokenCountFunction,
    ) -> None:
        self.history = history
        self.budget = budget
        self.previous_plan = plan
        self.cost = cost
        self.count = count
        self.retention = Retention(history, budget, plan, cost, count)
        self.pinned = find_pinned_indices(history)
        self.names = extract_names(history[max(self.pinned)].text) if self.pinned else []
        self.ceiling = budget.conversation_tokens - budget.activity_log_tokens - GAP_NOTE_TOKENS
        survivors = (entry for entry in plan.entries if not entry.is_placeholder and entry.message_index < len(history))
        entries = chain(
            map(PlanEntry, self.pinned), survivors, map(PlanEntry, range(self._find_oldest_candidate(), len(history)))
        )
        # Other user messages are not steps that a pass could drop: `retention` restores them.
        self.entries = {
            entry.message_index: entry
            for entry in entries
            if entry.message_index in self.pinned or not history[entry.message_index].starts_turn
        }
        self.size = sum(map(self._count_entry_tokens, self.entries))

    def _find_oldest_candidate(self) -> int:
        """Nothing older than two windows can survive, which bounds the cost of a long history."""
        if self.previous_plan.pruned_count:
            return self.previous_plan.pruned_count
        oldest = len(self.history) - count_newest_fitting(self.history, 2 * self.budget.window, self.cost) - 1
        while oldest > 0 and self.history[oldest].role == "tool":
            oldest -= 1
        return max(min(oldest, find_in_flight_start(self.history)), 0)

    def build_plan(self, force: bool) -> PruningPlan:
        start = find_in_flight_start(self.history)
        in_flight = [index for index in sorted(self.entries.keys() - self.pinned) if index >= start]
        for index in [index for index in self.entries if index < start]:
            self._replace_if_smaller(strip_message(index, self.history[index]))
        steps = self._group_steps(before=start)
        retained_tokens = self._reserve_retained_tokens(in_flight)
        if self._drop_reasoning_for_notes(in_flight, retained_tokens):
            retained_tokens = self._reserve_retained_tokens(in_flight)
        protected = sum(map(self._count_entry_tokens, chain(self.pinned, in_flight)))
        ceiling = self.ceiling - retained_tokens
        compared_step = [] if force else self._find_compared_step(steps, in_flight)
        if compared_step and protected + sum(map(self._count_entry_tokens, compared_step)) <= ceiling:
            protected += sum(map(self._count_entry_tokens, steps.pop()))
        # A large step in flight must not push out every trace of the steps before it.
        earlier_step_tokens = 0 if force else max(ceiling - protected, 0) // 6
        target = min(
            max(
                self.budget.pruning_target - self.budget.activity_log_tokens - retained_tokens,
                protected + earlier_step_tokens,
            ),
            ceiling,
        )
        self._shrink_steps(steps, target, before=start)
        self._fit_protected(in_flight, ceiling)
        return self._finalize_plan(retained_tokens)

    def _reserve_retained_tokens(self, in_flight: list[int]) -> int:
        """Return the tokens for user messages and model notes. Only the minimum tool output has priority."""
        results = sum(self._count_entry_tokens(index) for index in in_flight if self._is_result_or_note(index))
        calls = sum(map(self._count_entry_tokens, in_flight)) - results
        token_budget = self.ceiling - self._count_pinned_tokens() - min(results, self.budget.min_output_tokens)
        dropped = [index for index in range(len(self.history)) if index not in self.pinned and index not in in_flight]
        users, notes = self.retention.count_retained_tokens(
            dropped, token_budget - min(calls, CALL_OVERHEAD_TOKENS), self._count_pinned_tokens()
        )
        return users + max(min(notes, token_budget - calls - users), 0)

    def _drop_reasoning_for_notes(self, in_flight: list[int], retained_tokens: int) -> bool:
        """Drop the reasoning of the step in flight, but only if it displaces notes: some providers require it."""
        if not in_flight or not self.history[index := in_flight[0]].reasoning:
            return False
        entry, size = self.entries[index], self.size
        self._replace_if_smaller(strip_message(index, self.history[index]))
        if self._reserve_retained_tokens(in_flight) > retained_tokens:
            return True
        self.entries[index], self.size = entry, size
        return False

    def _count_pinned_tokens(self) -> int:
        return sum(map(self._count_entry_tokens, self.pinned))

    def _shrink_steps(self, steps: list[list[int]], target: int, before: int) -> None:
        old, recent = steps[:-RECENT_STEPS], steps[-RECENT_STEPS:]
        if self.size > target:
            for entry in find_superseded_reads(self.history, sorted(self.entries.values())):
                if entry.message_index < before:
                    self._replace_if_smaller(entry)
        self._truncate_results(chain.from_iterable(old), OLD_RESULT_TOKENS, target)
        if self.size > target:
            # Truncated old steps add little to the activity log, and the server would prefill them again.
            self._drop_steps(old, target // 3)
            self._drop_steps([step for step in recent if self._is_superseded(step)], target // 3)
            recent = [step for step in recent if step[0] in self.entries]
        self._truncate_results(
            chain.from_iterable(recent), max(OLD_RESULT_TOKENS, self.budget.pruning_target // 6), target
        )
        self._drop_steps(recent, target)

    def _group_steps(self, before: int) -> list[list[int]]:
        """Group the indices below `before` into steps. A reply and its tool results can only be dropped together."""
        steps: list[list[int]] = []
        for index in sorted(index for index in self.entries.keys() - self.pinned if index < before):
            if self.history[index].role == "tool" and steps:
                steps[-1].append(index)
            else:
                steps.append([index])
        return steps

    def _find_compared_step(self, steps: list[list[int]], in_flight: list[int]) -> list[int]:
        """Return the last step if it and the step in flight read two files that the model may be comparing.

        After a third file the model is scanning many, and the server would prefill each twice.
        """
        if not steps or not (now := self._get_files_read(in_flight)):
            return []
        before = self._get_files_read(steps[-1])
        earlier = self._get_files_read(
            range(max(self.pinned, default=0), steps[-1][0])[-2:], self.budget.output_tokens // 2
        )
        is_whole = all(self.entries[index].state in ("whole", "bare") for index in steps[-1])
        return steps[-1] if before and is_whole and before.isdisjoint(now) and earlier <= before else []

    def _get_files_read(self, indices: Iterable[int], min_tokens: int = 0) -> set[str]:
        messages = (self.history[index] for index in indices)
        reads = (
            (message.metadata, message) for message in messages if message.metadata and message.metadata.kind == "read"
        )
        return {metadata.subject for metadata, message in reads if metadata.ok and self.cost(message) >= min_tokens}

    def _is_result_or_note(self, index: int) -> bool:
        """Return whether the message at `index` is a tool result or a note, such as an attached file."""
        message = self.history[index]
        return message.role == "tool" or message.kind == "note"

    def _is_superseded(self, step: list[int]) -> bool:
        return {self.entries[index].state for index in step if self._is_result_or_note(index)} == {"superseded"}

    def _count_entry_tokens(self, index: int) -> int:
        return self.cost(self.entries[index].build_message(self.history))

    def _replace_if_smaller(self, entry: PlanEntry) -> None:
        saved = self._count_entry_tokens(entry.message_index) - self.cost(entry.build_message(self.history))
        if saved > 0:
            self.entries[entry.message_index] = entry
            self.size -= saved

    def _truncate_results(self, indices: Iterable[int], limit: int, target: int) -> None:
        for index in indices:
            if self.size <= target:
                return
            message = self.history[index]
            allowed = limit * 2 if contains_any_name(message, self.names) else limit
            # These are rebuilt from whole entries once they are dropped.
            is_list = is_todo_list(message) or (message.kind == "note" and message.text.startswith(GAP))
            has_retained_text = is_list or get_user_text(message) or get_model_text(message)
            if (
                self._is_result_or_note(index)
                and not has_retained_text
                and self._count_entry_tokens(index) > allowed + MIN_RESULT_TOKENS
            ):
                self._replace_if_smaller(truncate_message(index, message, allowed, self.count))

    def _drop_steps(self, steps: list[list[int]], target: int) -> None:
        for step in steps:
            if self.size <= target:
                return
            for index in step:
                self.size -= self._count_entry_tokens(index)
                del self.entries[index]

    def _fit_protected(self, in_flight: list[int], ceiling: int) -> None:
        """Truncate protected messages to `ceiling`, after a huge call, long messages or a smaller window."""
        for index in sorted(self.entries):
            if self.size > ceiling:
                self._replace_if_smaller(strip_message(index, self.history[index]))
        results = [
            index for index in in_flight if self._is_result_or_note(index) and not get_user_text(self.history[index])
        ]
        min_tokens = min(sum(map(self._count_entry_tokens, in_flight)), self.budget.min_output_tokens)
        rest = self.size - self._count_pinned_tokens()
        pinned = sorted(self.pinned)
        for indices in (pinned[:-1], pinned):  # the current request is truncated last
            self._truncate_evenly(indices, self.ceiling - min_tokens + rest)
        self._truncate_evenly(results, ceiling)
        self._drop_steps([in_flight], ceiling)
        self._truncate_evenly(sorted(self.pinned), ceiling)

    def _truncate_evenly(self, indices: list[int], ceiling: int) -> None:
        needs = [self._count_entry_tokens(index) for index in indices]
        for index, need, share in zip(
            indices, needs, allocate_tokens(needs, ceiling - self.size + sum(needs)), strict=True
        ):
            if need > share:
                self._replace_if_smaller(
                    truncate_message(index, self.history[index], max(share - MIN_RESULT_TOKENS, 0), self.count)
                )

    def _finalize_plan(self, retained_tokens: int) -> PruningPlan:
        dropped = [index for index in range(len(self.history)) if index not in self.entries]
        placeholders, notes_from = self.retention.build_entries(
            dropped, self.budget.conversation_tokens - self.size, self._count_pinned_tokens()
        )
        entries = tuple(sorted([*self.entries.values(), *placeholders], key=lambda entry: entry.message_index))
        retained_tokens += self._count_pinned_tokens()
        return PruningPlan(
            self.budget.window, len(self.history), entries, notes_from, self.previous_plan.condensed, retained_tokens
        )
