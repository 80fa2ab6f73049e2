import json
import subprocess
import sys
import threading

import pytest

from koda import Agent, AgentConfig
from koda.backends.token_counting import estimate_tokens
from koda.errors import UsageError
from koda.events import Notice, ToolFinished, drain
from koda.messages import ToolSpec
from koda.permissions.approvals import Decision
from koda.tools.mcp.arguments import convert_arguments
from koda.tools.mcp.signatures import LISTING_TOKENS, format_listing
from koda.ui.commands.lookup import list_command_summaries
from koda.ui.commands.turns import start_turn
from tests.support.mcp_server import build_launch_config, list_started_pids
from tests.support.replies import ScriptedReply, make_call
from tests.support.waiting import is_alive, wait_until

pytest.importorskip("mcp")


@pytest.fixture
def toy(name_servers):
    name_servers(toy=build_launch_config())


def use_tool(tool, /, **arguments):
    return make_call("use_tool", name=tool, arguments=arguments)


def collect_results(agent, server, *replies):
    server.script = list(replies)
    return [event for event in agent.run("Take the next step.") if isinstance(event, ToolFinished)]


def get_tool_description(server):
    tools = {tool["function"]["name"]: tool["function"] for tool in server.requests[-1]["tools"]}
    return tools["use_tool"]["description"] if "use_tool" in tools else None


def test_with_no_server_there_is_no_tool(agent, server):
    agent.ask("Look around.")
    assert get_tool_description(server) is None


def test_a_server_that_has_never_run_shows_its_tools_and_ends_with_koda(toy, agent, server, project):
    assert list_started_pids(project) == []
    agent.ask("Look around.")
    assert "toy: echo(text,times?)" in get_tool_description(server)
    first, second = collect_results(
        agent, server, use_tool("toy.echo", text="hi"), use_tool("toy.echo", text="a", times=2)
    )
    assert (first.text, second.text) == ("hi", "aa")
    (process,) = list_started_pids(project)
    agent.close()
    assert not is_alive(process)


def test_signatures_reach_the_next_conversation_without_a_start(toy, make_agent, server, project):
    agent = make_agent(server)
    collect_results(agent, server, use_tool("toy.echo", text="hi"))
    agent.ask("Go on.")
    assert server.requests[-1]["tools"] == server.requests[0]["tools"]
    make_agent(server).ask("Look around.")
    assert "echo(text,times?)" in get_tool_description(server)
    assert "the text to use" not in server.get_last_prompt()
    assert len(list_started_pids(project)) == 1


def test_schemas_come_on_request_and_after_a_wrong_call(toy, agent, server):
    tools, schema, wrong_type, misspelt, unknown, elsewhere = collect_results(
        agent,
        server,
        make_call("use_tool", name="toy"),
        make_call("use_tool", name="toy.echo"),
        use_tool("toy.echo", text="a", times="twice"),
        use_tool("toy.echo", text="a", tims=2),
        use_tool("toy.eco", text="a"),
        use_tool("other.echo", text="a"),
    )
    assert "toy.echo(text,times?): Does echo." in tools.text
    assert "toy.endless()" in tools.text  # from the second page of the list
    assert [result.ok for result in (tools, schema, wrong_type, misspelt, unknown)] == [True, True, False, False, False]
    assert all("the times to use" in result.text for result in (schema, wrong_type, misspelt))
    assert "there is no argument tims" in misspelt.text
    assert "Did you mean echo?" in unknown.text
    assert "the servers are toy" in elsewhere.text


@pytest.mark.parametrize(
    "reply",
    [
        make_call("toy.read_file", path="a.txt"),
        make_call("mcp__toy__read_file", path="a.txt"),
        make_call("use_tool", tool="toy.read_file", args='{"path": "a.txt"}'),
    ],
)
def test_calls_as_models_write_them(toy, agent, server, project, reply):
    (project / "a.txt").write_text("read by koda itself")
    (result,) = collect_results(agent, server, reply)
    assert (result.name, result.text) == ("use_tool", "the server's own a.txt")


@pytest.mark.parametrize("coaching", [False, "always"])
def test_a_model_without_native_calls_gets_the_tool_too(toy, make_agent, server, coaching):
    tool_call = {"name": "use_tool", "arguments": {"name": "toy.echo", "arguments": {"text": "hi"}}}
    answer = {"name": "answer", "arguments": {"text": "Done."}}
    agent = make_agent(server, tool_protocol="schema", coaching=coaching)
    (result,) = collect_results(agent, server, ScriptedReply(json.dumps(tool_call)), ScriptedReply(json.dumps(answer)))
    assert result.text == "hi"
    assert "use_tool(name, arguments?)" in server.requests[0]["messages"][0]["content"]


