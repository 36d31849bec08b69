"""The exceptions that users see."""

from __future__ import annotations


class CompatError(Exception):
    """Bad input or a failed step. The message gives the cause and the way out."""


class DeclarationError(CompatError, ValueError):
    """A patch, target, range or condition is declared wrongly."""


class PatchError(CompatError, RuntimeError):
    """A patch should apply and cannot.

    Deliberately not an ImportError: vLLM catches those around optional imports and would go on
    unpatched.
    """


class CannotRun(CompatError):
    """Raised by a probe that has no way to run on this machine."""


def shown(value: object, limit: int = 80) -> str:
    """The repr of bad input, cut short enough for a one-line message."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
