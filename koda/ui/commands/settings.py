"""The commands that choose the model and change settings."""

from typing import get_args

from koda.agent.agent import Agent
from koda.agent.model.connected_model import PROTOCOL_DESCRIPTIONS
from koda.agent.system_prompt import BUILT_IN
from koda.backends.discovery import find_servers
from koda.config import Effort, Thinking
from koda.errors import UsageError
from koda.settings import FIELDS, SERVER_KEYS, describe_setting, format_setting_value, load_settings, save_setting
from koda.store.model_traits import ModelTraits
from koda.text import format_suggestion
from koda.ui import questions
from koda.ui.commands.base import Command
from koda.ui.listings import format_models, format_setting
from koda.ui.terminal.status import get_next_in_cycle
from koda.ui.view import View


def edit_settings(agent: Agent, view: View, argument: str) -> None:
    config = agent.config
    key, _, value = argument.partition(" ")
    if not key and not view.is_interactive:
        view.print_output(
            "\n".join([*(format_setting(config, key) for key in FIELDS), "Change one with :settings KEY VALUE."])
        )
        return
    labels = [
        (key, format_setting(config, key, max(view.width - len(key) - 14, 8))) for key in FIELDS if key != "api_key"
    ]
    if not (key := key or questions.choose_option("Settings", labels)):
        return
    if key not in FIELDS:
        raise UsageError(f"There is no setting {key}.{format_suggestion(key, FIELDS)}")
    if key == "api_key":
        raise UsageError("koda never saves a key. Set KODA_API_KEY instead.")
    if (typed := value or _prompt_for_value(agent, view, key)) is None:
        return
    view.watch_events(agent.configure({key: "" if typed.strip() in (BUILT_IN, '""') else typed.strip()}))
    for changed in SERVER_KEYS if key in SERVER_KEYS else [key]:
        path = save_setting(config, changed)
    view.print_output(f"Saved {format_setting(config, key)} in {path}.")
    if (origin := load_settings(agent.workspace).origins.get(key, str(path))) != str(path):
        view.print_output(f"At the next start, {origin} overrides it.", "yellow")


def _prompt_for_value(agent: Agent, view: View, key: str) -> str | None:
    view.print_output(describe_setting(key), "dim")
    if not view.is_interactive:
        view.print_output(format_setting(agent.config, key, 10_000))
        return None
    from koda.ui.terminal.editor import edit_in_place

    default = BUILT_IN if key == "system_prompt" else ""
    try:
        return edit_in_place(f"{key} = ", format_setting_value(agent.config, key) or default, agent.config)
    except (EOFError, KeyboardInterrupt):
        view.print_output("Nothing was changed.", "dim")
        return None


def select_model(agent: Agent, view: View, name: str) -> None:
    if name:
        chosen = view.watch_events(agent.switch_model(name)).model
        view.print_output(f"Model: {chosen.server.model}, with a window of {chosen.window.tokens:,} tokens.")
    else:
        current = view.watch_events(agent.connect()).server.model
        view.print_output(f"{format_models(find_servers(agent.config))}\nModel: {current}. Switch with :model NAME.")


def show_learned_traits(agent: Agent, view: View, action: str) -> None:
    if action not in ("", "forget"):
        raise UsageError("Use :learned or :learned forget.")
    current = view.watch_events(agent.prepare_session()).model
    if action:
        current.update_traits(ModelTraits())
    facts = []
    if current.traits.protocol:
        facts.append(f"it works with {PROTOCOL_DESCRIPTIONS[current.traits.protocol]}")
    if current.traits.needs_help:
        facts.append("its calls keep coming out malformed, so it gets coaching")
    view.print_output(f"Learned about {current.server.model}: {'; '.join(facts) or 'nothing'}.")


def set_reasoning_effort(agent: Agent, view: View, level: str) -> None:
    level = level or get_next_in_cycle(agent.config.reasoning_effort, ("off", "low", "medium", "high"))
    view.watch_events(agent.configure({"reasoning_effort": level}))
    hint = " (left to the model; :reason none tells it not to think)" if level == "off" else ""
    view.print_output(f"Reasoning effort: {level}{hint}")


def set_thinking_level(agent: Agent, view: View, level: str) -> None:
    if level:
        view.watch_events(agent.configure({"thinking": level}))
    view.print_output(f"Thinking: {agent.config.thinking}. Change it with Ctrl+T or :thinking normal, verbose or off.")


def _list_model_names(agent: Agent) -> list[str]:
    return [model.name for _, models in find_servers(agent.config) for model in models]


COMMANDS = {
    "settings": Command(edit_settings, "[KEY [VALUE]]", "Change a setting and save it.", lambda _: FIELDS),
    "model": Command(select_model, "[NAME]", "List the models, or switch.", _list_model_names),
    "learned": Command(
        show_learned_traits, "[forget]", "Show or reset what koda knows of the model.", lambda _: ("forget",)
    ),
    "reason": Command(
        set_reasoning_effort, "[LEVEL]", "Cycle or set the reasoning effort.", lambda _: get_args(Effort)
    ),
    "thinking": Command(
        set_thinking_level, "[LEVEL]", "Set how much of a turn is shown.", lambda _: get_args(Thinking)
    ),
}
