"""Release numbers and ranges of them."""

from __future__ import annotations

import re
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from vllm_compat._errors import DeclarationError, shown

VLLM = "vllm"
MAX_LENGTH = 200


def canonical(package: str) -> str:
    """A distribution's name as PEP 503 spells it. `packaging.utils` is slow to import."""
    return re.sub(r"[-_.]+", "-", package).lower()


def release_of(text: str) -> Version | None:
    """The release that a version string counts as, or None if the string says nothing.

    Local, pre, post and dev parts are dropped. ``0.1.dev…`` is what setuptools-scm makes of a clone
    without tags, so it means unknown, not old.
    """
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError
        version = Version(text)
    except ValueError:
        raise DeclarationError(f"{shown(text)} is not a version. Write it like 0.35.0.") from None
    if version.is_devrelease and version.release in {(0, 1), (0, 0), (0, 0, 0)}:
        return None
    return Version(version.base_version)


@lru_cache(maxsize=256)
def _specifiers(text: str) -> SpecifierSet:
    """Parse a range, reducing its bounds to releases as versions are reduced."""
    clauses = []
    for clause in SpecifierSet(text):
        if clause.operator == "===":
            raise InvalidSpecifier(text)
        bound = clause.version
        if not bound.endswith(".*"):
            bound = Version(bound).base_version
        clauses.append(clause.operator + bound)
    return SpecifierSet(",".join(clauses))


@lru_cache(maxsize=256)
def _around(bound: str) -> list[Version]:
    parts = Version(bound.removesuffix(".*")).release
    nearby = (parts, (*parts[:-1], parts[-1] + 1), (*parts, *[0] * (4 - len(parts)), 1))
    return [Version(".".join(map(str, release))) for release in nearby]


class Range:
    """A PEP 440 range over releases, such as ``>=0.20,<0.24``. The empty range covers all."""

    def __init__(self, text: str = "") -> None:
        try:
            if not isinstance(text, str) or len(text) > MAX_LENGTH:
                raise ValueError
            self._specifiers = _specifiers(text)
        except ValueError:
            raise DeclarationError(
                f"{shown(text)} is not a version range. Write it like '>=0.20,<0.24' or '==0.25.1'."
            ) from None
        self.text = text.strip()

    def __contains__(self, release: Version) -> bool:
        return self._specifiers.contains(release)

    def __bool__(self) -> bool:
        """Whether the range leaves anything out."""
        return len(self._specifiers) > 0

    def __str__(self) -> str:
        return self.text or "any"

    def __repr__(self) -> str:
        return f"Range({self.text!r})"

    def overlap(self, other: Range) -> Version | None:
        """A release that both ranges cover, if there is one."""
        # Membership changes only at a bound, so the bounds and their successors decide.
        bounds = [clause.version for clause in (*self._specifiers, *other._specifiers)]
        candidates = (release for bound in (*bounds, "0") for release in _around(bound))
        return next((v for v in candidates if v in self and v in other), None)
