"""Parses server URLs as users type them."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from koda.errors import UsageError

_BIND_ADDRESSES = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_LOCAL_SUFFIXES = (".localhost", ".local", ".lan", ".internal", ".home.arpa", ".ts.net")


def parse_server_url(value: str, default_port: int | None = None) -> str:
    """Parse `value` by Ollama's rules for `OLLAMA_HOST`: `default_port` applies only if no scheme is given."""
    text = value.strip().strip("\"'").strip()
    if text == "ollama.com":
        text = f"https://{text}"
    with suppress(ValueError):
        text = f"[{text}]" if ip_address(text).version == 6 else text
    has_scheme = "://" in text
    try:
        parts = urlsplit(text if has_scheme else f"http://{text}")
        port = parts.port or (None if has_scheme else default_port)
    except ValueError as error:
        raise UsageError(f"{value!r} is not a server URL: {error}.") from error
    if parts.username:
        raise UsageError("A server URL cannot hold a user name or password. Put the key in KODA_API_KEY.")
    if parts.scheme not in ("http", "https") or re.search(r"\s", text):
        raise UsageError(f"{value!r} is not a server URL. Write it as http://host:port.")
    host = _BIND_ADDRESSES.get(parts.hostname or "", parts.hostname or "")
    netloc = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    return f"{parts.scheme}://{netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_SUFFIXES)
