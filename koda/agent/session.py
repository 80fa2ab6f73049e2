"""One conversation with one loaded model: its prompt, its budget, and what is sent of it."""

import copy
from collections.abc import Sequence
from contextlib import suppress

from koda.agent.coaching.tool_specs import apply_coaching
from koda.agent.conversation_state import ConversationState
from koda.agent.model.connected_model import ConnectedModel
from koda.agent.system_prompt import Prompt, PromptInputs, build_prompt
from koda.backends.token_counting import MESSAGE_FRAME_TOKENS, TokenCounter
from koda.backends.tool_protocols import ANSWER, apply_tool_protocol
from koda.backends.wire import Request
from koda.config import AgentConfig
from koda.context.budget import Budget, make_budget
from koda.context.message_truncation import TRANSCRIPT_NAME
from koda.context.plan import PruningPlan
from koda.context.pruning import needs_pruning, prune_history, reset_plan_if_resized
from koda.context.retained_messages import format_transcript
from koda.events import Cut, Event, Events, Fill, Notice
from koda.messages import Message
from koda.store.conversation import Conversation
from koda.testing.environment import describe_test_command
from koda.text import printable
from koda.tools.base import OutputLimit
from koda.workspace.instructions import read_project


class Session:
    """Complete when built. The prompt and the budget follow their inputs, so nobody has to renew them."""

    def __init__(self, model: ConnectedModel, state: ConversationState) -> None:
        self.model = model
        self.state = state
        self.conversation = state.conversation
        self.tool_context = state.tool_context
        self.tool_registry = state.services.tool_registry
        # Fixed for the session, since a change of mode must not invalidate the server's cache.
        self._is_sandboxed = self.config.sandbox and self.config.approve != "all"
        self.project = read_project(self.tool_context.workspace, self.tool_context.secrets.mask_without_scan)
        test_hint = describe_test_command(self.tool_context.workspace.root)  # once, or the cache would break
        self._test_hint = self.tool_context.secrets.mask_without_scan(test_hint)  # a test script may set variables
        self._measured = self._measure_prompt(self._collect_prompt_inputs(), model.counter)
        self._reserved_tokens = 0  # tokens under the threshold that a fork reserves for the coming message
        self.prepared: tuple[Conversation, list[Event]] | None = None  # see prefill/speculative_compaction.py
        self.tokens_of_notes = 0  # what the model generated when it was last asked for notes

    def create_fork(self, reserved_tokens: int) -> "Session":
        fork = copy.copy(self)
        fork.conversation = self.conversation.create_fork()
        fork._reserved_tokens = reserved_tokens
        return fork

    @property
    def config(self) -> AgentConfig:
        return self.model.config

    @property
    def prompt(self) -> Prompt:
        return self._get_measured_prompt()[0]

    @property
    def counter(self) -> TokenCounter:
        """Its totals include the prompt."""
        return self._get_measured_prompt()[1]

    @property
    def budget(self) -> Budget:
        """Raises UsageError if the prompt leaves too few tokens for the conversation."""
        config = self.config
        sizes = (config.compaction_reserve_tokens, config.keep_recent_tokens, config.auto_compact_at)
        budget = make_budget(self.model.window.tokens, *sizes).reserve_fixed_tokens(self.counter.fixed_tokens)
        return budget._replace(
            compaction_threshold=budget.compaction_threshold - self._reserved_tokens,
            unprunable_tokens=reset_plan_if_resized(budget, self.conversation.plan).unprunable_tokens,
        )

    @property
    def plan(self) -> PruningPlan:
        return reset_plan_if_resized(self.budget, self.conversation.plan)

    def _collect_prompt_inputs(self) -> PromptInputs:
        inputs = PromptInputs(
            system_prompt=self.config.system_prompt,
            instructions=self.config.instructions,
            project=self.project,
            workspace=printable(str(self.tool_context.workspace.root)),
            is_sandboxed=self._is_sandboxed,
            started=self.conversation.started,
            facts=self.conversation.facts,
            tools=self.tool_registry.build_specs(self.config.tool_prompts),
            protocol=self.model.protocol,
            window=self.model.window.tokens,
            test_hint="" if self.model.writes_plain_code else self._test_hint,
        )
        return (
            apply_coaching(inputs, self.model.reported_protocol != "schema") if self.model.writes_plain_code else inputs
        )

    def _get_measured_prompt(self) -> tuple[Prompt, TokenCounter]:
        prompt, counter = self._measured
        if (inputs := self._collect_prompt_inputs()) != prompt.inputs:
            self._measured = self._measure_prompt(inputs, counter)
        return self._measured

    def _measure_prompt(self, inputs: PromptInputs, counter: TokenCounter) -> tuple[Prompt, TokenCounter]:
        prompt = build_prompt(inputs, counter.count_unscaled, self.tool_context.artifacts.save_output)
        probe = Message("user", "x")
        if whole := self.model.server.count_request(
            apply_tool_protocol(prompt.build_request([probe]), inputs.protocol)
        ):
            return prompt, counter.copy_with_fixed_tokens(whole - counter.count_message(probe))
        return prompt, counter.copy_with_fixed_tokens(
            2 * MESSAGE_FRAME_TOKENS + sum(counter.count_unscaled(part.text) for part in prompt.list_sent_parts())
        )

    def build_request(self, messages: Sequence[Message]) -> Request:
        """Build the request for `messages`. This has no side effect."""
        return self.prompt.build_request(messages)._replace(effort=self.config.reasoning_effort)

    def is_tool(self, name: str) -> bool:
        return name == ANSWER.name or self.tool_registry.find_tool(name) is not None

    def get_output_limit(self, tokens: int | None = None) -> OutputLimit:
        budget = self.budget
        return OutputLimit(
            budget.output_tokens if tokens is None else tokens, self.counter.count_text, budget.preview_tokens
        )

    def get_messages(self) -> list[Message]:
        return self.plan.build_messages(self.conversation.history)

    def is_over_threshold(self) -> bool:
        return needs_pruning(self.conversation.history, self.budget, self.plan, self.counter.count_message)

    def count_tokens(self) -> int:
        """Return the size of the next request as it is now. Only the newest part of a very long one is counted."""
        return self.counter.count_prompt(self.get_messages()[-self.model.window.tokens // 8 :])

    def get_fill(self) -> Fill:
        return Fill(min(self.count_tokens(), self.model.window.tokens), self.model.window.tokens)

    def preview_plan(self, force: bool = False) -> PruningPlan:
        """Return the plan that the next request would use, without pruning."""
        counter = self.counter
        return prune_history(
            self.conversation.history, self.budget, self.plan, counter.count_message, counter.count_text, force
        )[1]

    def prune_if_needed(self, force: bool = False, condensed: str = "") -> Events[list[Message]]:
        """Return the messages to send, pruned if due. `condensed` replaces the notes that no longer fit."""
        if not (force or self.is_over_threshold()):
            return self.get_messages()
        before = self.count_tokens()
        self.refresh_facts()  # the cache is about to break anyway
        counter = self.counter
        plan = self.plan._replace(condensed=condensed) if condensed else self.plan
        view, plan = prune_history(
            self.conversation.history, self.budget, plan, counter.count_message, counter.count_text, force
        )
        self.conversation.set_plan(plan)
        self.save_transcript()
        if (after := counter.count_prompt(view)) < before:
            yield Cut(before, after, plan.describe_pruning())
        return view

    def refresh_facts(self, request: str = "") -> None:
        """Choose the remembered facts again, for `request` or else for the latest one."""
        requests = (message.text for message in reversed(self.conversation.history) if message.is_request)
        self.conversation.set_facts(
            self.tool_context.memory.select_facts(request or next(requests, ""), self.model.window.tokens)
        )

    def save_transcript(self) -> None:
        """Save the user and assistant text, so that the model can look up what pruning removed."""
        if self.conversation.is_fork:
            return
        if path := self.tool_context.artifacts.get_output_path(TRANSCRIPT_NAME):
            with suppress(OSError):  # reading it then says that it is not kept
                self.tool_context.artifacts.write_artifact(
                    path.name, format_transcript(self.conversation.active_messages).encode(errors="replace")
                )

    def report_prompt_notices(self) -> None:
        for text in self.prompt.notices:
            self.tool_context.notices.add_once(Notice(text))
