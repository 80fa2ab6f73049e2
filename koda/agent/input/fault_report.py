"""What the model reads of a located fault: the shortened failure, the test, and the most suspicious functions."""

from collections.abc import Sequence

from koda.agent.input.attachments import Attachment, slice_attachment
from koda.agent.input.implicit_attachments import fits_whole_file, is_small_file, load_named_files, read_whole_file
from koda.agent.input.traced_runs import Localization
from koda.agent.session import Session
from koda.context.truncation import fits_token_limit, truncate_middle
from koda.messages import Message, make_note
from koda.testing.localization.ranking import Suspect, find_test_function
from koda.testing.localization.sources import Function
from koda.testing.localization.traces import Frame
from koda.text import format_list, format_marker, replace_surrogates, strip_escapes, truncate_to_line
from koda.workspace.locations import Location
from koda.workspace.test_files import is_test_file

MAX_NAMED_SUSPECTS = 10
MAX_FEEDBACK_SUSPECTS = 4
MAX_SOURCE_FRAMES = 3  # the deepest
MAX_LINE_WIDTH = 200
MAX_KEPT_DOCSTRING_LINES = 3
EXCERPT_RANGES = ((30, 20), (15, 8), (8, 3))  # lines before and after the suspicious one
MAX_EXCERPTED_SUSPECTS = 2  # a later one is shown whole or not at all
WEAK_MODEL_TEST_TOKENS = 300


def format_failure(session: Session, localization: Localization, message_tokens: int, frame_count: int) -> str:
    """Format the first failure: the test's line, the deepest `frame_count` frames of the project, and the error."""
    failure, mask_text = localization.failures[0], session.tool_context.secrets.mask_text
    test_frames = [frame for frame in failure.frames if is_test_file(frame.path)]
    source_frames = list(dict.fromkeys(frame for frame in failure.frames if not is_test_file(frame.path)))
    shown = {*test_frames[:1], *test_frames[-1:], *source_frames[-frame_count:]}

    def format_frame(frame: Frame) -> str:
        function = localization.sources.find_function(frame.path, frame.line)
        arguments = mask_text(frame.arguments)
        call = f" in {function.definition.name}{f'({arguments})' if arguments else ''}" if function else ""
        code = localization.sources.get_line(frame.path, frame.line)
        return ": ".join(truncate_to_line(text, MAX_LINE_WIDTH) for text in (f"{frame.path}:{frame.line}{call}", code))

    lines = [format_frame(frame) for frame in dict.fromkeys(failure.frames) if frame in shown]
    message = mask_text(replace_surrogates(strip_escapes(failure.message))).strip()
    lines.append(truncate_middle(message, message_tokens, session.counter.count_text, lambda _: "run the test for all"))
    return "\n".join(lines)


