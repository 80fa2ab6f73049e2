"""The model as it would be under other settings, built beside the one in use so that a refusal changes nothing."""

import copy
from collections.abc import Collection

from koda.agent.model.connected_model import ConnectedModel
from koda.backends.discovery import choose_model, find_servers
from koda.config import AgentConfig
from koda.errors import UnreachableError
from koda.system.cancellation import Operations


def build_candidate_model(
    current: ConnectedModel | None, candidate: AgentConfig, changed: Collection[str], operations: Operations
) -> ConnectedModel | None:
    """Return the model under the `candidate` settings, not yet probed, or None if no server is reachable."""
    if current and "model" not in changed:
        model = copy.copy(current)
        model.server = current.server.copy_with_config(candidate)
    else:
        try:
            servers = find_servers(candidate, operations)
        except UnreachableError:
            return None
        if not servers:
            return None
        model = ConnectedModel(choose_model(servers, candidate.model, trust_name=not servers[0].models))
    return model