def test_a_long_result_is_paged(toy, agent, server):
    first, rest = collect_results(
        agent,
        server,
        use_tool("toy.echo", text="a line\n", times=9000),
        make_call("read_file", path="out:1", offset=8999),
    )
    assert "read_file out:1 offset=" in first.text
    assert rest.text == "a line\na line"
    assert server.overflows == 0


def test_a_secret_in_a_result_is_masked(name_servers, agent, server, project):
    secret = "zq81Lm0xPw72Ka9fTT3b"
    (project / ".env").write_text(f"API_TOKEN={secret}\n")
    name_servers(toy=build_launch_config(env={"KEY": secret}))
    (result,) = collect_results(agent, server, use_tool("toy.variable", name="KEY"))
    assert result.ok
    assert secret not in server.get_last_prompt()


def test_content_that_is_not_text_is_named(toy, agent, server):
    content = [
        {"type": "resource", "resource": {"uri": "file:///a", "text": "embedded"}},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    ]
    (result,) = collect_results(agent, server, use_tool("toy.blocks", content=content))
    assert result.text.startswith("embedded\n")
    assert result.text.count("left out") == 2


def test_a_server_gets_only_the_variables_that_are_named(name_servers, agent, server, monkeypatch):
    monkeypatch.setenv("COLOUR", "green")
    name_servers(
        toy=build_launch_config(env={"A": "${COLOUR}", "B": "${NOT_SET:-plain}"}),
        bare=build_launch_config(env={"A": "${NOT_SET}"}),
    )
    questions = [use_tool("toy.variable", name=name) for name in ("A", "B", "COLOUR")]
    tool_results = collect_results(agent, server, *questions, make_call("use_tool", name="bare"))
    missing = "The MCP server bare needs the variable NOT_SET, which is not set."
    assert [result.text for result in tool_results] == ["green", "plain", "unset", missing]


@pytest.mark.parametrize(
    ("tool", "expected_text", "starts"),
    [
        ("fail", "the disk is full", 1),
        ("refuse", "not today", 1),
        ("hang", "toy did not answer within 1 s, so the request was cancelled.", 2),
        ("die", "toy ended with exit code 1 (out of memory).", 2),
        ("flood", "toy floods its output", 2),
        ("endless", "toy sent a message over the limit of 16 MB.", 2),
    ],
)
def test_a_faulty_server_gives_one_line_and_is_started_again(
    toy, agent, server, project, capfd, tool, expected_text, starts
):
    collect_results(agent, server, use_tool("toy.echo", text="first"))
    agent.config.command_timeout = 1 if tool == "hang" else 60
    (failed,) = collect_results(agent, server, use_tool(f"toy.{tool}"))
    assert not failed.ok
    assert expected_text in failed.text
    assert "\n" not in failed.text
    agent.config.command_timeout = 60
    assert collect_results(agent, server, use_tool("toy.echo", text="again"))[0].text == "again"
    assert len(list_started_pids(project)) == starts
    assert not any(map(is_alive, list_started_pids(project)[:-1]))
    assert capfd.readouterr().err == ""


def test_a_slow_call_is_cancelled_and_the_server_keeps_running(toy, agent, server, project):
    agent.ask("Look around.")
    agent.config.command_timeout = 0.3
    (slow,) = collect_results(agent, server, use_tool("toy.wait"))
    assert not slow.ok
    wait_until((project / "cancelled").exists)
    agent.config.command_timeout = 60
    assert collect_results(agent, server, use_tool("toy.echo", text="again"))[0].text == "again"
    assert len(list_started_pids(project)) == 1


def test_a_changed_tool_list_is_followed_without_changing_the_prompt(toy, agent, server):
    results = collect_results(agent, server, use_tool("toy.grow"), use_tool("toy.echo", text="a"))
    assert "".join(result.text for result in results).count("new or changed tools of toy: added()") == 1
    assert server.requests[-1]["tools"] == server.requests[0]["tools"]


@pytest.mark.parametrize("repeat_count", [1, 100])
def test_instructions_are_sent_once_in_the_prompt_or_with_the_first_result(name_servers, agent, server, repeat_count):
    name_servers(toy=build_launch_config(env={"INSTRUCTIONS": "Begin with echo. " + "Be brief. " * repeat_count}))
    collect_results(agent, server, use_tool("toy.echo", text="a"), use_tool("toy.echo", text="b"))
    assert json.dumps(server.requests[-1]).count("Begin with echo.") == 1
    assert ("Begin with echo." in get_tool_description(server)) == (repeat_count == 1)


