"""Opens a conversation file without an agent."""

from koda.store.conversation import Conversation
from koda.system.notices import NoticeQueue


def load_conversation(project, path, notices=None):
    conversation = Conversation(project, notices or NoticeQueue(), lambda text: text, path)
    conversation.close_calls()
    return conversation
