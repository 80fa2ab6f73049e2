"""The model in use, and what koda knows of it: its window, its counts and how it calls tools."""

from collections.abc import Callable, Sequence
from functools import cached_property

from koda.agent.coaching.profile import COACHED_PROFILE, UNCOACHED_PROFILE, CoachingProfile
from koda.agent.model.reasoning_replay import PROBE_TOOL, detect_reasoning_replay
from koda.agent.model.throughput import ThroughputTracker
from koda.backends.capabilities import Compatibility
from koda.backends.message_order import strip_images, strip_old_reasoning
from koda.backends.profiles import ReasoningReplay
from koda.backends.retries import retry_request
from koda.backends.servers.base import Server, Window
from koda.backends.streaming.reader import Reply, read_reply
from koda.backends.streaming.splitter import ReplyExpectations
from koda.backends.token_counting import TokenCounter
from koda.backends.tool_protocols import apply_tool_protocol, format_message_text
from koda.backends.wire import Request
from koda.config import AgentConfig, ToolProtocol
from koda.errors import TooLongError
from koda.events import Events, Notice
from koda.messages import Message
from koda.store.model_traits import ModelTraits, load_traits, save_traits

FALLBACK_WINDOW = Window(8192, "local-fallback")  # never the trained length: few servers load that much
MIN_WINDOW = 1024
SMALL_MODEL_PARAMETERS = 3_900_000_000  # parameters; from 4B on, current models call tools well
PROTOCOL_DESCRIPTIONS = {
    "native": "native calls",
    "text": "calls written as text",
    "schema": "replies held to a JSON schema",
}


