"""What comparing a plugin's types between two releases yields."""

from __future__ import annotations

import ast
import enum
from typing import NamedTuple

from vllm_compat._contacts.typed.spans import Point, end_of, start_of
from vllm_compat._declare.target import Target


class How(enum.Enum):
    #: An attribute is read, deleted or given to ``replace``.
    GONE = "gone"
    #: An attribute is assigned, to no effect any more.
    UNREAD = "unread"
    #: ``getattr`` now gives its default.
    DEFAULTED = "defaulted"
    READ_ONLY = "read-only"
    #: The type of an attribute, or of what a call returns.
    RETYPED = "retyped"
    RETURNS = "returns"
    UNBOUND = "unbound"
    #: A positional argument lands in another parameter.
    SHIFTED = "shifted"
    #: An argument's type or value is no longer accepted.
    REFUSED = "refused"


class Difference(NamedTuple):
    """An expression of the plugin that works on the base and not on the target."""

    how: How
    start: Point
    end: Point
    #: As the base has it.
    symbol: Target
    #: What happened to the symbol. It is the same for every place that this change breaks.
    change: str
    #: What goes wrong at this place.
    detail: str = ""
    #: For a call, the symbol as the target has it.
    now: Target | None = None
    #: The declared class of the receiver, if a subclass may stand in for it.
    receiver: str = ""
    #: It calls a function that it saved under another name, and so gets past a patch.
    is_saved: bool = False
    #: The object's class is not known, and no class of vLLM's has the attribute any more.
    is_extinct: bool = False
    #: The checker only fails to find the attribute, as it would behind a base that is gone.
    is_narrowed: bool = False
    #: It fails on the base as well.
    on_base: bool = False
    #: It would, and so counts only in code that the base does not run.
    is_for_later: bool = False
    #: For ``**(a if test else b)``, the span of the side with which it fails.
    side: tuple[Point, Point] | None = None


def at(node: ast.AST, how: How, symbol: Target, change: str, detail: str = "") -> Difference:
    return Difference(how, start_of(node), end_of(node), symbol, change, detail)
