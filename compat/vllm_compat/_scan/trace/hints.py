"""Calls that look like patching, for when a helper's own work cannot be followed."""

from __future__ import annotations

import ast
import re

from vllm_compat._scan.trace.frame import Frame
from vllm_compat._scan.trace.log import Hint, Log
from vllm_compat._scan.trace.values import UNKNOWN, Class, Function, Ref, Value, const, one, text_of
from vllm_compat._scan.trace.writes import set_attribute

_HELPER = re.compile(r"(?i)(?<!dis)patch|hook|replace|override|wrap|hijack|inject|setattr|imported")
_SYMBOL = re.compile(r"vllm([.:]\w+)+")


def note_call(frame: Frame, node: ast.Call, args: list[Value]) -> None:
    atoms = [(value or UNKNOWN)[0][0] for value in args]
    for index, atom in enumerate(atoms[:2]):
        spelled = text_of(atom)
        dotted = atom.dotted if isinstance(atom, Ref) else spelled
        if dotted and _SYMBOL.fullmatch(dotted):
            name = next(map(text_of, atoms[index + 1 :]), None)
            if name and all(part.isidentifier() for part in name.split(".")):
                dotted = spelled = f"{dotted}.{name}"
            code = (v for v in args[index + 1 :] if v and isinstance(v[0][0], Function | Class))
            target, replacement = dotted.replace(":", "."), next(code, None)
            hint = Hint(frame, frame.place, frame.worlds, node, target, bool(spelled), replacement)
            frame.program.log.hints.append(hint)
            return


def note_decorated(frame: Frame, value: Value) -> None:
    hints = frame.program.log.hints
    if hints and hints[-1].place == frame.place and hints[-1].replacement is None:
        hints[-1].replacement = value
        hints[-1].decorates = True


def settle(log: Log) -> None:
    """Take the helpers that were not seen to reach their target at their word."""
    seen = {place for w in log.writes if w.targets for place in (w.place, *w.stack)}
    writing = {place for write in log.writes for place in write.stack}
    written = {(w.place.file, dotted) for w in log.writes for dotted, _ in w.targets}
    for hint in list(log.hints):
        if hint.place in seen or not hint.replacement or not (hint.is_spelled or hint.decorates):
            continue
        inside = f"{hint.target}."
        if not any(at == hint.place.file and f"{t}.".startswith(inside) for at, t in written):
            is_helper = hint.place in writing or _HELPER.search(ast.unparse(hint.call.func))
            _apply(hint, hint.replacement, bool(is_helper))


def _apply(hint: Hint, replacement: Value, is_helper: bool) -> None:
    frame, target, worlds = hint.frame, hint.target, hint.frame.program.worlds
    frame.line, frame.worlds = hint.place.line, hint.worlds
    code = replacement[0][0]
    if isinstance(code, Function) and worlds.presence(f"{target}.{code.name}").present:
        target = f"{target}.{code.name}"
    if worlds.is_module(target):
        takes_module = isinstance(code, Function) and len(code.node.args.args) == 1
        if takes_module and (is_helper or hint.decorates):
            frame.program.call_hook(frame, replacement, one(Ref(target)))
    elif is_helper:
        owner, _, name = target.rpartition(".")
        # How the helper passes arguments on is not known, so the replacement is left open.
        set_attribute(frame, one(Ref(owner)), const(name), UNKNOWN, "helper", None)