class ConnectedModel:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.window = FALLBACK_WINDOW
        self.throughput = ThroughputTracker()
        self.is_probed = False
        self.reported_protocol: ToolProtocol | None = None  # what the server says of tools
        self.parameters: int | None = None  # as the server reports them
        self.traits = ModelTraits()  # what the model's behaviour has shown
        self.rejects_images = False  # the server has said that the model takes no images, or has refused one
        self.useless_summaries = 0  # in a row
        self._last_probe: tuple[int, Window | None] | None = None
        self._replays: dict[object, ReasoningReplay] = {}

    @property
    def config(self) -> AgentConfig:
        return self.server.config

    @property
    def protocol(self) -> ToolProtocol:
        if self.config.tool_protocol != "auto":
            return self.config.tool_protocol
        if self.coaching.tool_protocol and self.traits.protocol != "text":
            return self.coaching.tool_protocol
        return self.traits.protocol or self.reported_protocol or "native"

    @property
    def is_coached(self) -> bool:
        """Whether there is evidence of a weak model, or the user has turned coaching on."""
        if self.config.coaching == "always" or not self.config.coaching:
            return bool(self.config.coaching)
        is_small = 0 < (self.parameters or 0) < SMALL_MODEL_PARAMETERS
        return is_small or self.traits.needs_help or "schema" in (self.reported_protocol, self.traits.protocol)

    @property
    def coaching(self) -> CoachingProfile:
        return COACHED_PROFILE if self.is_coached else UNCOACHED_PROFILE

    @property
    def writes_plain_code(self) -> bool:
        """Its edits name only their file, and the code follows as a block."""
        return self.coaching.uses_code_blocks and self.protocol == "schema"

    @cached_property
    def counter(self) -> TokenCounter:
        """Counts text alone. A session has a counter that also counts its prompt."""
        return TokenCounter(self.server.count_tokens, self._format_sent_text)

    def _format_sent_text(self, message: Message) -> str:
        text = format_message_text(message, self.protocol, self.server.get_profile().call_format)
        return f"{message.reasoning}\n{text}" if message.reasoning and self.reasoning_replay != "none" else text

    @property
    def reasoning_replay(self) -> ReasoningReplay:
        """Detected at first use, and again after a change to anything that the template sees."""
        if Compatibility.SEND_REASONING in self.server.flags:
            return "all"
        if Compatibility.OMIT_REASONING in self.server.flags:
            return "none"
        key = (self.protocol, self.config.reasoning_effort, repr(self.config.extra_body), self.server.flags)
        if key not in self._replays:
            self._replays[key] = detect_reasoning_replay(self.render_probe, self.server.get_profile(), self.protocol)
        return self._replays[key]

    def render_probe(self, messages: Sequence[Message], replay: ReasoningReplay) -> str:
        request = Request("You are koda.", messages, (PROBE_TOOL,), effort=self.config.reasoning_effort)
        return self.server.render_prompt(self.apply_protocol(request._replace(reasoning_replay=replay)))

    def apply_protocol(self, request: Request) -> Request:
        return apply_tool_protocol(request, self.protocol, self.server.get_profile().call_format)

    def update_traits(self, traits: ModelTraits) -> None:
        self.traits = traits
        save_traits(self._identity, traits)

    def switch_protocol(self, protocol: ToolProtocol, reason: str) -> Notice:
        self.update_traits(self.traits.model_copy(update={"protocol": protocol}))
        return Notice(f"{reason} Tool protocol: {protocol} ({PROTOCOL_DESCRIPTIONS[protocol]}).")

    @property
    def _identity(self) -> str:
        """The key of the saved traits, which become invalid when the server reports another protocol."""
        return f"{self.server.identity} {self.reported_protocol}"

    def probe_server(self, refresh: bool = False) -> Events[None]:
        """Load the model. A window learned from an overflow stays until the server's or context_tokens changes."""
        pinned_window = self.config.context_window
        yield from retry_request(self.server, lambda: self.server.prepare_model(pinned_window))
        loaded = self.server.fetch_window()
        if not self.is_probed:
            self.reported_protocol = self.server.detect_tool_support()
            self.parameters = self.server.get_parameter_count()
            self.traits = load_traits(self._identity)
            self.is_probed = True
            if self.config.tool_protocol == "auto" and self.protocol != "native":
                yield Notice(f"Tool protocol: {self.protocol} ({PROTOCOL_DESCRIPTIONS[self.protocol]}).")
        before, previous = self._last_probe, self.window
        if before and not loaded and not refresh:  # a server that is restarting reports none
            loaded = before[1]
        if (pinned_window, loaded) == before and not refresh:
            return
        self._last_probe = (pinned_window, loaded)
        self.window = Window(pinned_window, "configured") if pinned_window else loaded or FALLBACK_WINDOW
        if pinned_window and loaded and loaded.tokens < pinned_window:
            if self.server.capabilities.sets_window:
                self.window = loaded
                yield Notice(f"{self.server.kind} loaded {loaded.tokens:,} tokens, the most that this model takes.")
            else:
                advice = self.server.capabilities.window_advice
                yield Notice(
                    f"context_tokens={pinned_window} exceeds the server's context window of {loaded.tokens:,} tokens. "
                    f"{advice}"
                )
        elif before and before[0] == pinned_window and previous.tokens != self.window.tokens and not refresh:
            yield Notice(f"The window changed from {previous.tokens:,} to {self.window.tokens:,} tokens.")

    def strip_unsupported_content(self, request: Request) -> Events[Request]:
        """Return `request` without what the server would reject or ignore, so that it is not counted either."""
        messages = request.messages
        if any(message.images for message in messages):
            if not self.rejects_images and self.server.supports_images() is False:
                self.rejects_images = True
                yield Notice(f"{self.server.model} cannot see images, so those in this conversation are left out.")
            if self.rejects_images:
                messages = [strip_images(message) for message in messages]
        # Before the first reply, there is nothing to send back.
        replay = self.reasoning_replay if any(message.role == "assistant" for message in messages) else "none"
        if replay == "turn":
            stripped = strip_old_reasoning(messages, self.server.get_profile().knows_result_tags)
            if not request.prose_only:  # an auxiliary request's instruction does not stay in the conversation
                pairs = zip(messages, stripped, strict=True)
                self.counter.substitutes.update((stored, sent) for stored, sent in pairs if stored is not sent)
            messages = stripped
        return request._replace(messages=messages, reasoning_replay=replay)

    def request_reply(self, request: Request, is_tool: Callable[[str], bool] | None = None) -> Events[Reply]:
        """Send `request`. If `is_tool` is None, nothing in the reply's text is parsed as a call."""
        sent = self.apply_protocol(request)
        is_native = self.protocol == "native"
        # Where calls are made as text, a user who writes one out may well want it made.
        quotable = ("tool", "user") if is_native else ("tool",)
        expected = ReplyExpectations(
            is_tool=None if request.free_text else is_tool,
            tool_names=[tool.name for tool in request.tools],
            answers_in_json=bool(sent.schema),
            calls_are_native=is_native,
            sources=[message.text for message in request.messages if message.role in quotable],
        )
        return retry_request(self.server, lambda: read_reply(self.server, sent, expected))

    def correct_after_overflow(self, refusal: TooLongError, counter: TokenCounter, messages: Sequence[Message]) -> None:
        """After `refusal`, either the window is smaller than assumed, or the request is larger. Correct that one."""
        counted = refusal.prompt or counter.count_prompt(messages)
        loaded = self.server.fetch_window()
        stated = refusal.window or (loaded.tokens if loaded else 0)
        if refusal.prompt:
            counter.correct_counts(messages, refusal.prompt)
        if MIN_WINDOW <= stated < self.window.tokens:
            self.shrink_window(stated)
        elif refusal.window and not refusal.prompt:
            counter.correct_counts(messages, max(refusal.window, counted * 5 // 4))
        elif not refusal.window:
            self.shrink_window(min(counted, self.window.tokens * 7 // 8))

    def shrink_window(self, tokens: int) -> None:
        self.window = Window(max(tokens, MIN_WINDOW), "loaded (the server's reply)")
