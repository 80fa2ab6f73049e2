import pytest

from koda.errors import UsageError
from tests.support.replies import make_call


def test_output_shows_any_result_whole_also_after_a_resume(enter_line, agent, server):
    server.script = [make_call("run_command", command="seq 10000 19999"), make_call("run_command", command="echo end")]
    enter_line("Count")
    assert "15000" not in server.get_last_prompt()
    conversation_id = agent.conversation.id
    for _ in range(2):
        assert enter_line(":output") == "✓ run_command echo end\nend\n"
        assert enter_line(":output 2").split("\n")[1:10001] == list(map(str, range(10000, 20000)))
        assert enter_line(":output list") == "  2 ✓ run_command seq 10000 19999\n  1 ✓ run_command echo end\n"
        enter_line(":new")
        enter_line(f":resume {conversation_id}")
    with pytest.raises(UsageError, match=r"from 1 .* to 2"):
        enter_line(":output 3")
