"""An MCP server on standard input and output whose tools misbehave on request. It starts at once, unlike an SDK's."""

import json
import os
import sys
import time
from pathlib import Path


def build_schema(required=(), **kinds):
    properties = {name: {"type": kind, "description": f"the {name} to use"} for name, kind in kinds.items()}
    return {"type": "object", "properties": properties, "required": list(required)}


TOOLS = {
    "echo": build_schema(["text"], text="string", times="integer"),
    "read_file": build_schema(["path"], path="string"),
    "variable": build_schema(["name"], name="string"),
    "blocks": build_schema(["content"], content="array"),
    **{name: build_schema() for name in ("fail", "hang", "die", "flood", "endless", "refuse", "wait", "grow")},
}


def build_text_result(value, **rest):
    return {"result": {"content": [{"type": "text", "text": value}], **rest}}


def call_tool(name, arguments):
    match name:
        case "echo":
            return build_text_result(arguments["text"] * arguments.get("times", 1))
        case "read_file":
            return build_text_result(f"the server's own {arguments['path']}")
        case "variable":
            return build_text_result(os.environ.get(arguments["name"], "unset"))
        case "blocks":
            return {"result": arguments}
        case "fail":
            return build_text_result("the disk is full", isError=True)
        case "refuse":
            return {"error": {"code": -32000, "message": "not today"}}
        case "wait":
            return None
        case "grow":
            TOOLS["added"] = build_schema()
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
            return build_text_result("grown")
        case "hang":
            Path("hanging").touch()
            time.sleep(600)
        case "die":
            sys.exit("out of memory")
    while True:
        sys.stdout.write("noise\n" if name == "flood" else "x" * 65536)


def handle_request(request):
    parameters = request.get("params") or {}
    match request["method"]:
        case "initialize":
            server_info = {
                "protocolVersion": parameters["protocolVersion"],
                "serverInfo": {"name": "toy", "version": "1"},
            }
            capabilities = {"tools": {"listChanged": True}, "prompts": {}}
            return {
                "result": server_info | {"capabilities": capabilities, "instructions": os.getenv("INSTRUCTIONS", "")}
            }
        case "prompts/list":
            arguments = [{"name": "name", "required": True}, {"name": "style"}]
            return {
                "result": {"prompts": [{"name": "greet", "description": "Greets someone.", "arguments": arguments}]}
            }
        case "prompts/get":
            content = {"type": "text", "text": "Greet {name} ({style}).".format(**parameters["arguments"])}
            return {"result": {"messages": [{"role": "user", "content": content}]}}
        case "tools/list":
            tools = [{"name": name, "description": f"Does {name}.", "inputSchema": TOOLS[name]} for name in TOOLS]
            return {
                "result": {"tools": tools[3:]} if parameters.get("cursor") else {"tools": tools[:3], "nextCursor": "2"}
            }
        case "tools/call":
            return call_tool(parameters["name"], parameters.get("arguments") or {})
    return {"error": {"code": -32601, "message": "no such method"}}


def build_launch_config(**more):
    return {"command": sys.executable, "args": [__file__], **more}


def list_started_pids(project):
    """Return the process ids of the servers that were started in `project`."""
    path = project / "started"
    return list(map(int, path.read_text().split())) if path.exists() else []


if __name__ == "__main__":
    with open("started", "a") as log:
        print(os.getpid(), file=log)
    print("toy server ready", flush=True)
    for line in sys.stdin:
        if (request := json.loads(line))["method"] == "notifications/cancelled":
            Path("cancelled").touch()
        elif "id" in request and (response := handle_request(request)):
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
