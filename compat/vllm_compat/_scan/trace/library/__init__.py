"""What the calls of Python's own library, and of the usual patching libraries, do."""

from __future__ import annotations

import ast

from vllm_compat._scan.trace import objects
from vllm_compat._scan.trace.frame import Frame
from vllm_compat._scan.trace.library import data, patching, reflection  # noqa: F401 (the models)
from vllm_compat._scan.trace.library.methods import MUTATORS, call_method
from vllm_compat._scan.trace.library.model import MODELS, Call
from vllm_compat._scan.trace.values import Ref, Value
from vllm_compat._scan.trace.worlds import in_vllm

__all__ = ["call", "call_method"]


def call(
    frame: Frame, dotted: str, args: list[Value], keywords: dict[str, Value], node: ast.Call | None
) -> Value | None:
    """The result of calling something outside the plugin, or None if that is not known."""
    if model := MODELS.get(dotted.removeprefix("unittest.")):
        return model(Call(frame, args, keywords, node))
    owner, _, name = dotted.rpartition(".")
    if owner == objects.MODULES.dotted or (name in MUTATORS and in_vllm(owner)):
        return call_method(frame, Ref(owner), name, args, keywords, node)
    return None
