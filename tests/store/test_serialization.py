import json
import shutil
from pathlib import Path

import pytest

from koda.messages import CommandResult
from koda.store.journal import read_records
from koda.store.serialization import decode_message, decode_plan, encode_message, encode_plan
from koda.system.notices import NoticeQueue
from tests.support.conversations import load_conversation

SAMPLE = Path(__file__).with_name("conversation-3.jsonl")


def test_format_3_opens_whole(project):
    conversation = load_conversation(project, Path(shutil.copy(SAMPLE, project)), queue := NoticeQueue())
    conversation.journal.close()
    assert not list(queue.flush_notices())
    assert [message.metadata.command_result for message in conversation.history[-3:]] == [
        CommandResult("exited", 0, (2,), is_reverted=True),
        CommandResult("timeout", timeout_seconds=1.5),
        CommandResult("running", job_number=1),
    ]
    sent = conversation.plan.build_messages(conversation.history)
    assert [message.text for message in sent] == ["Fix a.py", "Goal: fix", "Ran: make"]


@pytest.mark.parametrize(
    ("record_type", "decode", "encode"),
    [("message", decode_message, encode_message), ("plan", decode_plan, encode_plan)],
)
def test_encoding_reproduces_the_sample(record_type, decode, encode):
    records = [record for record in read_records(SAMPLE)[0] if record.pop("type") == record_type]
    assert records
    assert [json.loads(json.dumps(encode(decode(record)))) for record in records] == records
