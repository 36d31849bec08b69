"""A function of the plugin's that hands ``**kwargs`` on lets its callers' arguments reach vLLM."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from vllm_compat._contacts.typed.binding import Arguments, arguments_of
from vllm_compat._contacts.typed.outline import FileOutline
from vllm_compat._resolve.scopes import DefNode


def forwarding_names(outlines: Iterable[FileOutline]) -> set[str]:
    """The names under which such a function may be called."""
    names = set()
    for outline in outlines:
        for function, cls in outline.functions:
            if function.args.kwarg:
                names.add(function.name)
            if function.args.kwarg and function.name == "__init__":
                names.add(cls.rpartition(":")[2])
    return names


def function_of(definition: ast.AST) -> DefNode | None:
    """The function itself, or a class's own constructor."""
    if isinstance(definition, ast.ClassDef):
        methods = (node for node in definition.body if isinstance(node, DefNode))
        return next((method for method in methods if method.name == "__init__"), None)
    return definition if isinstance(definition, DefNode) else None


def onward_call(function: DefNode) -> ast.Call | None:
    """The call that unpacks the function's ``*`` and ``**``, if nothing else touches them."""
    rests = {rest.arg for rest in (function.args.vararg, function.args.kwarg) if rest}
    nodes = list(ast.walk(function)) if function.args.kwarg else []
    taken = {holder for holder, _ in popped(function)}
    uses = [n for n in nodes if isinstance(n, ast.Name) and n.id in rests and n not in taken]
    for node in nodes if len(uses) == len(rests) else ():
        if isinstance(node, ast.Call) and _unpacked(node) == set(uses):
            return node
    return None


def popped(function: DefNode) -> Iterator[tuple[ast.Name, str]]:
    """``kwargs.pop("name")`` is another way to write a parameter."""
    for node in ast.walk(function) if function.args.kwarg else ():
        match node:
            case ast.Call(
                ast.Attribute(ast.Name(rest) as holder, "pop"), [ast.Constant(str(key)), *_]
            ):
                if rest == getattr(function.args.kwarg, "arg", None):
                    yield holder, key


def _unpacked(call: ast.Call) -> set[ast.expr]:
    """A ``*`` counts only as the last positional argument."""
    stars = [each.value for each in call.args[-1:] if isinstance(each, ast.Starred)]
    return {*stars, *(keyword.value for keyword in call.keywords if keyword.arg is None)}


def handed_on(given: Arguments, function: DefNode, onward: ast.Call) -> Arguments:
    """What `onward` passes when the function is called with `given`."""
    spec, own = function.args, arguments_of(onward, [])
    by_position = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    taken = len([name for name in by_position if name not in ("self", "cls")])
    named = {*by_position, *(each.arg for each in spec.kwonlyargs)}
    named.update(key for _, key in popped(function))
    return Arguments(
        own.positionals + given.positionals[taken:],
        own.keywords | {name: None for name in given.keywords if name not in named},
        given.may_fill,
    )
