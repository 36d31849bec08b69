"""What the resolver answers with."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve.modules import Module


class Definition(NamedTuple):
    """Where a name really gets its value, after imports, aliases and inheritance."""

    target: Target
    #: None if it lies in a package whose source is not at hand.
    module: Module | None = None
    #: The def, class or assignment. None for a module, and for what has no source.
    node: ast.AST | None = None

    @property
    def is_module(self) -> bool:
        return self.module is not None and not self.target.path

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 1)

    @property
    def place(self) -> str:
        return f"{self.module.file}:{self.line}" if self.module else str(self.target)


class Lookup(NamedTuple):
    #: Whether getattr would find it after a successful import. None if the source cannot tell.
    exists: bool | None
    #: Several for a conditional definition or a property with a setter. With `exists` None, it is
    #: defined on some machines only. With `exists` False, it is a field or an instance attribute.
    definitions: tuple[Definition, ...] = ()
    #: Why it is absent or unknown.
    reason: str = ""
    #: Whether instances have it, whatever their class has.
    is_field: bool = False

    @property
    def is_defined(self) -> bool:
        """Whether upstream defines it, if only under a condition."""
        return self.exists is not False and bool(self.definitions)


def either(options: Sequence[Lookup]) -> Lookup:
    """The answer when it is not known which of several applies."""
    if len(options) == 1:
        return options[0]
    answers = {option.exists for option in options}
    exists = answers.pop() if len(answers) == 1 else None
    definitions = dict.fromkeys(
        d for o in options if exists is False or o.exists is not False for d in o.definitions
    )
    reason = next((option.reason for option in options if option.reason), "")
    if exists is None and all(option.exists is not None for option in options):
        reason = f"it depends on the machine: in one case {reason}"
    return Lookup(exists, tuple(definitions), reason, all(option.is_field for option in options))
