"""The error that a user can fix."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable


class InputError(ValueError):
    """A fault in a file, a prompt or a setting. Its message is one line that names the cause."""


#: How torch, ITK and Python's threads say that memory ran out.
_NO_MEMORY = re.compile(r"(can't|cannot|failed to) allocate memory|out of memory|bad_alloc|start new thread", re.I)


def find_user_error(error: BaseException | None) -> InputError | OSError | None:
    """Find the user's fault, or a lack of memory, under the errors that MONAI's transforms and configs wrap it in."""
    found = None
    while error is not None:
        if isinstance(error, MemoryError) or (not isinstance(error, InputError) and _NO_MEMORY.search(str(error))):
            return InputError("ran out of memory: close other programs, or use a smaller scan or batch size")
        if found is None and isinstance(error, InputError | OSError):
            found = error
        error = error.__cause__
    return found


def one_line(error: BaseException) -> str:
    """The message of an error, without line breaks and without its notes, which may be private."""
    return " ".join(str(error).split()) or type(error).__name__


def with_notes(error: BaseException) -> str:
    """One line for the user's own terminal. The notes may quote a scan's header."""
    return " ".join(" ".join((one_line(error), *getattr(error, "__notes__", ()))).split())


def print_user_error(error: BaseException) -> bool:
    """Print a user's fault as one line on standard error. Returns whether the error was one."""
    cause = find_user_error(error)
    if cause is not None:
        print(f"error: {with_notes(cause)}", file=sys.stderr)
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
