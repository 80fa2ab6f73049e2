"""Asked for a function, a weak model writes only the function, and not the import that it needs."""

import re
import symtable
import sys
import warnings
from collections.abc import Iterator


def find_missing_imports(source: str) -> list[str]:
    """Return the standard library modules that `source` uses but neither imports nor defines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            top = symtable.symtable(source, "<edit>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return []
    if re.search(r"\bimport\s+\*", source):
        return []
    symbols = [symbol for symbol in _iter_symbols(top) if symbol.is_global()]
    bound = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    unbound = {symbol.get_name() for symbol in symbols} - bound
    return sorted(name for name in unbound & sys.stdlib_module_names if re.search(rf"\b{name}\.\w", source))


def _iter_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for inner in table.get_children():
        yield from _iter_symbols(inner)
