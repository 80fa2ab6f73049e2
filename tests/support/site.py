"""A web site on loopback, and images to put on it."""

import io
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


class Site(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.received = {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_page(self, path, body=b"", kind="text/html", status=200, **headers):
        """Serve `body`, which is text, bytes or an iterator of bytes, at `path`. Return the URL."""
        self.pages[path] = (status, {"Content-Type": kind} | headers, body.encode() if isinstance(body, str) else body)
        return self.url + path

    def stop_serving(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.received.append((self.path, dict(self.headers)))
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with suppress(OSError):  # koda disconnects on purpose
            for block in [body] if isinstance(body, bytes) else body:
                self.wfile.write(block)

    def log_message(self, *arguments):
        pass


def make_image(size=(40, 30), kind="png", mode="RGB", colour="red", **options):
    encoded = io.BytesIO()
    Image.new(mode, size, colour).save(encoded, kind, **options)
    return encoded.getvalue()
