"""What a function returns, as far as a caller would stumble over a difference."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Module
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.index import SourceIndex
from vllm_compat._upstream.release import Release, fact

NOTHING, NUMBER, LIST, TUPLE, OBJECT = "nothing", "a number", "a list", "a tuple", "an object"
_KINDS = {
    **dict.fromkeys(("int", "float", "bool"), NUMBER),
    **dict.fromkeys(("list", "List", "Sequence"), LIST),
    **dict.fromkeys(("tuple", "Tuple"), TUPLE),
    **dict.fromkeys(("dict", "Dict", "Mapping"), "a dict"),
    "str": "a string",
    "Tensor": "a tensor",
}
#: A class with any other base from outside vLLM may be a number, a dict or a protocol.
_PLAIN_BASES = {"ABC", "BaseModel", "Generic", "Module", "NamedTuple", "Struct"}


class Form(NamedTuple):
    #: Empty if it is not known.
    kind: str
    #: For a tuple of a fixed length, the kind of each item.
    items: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"a tuple of {len(self.items)}" if self.items else self.kind

    def fits(self, other: Form) -> bool:
        if self.items and other.items:
            is_as_long = len(self.items) == len(other.items)
            return is_as_long and all(map(_item_fits, self.items, other.items))
        return _kind_fits(self.kind, other.kind)


def _kind_fits(ours: str, theirs: str) -> bool:
    return not ours or not theirs or ours == theirs or {ours, theirs} == {LIST, TUPLE}


def _item_fits(ours: str, theirs: str) -> bool:
    return ours == NOTHING or _kind_fits(ours, theirs)


class Returns(NamedTuple):
    #: Each thing that it may return.
    forms: tuple[Form, ...]
    annotation: str


@fact
def written_returns(release: Release, target: Target) -> tuple[str, ...]:
    """Equal for an unchanged shape. Unlike `returns`, it opens no other module."""
    found = []
    for _, _, node in release.code.resolve(target).definitions:
        if isinstance(node, DefNode) and node.returns:
            found.append(ast.unparse(node.returns))
        elif isinstance(node, DefNode):
            found += sorted({str(literal(each.value)) for each in return_statements(node)})
    return tuple(found)


@fact
def returns(release: Release, target: Target) -> Returns | None:
    """By its annotation, or else by its statements. None if they leave it open."""
    found = release.code.resolve(target).definitions
    if len(found) != 1:
        return None
    _, module, node = found[0]
    if not isinstance(node, DefNode) or module is None:
        return None
    if node.returns:
        forms = list(annotated(node.returns, lambda name: _is_plain(release.code, module, name)))
    else:
        forms = [literal(statement.value) for statement in return_statements(node)]
    if not forms or not all(form.kind for form in forms):
        return None
    return Returns(tuple(dict.fromkeys(forms)), ast.unparse(node.returns) if node.returns else "")


def _is_plain(code: SourceIndex, module: Module, name: ast.expr) -> bool:
    found = code.evaluate(module, name, None).definitions
    if len(found) != 1 or not isinstance(found[0].node, ast.ClassDef):
        return False
    return all(cls.node or cls.target.name in _PLAIN_BASES for cls in code.classes.mro(found[0]))


def annotated(node: ast.expr, is_class: Callable[[ast.expr], bool]) -> Iterator[Form]:
    match node:
        case ast.Constant(None):
            yield Form(NOTHING)
        case ast.BinOp(left, ast.BitOr(), right):
            yield from annotated(left, is_class)
            yield from annotated(right, is_class)
        case ast.Subscript(_, inner) if last_name(node) in ("Optional", "Union"):
            for option in getattr(inner, "elts", [inner, ast.Constant(None)]):
                yield from annotated(option, is_class)
        case ast.Subscript(_, ast.Tuple(items)) if _KINDS.get(last_name(node)) == TUPLE:
            is_open = any(getattr(item, "value", None) is ... for item in items)
            yield Form(TUPLE, () if is_open else tuple(_item(item, is_class) for item in items))
        case _ if last_name(node) in _KINDS:
            yield Form(_KINDS[last_name(node)])
        case _:
            yield Form(OBJECT if is_class(node) else "")


def _item(node: ast.expr, is_class: Callable[[ast.expr], bool]) -> str:
    kinds = {form.kind for form in annotated(node, is_class)} - {NOTHING}
    return kinds.pop() if len(kinds) == 1 else ""


def literal(value: ast.expr | None) -> Form:
    """What an expression is by its looks alone."""
    match value:
        case None | ast.Constant(None):
            return Form(NOTHING)
        case ast.Constant(int() | float()):
            return Form(NUMBER)
        case ast.Tuple(items) if not any(isinstance(item, ast.Starred) for item in items):
            return Form(TUPLE, tuple(literal(item).kind for item in items))
        case ast.List() | ast.ListComp():
            return Form(LIST)
        case ast.Dict() | ast.DictComp():
            return Form(_KINDS["dict"])
    return Form("")


def return_statements(node: ast.AST) -> Iterator[ast.Return]:
    """A function's own, without those of the functions within it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child
        elif not isinstance(child, DefNode | ast.ClassDef | ast.expr):
            yield from return_statements(child)
