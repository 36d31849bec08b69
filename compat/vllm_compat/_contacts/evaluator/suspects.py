"""Calls that look like patching, for when a helper's own work cannot be followed."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.trace import Trace
from vllm_compat._contacts.evaluator.values import (
    UNKNOWN,
    ClassValue,
    FunctionValue,
    Ref,
    Value,
    const,
    one,
    text_of,
)
from vllm_compat._contacts.evaluator.writes import set_attribute
from vllm_compat._contacts.files import Place

_HELPER = re.compile(r"(?i)(?<!dis)patch|hook|replace|override|wrap|hijack|inject|setattr|imported")
_SYMBOL = re.compile(r"vllm([.:]\w+)+")


@dataclass
class SuspectedPatch:
    """A call that is given something of vLLM's, and so may be to a patching helper."""

    frame: Frame
    place: Place
    worlds: int
    call: ast.Call
    target: str
    #: The call gave a dotted string, or an owner and a name, rather than a bare object.
    is_spelled: bool
    replacement: Value | None
    decorates: bool = False


def note_call(frame: Frame, node: ast.Call, args: list[Value]) -> None:
    if all(value is UNKNOWN for value in args[:2]):
        return
    atoms = [(value or UNKNOWN)[0][0] for value in args]
    for index, atom in enumerate(atoms[:2]):
        spelled = text_of(atom)
        dotted = atom.dotted if isinstance(atom, Ref) else spelled
        if dotted and _SYMBOL.fullmatch(dotted):
            name = next(map(text_of, atoms[index + 1 :]), None)
            if name and all(part.isidentifier() for part in name.split(".")):
                dotted = spelled = f"{dotted}.{name}"
            code = (
                v
                for v in args[index + 1 :]
                if v and isinstance(v[0][0], FunctionValue | ClassValue)
            )
            target, replacement = dotted.replace(":", "."), next(code, None)
            suspect = SuspectedPatch(
                frame, frame.place, frame.worlds, node, target, bool(spelled), replacement
            )
            frame.program.suspects.append(suspect)
            return


def note_decorated(frame: Frame, value: Value) -> None:
    suspects = frame.program.suspects
    if suspects and suspects[-1].place == frame.place and suspects[-1].replacement is None:
        suspects[-1].replacement = value
        suspects[-1].decorates = True


def settle(trace: Trace, suspects: list[SuspectedPatch]) -> None:
    """Take the helpers that were not seen to reach their target at their word."""
    seen = {place for w in trace.writes if w.targets for place in (w.place, *w.stack)}
    writing = {place for write in trace.writes for place in write.stack}
    written = {(w.place.file, dotted) for w in trace.writes for dotted, _ in w.targets}
    for suspect in list(suspects):
        if (
            suspect.place in seen
            or not suspect.replacement
            or not (suspect.is_spelled or suspect.decorates)
        ):
            continue
        inside = f"{suspect.target}."
        if not any(at == suspect.place.file and f"{t}.".startswith(inside) for at, t in written):
            is_helper = suspect.place in writing or _HELPER.search(ast.unparse(suspect.call.func))
            _apply(suspect, suspect.replacement, bool(is_helper))


def _apply(suspect: SuspectedPatch, replacement: Value, is_helper: bool) -> None:
    frame, target, worlds = suspect.frame, suspect.target, suspect.frame.program.worlds
    frame.line, frame.worlds = suspect.place.line, suspect.worlds
    code = replacement[0][0]
    if isinstance(code, FunctionValue) and worlds.presence(f"{target}.{code.name}").present:
        target = f"{target}.{code.name}"
    if worlds.is_module(target):
        takes_module = isinstance(code, FunctionValue) and len(code.node.args.args) == 1
        if takes_module and (is_helper or suspect.decorates):
            frame.program.call_hook(frame, replacement, one(Ref(target)))
    elif is_helper:
        owner, _, name = target.rpartition(".")
        # How the helper passes arguments on is not known, so the replacement is left open.
        set_attribute(frame, one(Ref(owner)), const(name), UNKNOWN, Idiom.HELPER, None)
