"""Web pages. Each is saved as a file, which `read_file` pages and `search` searches like any other."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import closing
from email.message import Message
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import urllib3
from requests import Response

from koda.backends.http import find_root_cause
from koda.errors import ToolError, UsageError
from koda.net.connections import NETWORK_ERRORS, Connections
from koda.system.files import compute_digest, decode_text, require_text
from koda.system.futures import wait_for_any
from koda.text import compile_lazily, format_marker, replace_surrogates, truncate_to_line
from koda.tools.context import ToolContext
from koda.tools.files.images import is_image_data
from koda.tools.output.pagination import wrap_long_lines

MAX_PAGE_BYTES = 10 * 2**20
PAGE_TIMEOUT_SECONDS = 30.0
MAX_REDIRECTS = 10
_HEADERS = {
    "User-Agent": "koda",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}
_URL = compile_lazily(r"""https?://[^\s<>"`]+""", re.IGNORECASE)


class _Response(NamedTuple):
    content: bytes = b""  # UTF-8 text, or an image
    redirect_url: str = ""


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def find_urls(text: str) -> list[re.Match[str]]:
    return list(_URL.finditer(text))


def strip_trailing_punctuation(url: str) -> str:
    """Strip sentence punctuation from the end of `url`. A closing bracket that the URL itself opens is kept."""
    stripped = url.rstrip(".,;:!?')]")
    if stripped.count("(") > stripped.count(")") and url.startswith(")", len(stripped)):
        return f"{stripped})"
    return stripped


def strip_fragment(url: str) -> str:
    return url.partition("#")[0]


def fetch_page(url: str, context: ToolContext, refresh: bool = False) -> Path:
    """Return the path of the saved page. It is reused unless `refresh`, so that consecutive reads see one version."""
    url = strip_fragment(url)
    name = f"page-{compute_digest(replace_surrogates(url).encode())[:24]}"
    path = context.artifacts.directory / name
    if refresh or not path.exists():
        context.artifacts.write_artifact(name, _follow_redirects(url, context))
    return path


def _follow_redirects(url: str, context: ToolContext) -> bytes:
    allowed_hosts = {_parse_host(url)}
    if url not in context.approvals.typed_urls:
        context.approvals.approve_url(url)
    current = url
    for _ in range(MAX_REDIRECTS + 1):
        content, redirect_url = _run_with_timeout(current, _download_url, context)
        if not redirect_url:
            if current == url or is_image_data(content):
                return content
            return f"{format_marker(f'redirected to {current}')}\n".encode() + content
        if (host := _parse_host(redirect_url)) not in allowed_hosts:
            context.approvals.approve_url(redirect_url, f"a redirect from {truncate_to_line(current, 100)}")
            allowed_hosts.add(host)
        current = redirect_url
    raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times.")


def _parse_host(url: str) -> tuple[str, int | None]:
    """Parse `url` with the parser that will also connect. Reject a URL that would mislead the user who approves it."""
    refusal = f"{truncate_to_line(url, 200)} is not a web address that koda fetches"
    try:
        parts = urllib3.util.parse_url(url)
    except urllib3.exceptions.LocationParseError as error:
        raise ToolError(f"{refusal}.") from error
    if parts.scheme not in ("http", "https") or not parts.host:
        raise ToolError(f"{refusal}: it must begin with http:// or https:// and name a host.")
    if parts.auth or "\\" in url or not url.isprintable():
        raise ToolError(f"{refusal}: it holds a user name, a backslash or a control character.")
    return parts.host, None if parts.port in (80, 443) else parts.port


def _run_with_timeout(url: str, work: Callable[[str], _Response], context: ToolContext) -> _Response:
    """Run `work` on a thread, since no socket timeout covers a name lookup, slow headers or the conversion."""
    from concurrent.futures import Future

    answer: Future[_Response] = Future()

    def run_work() -> None:
        try:
            answer.set_result(work(url))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run_work, daemon=True).start()
    if not wait_for_any([answer], context.cancellation, PAGE_TIMEOUT_SECONDS):
        raise _make_timeout_error(url)
    return answer.result()


def _make_timeout_error(url: str) -> ToolError:
    return ToolError(f"{url} took longer than the limit of {PAGE_TIMEOUT_SECONDS:g} s.")


def _download_url(url: str) -> _Response:
    deadline = time.monotonic() + PAGE_TIMEOUT_SECONDS
    timeout = (PAGE_TIMEOUT_SECONDS + 1, PAGE_TIMEOUT_SECONDS + 1)
    try:
        with closing(Connections()) as connections, connections.open_response(url, _HEADERS, None, timeout) as response:
            if response.is_redirect:  # headers are decoded as Latin-1, but sent as UTF-8
                return _Response(redirect_url=urljoin(url, response.headers["Location"].encode("latin-1").decode()))
            if response.status_code >= 300:
                raise ToolError(f"{url} answered {response.status_code} {response.reason}.")
            body = _read_body(url, response, deadline)
    except NETWORK_ERRORS as error:
        raise ToolError(f"{url} could not be fetched ({find_root_cause(error)}).") from error
    return _Response(_convert_body(url, body, response.headers.get("Content-Type", "")))


def _read_body(url: str, response: Response, deadline: float) -> bytes:
    body = bytearray()
    while block := response.raw.read1(2**16, decode_content=True):
        body += block
        if len(body) > MAX_PAGE_BYTES:
            raise ToolError(f"{url} is larger than the limit of {MAX_PAGE_BYTES >> 20} MB.")
        if time.monotonic() > deadline:
            raise _make_timeout_error(url)
    return bytes(body)


def _convert_body(url: str, body: bytes, content_type: str) -> bytes:
    if is_image_data(body):
        return body
    header = Message()
    header["Content-Type"] = content_type
    kind, charset = header.get_content_type(), header.get_content_charset()
    if kind in ("text/html", "application/xhtml+xml"):
        from koda.tools.web.html import convert_to_markdown

        text = convert_to_markdown(body, charset)
    elif kind == "application/pdf" or body.startswith(b"%PDF-"):
        raise UsageError(f"{url} is a PDF, which koda does not read.")
    elif charset:
        try:
            text = body.decode(charset, "replace")
        except LookupError as error:
            raise ToolError(f"{url} is in the unknown encoding {charset}.") from error
    else:
        require_text(url, body)
        text = decode_text(body)
    return replace_surrogates(wrap_long_lines(text)).encode()
