import json

import pytest


@pytest.fixture
def name_servers(home, project):
    """Write servers to the user's configuration file, or to the project's."""

    def write_config(in_project=False, **servers):
        path = project / ".mcp.json" if in_project else home / ".config/koda/mcp.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"mcpServers": servers}))
        return path

    return write_config
