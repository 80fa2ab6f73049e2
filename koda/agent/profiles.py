"""The user's `[profiles."GLOB"]` tables: settings that apply while a matching model is in use."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from koda.config import AgentConfig
from koda.settings import FIELDS, assign_setting


class ProfileState(NamedTuple):
    shadowed_values: Mapping[str, Any] = {}  # by key: the values that the active profiles replaced
    explicit_keys: frozenset[str] = frozenset()  # set during this run, and so exempt from profiles


def list_matching_profiles(config: AgentConfig, model_name: str) -> list[str]:
    """A glob matches the whole name or its last path segment, ignoring case."""
    names = (model_name.lower(), model_name.lower().rpartition("/")[2])
    return [glob for glob in config.profiles if any(fnmatchcase(name, glob.lower()) for name in names)]


def apply_profiles(config: AgentConfig, model_name: str, state: ProfileState) -> ProfileState:
    """Revert the profiles of `state` in `config`, then apply those that match `model_name`. A later one wins."""
    for key, value in state.shadowed_values.items():
        if key not in state.explicit_keys:
            setattr(config, FIELDS[key], value)
    shadowed_values: dict[str, Any] = {}
    for glob in list_matching_profiles(config, model_name):
        for key, value in config.profiles[glob].items():
            if key not in state.explicit_keys:
                shadowed_values.setdefault(key, getattr(config, FIELDS[key]))
                assign_setting(config, key, value)
    return state._replace(shadowed_values=shadowed_values)
