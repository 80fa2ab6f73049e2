"""A scripted model server on loopback, with a hard window and a prefix cache."""

import json
import re
import select
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple

from tests.support.replies import SUMMARY, RawResponse, ScriptedReply, encode_event, split_chunks


class RecordedRequest(NamedTuple):
    path: str
    body: dict | None
    headers: dict


def tokenize_text(text):
    return re.findall(r" ?[A-Za-z]{1,6}|\s+|.", text)


def get_message_text(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "<image>") for part in content)


def render_message(message):
    calls = "".join(json.dumps(call["function"]) for call in message.get("tool_calls", ()))
    return f"<{message['role']}>{get_message_text(message)}{calls}\n"


def render_prompt(body):
    return json.dumps(body.get("tools", "")) + "".join(map(render_message, body["messages"]))


def measure_common_prefix(one, other):
    return next(
        (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def is_summary_request(body):
    return "Summarise our conversation" in get_message_text(body["messages"][-1])


def is_notes_request(body):
    last = get_message_text(body["messages"][-1])
    return "Write down what you will still need" in last or "Condense your notes" in last


def is_prefill_request(body):
    return 1 in (body.get("max_tokens"), body.get("options", {}).get("num_predict"))


class Server(ThreadingHTTPServer):
    """Any OpenAI-compatible server. `script` holds replies, or functions from a request to a reply."""

    daemon_threads = True
    chat_path = "/v1/chat/completions"

    def __init__(self, window=8192):
        self.window = window
        self.script = []
        self.default_reply = ScriptedReply("Done.")
        self.summary = SUMMARY
        self.notes = ScriptedReply("Nothing to note.")
        self.prefill_reply = ScriptedReply(".", finish="length")
        self.received = []
        self.requests = []  # except prefill requests
        self.prefill_requests = []
        self.usages = []
        self.overflows = 0
        self.disconnected = threading.Event()
        self.routes = {"/v1/models": {"data": [{"id": "m"}]}, self.chat_path: self.handle_chat}
        self.cache = []
        self._ids = count()
        self.start_serving()

    def start_serving(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def dispatch_request(self, path, body, headers):
        """The response, with a body of bytes or an iterator of blocks."""
        self.received.append(RecordedRequest(path, body, dict(headers)))
        routes = self.routes
        answer = routes.get(path, routes.get(path.partition("?")[0], routes.get("*", RawResponse({}, 404))))
        answer = answer(body) if callable(answer) else answer
        response = answer if isinstance(answer, RawResponse) else RawResponse(answer)
        if isinstance(response.body, bytes | Iterator):
            return response
        return response._replace(body=json.dumps(response.body).encode())

    def stop_serving(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore errors: koda disconnects on purpose."""

    def clear_cache(self):
        self.cache = []

    def get_last_prompt(self):
        return render_prompt(self.requests[-1])

    def get_tool_results(self):
        return [get_message_text(message) for message in self.requests[-1]["messages"] if message["role"] == "tool"]

    def make_overflow_error(self, tokens):
        text = f"request ({tokens} tokens) exceeds the available context size ({self.window} tokens)"
        return RawResponse({"error": {"message": text, "n_prompt_tokens": tokens, "n_ctx": self.window}}, 400)

    def render_prompt(self, body):
        return render_prompt(body)

    def _take_next_reply(self, body):
        if is_prefill_request(body):
            return self.prefill_reply
        if is_summary_request(body):
            return self.summary
        if is_notes_request(body):
            return self.notes
        return self.script.pop(0) if self.script else self.default_reply

    def handle_chat(self, body):
        (self.prefill_requests if is_prefill_request(body) else self.requests).append(body)
        prompt = tokenize_text(self.render_prompt(body))
        if len(prompt) + 64 > self.window:
            self.overflows += 1
            return self.make_overflow_error(len(prompt))
        reply = self._take_next_reply(body)
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, RawResponse):
            return reply
        calls = [
            {"id": f"call{next(self._ids):05}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in reply.calls
        ]
        written = tokenize_text(render_message({"role": "assistant", "content": reply.text, "tool_calls": calls}))
        cached, self.cache = measure_common_prefix(prompt, self.cache), prompt + written
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(written)}
        if not is_prefill_request(body):
            self.usages.append((body, len(prompt), cached))
        return self.build_response(body, reply, calls, usage | {"prompt_tokens_details": {"cached_tokens": cached}})

    def build_response(self, body, reply, calls, usage):
        if not body["stream"]:
            message = {"content": reply.text, "reasoning_content": reply.reasoning, "tool_calls": calls}
            return {"choices": [{"message": message, "finish_reason": reply.finish}], "usage": usage}
        deltas = [{"reasoning_content": chunk} for chunk in split_chunks(reply.reasoning, reply.chunk)]
        deltas += [{"content": chunk} for chunk in split_chunks(reply.text, reply.chunk)]
        for index, call in enumerate(calls):
            deltas.append(
                {"tool_calls": [{"index": index, "id": call["id"], "function": {"name": reply.calls[index][0]}}]}
            )
            for chunk in split_chunks(call["function"]["arguments"], reply.chunk * 10):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": chunk}}]})
        return RawResponse(
            b"".join([*map(encode_event, deltas), encode_event(finish=reply.finish, usage=usage), b"data: [DONE]\n\n"])
        )


class LlamaCpp(Server):
    def __init__(self, window=8192):
        super().__init__(window)
        self.caps = {"supports_tools": True, "supports_tool_calls": True}
        self.props = {}
        self.routes |= {
            "/v1/models": {"data": [{"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131072}}]},
            "/health": {"status": "ok"},
            "/props": lambda _: {
                "default_generation_settings": {"n_ctx": self.window},
                "chat_template_caps": self.caps,
                **self.props,
            },
            "/tokenize": lambda body: {"tokens": [0] * len(tokenize_text(body["content"]))},
            "/apply-template": lambda body: {"prompt": self.render_prompt(body)},
        }


class Ollama(Server):
    """Cold at first. It reloads at any other `num_ctx`, and drops overflow in silence unless told not to."""

    chat_path = "/api/chat"

    def __init__(self, window=4096, trained=131072):
        super().__init__(0)
        self.default = window
        self.trained = trained
        self.loads = []
        self.dropped = 0
        self.capabilities = ["completion", "tools"]
        self.model_info = model_info = {"general.architecture": "llama", "llama.context_length": trained}
        self.routes |= {
            "/api/version": {"version": "0.24.0"},
            "/api/tags": {"models": [{"name": "m:latest"}]},
            "/api/ps": self.list_running_models,
            "/api/show": lambda _: {"capabilities": self.capabilities, "model_info": model_info},
        }

    def list_running_models(self, _):
        return {"models": [{"name": "m:latest", "context_length": self.window}] if self.window else []}

    def handle_chat(self, body):
        if (size := min(body["options"].get("num_ctx", self.default), self.trained)) != self.window:
            self.window = size
            self.loads.append(size)
        if not body["messages"]:
            return {"done": True, "done_reason": "load"}
        if body.get("_debug_render_only"):
            return {"_debug_info": {"rendered_template": self.render_prompt(body)}}
        while body.get("truncate", True) and len(tokenize_text(render_prompt(body))) > size:
            del body["messages"][1]
            self.dropped += 1
        return super().handle_chat(body)

    def make_overflow_error(self, tokens):
        return RawResponse({"error": "the input length exceeds the context length"}, 400)

    def build_response(self, body, reply, calls, usage):
        for call in calls:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        message = {"role": "assistant", "content": reply.text, "thinking": reply.reasoning, "tool_calls": calls}
        end = {"done": True, "done_reason": reply.finish, "prompt_eval_count": usage["prompt_tokens"], "eval_count": 9}
        return RawResponse(f"{json.dumps({'message': message, 'done': False})}\n{json.dumps(end)}\n".encode())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        size = int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(size)) if size else None
        content, status, headers = self.server.dispatch_request(self.path, body, self.headers)
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        if isinstance(content, Iterator):
            self.close_connection = True
            self._stream_blocks(content)
        else:
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def _stream_blocks(self, blocks):
        """Write `blocks`. A number instead of a block is a delay in seconds, even before the headers."""
        has_begun = False
        try:
            for block in blocks:
                if not isinstance(block, bytes):
                    if select.select([self.connection], [], [], block)[0]:
                        raise ConnectionError
                    continue
                if not has_begun:
                    self.end_headers()
                    has_begun = True
                self.wfile.write(block)
        except ConnectionError:
            self.server.disconnected.set()
