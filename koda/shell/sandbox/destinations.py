"""The hosts and ports that a sandboxed command can be granted."""

from typing import NamedTuple


class Destination(NamedTuple):
    """What one grant covers."""

    host: str  # empty for the user's loopback
    port: int = 0  # 0 for both 80 and 443 of a host
    private_address: str = ""  # if `host` is or resolves to one

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def format_name(self) -> str:
        if not self.host:
            return f"localhost:{self.port}"
        return self.authority + (f" at {self.private_address}" if self.private_address not in ("", self.host) else "")
