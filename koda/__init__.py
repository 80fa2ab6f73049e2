"""A terminal coding agent for local models with small context windows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from koda.agent.agent import Agent
    from koda.config import AgentConfig
    from koda.errors import KodaError
    from koda.permissions.approvals import Decision, Permission

__version__ = "0.3.0"
__all__ = ["Agent", "AgentConfig", "Decision", "KodaError", "Permission"]

_HOMES = {
    "Agent": "koda.agent.agent",
    "AgentConfig": "koda.config",
    "Decision": "koda.permissions.approvals",
    "KodaError": "koda.errors",
    "Permission": "koda.permissions.approvals",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `koda --version` and shell completion do not load the core."""
    if name not in _HOMES:
        raise AttributeError(f"module 'koda' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
