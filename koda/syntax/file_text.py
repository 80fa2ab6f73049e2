"""A file's text as the model sees it: in its declared encoding, with LF line endings, and a notebook as cells."""

import os
from functools import lru_cache
from io import BufferedReader, BytesIO
from pathlib import Path

from koda.errors import UsageError
from koda.syntax.encodings import Encoding, find_declared_encoding, find_inline_encoding
from koda.syntax.notebooks import format_notebook, is_notebook, load_notebook
from koda.system.files import MAX_INPUT_BYTES, SNIFFED_BYTES, decode_text
from koda.text import replace_surrogates

MAX_TRANSCODED_BYTES = 32 * 2**20  # a larger file is streamed as UTF-8, unless it is a notebook


def decode_file(path: Path | str, data: bytes) -> str | None:
    """Return the text of `data`, the content of `path`, or None if it is binary. `path` should be absolute."""
    converted = _convert_to_utf8(str(path), data)
    return None if b"\0" in converted[:SNIFFED_BYTES] else decode_text(converted)


def require_file_text(path: Path | str, name: str, data: bytes) -> str:
    if (text := decode_file(path, data)) is None:
        raise make_binary_error(name)
    return text


def make_binary_error(name: str) -> UsageError:
    return UsageError(f"{name} is binary, or UTF-16 without a byte order mark.")


def open_as_utf8(path: Path | str) -> BufferedReader:
    """Open `path` for reading in blocks, each of which `decode_text` turns into the text that `decode_file` gives."""
    if os.path.getsize(path) > (MAX_INPUT_BYTES if is_notebook(str(path)) else MAX_TRANSCODED_BYTES):
        return open(path, "rb")
    return BufferedReader(BytesIO(_convert_to_utf8(str(path), Path(path).read_bytes())))


def measure_text_size(path: Path) -> int:
    """Return the size of `path` in bytes, or for a notebook that of its text."""
    if not is_notebook(str(path)):
        return path.stat().st_size
    with open_as_utf8(path) as file:
        return file.seek(0, os.SEEK_END)


def _convert_to_utf8(path: str, data: bytes) -> bytes:
    if is_notebook(path) and (text := _render_notebook(data)):
        return text
    if data.isascii() and b"\0" not in data[:SNIFFED_BYTES]:  # spares a search the `.editorconfig` of most files
        encoding = find_inline_encoding(path, data) or Encoding()
    else:
        encoding = find_declared_encoding(path, data)
    return data if encoding.name == "utf-8" else encoding.decode_bytes(data, "replace").encode(errors="replace")


@lru_cache(maxsize=1)  # one read needs the size, the outline and the lines
def _render_notebook(data: bytes) -> bytes:
    notebook = load_notebook(data)
    return replace_surrogates(format_notebook(notebook)).encode() if notebook else b""
