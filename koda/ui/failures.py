"""One clear line and an exit code for whatever goes wrong."""

import logging

from koda.errors import KodaError, UsageError, format_error

EXIT_CODES = {
    "answered": 0,
    "failed": 1,
    "usage": 2,
    "refused": 3,
    "stopped": 4,
    "check failed": 5,
    "interrupted": 130,
    "no reader": 141,
}


def diagnose_error(error: Exception) -> tuple[str, int]:
    logging.getLogger("koda").debug("The cause:", exc_info=error)
    if isinstance(error, KodaError | OSError):
        return format_error(error), EXIT_CODES["usage" if isinstance(error, UsageError) else "failed"]
    return f"Unexpected {type(error).__name__}: {error}. Run with --debug for the traceback.", EXIT_CODES["failed"]
