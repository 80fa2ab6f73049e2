"""Lets the file tools reach the sandbox's private /tmp."""

import os
from pathlib import Path

from koda.tools.context import ToolContext


def map_scratch_path(path: Path, context: ToolContext) -> Path | None:
    """Return the host file that sandboxed commands see at the absolute `path`, or None if they see no scratch file."""
    path = Path(os.path.normpath(path))
    if not path.is_relative_to("/tmp") and not path.is_relative_to("/var/tmp"):
        return None
    return context.sandbox.map_temporary_path(path, context.config) if context.is_sandboxed() else None
