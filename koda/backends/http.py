"""HTTP to one server."""

import json
import logging
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import Any

from requests import Response

from koda.backends.server_errors import DisconnectError, parse_server_error
from koda.errors import ServerError, UnreachableError, UsageError
from koda.messages import Json
from koda.net.connections import NETWORK_ERRORS, Connections
from koda.system.cancellation import Operations

CONNECT_TIMEOUT_SECONDS = 4.0
PROBE_TIMEOUT_SECONDS = 20.0
IDLE_SECONDS = 2.0
IDLE_LINE = b": idle"  # an event stream's comment
MAX_REPLY_BYTES = 256 * 2**20  # 200,000 tokens at a kilobyte of framing each

log = logging.getLogger("koda")


class HttpClient:
    def __init__(
        self, url: str, key: str = "", headers: Mapping[str, str] | None = None, operations: Operations | None = None
    ) -> None:
        self.url = url
        self.probe_timeout = PROBE_TIMEOUT_SECONDS
        self._key = key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError("The API key holds a line break or another character that no key has. Copy it again.")
        self.operations = operations or Operations()
        # A cancellation during connect() finds no socket to shut down.
        self._connections = Connections(on_connect=lambda: self.operations.token.raise_if_cancelled())
        self._headers = {"User-Agent": "koda", "Content-Type": "application/json", **(headers or {})}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    def close(self) -> None:
        self._connections.close()

    def request_optional(self, path: str, body: Json | None = None) -> Json:
        """Request an endpoint that the server may lack. Return an empty dict unless the response is a JSON object."""
        try:
            answer = self.request_json(path, body)
        except ServerError:
            return {}
        return answer if isinstance(answer, dict) else {}

    def try_request(self, path: str, body: Json | None) -> bool:
        """Send a slow request with no read timeout. Return False if the server lacks the endpoint `path`."""
        try:
            self.request_json(path, body, no_read_timeout=True)
        except ServerError as error:
            if error.status in (404, 405, 501):
                return False
            raise
        return True

    def request_json(self, path: str, body: Json | None = None, no_read_timeout: bool = False) -> Any:
        with self._open_response(path, body, no_read_timeout) as response:
            return self.parse_json(b"".join(self._iter_blocks(response)))

    def stream_lines(self, path: str, body: Json) -> Generator[bytes, None, None]:
        """Yield the response's lines as bytes, because decoded text would also split at U+2028 inside a JSON string.

        IDLE_LINE is yielded after each IDLE_SECONDS without data.
        """
        log.debug("POST %s%s %s", self.url, path, body)
        with (
            self._open_response(path, body, no_read_timeout=True) as response,
            closing(self._poll_blocks(response)) as blocks,
        ):
            unfinished = bytearray()
            for block in blocks:
                if not block:
                    yield IDLE_LINE
                done, newline, rest = block.rpartition(b"\n")
                if newline:
                    yield from (bytes(unfinished) + done).split(b"\n")
                    unfinished.clear()
                unfinished += rest
            yield bytes(unfinished)

    def parse_json(self, data: bytes) -> Any:
        try:
            return json.loads(data.decode(errors="replace"), strict=False)
        except (ValueError, RecursionError) as error:
            description = self.make_error(200, data)
            raise ServerError(f"{self.url} sent something that is not JSON ({description}). Check the URL.") from error

    def make_error(self, status: int, body: bytes, retry_after: str = "") -> ServerError:
        text = body.decode(errors="replace")
        return parse_server_error(
            status, (text.replace(self._key, "…") if len(self._key) > 7 else text)[:20000], retry_after
        )

    @contextmanager
    def _open_response(self, path: str, body: Json | None, no_read_timeout: bool) -> Iterator[Response]:
        data = None if body is None else json.dumps(body).encode()
        # Loading a model or reading a prompt on a CPU can be silent for any length of time.
        connect_seconds = min(CONNECT_TIMEOUT_SECONDS, self.probe_timeout)
        timeout = (connect_seconds, None) if no_read_timeout else (connect_seconds, self.probe_timeout)
        with self.operations.token.interrupt_with(self._connections.interrupt_reads):
            try:
                response = self._connections.open_response(self.url + path, self._headers, data, timeout)
            except NETWORK_ERRORS as error:
                raise UnreachableError(f"No answer from {self.url} ({find_root_cause(error)}).") from error
            with response:
                if response.is_redirect:  # the conversation is sent only to the configured URL
                    raise ServerError(f"it redirects to {response.headers['Location']}", response.status_code)
                if response.status_code != 200:
                    text = b"".join(self._iter_blocks(response))
                    raise self.make_error(response.status_code, text, response.headers.get("Retry-After", ""))
                yield response

    def _poll_blocks(self, response: Response) -> Generator[bytes, None, None]:
        """Yield the blocks, and an empty one while idle. A thread reads, since a read timeout ruins the response."""
        blocks = self._iter_blocks(response)
        with ThreadPoolExecutor(1, "response") as pool:
            while True:
                read = pool.submit(next, blocks, b"")
                try:
                    while not wait([read], IDLE_SECONDS).done:
                        yield b""
                finally:
                    if not read.done():
                        self._connections.interrupt_reads()
                if not (block := read.result()):
                    return
                yield block

    def _iter_blocks(self, response: Response) -> Iterator[bytes]:
        size = 0
        try:
            while block := response.raw.read1(2**16, decode_content=True):  # iter_content would wait for a full block
                if (size := size + len(block)) > MAX_REPLY_BYTES:
                    raise ServerError(f"{self.url} sent more than the limit of {MAX_REPLY_BYTES >> 20} MB.")
                yield block
        except NETWORK_ERRORS as error:
            raise self.make_disconnect_error() from error

    def make_disconnect_error(self) -> ServerError:
        return DisconnectError(f"{self.url} stopped in the middle of a reply. Check the server's log, then try again.")


def find_root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
