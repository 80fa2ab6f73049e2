"""A file as editable text, and the way back to bytes."""

import re
from collections import Counter
from typing import NamedTuple, Protocol

from koda.errors import ToolError
from koda.syntax.encodings import (
    DECLARATION_CHARACTERS,
    Encoding,
    find_configured_encoding,
    find_declared_encoding,
    find_inline_encoding,
)
from koda.syntax.file_text import make_binary_error
from koda.system.files import SNIFFED_BYTES
from koda.text import MARKER, replace_surrogates


class EncodedDocument(NamedTuple):
    data: bytes
    text: str  # that `data` decodes to
    annotations: tuple[str, ...] = ()


class Document(Protocol):
    text: str  # with its own line endings, and invalid bytes as surrogates

    def find_marker_spans(self, text: str) -> list[tuple[int, int]]:
        """Return the spans of `text` that koda added. A match may include one, but cannot start or end inside it."""

    def encode_text(self, text: str, written: str) -> EncodedDocument:
        """Return the file with `text` as its content. `written` is the part of `text` that the model wrote."""


class TextDocument:
    def __init__(self, path: str, name: str, data: bytes | None, replaces_all: bool = False) -> None:
        self._path = path
        self._name = name
        self._encoding = find_configured_encoding(path) if data is None else find_declared_encoding(path, data)
        try:
            self.text = self._encoding.decode_bytes(data or b"")
            is_reversible = data is None or self._encoding.encode_text(self.text) == data
        except UnicodeError:
            self.text, is_reversible = self._encoding.decode_bytes(data or b"", "replace"), False
        if replaces_all:
            return
        if "\0" in self.text[:SNIFFED_BYTES]:
            raise make_binary_error(name)
        if not is_reversible:
            raise ToolError(
                f"Not written: {name} declares {self._encoding.name}, but decoding and encoding it would change "
                "other bytes. Convert it first."
            )

    def find_marker_spans(self, text: str) -> list[tuple[int, int]]:
        return []

    def encode_text(self, text: str, written: str) -> EncodedDocument:
        reject_new_markers(written, self.text)
        encoding = self._select_encoding(text)
        has_invalid_bytes = encoding.name == "utf-8" and replace_surrogates(self.text) != self.text
        if has_invalid_bytes and _count_non_ascii(text) - _count_non_ascii(self.text):
            raise ToolError(
                f"Not written: {self._name} is not UTF-8, and this would mix two encodings. Write only ASCII, or "
                "convert it first. edit_file keeps the bytes that are there."
            )
        try:
            data = encoding.encode_text(text)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(
                f"Not written: {self._name} is in {encoding.name}, which has no {replace_surrogates(character)} "
                f"(U+{ord(character):04X}). Write an escape sequence or another character."
            ) from error
        is_converted = encoding.name != self._encoding.name and not text.isascii()
        annotations = (f"It is now in {encoding.name}, as it declares.",) if is_converted else ()
        return EncodedDocument(data, text, annotations)

    def _select_encoding(self, text: str) -> Encoding:
        """The result is in the encoding that it declares, so a changed coding line converts the file."""
        old, new = (
            find_inline_encoding(self._path, version[:DECLARATION_CHARACTERS].encode("ascii", "replace"))
            for version in (self.text, text)
        )
        if old == new or (self._encoding.bom and self.text):
            return self._encoding
        return new or find_configured_encoding(self._path)._replace(bom=b"")


def reject_new_markers(written: str, original: str) -> None:
    if any(marker.rstrip() not in original for marker in MARKER.findall(written)):
        raise ToolError(
            "Not written: the text holds a [koda: …] marker, which stands for left-out lines. Read the file again."
        )


def _count_non_ascii(text: str) -> Counter[str]:
    return Counter(re.findall("[^\0-\x7f\udc80-\udcff]", text))
