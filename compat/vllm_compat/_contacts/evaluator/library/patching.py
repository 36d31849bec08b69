"""The calls that patch: ``setattr``, ``mock.patch``, wrapt's helpers and vLLM's own."""

from __future__ import annotations

from dataclasses import replace

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator import objects, writes
from vllm_compat._contacts.evaluator.library.methods import pairs_of
from vllm_compat._contacts.evaluator.library.model import (
    LibraryCall,
    models,
    named,
)
from vllm_compat._contacts.evaluator.trace import TracedKernel
from vllm_compat._contacts.evaluator.values import (
    NONE,
    UNKNOWN,
    Atom,
    Const,
    Ref,
    Value,
    const,
    each,
    fold,
    one,
    only,
)
from vllm_compat._contacts.evaluator.worlds import in_vllm


@models("setattr", "builtins.type.__setattr__", "builtins.object.__setattr__")
def _setattr(c: LibraryCall) -> Value:
    return c.set(c.arg(0), c.arg(1), c.arg(2), Idiom.SETATTR)


@models("aenum.extend_enum")
def _extend_enum(c: LibraryCall) -> Value:
    return c.set(c.arg(0, "enumeration"), c.arg(1, "name"), c.arg(2), Idiom.SETATTR)


@models("delattr")
def _delattr(c: LibraryCall) -> Value:
    return c.set(c.arg(0), c.arg(1), writes.DELETED, Idiom.SETATTR)


def _by_path(c: LibraryCall, path: Value, value: Value, idiom: Idiom) -> Value:
    for atom, where in path:
        parts = fold(lambda text: text.replace(":", ".").rpartition("."), one(atom))
        owner, _, name = (*objects.elements(c.frame, parts)[0], UNKNOWN, UNKNOWN)[:3]
        c.set(only(each(owner, named(c)), where), name, value, idiom)
    return UNKNOWN


def _owner(c: LibraryCall, value: Value) -> Value:
    return each(value, lambda atom: named(c)(atom) if isinstance(atom, Const) else one(atom))


@models("mock.patch")
def _mock_patch(c: LibraryCall) -> Value:
    return _by_path(c, c.arg(0, "target"), c.arg(1, "new"), Idiom.MOCK)


@models("mock.patch.object")
def _mock_object(c: LibraryCall) -> Value:
    return c.set(c.arg(0, "target"), c.arg(1, "attribute"), c.arg(2, "new"), Idiom.MOCK)


@models("mock.patch.multiple")
def _mock_multiple(c: LibraryCall) -> Value:
    for name, value in c.keywords.items():
        if name not in ("target", "spec", "create", "spec_set", "autospec", "new_callable"):
            c.set(_owner(c, c.arg(0, "target")), const(name), value, Idiom.MOCK)
    return UNKNOWN


@models("mock.patch.dict")
def _mock_dict(c: LibraryCall) -> Value:
    entries = {k: v for k, v in c.keywords.items() if k not in ("in_dict", "values", "clear")}
    for key, value in pairs_of(replace(c, args=[c.arg(1, "values", ())], keywords=entries)):
        writes.set_item(c.frame, _owner(c, c.arg(0, "in_dict")), key, value, c.node)
    return UNKNOWN


@models("wrapt.wrap_function_wrapper", "wrapt.patch_function_wrapper", "wrapt.wrap_object")
@models("wrapt.transient_function_wrapper", "wrapt.wrap_object_attribute")
def _wrapt(c: LibraryCall) -> Value:
    def step(owner: Atom) -> Value:
        if not isinstance(owner, Ref):
            return c.set(one(owner), c.arg(1, "name"), UNKNOWN, Idiom.WRAPT)
        path = fold(lambda name: f"{owner.dotted}.{name}", c.arg(1, "name"))
        return _by_path(c, path, UNKNOWN, Idiom.WRAPT)

    target = c.arg(0, "module", c.keywords.get("target", UNKNOWN))
    return each(_owner(c, target), step)


@models("wrapt.apply_patch")
def _wrapt_apply(c: LibraryCall) -> Value:
    return c.set(c.arg(0, "parent"), c.arg(1, "attribute"), c.arg(2, "replacement"), Idiom.WRAPT)


@models("wrapt.register_post_import_hook", "wrapt.importer.register_post_import_hook")
def _post_import_hook(c: LibraryCall) -> Value:
    c.frame.program.call_hook(c.frame, c.arg(0, "hook"), _owner(c, c.arg(1, "name")))
    return NONE


@models("vllm.triton_utils.dispatcher.register_kernels", "vllm.triton_utils.register_kernels")
def _register_kernels(c: LibraryCall) -> Value:
    frame, table = c.frame, c.arg(0, "overrides")
    for keys, value in pairs_of(replace(c, args=[table], keywords={})):
        for key, where in keys or ():
            if isinstance(key, Const) and in_vllm(str(key.value)):
                worlds = frame.marked_in(where)
                kernel = TracedKernel(
                    key.origin or frame.place, key.value, frame.unit, worlds, value
                )
                frame.program.trace.kernels.append(kernel)
    return NONE
