"""Reads settings from files, variables and flags, and saves one to the user's file."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import SecretStr, ValidationError
from pydantic_core import to_jsonable_python

from koda.config import AgentConfig
from koda.errors import UsageError
from koda.system.files import get_config_path, read_document, write_private
from koda.text import format_suggestion, truncate_to_line

# By the name in files.
FIELDS = {field.alias or name: name for name, field in AgentConfig.model_fields.items() if not field.exclude}
TYPED_AS_JSON = (
    "extra_body",
    "tool_prompts",
    "sandbox_readable",
    "sandbox_writable",
    "sandbox_hosts",
    "sandbox_ports",
    "hooks",
    "profiles",
)
SERVER_KEYS = ("base_url", "provider")
# A change to one of these can leave no tokens for the conversation.
PROMPT_KEYS = (
    *("context_tokens", "compaction_reserve_tokens", "auto_compact_at"),
    *("system_prompt", "instructions", "tool_prompts", "tool_protocol", "coaching", "skill_catalog", "profiles"),
)
# A cloned project is not trusted with where text is sent or with what may run.
USER_ONLY = (
    *SERVER_KEYS,
    "api_key",
    "local_runtime",
    "approve",
    "extra_body",
    "keep_alive",
    "sandbox",
    "sandbox_readable",
    "sandbox_writable",
    "sandbox_hosts",
    "sandbox_ports",
    "mask_secrets",
    "hosted_attempts",
    "hooks",
)
_NOT_IN_PROFILES = (*SERVER_KEYS, "api_key", "model", "profiles")  # these select the model, and so the profile


class Settings(NamedTuple):
    config: AgentConfig
    origins: dict[str, str]
    warnings: list[str]


def load_settings(workspace: Path, flags: Mapping[str, Any] | None = None) -> Settings:
    """Later wins: the user's file, the project's file, a matching profile, `KODA_*` variables, flags."""
    settings = Settings(AgentConfig(), {}, [])
    for path, trusted in ((get_config_path(), True), (workspace / "koda.toml", False)):
        _apply_settings_file(settings, path, trusted)
    variables = {key: f"KODA_{key.upper()}" for key in FIELDS}
    variable_layer = {key: (os.environ[name], name) for key, name in variables.items() if os.environ.get(name)}
    flag_layer = {key: (value, "the command line") for key, value in (flags or {}).items() if value is not None}
    for layer in (variable_layer, flag_layer):
        _apply_layer(settings, layer)
    for profile in settings.config.profiles.values():
        for key in (*variable_layer, *flag_layer):
            profile.pop(key, None)
    return settings


def _apply_settings_file(settings: Settings, path: Path, trusted: bool) -> None:
    try:
        table = tomllib.loads(read_document(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    if not trusted and "hooks" in table:
        assign_setting(parsed := AgentConfig(), "hooks", table.pop("hooks"), str(path))
        settings.config.project_hooks = parsed.hooks
    table = _filter_settings(table, str(path), trusted, settings.warnings)
    if isinstance(profiles := table.get("profiles"), dict):
        merged: dict[str, Any] = dict(settings.config.profiles)
        for glob, profile in profiles.items():
            if isinstance(profile, dict):
                if nested := [key for key, value in profile.items() if key not in FIELDS and isinstance(value, dict)]:
                    raise UsageError(f'{path}: quote a name that has a dot, as in [profiles."{glob}.{nested[0]}"].')
                origin = f"{path}, profile {glob}"
                profile = merged.get(glob, {}) | _filter_settings(profile, origin, trusted, settings.warnings)
            merged[glob] = profile
        table["profiles"] = merged
    elif profiles is not None:
        raise UsageError(f'profiles in {path} should be tables such as [profiles."qwen3*"].')
    _apply_layer(settings, {key: (value, str(path)) for key, value in table.items()})


def _apply_layer(settings: Settings, layer: dict[str, tuple[Any, str]]) -> None:
    if any(key in layer for key in SERVER_KEYS):  # or a provider's key could go to a URL from another layer
        settings.config.base_url, settings.config.provider = "", None
        for key in SERVER_KEYS:
            settings.origins.pop(key, None)
    for key, (value, origin) in layer.items():
        assign_setting(settings.config, key, value, origin)
        settings.origins[key] = origin


def _filter_settings(table: dict[str, Any], origin: str, trusted: bool, warnings: list[str]) -> dict[str, Any]:
    accepted = {}
    for key, value in table.items():
        runs_elsewhere = key == "model" and str(value).endswith(("-cloud", ":cloud"))  # Ollama forwards these
        if key not in FIELDS:
            warnings.append(f"{origin}: unknown setting {key}.{format_suggestion(key, FIELDS)}")
        elif not trusted and (key in USER_ONLY or runs_elsewhere):
            warnings.append(f"{origin}: {key} is ignored here. Set it in {get_config_path()} or with a flag.")
        else:
            accepted[key] = value
    return accepted


def assign_setting(config: AgentConfig, key: str, value: Any, origin: str = "") -> None:
    """Set one value. Text is converted as a person would type it: a table as JSON, nothing for the default."""
    name, where = FIELDS[key], f" in {origin}" if origin else ""
    try:
        if value == "":
            value = AgentConfig.model_fields[name].get_default()
        elif key in TYPED_AS_JSON and isinstance(value, str):
            value = json.loads(value)
        setattr(config, name, value)
    except ValidationError as error:
        problem = error.errors()[0]
        allowed = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if key == "hooks":
            location = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
            raise UsageError(f"{location}{where}: {allowed}.") from error
        value_text = "" if key == "api_key" else f", not {truncate_to_line(repr(value), 60)}"
        raise UsageError(f"{key}{where} {allowed}{value_text}.") from error
    except json.JSONDecodeError as error:
        raise UsageError(f"{key}{where} should be JSON: {error}.") from error
    if key == "profiles":
        validate_profiles(config, where)


def validate_profiles(config: AgentConfig, where: str = "") -> None:
    """Raise UsageError for a setting that a profile cannot hold, before any model matches it."""
    for glob, profile in config.profiles.items():
        for key, value in profile.items():
            if key not in FIELDS or key in _NOT_IN_PROFILES:
                raise UsageError(f"The profile {glob}{where} cannot set {key}.")
            assign_setting(AgentConfig(), key, value, f"the profile {glob}{where}")


def copy_with_changes(config: AgentConfig, changes: Mapping[str, Any]) -> AgentConfig:
    candidate = config.model_copy()
    if unknown := changes.keys() - FIELDS.keys():
        raise UsageError(f"There is no setting {min(unknown)}.{format_suggestion(min(unknown), FIELDS)}")
    if any(changes.get(key) for key in SERVER_KEYS):  # a provider's key must not be sent to the new URL
        candidate.base_url, candidate.provider = "", None
    for key, value in changes.items():
        assign_setting(candidate, key, value)
    return candidate


def format_setting_value(config: AgentConfig, key: str) -> str:
    """Format the value of `key` in the form that `assign_setting` accepts."""
    value = getattr(config, FIELDS[key])
    if isinstance(value, str | SecretStr):
        return str(value)
    return "" if value is None else json.dumps(to_jsonable_python(value), ensure_ascii=False)


def describe_setting(key: str) -> str:
    return AgentConfig.model_fields[FIELDS[key]].description or ""


def save_setting(config: AgentConfig, key: str) -> Path:
    import tomlkit

    path, value = get_config_path(), to_jsonable_python(getattr(config, FIELDS[key]))
    try:
        document = tomlkit.parse(read_document(path))
    except tomlkit.exceptions.TOMLKitError as error:
        raise UsageError(f"{path} is not valid TOML, so nothing was saved: {error}") from error
    if value is None:
        document.pop(key, None)
    elif isinstance(value, str):
        document[key] = tomlkit.string(value, multiline="\n" in value.strip() and value[0] != "\n")
    else:
        try:
            document[key] = value
        except tomlkit.exceptions.ConvertError as error:
            raise UsageError(f"{key} was not saved: TOML has no null.") from error
    write_private(path, tomlkit.dumps(document).encode())
    return path