def build_failure_note(session: Session, localization: Localization) -> Message:
    profile, mask_text = session.model.coaching, session.tool_context.secrets.mask_text
    message_tokens = min(profile.failure_message_tokens, session.budget.output_tokens // 8)
    lines = [format_failure(session, localization, message_tokens, MAX_SOURCE_FRAMES)]
    names = [
        truncate_to_line(mask_text(replace_surrogates(item.name)), MAX_LINE_WIDTH) for item in localization.failures
    ]
    if profile.max_suspects > 1:
        if names[1:]:
            lines.append(f"Also failing: {format_list([name.rpartition('::')[2] for name in names[1:]], 3)}")
        if localization.suspects:
            lines.append(_format_ranking(localization.suspects))
        if session.config.checks:
            lines.append(format_marker("when you answer, koda runs the tests again and reports any failure"))
    return make_note(f"koda ran {names[0]} before any change, and it fails", "\n".join(lines))


def _format_ranking(suspects: Sequence[Suspect]) -> str:
    """Name each function, with its path where that differs from the previous one's."""
    names, previous_path = [], ""
    for function, _, _ in suspects[:MAX_NAMED_SUSPECTS]:
        path = "" if function.path == previous_path else f"{replace_surrogates(function.path)}::"
        names.append(f"{path}{function.definition.name}")
        previous_path = function.path
    return f"Likely at fault, best first: {', '.join(names)}"


def _load_function(session: Session, function: Function, line: int, token_budget: int) -> Attachment | None:
    """Return `function` within `token_budget`: whole, else without its docstring, else around `line` unless it is 0."""
    definition = function.definition
    if not (file := read_whole_file(session, Location(function.path))):
        return None
    masked_file = file._replace(text=session.tool_context.secrets.mask_text(file.text))

    def slice_lines(first: int, last: int, label: str = definition.name) -> Attachment:
        part = slice_attachment(masked_file, Location(function.path, first, min(last, definition.last)))
        return part._replace(name=f"{part.name} ({label})")

    candidates = [whole := slice_lines(definition.first, definition.last)]
    if len(docstring := function.find_docstring()) > MAX_KEPT_DOCSTRING_LINES:
        metadata = slice_lines(min(definition.first + docstring.stop, definition.last), definition.last).metadata
        lines = function.code.split("\n")
        is_silent = session.model.writes_plain_code  # such a model would copy the marker, and koda keeps the docstring
        lines[docstring.start : docstring.stop] = [] if is_silent else [format_marker("docstring omitted")]
        stripped = Attachment(whole.name, "\n".join(lines), metadata)
        is_large = not fits_token_limit(whole.text, session.budget.output_tokens // 5, session.counter.count_text)
        candidates = [stripped] if is_silent or is_large else [whole, stripped]
    if line:
        candidates += [
            slice_lines(max(line - before, definition.line), line + after, f"part of {definition.name}")
            for before, after in EXCERPT_RANGES
        ]
    return next((item for item in candidates if _count_tokens(session, item) <= token_budget), None)


def _count_tokens(session: Session, attachment: Attachment) -> int:
    return session.counter.count_message(make_note(f"the file {attachment.name}", attachment.text))


def _load_suspects(
    session: Session, suspects: Sequence[Suspect], token_budget: int, attached: Sequence[Attachment] = ()
) -> list[Attachment]:
    """Load the best `suspects` that are not in context. None takes so much that the next ones cannot follow."""
    attachments: list[Attachment] = []
    suspects = suspects[: session.model.coaching.max_suspects]
    for rank, (function, line, _) in enumerate(suspects):
        if _is_in_context(session, function, attached):
            continue
        is_leading = rank < MAX_EXCERPTED_SUSPECTS
        max_tokens = token_budget * 2 // 3 if is_leading else session.budget.output_tokens // 4
        max_tokens = token_budget if rank == len(suspects) - 1 else min(max_tokens, token_budget)
        if attachment := _load_function(session, function, line if is_leading else 0, max_tokens):
            attachments.append(attachment)
            token_budget -= _count_tokens(session, attachment)
    return attachments


def load_fault_attachments(
    session: Session, localization: Localization, named: Sequence[Location], token_budget: int
) -> list[Attachment]:
    """Load the test, the `named` files and the suspects, within `token_budget`."""
    attachments: list[Attachment] = []

    def add_attachments(items: Sequence[Attachment]) -> int:
        attachments.extend(items)
        return sum(_count_tokens(session, item) for item in items)

    failure, suspects = localization.failures[0], localization.suspects
    is_guessing = session.model.coaching.attaches_guessed_files
    test_budget = min(token_budget // 4, WEAK_MODEL_TEST_TOKENS) if is_guessing else token_budget // 4
    if test := find_test_function(failure, localization.sources):
        location = next((location for location in named if location.path == test.path), None)
        named = [other for other in named if other is not location]
        is_whole_file_named = (
            location and not location.symbol and fits_whole_file(session, test.path, test_budget * 3 // 2)
        )
        if is_whole_file_named:
            token_budget -= add_attachments(load_named_files(session, [Location(test.path)], test_budget * 3 // 2))
        elif not _is_in_context(session, test):
            line = next(frame.line for frame in failure.frames if test.contains_line(frame.path, frame.line))
            token_budget -= add_attachments(list(filter(None, [_load_function(session, test, line, test_budget)])))
    suspect_paths = {suspect.function.path for suspect in suspects}
    if is_guessing and is_small_file(session, path := suspects[0].function.path):
        named = [*(location for location in named if location.path != path), Location(path)]
    share = token_budget if suspect_paths <= {location.path for location in named} else token_budget // 2
    # The suspects take the place of a large file's outline.
    named = [item for item in named if item.path not in suspect_paths or fits_whole_file(session, item.path, share)]
    token_budget -= add_attachments(load_named_files(session, named, share))
    add_attachments(_load_suspects(session, suspects, token_budget, attachments))
    return attachments


def _is_in_context(session: Session, function: Function, attachments: Sequence[Attachment] = ()) -> bool:
    """Lines are compared by text, since edits renumber them."""
    if session.tool_context.reads.is_fully_read(function.path):
        return True
    lines = [line.strip() for line in function.strip_docstring().split("\n")]
    texts = [*(message.text for message in session.get_messages()), *(item.text for item in attachments)]
    return any(all(line in text for line in lines) for text in texts)


def format_unseen_suspects(session: Session, localization: Localization) -> str:
    """Return the ranking with the functions that the model has not read, or nothing if it has read them all."""
    suspects = localization.suspects[:MAX_FEEDBACK_SUSPECTS]
    if not (attachments := _load_suspects(session, suspects, session.budget.output_tokens // 3)):
        return ""
    functions = (f"{format_marker(attachment.name)}\n{attachment.text}" for attachment in attachments)
    return "\n".join([format_marker(_format_ranking(suspects)), *functions])
