"""The optional parts of an installation."""

import shlex
import sys
from importlib.util import find_spec

from koda.errors import KodaError


def require_extra(extra: str, purpose: str) -> None:
    """Each `extra` installs a module of its own name, which this does not import."""
    if find_spec(extra) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", f"koda-local-agent[{extra}]"])
        raise KodaError(f"{purpose} needs the extra `{extra}`. Install it with: {command}")
