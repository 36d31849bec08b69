"""How a model of a library function is declared, and what it is given."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator import objects, writes
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.values import (
    OPAQUE,
    UNKNOWN,
    Atom,
    Method,
    Value,
    atoms_of,
    one,
)

#: A decorator that leaves a function's parameters as they are.
KEEPS_FUNCTION = one(Method(OPAQUE, "__call__"))


@dataclass
class LibraryCall:
    frame: Frame
    args: list[Value]
    keywords: dict[str, Value]
    node: ast.Call | None

    def arg(self, index: int, keyword: str = "", default: Value = UNKNOWN) -> Value:
        given = self.args[index] if index < len(self.args) else self.keywords.get(keyword)
        return given or default

    def set(self, owner: Value, name: Value, value: Value, idiom: Idiom) -> Value:
        writes.set_attribute(self.frame, owner, name, value, idiom, self.node)
        return UNKNOWN


Model = Callable[[LibraryCall], Value]
MODELS: dict[str, Model] = {}


def models(*names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update((name if "." in name else f"builtins.{name}", model) for name in names)
        return model

    return register


def holds(value: Value, kind: type) -> bool:
    return any(isinstance(atom, kind) for atom in atoms_of(value))


def named(c: LibraryCall) -> Callable[[Atom], Value]:
    return lambda atom: objects.module_named(c.frame, atom)