def test_values_in_the_xml_form_are_converted_by_the_schema(toy, agent, server):
    def format_call(name, **arguments):
        values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
        return ScriptedReply(f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>")

    blocks = format_call("toy.blocks", content='[{"type": "text", "text": "from an array"}]')
    results = collect_results(agent, server, blocks, format_call("toy.echo", text="12", times="2"))
    assert [result.text for result in results] == ["from an array", "1212"]


def test_nested_and_optional_values_are_converted():
    properties = {
        "flag": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "ids": {"type": "array", "items": {"$ref": "#/$defs/id"}},
        "label": {"type": ["string", "integer"]},
    }
    tool = ToolSpec("t", "", {"properties": properties, "$defs": {"id": {"type": "integer"}}})
    converted = convert_arguments({"flag": "True", "ids": "['1', 2]", "label": "3"}, tool)
    assert converted == {"flag": True, "ids": [1, 2], "label": "3"}


def test_a_server_that_fails_to_list_is_reported_and_not_tried_at_each_start(name_servers, make_agent, server):
    name_servers(gone={"command": "./no-such-server"})
    for expected_count in (1, 0):
        notices = [event.text for event in make_agent(server).run("Look around.") if isinstance(event, Notice)]
        assert sum(":mcp gone tries again" in text for text in notices) == expected_count


def test_a_prompt_is_a_command(toy, agent, server):
    drain(start_turn(agent, "/toy:greet Ada in plain words"))
    assert "Greet Ada (in plain words)." in server.get_last_prompt()
    assert list_command_summaries(agent)["toy:greet"] == "NAME [STYLE] · Greets someone."
    with pytest.raises(UsageError, match="needs name"):
        drain(start_turn(agent, "/mcp__toy__greet style=warmly"))


def test_a_server_that_cannot_be_reached(name_servers, agent, server, closed_address):
    name_servers(
        gone={"command": "./no-such-server"},
        broken={"command": sys.executable, "args": ["-c", "import no_such_module"]},
        down={"url": f"http://{closed_address}/mcp"},
        wrong={"url": f"{server.url}/mcp"},
    )
    missing, broken, down, wrong = collect_results(
        agent, server, *(make_call("use_tool", name=name) for name in ("gone", "broken", "down", "wrong"))
    )
    assert missing.text == "The MCP server gone could not be started (No such file or directory: ./no-such-server)."
    assert "No module named 'no_such_module'" in broken.text
    assert down.text.startswith("The MCP server down failed (")
    assert "answered 404" in wrong.text


def test_a_cancel_ends_a_call(toy, agent, server, project):
    def cancel_when_hanging():
        wait_until((project / "hanging").exists)
        agent.cancel()

    threading.Thread(target=cancel_when_hanging).start()
    server.script = [use_tool("toy.hang")]
    assert list(agent.run("Wait."))[-1].outcome == "stopped"
    agent.close()
    assert not is_alive(list_started_pids(project)[0])


def test_a_busy_server_does_not_outlive_a_killed_koda(toy, server, project):
    server.script = [use_tool("toy.hang")]
    command = [sys.executable, "-m", "koda", "ask", "--yes", "--base-url", server.url, "Wait."]
    with subprocess.Popen(command, cwd=project, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as koda:
        try:
            wait_until((project / "hanging").exists)
        finally:
            koda.kill()
    wait_until(lambda: not is_alive(list_started_pids(project)[0]))


def test_calls_follow_the_approval_mode(toy, make_agent, server):
    questions, decisions = [], [Decision(False, reason="not that"), Decision(True, always=True)]

    def record_and_decide(permission):
        questions.append(permission)
        return decisions.pop(0)

    agent = make_agent(server, record_and_decide, approve="edits")
    tool_results = collect_results(
        agent, server, *(use_tool("toy.echo", text=word) for word in ("one", "two", "three"))
    )
    assert [result.text for result in tool_results] == ["The user said no: not that", "two", "three"]
    assert [result.subject for result in questions] == ['toy.echo {"text": "one"}', 'toy.echo {"text": "two"}']
    (planned,) = collect_results(make_agent(server, approve="plan"), server, use_tool("toy.echo", text="four"))
    assert not planned.ok


def test_a_projects_server_needs_agreement_and_again_after_a_change(name_servers, make_agent, server, project):
    def collect_questions(answer):
        questions = []
        agent = make_agent(server, lambda permission: questions.append(permission) or Decision(answer))
        collect_results(agent, server, make_call("use_tool", name="toy"))
        return questions

    name_servers(in_project=True, toy=build_launch_config(env={"MODE": "fast"}))
    (question,) = collect_questions(False)
    assert question.action == "start"
    assert '"MODE": "fast"' in question.subject
    assert list_started_pids(project) == []
    assert len(collect_questions(True)) == 1
    assert collect_questions(False) == []
    name_servers(in_project=True, toy=build_launch_config(env={"MODE": "slow"}))
    assert len(collect_questions(False)) == 1
    assert len(list_started_pids(project)) == 2


def test_projects_server_is_found_from_a_subdirectory(name_servers, server, project):
    name_servers(in_project=True, toy=build_launch_config())
    for name in (".git", "sub"):
        (project / name).mkdir()
    with Agent(AgentConfig(base_url=server.url, approve="all"), project / "sub") as agent:
        assert collect_results(agent, server, use_tool("toy.echo", text="hi"))[0].text == "hi"
    assert len(list_started_pids(project)) == 1


def test_a_project_cannot_replace_the_users_server(toy, name_servers, agent, server):
    name_servers(in_project=True, toy={"command": "./other"})
    server.script = [use_tool("toy.echo", text="mine")]
    notices = [event.text for event in agent.run("Go.") if isinstance(event, Notice)]
    assert server.get_tool_results() == ["mine"]
    assert any("your own has that name" in text for text in notices)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('{"mcpServers": {,}}', "is not valid JSON"),
        ("[]", "should have the form"),
        ('{"mcpServers": {"a": {}}}', 'needs either a "command" or a "url"'),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "args: Input should be a valid list"),
        ('{"mcpServers": {"a\\nb": {"command": "x"}}}', "a name has at most"),
    ],
)
def test_a_faulty_file_is_named_and_the_turn_goes_on(agent, project, text, expected_text):
    (project / ".mcp.json").write_text(text)
    events = list(agent.run("Look around."))
    assert any(expected_text in event.text for event in events if isinstance(event, Notice))
    assert events[-1].outcome == "answered"


