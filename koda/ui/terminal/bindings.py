"""The key bindings that the prompt and the editor of a running turn share."""

from collections.abc import Callable

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import CompletionState
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.filters import Condition, FilterOrBool, is_searching
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from koda.config import AgentConfig

# Shift+Enter, as xterm and as the kitty protocol send it, does what Alt+Enter does.
ANSI_SEQUENCES["\x1b[27;2;13~"] = ANSI_SEQUENCES["\x1b[13;2u"] = (Keys.Escape, Keys.ControlM)


def get_editing_mode(config: AgentConfig) -> EditingMode:
    return EditingMode.VI if config.vi_keys else EditingMode.EMACS


@Condition
def _is_escape_key() -> bool:
    """Alt+key arrives as Esc and the key in one read. Alt+letter edits text, so an empty buffer rules it out."""
    app = get_app()
    following = app.key_processor.input_queue
    return not following or (not app.current_buffer.text and len(following[0].key) == 1 and following[0].key.isalpha())


def bind_escape(bindings: KeyBindings, handler: Callable[[KeyPressEvent], None], when: FilterOrBool = True) -> None:
    """Call `handler` for the Esc key, without combining it with the next key."""
    bindings.add("escape", eager=_is_escape_key, filter=when)(handler)
    bindings.add("escape", "escape", eager=True, filter=when)(handler)


def build_key_bindings() -> KeyBindings:
    bindings = KeyBindings()
    bindings.add("enter", filter=~is_searching)(_submit_input)
    bindings.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    bindings.add("tab", filter=~is_searching)(_complete_word)
    return bindings


def _submit_input(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.document.text_before_cursor.endswith("\\"):
        buffer.delete_before_cursor()
        buffer.insert_text("\n")
    else:
        buffer.validate_and_handle()


def _complete_word(event: KeyPressEvent) -> None:
    """Complete synchronously. The default handler drops a Tab that arrives while the menu is being computed."""
    buffer = event.current_buffer
    if not buffer.complete_state:
        completions = list(buffer.completer.get_completions(buffer.document, CompleteEvent(completion_requested=True)))
        if not completions:
            return
        buffer.complete_state = CompletionState(buffer.document, completions)
    if len(buffer.complete_state.completions) == 1:
        buffer.apply_completion(buffer.complete_state.completions[0])
    else:
        buffer.complete_next()
