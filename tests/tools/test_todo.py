import json

import pytest

ITEMS = [("read", "completed"), ("fix", "in_progress"), ("test", "pending")]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("todo_write", {"todos": [{"id": 1, "content": text, "status": status} for text, status in ITEMS]}),
        ("TodoWrite", {"todos": json.dumps([{"content": text, "status": status} for text, status in ITEMS])}),
        ("update_plan", {"explanation": "", "plan": [{"step": text, "status": status} for text, status in ITEMS]}),
        ("update_todo_list", {"todos": "[x] read\n[-] fix\n\n- [ ] test"}),
    ],
)
def test_a_list_is_accepted_and_shown_but_not_advertised(run_tool, server, name, arguments):
    event = run_tool(name, **arguments)
    assert (event.ok, event.brief) == (True, "[x] read\n[>] fix\n[ ] test")
    assert "todo" not in json.dumps(server.requests[0]["tools"])


@pytest.mark.parametrize("arguments", [{"todos": [{"content": "a", "status": "x"}]}, {"todos": [], "merge": True}])
def test_a_list_that_cannot_be_kept_as_meant_is_refused(run_tool, arguments):
    assert not run_tool("todo_write", **arguments).ok