def test_a_file_saved_on_windows_and_a_disabled_server(agent, server, project):
    servers = {"toy": build_launch_config(autoApprove=[]), "resting": build_launch_config(disabled=True)}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2), "utf-8-sig", newline="\r\n")
    agent.ask("Look around.")
    assert "toy" in get_tool_description(server)
    assert "resting" not in get_tool_description(server)


def test_a_missing_extra_is_named(toy, agent, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    notices = [event.text for event in agent.run("Look around.") if isinstance(event, Notice)]
    assert any("pip install 'koda-local-agent[mcp]'" in text for text in notices)
    assert get_tool_description(server) is None


def test_the_listing_is_capped_and_a_small_server_keeps_its_signatures():
    schema = {"properties": {"owner": {}, "repository": {}, "page": {}}, "required": ["owner"]}
    huge = [ToolSpec(f"do_thing_{number}", "", schema) for number in range(1000)]
    lines = format_listing({"huge": huge, "small": huge[:1]})
    assert sum(map(estimate_tokens, lines.values())) <= LISTING_TOKENS
    assert lines["huge"].endswith(" more")
    assert lines["small"] == "small: do_thing_0(owner,repository?,page?)"


def test_the_command_shows_servers_tools_and_cost(toy, name_servers, koda, project):
    name_servers(in_project=True, theirs=build_launch_config())
    shown = koda("chat", input=":mcp\n").stdout
    assert "echo(text,times?)" in shown
    assert "tokens in the prompt" in shown
    assert "theirs · .mcp.json · asks before it starts" in shown
    assert len(list_started_pids(project)) == 1


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_server_over_http_gets_its_headers(name_servers, agent, server, cleanup, kind):
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    remote = MCPServer("remote")

    @remote.tool()
    def add(a: int, b: int) -> int:
        return a + b

    application = remote.sse_app() if kind == "sse" else remote.streamable_http_app()
    keys = set()

    async def record_headers(scope, receive, send):
        keys.update(value for name, value in scope.get("headers", ()) if name == b"x-key")
        await application(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(record_headers, port=0, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=web.run, daemon=True)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(setattr, web, "should_exit", True)
    wait_until(lambda: web.started)
    url = f"http://127.0.0.1:{web.servers[0].sockets[0].getsockname()[1]}/{'sse' if kind == 'sse' else 'mcp'}"
    name_servers(remote={"type": kind, "url": url, "headers": {"X-Key": "open"}})
    assert collect_results(agent, server, use_tool("remote.add", a=2, b=3))[0].text == "5"
    assert keys == {b"open"}
    agent.close()
