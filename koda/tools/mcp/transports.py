"""The pipes and the HTTP client under the SDK's sessions. Unlike its own, these put a limit on what a server sends."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from koda.errors import format_error
from koda.net.urls import is_local
from koda.text import strip_escapes, truncate_to_line
from koda.tools.mcp.launches import ServerLaunch

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_INVALID_LINES = 1000  # in a row; many servers print a banner
LOG_TAIL_BYTES = 2000
GRACE_SECONDS = 0.5
# It waits on a pipe that only koda holds, so that the server ends even when koda gets `kill -9`.
_WATCHER = 'read _; kill -s KILL -- "-$0"'
_TOO_LARGE = f"sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MB"


class Transport:
    """One connection's transport. The SDK reports any failure as a closed connection; `problem` has the cause."""

    def __init__(self, launch: ServerLaunch, directory: Path) -> None:
        self.launch = launch
        self.directory = directory
        self.problem = ""
        self.refusal = ""  # the status of the last HTTP answer, if it was an error
        self._log = b""

    def open_streams(self) -> AbstractAsyncContextManager[Any]:
        if self.launch.command:
            return self._open_stdio()
        if self.launch.type == "sse":
            return sse_client(self.launch.url, httpx_client_factory=lambda *_, **__: self._create_http_client())
        return self._open_http()

    def record_failure(self, problem: str) -> ConnectionError:
        self.problem = self.problem or problem
        return ConnectionError(problem)

    @asynccontextmanager
    async def _open_stdio(self) -> AsyncIterator[Any]:
        launch = self.launch
        try:
            process = await anyio.open_process(
                [launch.command, *launch.args],
                env=get_default_environment() | launch.env,
                cwd=self.directory / launch.cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise self.record_failure(f"could not be started ({format_error(error)})") from error
        watcher = ["/bin/sh", "-c", _WATCHER, str(process.pid)]
        devnull = subprocess.DEVNULL
        received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        assert process.stdin
        assert process.stderr
        try:
            with subprocess.Popen(
                watcher, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull, start_new_session=True
            ):
                try:
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(self._receive_messages, process, received)
                        tasks.start_soon(_send_messages, to_send, process.stdin)
                        tasks.start_soon(self._keep_log, process.stderr)
                        yield incoming, outgoing
                        tasks.cancel_scope.cancel()
                finally:
                    await _terminate_gracefully(process)
        finally:
            for stream in (received, incoming, outgoing, to_send):
                stream.close()
            with anyio.move_on_after(GRACE_SECONDS, shield=True):
                await process.aclose()

    async def _receive_messages(self, process: Process, received: ObjectSendStream[SessionMessage | Exception]) -> None:
        assert process.stdout
        output = BufferedByteReceiveStream(process.stdout)
        invalid_line_count = 0
        while invalid_line_count <= MAX_INVALID_LINES:
            try:
                line = await output.receive_until(b"\n", MAX_MESSAGE_BYTES)
            except anyio.DelimiterNotFound:
                raise self.record_failure(_TOO_LARGE) from None
            except anyio.IncompleteRead:
                raise self.record_failure(await self._describe_exit(process)) from None
            try:
                message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
            except ValueError:
                invalid_line_count += 1
                await anyio.lowlevel.checkpoint()
            else:
                invalid_line_count = 0
                await received.send(SessionMessage(message))
        raise self.record_failure("floods its output with text that is not MCP")

    async def _keep_log(self, errors: ByteReceiveStream) -> None:
        async for block in errors:
            self._log = (self._log + block)[-LOG_TAIL_BYTES:]

    async def _describe_exit(self, process: Process) -> str:
        with anyio.move_on_after(GRACE_SECONDS):
            await process.wait()
        exit_status = (
            "closed its output" if process.returncode is None else f"ended with exit code {process.returncode}"
        )
        log_tail = " ".join(strip_escapes(self._log.decode(errors="replace")).split())[-300:]
        return f"{exit_status} ({truncate_to_line(log_tail, 300)})" if log_tail else exit_status

    @asynccontextmanager
    async def _open_http(self) -> AsyncIterator[Any]:
        url = self.launch.url
        async with (
            self._create_http_client() as client,
            streamable_http_client(url, http_client=client, max_sse_event_size=None) as streams,
        ):
            yield streams

    def _create_http_client(self) -> httpx2.AsyncClient:
        async def inspect_response(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.refusal = f"{response.status_code} {response.reason_phrase}" if response.is_error else ""
            response.stream = _SizeLimitedStream(response.stream, self)

        return httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity"} | self.launch.headers,
            timeout=httpx2.Timeout(10, read=None),
            trust_env=not is_local(self.launch.url),
            event_hooks={"response": [inspect_response]},
        )


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, transport: Transport) -> None:
        self._stream = stream
        self._transport = transport

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for block in self._stream:
            size += len(block)
            if size > MAX_MESSAGE_BYTES:
                raise self._transport.record_failure(_TOO_LARGE)
            yield block

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _send_messages(messages: ObjectReceiveStream[SessionMessage], pipe: ByteSendStream) -> None:
    async for message in messages:
        with suppress(OSError, anyio.BrokenResourceError):  # it has ended, which the reader reports with the cause
            await pipe.send(message.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _terminate_gracefully(process: Process) -> None:
    """Close the input of `process`, then send SIGTERM, as the protocol specifies. The watcher kills what is left."""
    assert process.stdin
    with anyio.move_on_after(GRACE_SECONDS, shield=True), suppress(OSError, anyio.BrokenResourceError):
        await process.stdin.aclose()
        await process.wait()
    with anyio.move_on_after(GRACE_SECONDS, shield=True), suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        await process.wait()
