"""The encoding that a file declares. Nothing is inferred from its content."""

import codecs
import os
from contextlib import suppress
from typing import NamedTuple

from koda.text import compile_lazily

DECLARATION_CHARACTERS = 1024
# The mark of UTF-32-LE starts with that of UTF-16-LE, so it comes first.
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_EDITORCONFIG_CHARSETS = {"latin1": "iso8859-1", "utf-16le": "utf-16-le", "utf-16be": "utf-16-be"}
_SCRIPT_SUFFIXES = ("", ".py", ".pyi", ".pyw", ".pyx", ".rb", ".rake", ".gemspec")
_SCRIPT_CODING_LINE = compile_lazily(r"(?:[ \t]*(?:#.*)?\r?\n)??[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")  # PEP 263
_OTHER_CODING_LINE = compile_lazily(
    r"""(?:<\?xml\s[^>]*?encoding\s*=\s*["']|@charset "|(?:.*\n)??\W*-\*-.*?\bcoding:[ \t]*)([-\w.]+)"""
)


class Encoding(NamedTuple):
    name: str = "utf-8"  # of the codec
    bom: bytes = b""

    def decode_bytes(self, data: bytes, errors: str = "surrogateescape") -> str:
        return data.removeprefix(self.bom).decode(self.name, errors)

    def encode_text(self, text: str) -> bytes:
        return self.bom + text.encode(self.name, "surrogateescape")


def find_declared_encoding(path: str, data: bytes) -> Encoding:
    """Return the encoding from the BOM or coding line of `data`, or else from `.editorconfig`, or else UTF-8."""
    return find_inline_encoding(path, data) or find_configured_encoding(path)._replace(bom=b"")


def find_inline_encoding(path: str, data: bytes) -> Encoding | None:
    for bom, name in _BOMS.items():
        if data.startswith(bom):
            return Encoding(name, bom)
    head = data[:DECLARATION_CHARACTERS].decode("latin-1")
    is_script = os.path.splitext(path)[1].lower() in _SCRIPT_SUFFIXES
    if match := (_SCRIPT_CODING_LINE if is_script else _OTHER_CODING_LINE).match(head):
        name = match[1].removesuffix("-unix").removesuffix("-dos")  # Emacs appends the line ending
        with suppress(LookupError, ValueError):
            # The line was read as ASCII, which rules out UTF-16 and codecs that are not character sets.
            if rb"\u0041".decode(name, "replace") == r"\u0041":
                return Encoding(codecs.lookup(name).name.removesuffix("-sig"))
    return None


def find_configured_encoding(path: str) -> Encoding:
    """Return the encoding that `.editorconfig` sets for a new file at `path`. A relative `path` has none."""
    import editorconfig

    try:
        charset = editorconfig.get_properties(path).get("charset", "")
    except (editorconfig.EditorConfigError, OSError, UnicodeError):
        return Encoding()
    name = _EDITORCONFIG_CHARSETS.get(charset, "utf-8")
    return Encoding(name, "\ufeff".encode(name) if charset in ("utf-8-bom", "utf-16le", "utf-16be") else b"")
