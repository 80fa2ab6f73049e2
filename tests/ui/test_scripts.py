"""The flags and commands that scripts use across runs."""

import json

from tests.support.replies import ScriptedReply, make_call


def test_a_conversation_is_found_and_resumed_by_its_id_and_no_save_leaves_none(koda, server):
    conversation_id = json.loads(koda("ask", "--json", "Fix the Straße parser").stdout.splitlines()[-1])[
        "conversation_id"
    ]
    assert koda("ask", "--no-save", "A one-off question").returncode == 0
    assert len(koda("sessions").stdout.splitlines()) == 1
    assert koda("sessions", "--search", "straße").stdout.startswith(conversation_id)
    assert koda("sessions", "--search", "one-off").returncode == 1
    assert koda("ask", "--resume", conversation_id, "Go on").returncode == 0
    assert "Straße parser" in server.requests[-1]["messages"][1]["content"]


def test_a_schema_file_gives_json_and_empty_input_gets_a_notice(koda, server, project):
    (project / "schema.json").write_text('\ufeff{"type": "array"}\r\n')
    server.script = [ScriptedReply("[1]")]
    process = koda("ask", "--schema", "schema.json", "List them", input="")
    assert (process.returncode, process.stdout) == (0, "[1]\n")
    assert "Standard input was empty" in process.stderr
    (project / "schema.json").write_text("{type}")
    process = koda("ask", "--schema", "schema.json", "List them")
    assert process.returncode == 2
    assert "schema.json is not valid JSON" in process.stderr


def test_exit_code_3_recommends_approve_edits_which_then_works(koda, server, project):
    server.script = [make_call("write_file", path="a.txt", content="x")]
    refused = koda("ask", "Write it")
    assert refused.returncode == 3
    assert "--approve edits" in refused.stderr
    server.script = [make_call("write_file", path="a.txt", content="x")]
    assert koda("ask", "--approve", "edits", "Write it").returncode == 0
    assert (project / "a.txt").exists()


def test_a_first_prompt_starts_a_chat_in_which_turns_are_rewound(koda, server):
    process = koda("First task", input="Second task\n:rewind\n:rewind 1\n:redo\n:retry\n:fork 1\nThird task\n")
    assert "1  Second task\n2  First task" in process.stdout
    assert "Restored 1 rewound turn" in process.stdout
    assert server.requests[1]["messages"] == server.requests[2]["messages"]
    assert "Second task" not in json.dumps(server.requests[3])
    assert len(koda("sessions").stdout.splitlines()) == 2


def test_a_misspelled_or_misplaced_subcommand_is_not_a_prompt(koda, server):
    assert koda("sesions").returncode == 2
    assert "options go after the subcommand" in koda("--yes", "ask", "Go").stderr
    assert not server.requests
