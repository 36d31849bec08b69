"""What `doctor` reports."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    check: str
    cause: str
    fix: str
    #: It may well be as the user wants it, so it does not count toward the exit status.
    is_note: bool = False
