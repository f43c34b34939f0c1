"""The error that a user can fix."""

from __future__ import annotations

import sys
from collections.abc import Callable


class InputError(ValueError):
    """A fault in a file, a prompt or a setting. Its message is one line that names the cause."""


def find_user_error(error: BaseException | None) -> InputError | OSError | None:
    """Find the user's fault under the errors that MONAI's transforms and configs wrap it in."""
    while error is not None and not isinstance(error, InputError | OSError):
        error = error.__cause__
    return error


def one_line(error: BaseException) -> str:
    """The message of an error, without line breaks."""
    return " ".join(str(error).split()) or type(error).__name__


def print_user_error(error: BaseException) -> bool:
    """Print a user's fault as one line on standard error. Returns whether the error was one."""
    cause = find_user_error(error)
    if cause is not None:
        print(f"error: {one_line(cause)}", file=sys.stderr)
    return cause is not None


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command. A user's fault becomes one line on standard error."""
    try:
        return command() or 0
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if not print_user_error(error):
            raise
        return 1
