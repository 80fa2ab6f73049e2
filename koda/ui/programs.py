"""What each subcommand does once its flags are parsed. Each returns the exit code."""

import json
import logging
import os
import signal
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from koda.agent.agent import Agent, require_prompt
from koda.agent.policies.answer_schema import create_validator
from koda.backends.discovery import find_servers, make_no_server_error
from koda.config import AgentConfig
from koda.errors import UsageError, format_error
from koda.messages import Json
from koda.settings import FIELDS, Settings, load_settings
from koda.store.catalog import list_conversations
from koda.system.extras import require_extra
from koda.system.files import get_current_directory
from koda.text import printable
from koda.ui import questions
from koda.ui.commands.conversation import show_resumed
from koda.ui.commands.turns import start_turn
from koda.ui.failures import EXIT_CODES, diagnose_error
from koda.ui.listings import format_conversation, format_models, format_setting
from koda.ui.piped import is_input_piped, read_piped_input
from koda.ui.view import JsonView, View, can_draw, owns_terminal


class _PrintableLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class Invocation:
    """One run of the program, and the resources to release at its end."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.flags = flags
        self.view = JsonView(AgentConfig()) if flags.get("json") else View(AgentConfig())
        self.lifetime = ExitStack()

    def run_program(self, program: Callable[["Invocation"], int]) -> int:
        _prepare_process(bool(self.flags.get("debug")))
        try:
            with self.lifetime:
                return program(self)
        except KeyboardInterrupt:
            self.view.show_failure("Interrupted.")
            return EXIT_CODES["interrupted"]
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it flushes on the way out
            return EXIT_CODES["no reader"]
        except Exception as error:
            reason, code = diagnose_error(error)
            self.view.show_failure(reason)
            return code

    def load_settings(self, workspace: Path | None = None) -> Settings:
        overrides = {key: value for key, value in self.flags.items() if key in FIELDS}
        if self.flags.get("yes") and not self.flags.get("approve"):
            overrides["approve"] = "all"
        if self.flags.get("plan"):  # it wins, so that --yes then covers only downloads
            overrides["approve"] = "plan"
        settings = load_settings(workspace or get_current_directory(), overrides)
        self.view.config = settings.config
        for warning in settings.warnings:
            self.view.print_notice(warning, "warning")
        return settings

    def load_config(self, draws: bool = False, may_ask: bool = False) -> AgentConfig:
        """Return the config. With --local, start the server first and point the config at it."""
        config = self.load_settings().config
        if draws and not (self.flags.get("json") or self.flags.get("debug")):
            from koda.ui.terminal.screen import Screen

            self.view = Screen(config)
        if self.flags.get("local"):
            from koda.runtimes.startup import start_local

            if self.flags.get("base_url") or self.flags.get("provider"):
                raise UsageError("--local starts its own server, so it does not go with --base-url or --provider.")
            ask_confirmation = (
                partial(questions.ask_confirmation, self.view) if may_ask and not self.flags.get("yes") else None
            )
            self.view.watch_events(start_local(config, self.lifetime, ask_confirmation))
        return config

    def create_agent(self, draws: bool, may_ask: bool) -> Agent:
        config = self.load_config(draws, may_ask)
        approver = partial(questions.ask_approval, self.view) if may_ask else None
        agent = self.lifetime.enter_context(Agent(config, approver=approver, save=not self.flags.get("no_save")))
        self.view.attach_agent(agent)
        resume_id = self.flags.get("resume_id")
        if resume_id == "":
            raise UsageError("--resume needs a conversation id. `koda sessions` lists them.")
        if resume_id or self.flags.get("continue_latest"):
            agent.resume(resume_id or "")
            show_resumed(agent, self.view)
        return agent


def _prepare_process(debug: bool) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    for stream, encoding in ((sys.stdin, "utf-8-sig"), (sys.stdout, "utf-8")):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else encoding, errors="replace")
    if debug:
        handler = logging.StreamHandler()
        handler.setFormatter(_PrintableLog())
        logging.getLogger("koda").addHandler(handler)
        logging.getLogger("koda").setLevel(logging.DEBUG)


def run_chat(invocation: Invocation) -> int:
    from koda.ui import repl

    is_interactive = owns_terminal(sys.stdin)
    agent = invocation.create_agent(
        is_interactive and can_draw(sys.stdout), is_interactive and owns_terminal(sys.stderr)
    )
    return repl.run_repl(agent, invocation.view, " ".join(invocation.flags["prompt"] or ()))


def run_ask(invocation: Invocation) -> int:
    prompt = " ".join(invocation.flags["prompt"] or ())
    schema_path = invocation.flags["schema_path"]
    schema = None if schema_path is None else _load_schema(Path(schema_path))
    piped = read_piped_input(invocation.view)
    require_prompt(prompt, piped)  # before --local downloads anything
    is_input_empty = is_input_piped() and not piped.strip()
    agent = invocation.create_agent(can_draw(sys.stderr), owns_terminal(sys.stderr))
    if is_input_empty:
        invocation.view.print_notice("Standard input was empty, so the model gets only the prompt.", "warning")
    must_pass = bool(invocation.flags["check_command"])
    turn = start_turn(agent, prompt, piped, must_pass=must_pass, schema=schema, is_script=True)
    end = invocation.view.watch_events(turn)
    if must_pass and end.outcome == "answered" and end.checks != "passed":
        return EXIT_CODES["check failed"]
    return EXIT_CODES[end.outcome]


def _load_schema(path: Path) -> Json:
    try:
        schema: Json = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"--schema: {format_error(error)}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--schema: {path} is not valid JSON: {error}") from error
    create_validator(schema)  # before --local downloads anything
    return schema


def run_acp(invocation: Invocation) -> int:
    require_extra("acp", "koda acp")
    from koda.ui.acp.server import serve_editor

    if not all(stat.S_IFMT(os.fstat(stream).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise UsageError("koda acp is for an editor to start, with pipes. In a terminal, run koda.")
    # started with the first conversation, so the editor gets its greeting at once
    local_server = cache(invocation.load_config)

    def load_workspace_settings(workspace: Path) -> Settings:
        settings = invocation.load_settings(workspace)
        if invocation.flags["local"]:
            for key in ("base_url", "provider", "model", "api_key"):
                setattr(settings.config, key, getattr(local_server(), key))
        return settings

    serve_editor(load_workspace_settings, invocation.flags["continue_latest"])
    return 0


def run_models(invocation: Invocation) -> int:
    if not (servers := find_servers(invocation.load_config())):
        raise make_no_server_error()
    invocation.view.print_output(format_models(servers))
    return 0


def run_sessions(invocation: Invocation) -> int:
    text = invocation.flags["search_text"]
    lines = []
    for saved in list_conversations(get_current_directory().resolve()):
        if not text:
            lines.append(format_conversation(saved))
        elif excerpt := saved.find_excerpt(text):
            lines += [format_conversation(saved), f"    {excerpt}"]
    if lines:
        invocation.view.print_output("\n".join(lines))
    elif text:
        invocation.view.print_notice(f"No saved conversation of this directory contains {text!r}.")
        return EXIT_CODES["failed"]
    else:
        invocation.view.print_notice("This directory has no saved conversations.")
    return 0


def run_config(invocation: Invocation) -> int:
    values, origins, _ = invocation.load_settings()
    invocation.view.print_output(
        "\n".join(f"{format_setting(values, key):<40}  # {origins.get(key, 'default')}" for key in FIELDS)
    )
    return 0


def run_doctor(invocation: Invocation) -> int:
    from koda.doctor.diagnostics import run_diagnostics

    levels = set()
    for level, topic, text in run_diagnostics(invocation.load_config(may_ask=owns_terminal(sys.stderr))):
        invocation.view.print_output(f"{level:<5}{topic + ':':<9}{text}")
        levels.add(level)
    return EXIT_CODES["failed"] if "fail" in levels else 0
