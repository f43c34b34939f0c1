"""The units of length that files state."""

from __future__ import annotations

import re

from custom_nets.errors import InputError

MM_PER_UNIT = {
    **dict.fromkeys(("mm", "millimeter"), 1.0),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("m", "meter"), 1000.0),
    **dict.fromkeys(("um", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometer"), 0.001),
}


def mm_per(unit: str, where: object) -> float:
    name = re.sub("metre$", "meter", unit.strip().casefold().removesuffix("s"))
    if name not in MM_PER_UNIT:
        raise InputError(f"{where} gives lengths in {unit!r}: the units that can be read are mm, cm, m and um")
    return MM_PER_UNIT[name]
