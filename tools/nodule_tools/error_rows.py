"""The cause of a scan's failure, fit for a table that will be passed on."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from custom_nets.errors import find_user_error

_UID = re.compile(r"\d+(\.\d+){4,}")
_ABSOLUTE_PATH = re.compile(r"(?<![\w.,)\]])(/|[A-Za-z]:\\)[^\s/\\,:][^\s,:]*")


def public_note(error: Exception, inputs: Mapping[Path, str], out: Path) -> str:
    """The message without paths or UIDs. `inputs` says what to call each file or folder, such as "the scan".

    What a header says is in the error's notes, which are left out. A library's own error may quote anything.
    """
    cause = find_user_error(error)
    if cause is None:
        return f"an unexpected {type(error).__name__}: the terminal has its message"
    if isinstance(cause, OSError):
        return cause.strerror or type(cause).__name__
    names: dict[str, str] = {}
    for path, called in inputs.items():
        # Scanners name their files after the patient, or by UID.
        for file in path.rglob("*") if path.is_dir() else path.parent.glob("*"):
            names[str(file)] = f"a file of {called}"
            if "." in file.name or len(file.name) > 16:
                names[file.name] = "a file"
    names |= {f"{out}{os.sep}": "", **{str(path): called for path, called in inputs.items()}}
    note = str(cause)
    for name in sorted(names, key=len, reverse=True):
        note = note.replace(name, names[name])
    return _UID.sub("a UID", _ABSOLUTE_PATH.sub("a file", " ".join(note.split())))
