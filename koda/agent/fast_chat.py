"""Recognises the few messages that need no tools. A list of what qualifies, because doubt means the full path."""

import re

from koda.agent.model.connected_model import ConnectedModel
from koda.backends.wire import Request
from koda.events import Events, Finished, StepFinished, Waiting
from koda.messages import Message
from koda.store.conversation import Conversation
from koda.text import compile_lazily

MAX_MESSAGE_LENGTH = 120  # characters
MAX_INSTRUCTIONS_LENGTH = 1000  # characters; with more, the request would not be tiny
SYSTEM = "You are koda, a coding agent in a terminal. Answer briefly."
_SMALL_TALK = compile_lazily(
    r"(?:(?:hi|hello|hey|howdy|hiya|yo|good (?:morning|afternoon|evening))(?: there| koda)?[,.! ]*)?"
    r"(?:how are you(?: doing| today)?|how'?s it going|what'?s up|who are you|what(?:'s| is) your name"
    r"|what(?:'s| is) [\d(][\d .,()]*(?:(?:[-+*/x×^%]|plus|minus|times|divided by)[\d .,()]+)+)?[?.! ]*",
    re.IGNORECASE,
)


def is_small_talk(text: str) -> bool:
    return len(text) <= MAX_MESSAGE_LENGTH and bool(re.search(r"\w", text) and _SMALL_TALK.fullmatch(text.strip()))


def may_become_small_talk(typed: str) -> bool:
    import regex  # the standard library cannot match the start of a pattern

    return len(typed) <= MAX_MESSAGE_LENGTH and bool(
        regex.fullmatch(_SMALL_TALK.pattern, typed, regex.IGNORECASE, partial=True)
    )


def should_use_fast_chat(model: ConnectedModel, text: str) -> bool:
    is_tiny = len(model.config.system_prompt + model.config.instructions) < MAX_INSTRUCTIONS_LENGTH
    is_supported = model.server.capabilities.supports_fast_chat
    return model.server.is_local and is_supported and is_tiny and is_small_talk(text)


def answer_small_talk(model: ConnectedModel, conversation: Conversation, text: str) -> Events[Finished | None]:
    """Answer `text` with one tiny request. Return None if that fails, so that it takes the full path."""
    config = model.config
    system = f"{config.system_prompt or SYSTEM}\n\n{config.instructions}".strip()
    message = Message("user", text, kind="chat")
    yield Waiting("reading")
    reply = yield from model.request_reply(Request(system, [message], effort=config.reasoning_effort))
    usage = reply.usage
    yield StepFinished(0, usage.prompt, usage.cached or 0, usage.generated or 0, usage.cached is None)
    if not reply.message.text or reply.message.calls or reply.finish in ("repeating", "length"):
        return None
    conversation.append_message(message)
    conversation.append_message(Message("assistant", reply.message.text))
    return Finished("answered", reply.message.text)
