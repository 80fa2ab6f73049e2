"""The scripted llama.cpp server without a socket or a thread, for tests of policies."""

import io
import json

import urllib3

from koda.net.connections import Connections
from tests.support.server import LlamaCpp


class BlockStream(io.RawIOBase):
    """Reads lazily from an iterator of bytes, which may be endless."""

    def __init__(self, blocks, disconnected):
        self.blocks = filter(None, blocks)
        self.disconnected = disconnected
        self.pending = b""

    def readable(self):
        return True

    def close(self):
        if self.pending or next(self.blocks, None):
            self.disconnected.set()
        super().close()

    def readinto(self, buffer):
        data = self.pending or next(self.blocks, b"")
        size = min(len(data), len(buffer))
        buffer[:size], self.pending = data[:size], data[size:]
        return size


class FakeModel(LlamaCpp):
    """Subprocesses cannot reach it, and it simulates no delays. Use `serve()` for those."""

    url = "http://127.0.0.1:1"  # never connected to: `install_transport` intercepts its requests

    def start_serving(self):
        """There is no socket to bind."""

    def install_transport(self, monkeypatch):
        send_over_socket = Connections.send

        def send_request(adapter, request, **options):
            if not request.url.startswith(f"{self.url}/"):
                return send_over_socket(adapter, request, **options)
            body = json.loads(request.body) if request.body else None
            content, status, headers = self.dispatch_request(request.path_url, body, request.headers)
            is_whole = isinstance(content, bytes)
            stream = io.BytesIO(content) if is_whole else io.BufferedReader(BlockStream(content, self.disconnected))
            response = urllib3.HTTPResponse(stream, dict(headers), status, preload_content=False)
            return adapter.build_response(request, response)

        monkeypatch.setattr(Connections, "send", send_request)
