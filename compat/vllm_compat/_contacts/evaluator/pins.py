"""A test of the release that only raises is a pin. Unlike a guard, it makes nothing safe."""

from __future__ import annotations

import ast
import re

from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.worlds import ELSEWHERE, by_version, exact
from vllm_compat._contacts.files import Place
from vllm_compat._resolve.scopes import dotted, last_name

_UNSET = re.compile(r"not \S*(envs?\w*\.[A-Z]|environ|getenv)")
_EXITS = ("exit", "_exit")


def note(frame: Frame, test: ast.expr, raises: int, passes: int) -> None:
    """Record the worlds in which the code is sure to raise, unless some caller catches that."""
    refused = frame.worlds & raises & ~passes
    if not refused or not passes & ELSEWHERE:
        return
    place, trace = Place(frame.file.path, test.lineno), frame.program.trace
    if frame.handlers:
        trace.caught_pins.add(place)
    else:
        trace.pins[place, frame.unit] |= frame.program.worlds.marked(refused, frame.undecided)


def without_way_out(test: ast.expr) -> ast.expr | None:
    """``not os.getenv("SKIP_CHECK") and is_other()`` as it is for one who has set no variable."""
    if not (isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And)):
        return None
    kept = [part for part in test.values if not _UNSET.match(ast.unparse(part))]
    return ast.BoolOp(test.op, kept) if 0 < len(kept) < len(test.values) else None


def lifted(frame: Frame, raises: int, passes: int) -> int:
    """`passes`, as it will be once the maintainer has let the other versions through."""
    if frame.handlers or not frame.worlds & exact(0):
        return passes
    if not passes & exact(0):
        # The module does load on the base, so it must have been given what it looks for.
        is_misjudged = passes & by_version(0) and isinstance(frame.own_unit, ast.Module)
        return passes | frame.program.worlds.exact if is_misjudged else passes
    refused = raises & frame.program.worlds.exact >> 1 & ~passes
    return passes | refused | refused << 1


def ends_in_raise(body: list[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.Expr(ast.Call(callee))]:
            return last_name(callee) in _EXITS and dotted(callee)[:-1] in ([], ["os"], ["sys"])
    return bool(body) and isinstance(body[-1], ast.Raise)
