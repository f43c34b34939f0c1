"""The error that a user can fix."""

from __future__ import annotations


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
