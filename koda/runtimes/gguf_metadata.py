"""Reads the header of a GGUF file. The `gguf` package would need numpy, and seconds for a vocabulary."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

MAGIC = b"GGUF"
MAX_STRING_BYTES = 2**24
_STRING, _ARRAY = 8, 9
_SCALAR_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


def is_gguf_file(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the values, with None for arrays. A damaged header ends them early: the server reports the damage."""
    metadata = {}
    with suppress(struct.error, KeyError, ValueError, OverflowError, OSError, RecursionError), path.open("rb") as file:
        for _ in range(_unpack_values(file, "4sIQQ")[3]):
            key = _read_value(file, _STRING)
            metadata[key] = _read_value(file, _unpack_values(file, "I")[0])
    return metadata


def _unpack_values(file: IO[bytes], fields: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{fields}", file.read(struct.calcsize(f"<{fields}")))


def _read_value(file: IO[bytes], value_type: int) -> Any:
    if value_type == _STRING:
        if (size := _unpack_values(file, "Q")[0]) > MAX_STRING_BYTES:
            raise ValueError(f"a string of {size} bytes")
        return file.read(size).decode(errors="replace")
    if value_type != _ARRAY:
        return _unpack_values(file, _SCALAR_FORMATS[value_type])[0]
    element_type, count = _unpack_values(file, "IQ")
    if element_type in _SCALAR_FORMATS:
        file.seek(count * struct.calcsize(_SCALAR_FORMATS[element_type]), 1)
    else:
        for _ in range(count):
            _read_value(file, element_type)
    return None
