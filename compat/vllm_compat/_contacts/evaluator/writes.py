"""Writing to values. A write that lands outside the plugin's own objects is a patch."""

from __future__ import annotations

import ast
import re

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.trace import Write
from vllm_compat._contacts.evaluator.values import (
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    ModuleValue,
    Ref,
    Table,
    Unknown,
    Value,
    View,
    atoms_of,
    handed_over,
    is_dull,
    join,
    one,
    only,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import in_vllm
from vllm_compat._contacts.files import Place

DELETED = one(Ref("builtins.NotImplemented"))
_CALLS_ORIGINAL = re.compile(r"(?i)\b_*(orig|old_|prev)\w*\(|@(functools\.)?wraps\(")
_METADATA = {"__doc__", "__module__", "__name__", "__qualname__", "__signature__", "__wrapped__"}
_PATCHING = (Idiom.MOCK, Idiom.WRAPT)
_IN_PLACE = {"__bases__", "__code__", "__defaults__", "__kwdefaults__"}

#: For each place and idiom, the possible targets. None stands for one that is not known.
_Targets = dict[tuple[Place, Idiom], list[tuple[str | None, int]]]


def set_attribute(
    frame: Frame, owners: Value, names: Value, value: Value, idiom: Idiom, node: ast.expr | None
) -> None:
    found: _Targets = {}
    for owner, where in owners:
        if isinstance(owner, View) and owner.name:  # Model.model_fields["x"].default = ...
            set_attribute(frame, ((owner.owner, where),), one(owner.name), value, Idiom.FIELD, node)
            continue
        for name, worlds in only(names, where & frame.worlds):
            text = text_of(name)
            if text in _METADATA:
                continue
            if text and not text.isidentifier():
                text = None
            if not isinstance(owner, Ref) and text:
                _remember(frame, owner, text, only(value, worlds))
            if hit := _target(frame, owner, text, value, idiom):
                place = (isinstance(name, Const) and name.origin) or frame.place
                found.setdefault((place, hit[1]), []).append((hit[0], worlds))
    _log(frame, found, value, node)


def _target(
    frame: Frame, owner: Atom, name: str | None, value: Value, idiom: Idiom
) -> tuple[str | None, Idiom] | None:
    """The target and idiom of a write, or None if it is an ordinary assignment."""
    is_code = any(isinstance(atom, FunctionValue | ClassValue) for atom in atoms_of(value))
    match owner:
        case Ref(dotted) if name in _IN_PLACE:
            return dotted, Idiom(name)
        case Ref(dotted):
            return name and f"{dotted}.{name}", idiom
        case ModuleValue(module) if is_code and name and module != frame.file.module:
            return f"{module}.{name}", idiom
        case ClassValue() if is_code and name and owner.node and owner.scope.file is not frame.file:
            return f"{owner.scope.file.module}.{owner.name}.{name}", idiom
        case Unknown("loaded") if original := _swept(frame, name):
            return original, Idiom.SWEEP
        case Unknown("loaded" | "namespace") if is_code or not _is_plain(value):
            return None, idiom
        case Unknown() if idiom in _PATCHING or _is_method(value) or name == "__class__":
            return None, idiom
    return None


def _swept(frame: Frame, name: str | None) -> str | None:
    """What a loop over all modules rebinds: what it compares with, or what this file just set."""
    trace = frame.program.trace
    if original := trace.swept.get((frame.unit, name or "")):
        return original.dotted
    nearby = (write for write in reversed(trace.writes) if write.place.file == frame.file.path)
    return next((t for write in nearby for t, _ in write.targets if t.endswith(f".{name}")), None)


def _is_plain(value: Value) -> bool:
    return all(isinstance(atom, Const | Table) for atom in atoms_of(value))


def _is_method(value: Value) -> bool:
    """Whether this is made to stand in for a method, as opposed to being a callback."""
    for atom in atoms_of(value):
        if isinstance(atom, FunctionValue) and not atom.scope.cls_body:
            first = [arg.arg for arg in atom.node.args.args[:1]]
            if first in (["self"], ["cls"]) or (atom.bound and atom.kind != "partial"):
                return True
            if atom.scope.outer and not isinstance(atom.node, ast.Lambda):
                return atom.scope.program.spells(atom, _CALLS_ORIGINAL)
    return False


def _remember(frame: Frame, owner: Atom, name: str, value: Value) -> None:
    """Follow the plugin's own state, where its helpers keep their targets."""
    if isinstance(owner, ClassValue | Instance):
        members = owner.members
    elif isinstance(owner, ModuleValue) and (scope := frame.program.scope_of(owner.module)):
        members = scope.names
    else:
        return
    if value != only(DELETED, frame.worlds):
        members[name] = join(members.get(name, ()), value) or UNKNOWN


def set_item(
    frame: Frame, owners: Value, keys: Value | None, value: Value, node: ast.expr | None
) -> None:
    """``owner[key] = value`` or, with no key, an entry added to a list or set."""
    for owner, where in only(owners, frame.worlds):
        match owner:
            case Table() if value is DELETED or (keys and owner.kind != "dict"):
                owner.open = True
            case Table() if is_dull(value) and is_dull(keys or ()):
                owner.open = True
            case Table():
                # Another path through the code may not add it.
                owner.open |= frame.caller is not None or frame.outer is not None
                key = keys and handed_over(only(keys, where), frame.place)
                owner.add(key, only(value, where))
            case View(inner, kind):
                idiom = Idiom(kind)
                set_attribute(frame, ((inner, where),), keys or UNKNOWN, value, idiom, node)
            case Ref() if owner == objects.MODULES:
                _swap_module(frame, only(keys or UNKNOWN, where), value, node)
            case Ref(dotted) if in_vllm(dotted):
                key_text = text_of(keys[0][0]) if keys else None
                _log(frame, {(frame.place, Idiom.TABLE): [(dotted, where)]}, value, node, key_text)


def _swap_module(frame: Frame, names: Value, value: Value, node: ast.expr | None) -> None:
    found: _Targets = {}
    for name, where in names if value is not DELETED else ():
        text = text_of(name)
        if not (text and frame.program.owns(text)):
            place = (isinstance(name, Const) and name.origin) or frame.place
            found.setdefault((place, Idiom.MODULE_SWAP), []).append((text, where))
    _log(frame, found, value, node)


def _undoes(frame: Frame, targets: list[tuple[str, int]], value: Value) -> bool:
    """Whether this clean-up puts a value back where the same function has just set another."""
    if any(isinstance(atom, FunctionValue | ClassValue) for atom in atoms_of(value)):
        return False
    earlier = {t for w in frame.program.trace.writes if w.unit is frame.unit for t, _ in w.targets}
    return any(dotted in earlier for dotted, _ in targets)


def _log(
    frame: Frame, found: _Targets, value: Value, node: ast.expr | None, key: str | None = None
) -> None:
    for (place, idiom), targets in found.items():
        stack = tuple(caller.place for caller in frame.stack())
        known = [(dotted, where) for dotted, where in targets if dotted]
        if frame.is_in_finally and _undoes(frame, known, value):
            continue
        caught = frame.catches("AttributeError")
        frame.program.trace.writes.append(
            Write(place, stack, frame.unit, frame.marked, idiom, known, value, node, key, caught)
        )
