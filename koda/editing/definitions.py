"""Edits that replace a whole definition."""

import re

from koda.editing.indentation import get_indent, reindent_code
from koda.editing.matching import PLAIN_MATCHING, EditResult, MatchOptions, apply_edit, find_exact_spans, splice_text
from koda.editing.symbols import are_adjacent, find_symbol, format_definitions
from koda.errors import ToolError
from koda.syntax.outline import Definition, encode_text, find_definitions
from koda.syntax.validation import find_new_syntax_error
from koda.text import compile_lazily, replace_surrogates

_EXPORT = compile_lazily(r"export (default )?")


def edit_symbol(
    name: str, text: str, symbol: str, old: str, new: str, everywhere: bool, options: MatchOptions = PLAIN_MATCHING
) -> EditResult:
    """Replace the definition `symbol` with `new`. If `old` is given, replace only that text inside the definition."""
    matches = find_symbol(name, text, symbol)
    if len({definition.name for definition in matches}) > 1:
        raise ToolError(f"{symbol} names several definitions: {format_definitions(matches)}. Give one in full.")
    if old:
        start, end = (
            _convert_byte_offset(text, matches[0].span.comments),
            _convert_byte_offset(text, max(definition.span.end for definition in matches)),
        )
        if not are_adjacent(text, matches):
            return apply_edit(text, old, new, everywhere, _find_overload_span(text, matches, old), options)
        return apply_edit(text, old, new, everywhere, (_find_line_start(text, start), end), options)
    return _replace_definitions(name, text, _select_targets(name, text, matches, new), new)


def _find_overload_span(text: str, matches: list[Definition], old: str) -> tuple[int, int]:
    """Return the span of the one overload that contains `old`, where other code separates the overloads."""
    spans = [
        (
            _find_line_start(text, _convert_byte_offset(text, definition.span.comments)),
            _convert_byte_offset(text, definition.span.end),
        )
        for definition in matches
    ]
    containing_spans = [
        (start, end) for start, end in spans if find_exact_spans(replace_surrogates(text[start:end]), old)
    ]
    if len(containing_spans) > 1:
        raise ToolError(
            f"old is in several definitions of that name: {format_definitions(matches)}. Give more of the text."
        )
    return (containing_spans or spans)[0]


def _select_targets(name: str, text: str, matches: list[Definition], new: str) -> list[Definition]:
    """Select among same-named `matches`: all if `new` defines several, otherwise the one with the same header."""
    if len(matches) == 1:
        return matches
    is_one_block = are_adjacent(text, matches)
    if is_one_block and not new.strip():
        return matches
    source = encode_text(text)
    candidate_text = _splice_definition(text, matches[0].span.comments, matches[0].span.end, new)
    new_definitions = [
        definition
        for definition in _find_written_definitions(name, text, candidate_text, matches[0], matches[0])
        if definition.name == matches[0].name
    ]
    if len(new_definitions) > 1 and is_one_block:
        return matches
    if len(new_definitions) == 1:
        for get_key in (_get_header, _get_signature):
            same = [
                definition
                for definition in matches
                if get_key(source, definition) == get_key(encode_text(candidate_text), new_definitions[0])
            ]
            if len(same) == 1:
                return same
    raise ToolError(
        f"There are several: {format_definitions(matches)}. "
        "Keep the first line of the one to replace as it is, or use old and new."
    )


def _get_signature(source: bytes, definition: Definition) -> bytes:
    """Return the source up to the end of the parameters, or of the first line if there are none."""
    code = source[definition.span.code : definition.span.end]
    match = re.match(rb"[^\n(]*(\((?:[^()]|\([^()]*\))*\))?", code[:4000])
    return b"".join(match[0].split()) if match else b""


def _get_header(source: bytes, definition: Definition) -> bytes:
    decorators = source[definition.span.decorators : definition.span.code]
    return b"".join(decorators.split()) + _get_signature(source, definition)


def _replace_definitions(name: str, text: str, targets: list[Definition], new: str) -> EditResult:
    first, last = targets[0], targets[-1]
    if not new.strip():
        return EditResult(_remove_byte_range(text, first.span.comments, last.span.end), (f"Removed {first.name}.",))
    after = _splice_definition(text, first.span.comments, last.span.end, new)
    written = _find_written_definitions(name, text, after, first, last)
    if not written:
        problem = find_new_syntax_error(name, text, after)
        raise ToolError(f"Not written: new must be all of {first.name}, from its first line on. {problem}".strip())
    successor = next((definition for definition in written if definition.name == first.name), written[0])
    return _restore_decorators_and_comments(text, after, first, successor) if len(targets) == 1 else EditResult(after)


def _find_written_definitions(
    name: str, before: str, after: str, first: Definition, last: Definition
) -> list[Definition]:
    """Return the definitions in `after` that replaced `first` to `last`."""
    end = last.span.end + len(encode_text(after)) - len(encode_text(before))
    in_range = [
        definition for definition in find_definitions(name, after) if first.span.comments <= definition.span.code < end
    ]
    return [definition for definition in in_range if definition.depth <= first.depth or definition.kind == "heading"]


def _restore_decorators_and_comments(before: str, after: str, old: Definition, new: Definition) -> EditResult:
    """Restore what `new` omits. The omission is usually a mistake, and nothing else would reveal it."""
    old_source, new_source, restored = encode_text(before), encode_text(after), []
    export = _EXPORT.match(old_source[old.span.code : old.span.code + 20].decode(errors="replace"))
    if export and not new_source.startswith(b"export", new.span.code):
        new_source = new_source[: new.span.code] + export[0].encode() + new_source[new.span.code :]
        restored.append("export")
    for part, label in ((1, "decorators"), (0, "comments")):
        if old.span[part] < old.span[part + 1] and new.span[part] == new.span[part + 1]:
            new_source = (
                new_source[: new.span[part]]
                + old_source[old.span[part] : old.span[part + 1]]
                + new_source[new.span[part] :]
            )
            restored.append(label)
    annotations = (f"Kept its {' and '.join(restored)}, which new lacked.",) if restored else ()
    return EditResult(new_source.decode(errors="surrogateescape"), annotations)


def _convert_byte_offset(text: str, offset: int) -> int:
    return len(encode_text(text)[:offset].decode(errors="surrogateescape"))


def _find_line_start(text: str, offset: int) -> int:
    start = text.rfind("\n", 0, offset) + 1
    return offset if text[start:offset].strip() else start


def _splice_definition(text: str, first_byte: int, end_byte: int, new: str) -> str:
    start, end = _convert_byte_offset(text, first_byte), _convert_byte_offset(text, end_byte)
    left_text = text[text.rfind("\n", 0, start) + 1 : start]
    code = reindent_code(
        re.sub(r"\A\s*\n", "", new.replace("\r\n", "\n")).rstrip(), get_indent(left_text), text[start:end]
    )
    # A definition is read in whole lines, so `new` may bring along what shares them, such as a comma.
    right = text[end:].partition("\n")[0]
    code = code.lstrip(" \t").removeprefix(left_text.lstrip()).removesuffix(right.rstrip())
    return splice_text(text, [(start, end, code)])


def _remove_byte_range(text: str, first_byte: int, end_byte: int) -> str:
    start, end = _find_line_start(text, _convert_byte_offset(text, first_byte)), _convert_byte_offset(text, end_byte)
    rest = re.sub(r"\A,?([ \t]*\r?\n)*" if text[start - 1 : start] in ("", "\n") else r"\A,?", "", text[end:])
    if rest:
        return text[:start] + rest
    return re.sub(r"(\r?\n)\s*\Z", r"\1", text[:start])
