"""Encodes a `Request` as the JSON body of a chat request. Performs no I/O."""

import json
import re
from dataclasses import dataclass

from koda.backends import message_order
from koda.backends.capabilities import LLAMA_SAMPLING_FIELDS, Compatibility, ServerCapabilities
from koda.backends.profiles import ModelProfile
from koda.backends.wire import Request, build_tool_schemas, get_nested
from koda.config import AgentConfig, Effort
from koda.messages import Json, Message, ToolCall
from koda.system.files import compute_digest

DEFAULT_MAX_TOKENS = 2048  # where the window is unknown
_NO_SIGNATURE = "skip_thought_signature_validator"  # Gemini's documented placeholder for calls of other models


@dataclass(frozen=True)
class RequestEncoder:
    request: Request
    model: str
    config: AgentConfig
    capabilities: ServerCapabilities
    flags: Compatibility
    profile: ModelProfile

    def encode_openai(self) -> Json:
        request, config = self.request, self.config
        messages = [self._encode_message(message) | {"role": role} for role, message in self._order_messages()]
        body: Json = {"model": self.model, "messages": messages, "stream": config.stream}
        if config.stream and Compatibility.OMIT_STREAM_OPTIONS not in self.flags:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = build_tool_schemas(request.tools)
            if request.prose_only and self.capabilities.supports_tool_choice_none:
                body["tool_choice"] = "none"
        if request.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "call", "schema": request.schema}}
        if request.stop:
            body["stop"] = list(request.stop)
        body |= self._encode_sampling() | self._encode_effort() | config.extra_body
        required_limit = (
            (request.free_tokens or DEFAULT_MAX_TOKENS) if Compatibility.REQUIRE_MAX_TOKENS in self.flags else 0
        )
        if limit := request.max_tokens or config.reply_limit or required_limit:
            body.pop("max_tokens", None)
            name = "max_completion_tokens" if Compatibility.USE_MAX_COMPLETION_TOKENS in self.flags else "max_tokens"
            # vLLM and SGLang reject a limit above the free window
            body[name] = min(limit, request.free_tokens or limit)
        if self.capabilities.dialect == "template":
            configured = body.pop("chat_template_kwargs", None)
            options = self.profile.template_options | ({"enable_thinking": False} if self._effort == "none" else {})
            options |= configured if isinstance(configured, dict) else {}
            if options and Compatibility.OMIT_TEMPLATE_OPTIONS not in self.flags:
                body["chat_template_kwargs"] = options
        return body

    def encode_ollama(self, context_size: int | None) -> Json:
        request, config = self.request, self.config
        messages = []
        tool_names: dict[str, str] = {}
        ordered = self._order_messages()
        for role, message in ordered:
            encoded: Json = {"role": role, "content": message.text}
            if message.reasoning and (self._sends_reasoning or message is ordered[-1][1]):
                encoded["thinking"] = message.reasoning
            if message.images:
                encoded["images"] = [image.data for image in message.images]
            if message.calls:
                tool_names = {call.id: call.name for call in message.calls}
                encoded["tool_calls"] = [
                    {"id": call.id, "function": {"name": call.name, "arguments": json.loads(call.arguments)}}
                    for call in message.calls
                ]
            elif role == "tool":
                encoded |= {"tool_name": tool_names.get(message.call_id, ""), "tool_call_id": message.call_id}
            messages.append(encoded)
        body: Json = {"model": self.model, "messages": messages, "stream": config.stream}
        body |= {"tools": build_tool_schemas(request.tools)} if request.tools else {}
        body |= {"format": request.schema} if request.schema else {}
        if (effort := self._effort) != "off":
            body["think"] = effort != "none" and (Compatibility.OMIT_EFFORT_LEVEL in self.flags or effort)
        extra = get_nested(config.extra_body, "options")
        limit = request.max_tokens or config.reply_limit or None
        overrides = {"num_ctx": context_size or None, "num_predict": limit, "stop": list(request.stop) or None}
        # Ollama's default penalty makes a model avoid the identifiers that it has just written, which corrupts code.
        sampling = self._encode_sampling() | ({"repeat_penalty": 1.0} if request.free_text else {})
        # Ollama ignores these at the top level of `extra_body`, where other servers read them.
        sampling |= {name: config.extra_body[name] for name in LLAMA_SAMPLING_FIELDS if name in config.extra_body}
        options = sampling | (extra if isinstance(extra, dict) else {})
        options = {key: value for key, value in (*options.items(), *overrides.items()) if value is not None}
        fixed = {"options": options, "truncate": False, "shift": False}
        return body | {"keep_alive": config.keep_alive} | config.extra_body | fixed

    @property
    def _effort(self) -> Effort:
        if Compatibility.DISABLE_REASONING in self.flags:
            return "none"
        return "off" if Compatibility.OMIT_EFFORT in self.flags else self.request.effort

    @property
    def _temperature(self) -> float | None:
        """A model that needs a schema is too inaccurate for sampling, so its default is 0."""
        default = 0 if self.request.schema or self.request.free_text else None
        return next(
            (value for value in (self.request.temperature, self.config.temperature) if value is not None), default
        )

    @property
    def _sends_reasoning(self) -> bool:
        return self.request.reasoning_replay != "none" and Compatibility.OMIT_REASONING not in self.flags

    def _encode_sampling(self) -> Json:
        """Return the profile's values under the user's temperature. The caller applies `extra_body` on top."""
        values = self.profile.sampling
        if self._effort == "none" and self.profile.sampling_without_reasoning is not None:
            values = self.profile.sampling_without_reasoning
        accepted = {name: value for name, value in values.items() if name in self.capabilities.sampling_fields}
        return accepted | ({} if self._temperature is None else {"temperature": self._temperature})

    def _encode_effort(self) -> Json:
        match self.capabilities.dialect, self._effort:
            case (_, "off") | ("template", "none"):
                return {}
            case "deepseek", "none":
                return {"thinking": {"type": "disabled"}}
            case "openrouter", _:
                return {"reasoning": {"effort": self._effort}}
            case "template", _:
                return {"reasoning_effort": self.profile.effort_names.get(self._effort, self._effort)}
        return {"reasoning_effort": self._effort}

    def _order_messages(self) -> list[tuple[str, Message]]:
        request = self.request
        system = [Message("user", request.system)] if request.system else []
        # The last note of a prose request is an instruction, which a model may ignore inside a tool result.
        end = -1 if request.prose_only and not self.profile.knows_result_tags else len(request.messages)
        messages = message_order.convert_notes_to_results(request.messages[:end], self.profile.knows_result_tags)
        messages += request.messages[end:]
        if not self.capabilities.supports_tool_result_images:
            messages = message_order.move_images_after_results(messages)
        if Compatibility.OMIT_SYSTEM_ROLE in self.flags:
            system, messages = [], [*system, *messages]
        messages = message_order.alternate_roles(messages)
        if Compatibility.SPLIT_PARALLEL_CALLS in self.flags | self.profile.flags:
            messages = message_order.split_parallel_calls(messages)
        if request.reasoning_replay in ("inline", "inline_doubled"):
            messages = message_order.inline_old_reasoning(messages, request.reasoning_replay == "inline_doubled")
        return [*(("system", message) for message in system), *((message.role, message) for message in messages)]

    def _encode_message(self, message: Message) -> Json:
        encoded: Json = {"role": message.role, "content": message.text}
        if message.images:
            urls = (f"data:{image.media_type};base64,{image.data}" for image in message.images)
            images = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
            encoded["content"] = [{"type": "text", "text": message.text}, *images]
        if message.role == "tool":
            encoded["tool_call_id"] = self._encode_call_id(message.call_id)
        if message.calls:
            encoded["tool_calls"] = [self._encode_call(call, call is message.calls[0]) for call in message.calls]
        if message.role == "assistant" and Compatibility.SEND_REASONING in self.flags:
            encoded["reasoning_content"] = message.reasoning
        elif message.reasoning and self._sends_reasoning:
            encoded |= dict.fromkeys(self.capabilities.reasoning_fields, message.reasoning)
        if message.reasoning_details and Compatibility.SEND_REASONING_DETAILS in self.flags:
            encoded["reasoning_details"] = json.loads(message.reasoning_details)
        return encoded

    def _encode_call(self, call: ToolCall, is_first: bool) -> Json:
        function = {"name": call.name, "arguments": call.arguments}
        encoded: Json = {"id": self._encode_call_id(call.id), "type": "function", "function": function}
        if Compatibility.SEND_THOUGHT_SIGNATURES in self.flags and (call.signature or is_first):
            encoded["extra_content"] = {"google": {"thought_signature": call.signature or _NO_SIGNATURE}}
        return encoded

    def _encode_call_id(self, call_id: str) -> str:
        is_valid = Compatibility.SHORTEN_CALL_IDS not in self.flags or re.fullmatch("[A-Za-z0-9]{9}", call_id)
        return call_id if is_valid else compute_digest(call_id.encode())[:9]
