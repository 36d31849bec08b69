"""Which errors a ``try`` or a ``suppress`` recovers from."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vllm_compat._resolve.scopes import last_name

_CATCH_ALL = ("Exception", "BaseException")
_BASES = {"ModuleNotFoundError": "ImportError"}


@dataclass
class Handler:
    """One that is in force."""

    names: set[str]
    #: It has an import of its own to fall back on.
    imports_another: bool = False
    #: The worlds in which it has caught a name that vLLM lacks.
    caught: int = 0

    def catches(self, error: str) -> bool:
        return not self.names.isdisjoint((error, _BASES.get(error), *_CATCH_ALL))


def caught_names(caught: Sequence[ast.expr | None], module: ast.Module | None) -> set[str]:
    """What these ``except`` clauses or arguments of ``suppress`` name, also through a constant."""
    return {name for node in caught for name in _names(node, module)}


def _names(node: ast.expr | None, module: ast.Module | None) -> Iterator[str]:
    match node:
        case None:
            yield "Exception"
        case ast.Tuple(parts):
            for part in parts:
                yield from _names(part, module)
        case ast.Starred(inner):
            yield from _names(inner, module)
        case ast.Name(name) if module and name.isupper():
            for statement in module.body:
                match statement:
                    case ast.Assign([target], value) | ast.AnnAssign(
                        target, _, ast.expr() as value
                    ):
                        yield from _names(value, None) if last_name(target) == name else ()
        case _:
            yield last_name(node)


def recovering(node: ast.Try) -> list[ast.expr | None]:
    """What a ``try`` catches without raising again."""
    return [clause.type for clause in node.handlers if not isinstance(clause.body[-1], ast.Raise)]
