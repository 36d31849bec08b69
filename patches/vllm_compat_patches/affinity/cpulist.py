"""The kernel's list format, such as ``0-51,104-155``."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

MAX_ID = 8191  # The highest CPU number that a Linux kernel can be built for.
MAX_LENGTH = 65_536
_ITEM = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def parse_list(text: str) -> frozenset[int]:
    """The numbers in a list. A blank one is empty, as for a NUMA node that has only memory."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a list has at most {MAX_LENGTH} characters")
    bits = 0
    for item in text.split(",") if text.strip() else ():
        match = _ITEM.fullmatch(item.strip())
        if not match or not (first := int(match[1])) <= (last := int(match[2] or first)) <= MAX_ID:
            raise ValueError(f"{item[:20]!r} is not a number or a rising range within 0-{MAX_ID}")
        bits |= (2 << last) - (1 << first)
    return frozenset(number for number in range(bits.bit_length()) if bits >> number & 1)


def format_list(numbers: Iterable[int]) -> str:
    runs = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(runs)
