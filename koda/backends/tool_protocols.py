"""Three ways to offer tools: natively, as tagged text, or as JSON that a schema constrains."""

import json
from collections.abc import Sequence
from dataclasses import replace

from koda.backends.message_order import wrap_in_result_tags
from koda.backends.profiles import CallFormat
from koda.backends.wire import Request, build_tool_schemas
from koda.config import ToolProtocol
from koda.messages import Json, Message, ToolCall, ToolSpec

ANSWER = ToolSpec(
    "answer",
    "Reply to the user and end your turn.",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)
_EXAMPLE_CALL = ToolCall("", "search", '{"pattern": "def main"}')


def _format_instructions(protocol: ToolProtocol, call_format: CallFormat) -> str:
    if protocol == "schema":
        return 'Each reply is one JSON object: {"name":tool,"arguments":{...}}'
    return f"To use a tool, write this and stop; the result comes next:\n{_format_call(_EXAMPLE_CALL, call_format)}"


def _format_call(call: ToolCall, call_format: CallFormat) -> str:
    if call_format == "json":
        return f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.arguments}}}\n</tool_call>'
    values = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in json.loads(call.arguments).items()
    }
    if call_format == "qwen_xml":
        parameters = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
        return f"<tool_call>\n<function={call.name}>\n{parameters}</function>\n</tool_call>"
    pairs = "".join(f"<arg_key>{name}</arg_key><arg_value>{value}</arg_value>" for name, value in values.items())
    return f"<tool_call>{call.name}{pairs}</tool_call>"


def _format_compact_call(name: str, arguments: Json) -> str:
    """Omit spaces: they cost tokens, and derail a model that Ollama imported without its pre-tokenizer."""
    return json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False, separators=(",", ":"))


def format_message_text(message: Message, protocol: ToolProtocol, call_format: CallFormat = "json") -> str:
    """If `protocol` is `native`, the result only approximates the template's output, for counting."""
    if message.role == "tool":
        return message.text if protocol == "native" else wrap_in_result_tags(message.text)
    if protocol == "schema" and message.role == "assistant":
        if message.calls and "```" in message.text:  # the model gave that edit as a block of code
            return message.text
        answers = (
            [_format_compact_call(ANSWER.name, {"text": message.text})] if message.text or not message.calls else []
        )
        return "\n".join(
            [*answers, *(_format_compact_call(call.name, json.loads(call.arguments)) for call in message.calls)]
        )
    calls = (_format_call(call, call_format) for call in message.calls)
    return "\n".join(filter(None, (message.text, *calls)))


def format_tools(tools: Sequence[ToolSpec], protocol: ToolProtocol, call_format: CallFormat = "json") -> str:
    if protocol == "native":
        return "\n".join(map(json.dumps, build_tool_schemas(tools)))
    lines = ["Tools:"]
    for tool in (*tools, ANSWER) if protocol == "schema" else tools:
        required = tool.parameters.get("required", ())
        names = (name if name in required else f"{name}?" for name in tool.parameters["properties"])
        lines.append(f"{tool.name}({', '.join(names)}): {tool.description}")
    return "\n".join([*lines, _format_instructions(protocol, call_format)])


def build_reply_schema(tools: Sequence[ToolSpec]) -> Json:
    def build_option(tool: ToolSpec) -> Json:
        arguments = tool.parameters | {"additionalProperties": False}
        properties = {"name": {"type": "string", "enum": [tool.name]}, "arguments": arguments}
        return {"type": "object", "properties": properties, "required": ["name", "arguments"]}

    return {"anyOf": [build_option(tool) | {"additionalProperties": False} for tool in tools]}


def apply_tool_protocol(request: Request, protocol: ToolProtocol, call_format: CallFormat = "json") -> Request:
    if request.preamble:
        request = request._replace(messages=[Message("user", request.preamble), *request.messages], preamble="")
    if protocol == "native" or not request.tools:
        return request
    messages = [
        replace(
            message,
            role="user" if message.role == "tool" else message.role,
            text=format_message_text(message, protocol, call_format),
            calls=(),
        )
        for message in request.messages
    ]
    is_constrained = protocol == "schema" and not request.free_text
    return request._replace(
        system=f"{request.system}\n\n{format_tools(request.tools, protocol, call_format)}",
        messages=messages,
        tools=(),
        schema=(request.schema or build_reply_schema([*request.tools, ANSWER])) if is_constrained else None,
    )
