"""Run-time gates: whether this machine needs a patch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from threading import get_ident
from types import FrameType
from typing import Any

from vllm_compat._errors import DeclarationError


class NotYet(Exception):
    """A gate's answer depends on an import that is still running. It is asked again later."""


class Gate:
    """A test of the machine, with the sentence that it checks. Join with ``|``, ``&`` and ``~``.

    The test runs when the first of the patch's modules has been imported, never at declaration.
    """

    def __init__(self, sentence: str, test: Callable[[], object]) -> None:
        if not isinstance(sentence, str) or not sentence.strip() or not callable(test):
            raise DeclarationError("Write a gate as Gate('the chip is a 310P', is_310p).")
        self._sentence, self._test = sentence, test
        self._word = ""

    def is_open(self) -> bool:
        answer = self._test()
        if hasattr(answer, "__await__"):
            raise DeclarationError("A gate's test is a plain function, not an async one.")
        return bool(answer)

    def _join(self, word: str, other: Gate, test: Callable[[], bool]) -> Gate:
        if not isinstance(other, Gate):
            raise DeclarationError("A gate can be joined only with another Gate.")
        parts = (str(g) if g._word in ("", word) else f"({g})" for g in (self, other))
        joined = Gate(f" {word} ".join(parts), test)
        joined._word = word
        return joined

    def __or__(self, other: Gate) -> Gate:
        return self._join("or", other, lambda: self.is_open() or other.is_open())

    def __and__(self, other: Gate) -> Gate:
        return self._join("and", other, lambda: self.is_open() and other.is_open())

    def __invert__(self) -> Gate:
        return Gate(f"not ({self})", lambda: not self.is_open())

    def __bool__(self) -> bool:
        raise DeclarationError("Join gates with |, & and ~, not with 'or', 'and' or 'not'.")

    def __str__(self) -> str:
        return self._sentence

    def __repr__(self) -> str:
        return f"<Gate: {self}>"


def spec_of(name: str) -> Any:
    """A loaded module's spec, read without waking a lazy module."""
    try:
        return object.__getattribute__(sys.modules.get(name), "__dict__").get("__spec__")
    except AttributeError:
        return None


def is_importing(name: str) -> bool:
    """Whether the body of this module is still running, in any thread."""
    spec = spec_of(name)
    # The thread that is patching a module may use it. For the others it is not ready yet.
    is_released = getattr(spec, "_vcompat_ran", None) in (True, get_ident())
    return bool(getattr(spec, "_initializing", False)) and not is_released


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_importing_here(name: str) -> bool:
    """Whether this thread is inside the module's body. Another thread can be waited for."""
    return is_importing(name) and any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == name
        for frame in _frames()
    )


def platform_chooser() -> FrameType | None:
    """The outermost call in which this thread is choosing vLLM's platform, if it is."""
    inside = [frame for frame in _frames() if frame.f_globals.get("__name__") == "vllm.platforms"]
    return inside[-1] if inside else None


def current_platform() -> Any:
    """vLLM's platform, for use in a gate. Defers the gate while asking would start a cycle."""
    platforms = sys.modules.get("vllm.platforms")
    chosen = platforms and vars(platforms).get("_current_platform")
    if chosen is not None:
        return chosen
    if is_importing("vllm") or is_importing("vllm.platforms") or platform_chooser():
        raise NotYet("vLLM has not chosen its platform yet")
    return import_module("vllm.platforms").current_platform


def _is_out_of_tree() -> bool:
    platform = current_platform()
    return getattr(getattr(platform, "_enum", None), "name", None) == "OOT"


def _lacks_native_triton() -> bool:
    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes"):
        return True
    current_platform()  # vLLM's own Triton test needs the platform.
    if "triton" not in sys.modules and find_spec("triton") is None:
        return True
    if is_importing("vllm.triton_utils") or is_importing("vllm.triton_utils.importing"):
        raise NotYet("vLLM is still looking for Triton")
    return not import_module("vllm.triton_utils").HAS_TRITON


out_of_tree = Gate("the platform is out of tree", _is_out_of_tree)
no_native_triton = Gate("Triton is missing or only interpreted", _lacks_native_triton)
