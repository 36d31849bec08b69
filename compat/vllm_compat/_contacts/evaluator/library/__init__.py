"""What the calls of Python's own library, and of the usual patching libraries, do."""

from __future__ import annotations

import ast

from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.library import data, declarations, patching, reflection  # noqa: F401
from vllm_compat._contacts.evaluator.library.methods import MUTATORS, call_method
from vllm_compat._contacts.evaluator.library.model import MODELS, LibraryCall
from vllm_compat._contacts.evaluator.values import Ref, Value
from vllm_compat._contacts.evaluator.worlds import in_vllm

__all__ = ["call", "call_method", "may_know"]


def may_know(dotted: str) -> bool:
    return dotted in MODELS or dotted.startswith(("vllm", "unittest.", objects.MODULES.dotted))


def call(
    frame: Frame, dotted: str, args: list[Value], keywords: dict[str, Value], node: ast.Call | None
) -> Value | None:
    """The result of calling something outside the plugin, or None if that is not known."""
    if model := MODELS.get(dotted.removeprefix("unittest.")):
        return model(LibraryCall(frame, args, keywords, node))
    owner, _, name = dotted.rpartition(".")
    if owner == objects.MODULES.dotted or (name in MUTATORS and in_vllm(owner)):
        return call_method(frame, Ref(owner), name, args, keywords, node)
    return None
