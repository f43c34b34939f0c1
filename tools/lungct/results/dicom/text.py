"""Text from a header in any character set, and from users, as it goes into our UTF-8 files."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from pydicom import Dataset

UTF_8 = "ISO_IR 192"


def long_string(text: str) -> str:
    """DICOM's long string: 64 bytes, without backslashes or control characters."""
    return re.sub(r"[\\\x00-\x1f]", "_", text).encode(errors="replace")[:64].decode(errors="ignore")


def _mended(text: str, character_set: str) -> str:
    """pydicom reads Latin-9 and undeclared UTF-8 as Latin-1, and leaves some escape sequences in the text."""
    text = re.sub(r"\x1b[$()-]{1,2}[A-Za-z]", "", text)
    if "IR 203" in character_set or not character_set.strip():
        with contextlib.suppress(UnicodeError):
            return text.encode("latin-1").decode("iso8859-15" if character_set.strip() else "utf-8")
    return text


def decoded(header: Dataset) -> Dataset:
    """A copy with no private or unreadable elements, whose text no longer depends on its character set."""
    character_set = str(header.get("SpecificCharacterSet") or "")

    def mend(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mend(inner) for key, inner in value.items() if key != "00080005"}
        if isinstance(value, list):
            return [mend(inner) for inner in value]
        return _mended(value, character_set) if isinstance(value, str) else value

    copy = Dataset()
    # Who the patient is, and the study, stand in groups 0008 to 0040.
    for tag in (tag for tag in header.keys() if 0x00080005 < tag < 0x00410000 and not tag.is_private):  # noqa: SIM118
        with contextlib.suppress(Exception):
            copy.update(Dataset.from_json({f"{tag:08X}": mend(header[tag].to_json_dict(None, 0))}))
    copy.remove_private_tags()
    copy.SpecificCharacterSet = UTF_8
    return copy
