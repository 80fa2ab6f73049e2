"""Decides whether a secret's value is also a name in the project, which the model must be able to use."""

import re
from contextlib import suppress
from pathlib import Path

from koda.redaction.secret_files import iter_project_entries
from koda.syntax.grammars import MAX_PARSED_BYTES, get_grammar, parse_source
from koda.workspace.secret_names import is_secret

MAX_SEARCHED_BYTES = 64 * 2**20


def is_project_name(root: Path, value: str) -> bool:
    """Return whether `value` occurs in a path under `root`, or in an identifier of a source file there.

    An occurrence in a string or a comment does not count: that may be a copy of the secret.
    """
    if value in str(root):
        return True
    entries = list(iter_project_entries(root))
    if any(value in name for name, _ in entries):
        return True
    if not value.isidentifier():
        return False
    remaining = MAX_SEARCHED_BYTES
    encoded = value.encode()
    for name, entry in entries:
        with suppress(OSError):
            if not (grammar := get_grammar(name)) or is_secret(name) or not entry.is_file():
                continue
            if (size := entry.stat().st_size) > min(remaining, MAX_PARSED_BYTES):
                continue
            remaining -= size
            if encoded in (source := Path(entry.path).read_bytes()):
                tree = parse_source(grammar, source)
                nodes = (tree.descendant_for_byte_range(*match.span()) for match in re.finditer(encoded, source))
                if any(node and node.type.endswith(("identifier", "constant", "name")) for node in nodes):
                    return True
    return False
