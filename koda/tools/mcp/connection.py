"""A blocking client for one running server. The SDK's event loop has its own thread."""

import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult, GetPromptResult, PromptListChangedNotification, ToolListChangedNotification

from koda.backends.http import find_root_cause
from koda.errors import ToolError
from koda.messages import Json, ToolSpec
from koda.system.cancellation import Operations
from koda.system.futures import wait_for_any
from koda.text import replace_surrogates, truncate_to_line
from koda.tools.mcp.catalog import Catalog, PromptSpec
from koda.tools.mcp.launches import ServerLaunch
from koda.tools.mcp.transports import Transport

T = TypeVar("T")
MAX_ITEMS = 2000  # tools, or prompts

for _logger in ("mcp", "client"):  # or the SDK's tracebacks would land in the middle of the screen
    logging.getLogger(_logger).addHandler(logging.NullHandler())
    logging.getLogger(_logger).propagate = False


class Connection:
    """Its errors complete the sentence "The MCP server NAME ...". After a failure of the transport it is closed."""

    def __init__(self, launch: ServerLaunch, directory: Path, operations: Operations) -> None:
        self._transport = Transport(launch, directory)
        self._operations = operations
        self.is_catalog_stale = False
        self.has_timed_out = False
        self._lifetime = ExitStack()
        self._portal = self._lifetime.enter_context(start_blocking_portal())
        self._client: Future[Client] = Future()
        self._client_task = self._portal.start_task_soon(self._run_client)

    @property
    def is_open(self) -> bool:
        return not self._client_task.done()

    async def _run_client(self) -> None:
        streams = self._transport.open_streams()
        async with Client(
            streams, cache=None, validate_tool_results=False, message_handler=self._handle_message
        ) as client:
            self._client.set_result(client)
            if client.server_capabilities.tools and client.server_capabilities.tools.list_changed:
                with suppress(Exception):  # before the protocol of 2026, notifications need no subscription
                    async with client.listen(tools_list_changed=True, prompts_list_changed=True) as subscription:
                        async for _ in subscription:
                            self.is_catalog_stale = True
            await anyio.sleep_forever()

    async def _handle_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification | PromptListChangedNotification):
            self.is_catalog_stale = True

    def close(self) -> None:
        """Returns once the server has ended."""
        self._client_task.cancel()
        self._lifetime.close()

    def fetch_catalog(self, seconds: float) -> Catalog:
        async def fetch_all_pages(list_page: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
            items: list[Any] = []
            cursor = None
            for _ in range(MAX_ITEMS):
                page = await list_page(cursor=cursor)
                items += getattr(page, field)
                if len(items) > MAX_ITEMS:
                    break
                if not (cursor := page.next_cursor):
                    return items
            raise self._transport.record_failure(f"lists more than the limit of {MAX_ITEMS:,} {field}")

        async def fetch_lists(client: Client) -> Catalog:
            capabilities = client.server_capabilities
            tools = await fetch_all_pages(client.list_tools, "tools") if capabilities.tools is not None else []
            prompts = []
            if capabilities.prompts is not None:
                with suppress(MCPError):  # the tools work without them
                    prompts = await fetch_all_pages(client.list_prompts, "prompts")
            return Catalog(
                [ToolSpec(tool.name, tool.description or "", tool.input_schema) for tool in tools],
                [
                    PromptSpec(
                        prompt.name,
                        prompt.description or "",
                        {argument.name: bool(argument.required) for argument in prompt.arguments or ()},
                    )
                    for prompt in prompts
                ],
                replace_surrogates(client.instructions or "").strip(),
            )

        self.is_catalog_stale = False
        return self._send_request(fetch_lists, seconds)

    def call_tool(self, tool: str, arguments: Json, seconds: float) -> CallToolResult:
        return self._send_request(lambda client: client.call_tool(tool, arguments), seconds)

    def get_prompt(self, prompt: str, arguments: dict[str, str], seconds: float) -> GetPromptResult:
        return self._send_request(lambda client: client.get_prompt(prompt, arguments), seconds)

    def _send_request(self, request: Callable[[Client], Awaitable[T]], seconds: float) -> T:
        client = self._wait_for_result(self._client, seconds)
        answer = self._portal.start_task_soon(request, client)
        try:
            return self._wait_for_result(answer, seconds)
        finally:
            answer.cancel()  # the SDK then tells the server to stop

    def _wait_for_result(self, future: Future[T], seconds: float) -> T:
        """A timeout cancels the request and keeps the server's state. A second one in a row stops the server."""
        if not wait_for_any([future, self._client_task], self._operations.token, seconds):
            if self.has_timed_out or future is self._client:
                self.close()
                raise ToolError(f"did not answer within {seconds:g} s, and was stopped")
            self.has_timed_out = True
            raise ToolError(f"did not answer within {seconds:g} s, so the request was cancelled")
        self.has_timed_out &= future is self._client
        error = (future if future.done() else self._client_task).exception()
        if error is None:
            return future.result()
        is_refusal = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
        if not is_refusal:
            self.close()
        raise ToolError(self._transport.problem or self._describe_error(error)) from error

    def _describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = truncate_to_line(replace_surrogates(find_root_cause(error)), 500)
        if self._transport.refusal:
            return f"answered {self._transport.refusal} ({cause})"
        return f"failed ({cause})"
