"""A weak model puts directories such as /path/to before a file's name, and no error message cures it of that."""

import json
import os
from pathlib import Path

from koda.events import Events, Notice
from koda.messages import ToolCall
from koda.text import truncate_to_line
from koda.workspace.locations import MAX_PATH_LENGTH


def strip_invented_directories(call: ToolCall, root: Path, request: str) -> Events[ToolCall]:
    """Strip leading directories that do not exist and that `request` does not name, if the rest is a project file."""
    arguments = json.loads(call.arguments)
    raw_path = arguments.get("path")
    if call.name not in ("read_file", "edit_file") or not isinstance(raw_path, str) or len(raw_path) > MAX_PATH_LENGTH:
        return call
    if not os.path.isabs(raw_path) or raw_path in request or os.path.exists(os.path.dirname(raw_path)):
        return call
    parts = Path(os.path.normpath(raw_path)).parts
    suffixes = ("/".join(parts[start:]) for start in range(1, len(parts)))
    if not (name := next((suffix for suffix in suffixes if os.path.isfile(root / suffix)), "")):
        return call
    yield Notice(f"There is no {truncate_to_line(raw_path, 100)}, so it is taken for {name}.")
    return call._replace(arguments=json.dumps(arguments | {"path": name}, ensure_ascii=False))
