"""Failures whose message is written for the person or the model that reads it."""


class KodaError(Exception):
    """One line that names the cause and the next step."""


class UsageError(KodaError):
    """A wrong setting, flag or input."""


class ToolError(KodaError):
    """A call that did not work. Its message is the result that the model gets."""


class MalformedCallError(ToolError):
    """A call that names no tool, or whose arguments do not fit it."""


class ServerError(KodaError):
    def __init__(self, message: str, status: int = 0, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class UnreachableError(ServerError):
    """No answer came at all."""


class TooLongError(ServerError):
    """The request did not fit. `window` and `prompt` are 0 where the server did not say."""

    def __init__(self, message: str, window: int = 0, prompt: int = 0) -> None:
        super().__init__(message, 400)
        self.window = window
        self.prompt = prompt


def format_error(error: KodaError | OSError) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error)
