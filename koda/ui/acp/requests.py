"""What an editor sends, in koda's terms."""

import base64
import binascii
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from koda.errors import UsageError
from koda.text import replace_surrogates
from koda.tools.mcp.launches import ServerLaunch
from koda.tools.web.fetch import is_url


def read_prompt(blocks: Sequence[Any], workspace: Path) -> tuple[str, dict[str, bytes]]:
    """The request, and the files and images that came with it, by name."""
    parts: list[str] = []
    attached: dict[str, bytes] = {}

    def add_attachment(name: str, data: bytes) -> None:
        if attached.get(name, data) != data:
            name = f"{name} ({len(attached) + 1})"
        attached[name] = data
        parts.append(name)

    for block in blocks:
        match block:
            case schema.TextContentBlock(text=text):
                parts.append(text)
            case schema.ResourceContentBlock(uri=uri):
                parts.append(_format_mention(uri, workspace))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text)):
                add_attachment(_get_resource_name(uri, workspace), replace_surrogates(text).encode())
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents(uri=uri, blob=blob)):
                add_attachment(_get_resource_name(uri, workspace), _decode_base64(blob))
            case schema.ImageContentBlock(data=data):
                add_attachment(f"image-{len(attached) + 1}", _decode_base64(data))
            case _:
                raise UsageError(f"koda cannot take content of the type {block.type}.")
    return _join_parts(parts), attached


def _join_parts(parts: Sequence[str]) -> str:
    text = ""
    for word in filter(None, parts):
        if text and not (text[-1].isspace() or word[0].isspace()):
            text += " "
        text += word
    return text.strip()


def _decode_base64(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError) as error:
        raise UsageError("An attachment is not valid base64.") from error


def _get_resource_name(uri: str, workspace: Path) -> str:
    """A selection keeps its fragment, such as #L10:20."""
    if not uri.startswith("file://"):
        return replace_surrogates(uri)
    parts = urlsplit(uri)
    path = Path(unquote(parts.path)).resolve()
    name = str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)
    return replace_surrogates(f"{name}#{parts.fragment}" if parts.fragment else name)


def _format_mention(uri: str, workspace: Path) -> str:
    """Format `uri` as the user would type it, so that the same limits and approvals apply."""
    if not uri.startswith("file://"):
        return f"@{uri}" if is_url(uri) else uri
    file, _, fragment = uri.partition("#")
    name = _get_resource_name(file, workspace)
    mention = f'@"{name}"' if " " in name else f"@{name}"
    return f"{mention} ({fragment})" if fragment else mention


def read_servers(servers: Sequence[Any]) -> dict[str, ServerLaunch]:
    launches = {}
    for server in servers:
        if isinstance(server, schema.McpServerStdio):
            env = {item.name: item.value for item in server.env}
            launches[server.name] = ServerLaunch(command=server.command, args=server.args, env=env)
        elif isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
            headers = {header.name: header.value for header in server.headers}
            launches[server.name] = ServerLaunch(type=server.type, url=server.url, headers=headers)
        else:
            raise UsageError(f"The MCP server {server.name} is of a type that koda cannot reach.")
    return launches
