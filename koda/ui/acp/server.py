"""The methods that an editor calls. The agent blocks, so all its work happens on threads."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
from acp import RequestError, schema

from koda import __version__
from koda.agent.agent import Agent
from koda.errors import UsageError
from koda.events import Notice, drain
from koda.settings import Settings
from koda.store.catalog import list_conversations
from koda.system.cancellation import CancellationToken
from koda.system.files import get_current_directory
from koda.ui.acp.conversation import MODES, EditorConversation
from koda.ui.acp.requests import read_servers
from koda.ui.acp.updates import replay_conversation
from koda.ui.acp.view import EditorView
from koda.ui.failures import EXIT_CODES, diagnose_error

T = TypeVar("T")
INVALID_PARAMETERS = -32602
INTERNAL_ERROR = -32603


async def _run_on_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` on a thread. A failure's reason goes into the error message, which editors display."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except Exception as error:
        reason, code = diagnose_error(error)
        raise RequestError(INVALID_PARAMETERS if code == EXIT_CODES["usage"] else INTERNAL_ERROR, reason) from error


def _resolve_workspace(cwd: str) -> Path:
    if not Path(cwd).is_absolute():
        raise UsageError(f"The working directory must be an absolute path, not {cwd!r}.")
    return Path(cwd).resolve()


class EditorServer:
    def __init__(self, load_settings: Callable[[Path], Settings], resume: bool) -> None:
        self.conversations: dict[str, EditorConversation] = {}
        self._load_settings = load_settings
        self._resume = resume  # the first new session goes on with the latest conversation
        self._turns: dict[str, asyncio.Future[schema.StopReason]] = {}
        self._announcements: set[asyncio.Task[None]] = set()

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor
        self._loop = asyncio.get_running_loop()

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(),
                fork=schema.SessionForkCapabilities(),
                close=schema.SessionCloseCapabilities(),
            ),
        )
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            agent_info=schema.Implementation(name="koda", version=__version__),
            auth_methods=[],
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        saved_id = "" if self._resume else None
        self._resume = False
        conversation, warnings = await _run_on_thread(self._open_conversation, cwd, mcp_servers or (), saved_id)
        session_id = conversation.agent.conversation.id
        self._register_conversation(session_id, conversation, warnings)
        return schema.NewSessionResponse(session_id=session_id, modes=conversation.get_modes())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        known = self.conversations.get(session_id)
        if known and not known.agent.conversation.messages:  # nothing is saved before the first request
            return schema.LoadSessionResponse(modes=known.get_modes())
        if known:
            await self.close_session(session_id)
        saved = await _run_on_thread(lambda: list_conversations(_resolve_workspace(cwd)))
        if not any(conversation.id == session_id for conversation in saved):
            raise RequestError.session_not_found(session_id)
        conversation, warnings = await _run_on_thread(self._open_conversation, cwd, mcp_servers or (), session_id)
        for update in replay_conversation(conversation.agent):
            await self._editor.session_update(session_id, update)
        self._register_conversation(session_id, conversation, warnings)
        return schema.LoadSessionResponse(modes=conversation.get_modes())

    async def fork_session(
        self, session_id: str, cwd: str, mcp_servers: Sequence[Any] | None = None, **options: Any
    ) -> schema.ForkSessionResponse:
        if options.get("cursor_id"):
            raise RequestError(INVALID_PARAMETERS, "koda forks only whole sessions. Use /rewind in the fork.")
        conversation, warnings = await _run_on_thread(self._open_conversation, cwd, mcp_servers or (), session_id)
        agent = conversation.agent
        if agent.conversation.id == session_id:
            await _run_on_thread(agent.fork)
        else:  # a conversation that is open is copied as it is resumed, with a notice that does not apply here
            drain(agent.services.notices.flush_notices())
        self._register_conversation(agent.conversation.id, conversation, warnings)
        return schema.ForkSessionResponse(session_id=agent.conversation.id, modes=conversation.get_modes())

    def _open_conversation(
        self, cwd: str, servers: Sequence[Any], saved_id: str | None
    ) -> tuple[EditorConversation, list[str]]:
        workspace = _resolve_workspace(cwd)
        launches = read_servers(servers)
        settings = self._load_settings(workspace)
        view = EditorView(settings.config, workspace, self._editor, self._loop)
        agent = Agent(settings.config, workspace, view.request_approval)
        view.attach_agent(agent)
        agent.services.mcp.add_servers(launches, "the editor")
        if saved_id is not None:
            agent.resume(saved_id)
        return EditorConversation(agent, view), list(settings.warnings)

    def _register_conversation(self, session_id: str, conversation: EditorConversation, warnings: list[str]) -> None:
        self.conversations[session_id] = conversation
        conversation.view.session_id = session_id
        for warning in warnings:
            conversation.agent.services.notices.add_notice(Notice(warning))
        task = asyncio.create_task(self._announce_commands(session_id, conversation))
        self._announcements.add(task)
        task.add_done_callback(self._announcements.discard)

    async def _announce_commands(self, session_id: str, conversation: EditorConversation) -> None:
        """Wait for the response that names the session, since editors drop updates for unknown sessions."""
        await asyncio.sleep(0.05)
        with suppress(ConnectionError):
            await self._editor.session_update(session_id, await _run_on_thread(conversation.list_commands))

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        def list_session_info() -> list[schema.SessionInfo]:
            workspace = _resolve_workspace(cwd) if cwd else get_current_directory()
            return [
                schema.SessionInfo(
                    session_id=conversation.id,
                    cwd=cwd or str(workspace),
                    title=conversation.title,
                    updated_at=conversation.changed.astimezone().isoformat(),
                )
                for conversation in list_conversations(workspace)
            ]

        return schema.ListSessionsResponse(sessions=await _run_on_thread(list_session_info))

    def _get_conversation(self, session_id: str) -> EditorConversation:
        if session_id not in self.conversations:
            raise RequestError.session_not_found(session_id)
        return self.conversations[session_id]

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        agent = self._get_conversation(session_id).agent
        if mode_id not in MODES:
            raise RequestError(INVALID_PARAMETERS, f"There is no mode {mode_id}. The modes are {', '.join(MODES)}.")
        drain(agent.configure({"approve": mode_id}))
        return schema.SetSessionModeResponse()

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        conversation = self._get_conversation(session_id)
        if session_id in self._turns:
            raise RequestError(INVALID_PARAMETERS, "A turn is under way in this session. Cancel it, or wait.")
        conversation.view.cancellation = CancellationToken()
        turn = self._turns[session_id] = asyncio.ensure_future(_run_on_thread(conversation.answer_prompt, prompt))
        turn.add_done_callback(lambda _: self._turns.pop(session_id))
        try:
            return schema.PromptResponse(stop_reason=await asyncio.shield(turn))
        except asyncio.CancelledError:  # the request was cancelled, or the editor has disconnected
            conversation.cancel_turn()
            raise

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._turns:
            self.conversations[session_id].cancel_turn()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        conversation = self._get_conversation(session_id)
        if turn := self._turns.get(session_id):
            conversation.cancel_turn()
            await asyncio.wait([turn])
        self.conversations.pop(session_id, None)
        await _run_on_thread(conversation.agent.close)
        return schema.CloseSessionResponse()


def serve_editor(load_settings: Callable[[Path], Settings], resume: bool) -> None:
    """Serve until the editor closes standard input."""
    server = EditorServer(load_settings, resume)
    try:
        # This waits for the threads of cancelled turns. session/fork is an unstable method.
        asyncio.run(acp.run_agent(cast(acp.Agent, server), use_unstable_protocol=True))
    finally:
        for conversation in server.conversations.values():
            conversation.agent.close()
