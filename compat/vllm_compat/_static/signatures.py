"""Parameter lists, calls, and whether the one takes the other."""

from __future__ import annotations

import ast
from inspect import Parameter, Signature
from typing import NamedTuple

from vllm_compat._resolve.scopes import last_name

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Shape(NamedTuple):
    """The arguments of a call, without their values."""

    positionals: int
    keywords: tuple[str, ...] = ()
    #: Whether it passes more through ``*`` or ``**``.
    is_open: bool = False

    @classmethod
    def of(cls, call: ast.Call) -> Shape:
        plain = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
        names = tuple(keyword.arg for keyword in call.keywords if keyword.arg)
        return cls(len(plain), names, len(plain) + len(names) < len(call.args) + len(call.keywords))


def signature_of(arguments: ast.arguments) -> Signature:
    positional = [
        *((a.arg, Parameter.POSITIONAL_ONLY) for a in arguments.posonlyargs),
        *((a.arg, Parameter.POSITIONAL_OR_KEYWORD) for a in arguments.args),
    ]
    required = len(positional) - len(arguments.defaults)
    parameters = [
        Parameter(name, kind, default=Parameter.empty if index < required else ...)
        for index, (name, kind) in enumerate(positional)
    ]
    if arguments.vararg:
        parameters.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
    for argument, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        default = Parameter.empty if value is None else ...
        parameters.append(Parameter(argument.arg, Parameter.KEYWORD_ONLY, default=default))
    if arguments.kwarg:
        parameters.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
    # ast.parse lets a repeated parameter name through.
    return Signature(list({parameter.name: parameter for parameter in parameters}.values()))


def written(signature: Signature) -> str:
    return str(signature).replace("=Ellipsis", "=...")


def implicit_arguments(function: ast.AST | None) -> int:
    """How many arguments a method gets without the caller writing them."""
    decorators = getattr(function, "decorator_list", ())
    return 0 if any(last_name(decorator) == "staticmethod" for decorator in decorators) else 1


def applied(signature: Signature, shape: Shape) -> Signature:
    """What is left to pass after ``partial(f, ...)``, or after ``self`` has been bound."""
    left, taken, by_name = [], 0, False
    for parameter in signature.parameters.values():
        if parameter.kind in _POSITIONAL and taken < shape.positionals:
            taken += 1
            continue
        if parameter.name in shape.keywords and parameter.kind is not Parameter.POSITIONAL_ONLY:
            by_name = True
            parameter = parameter.replace(kind=Parameter.KEYWORD_ONLY, default=...)
        elif by_name and parameter.kind is Parameter.VAR_POSITIONAL:
            continue
        elif by_name and parameter.kind in _POSITIONAL:
            parameter = parameter.replace(kind=Parameter.KEYWORD_ONLY)
        left.append(parameter)
    return Signature(left)


def refusal(signature: Signature, shape: Shape) -> str | None:
    """Python's complaint about this call, or None if it binds."""
    bind = signature.bind_partial if shape.is_open else signature.bind
    try:
        bind(*[None] * shape.positionals, **dict.fromkeys(shape.keywords))
    except TypeError as error:
        return str(error)
    return None


def positional_names(signature: Signature) -> list[str]:
    return [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL]


def misfit(upstream: Signature, replacement: Signature, shape: Shape) -> str | None:
    """Why the replacement cannot take a call that was written for upstream."""
    if complaint := refusal(replacement, shape):
        return complaint
    theirs, ours = positional_names(upstream), positional_names(replacement)
    for meant, got in zip(theirs[: shape.positionals], ours, strict=False):
        if meant != got and got in theirs:
            return f"the argument for '{meant}' would land in '{got}'"
    return None


def sparest_calls(signature: Signature) -> list[Shape]:
    """The calls that pass only what is required: by position, and by name."""
    needed = [p for p in signature.parameters.values() if p.default is p.empty]
    needed = [p for p in needed if p.kind not in _VARIADIC]
    most = sum(p.kind in _POSITIONAL for p in needed)
    least = sum(p.kind is Parameter.POSITIONAL_ONLY for p in needed)
    return [Shape(n, tuple(p.name for p in needed[n:])) for n in range(most, least - 1, -1)]


def covers(replacement: Signature, upstream: Signature) -> bool:
    """Whether every call that upstream accepts fits the replacement too."""
    parameters = upstream.parameters.values()
    kinds = {p.kind for p in replacement.parameters.values()}
    if any(p.kind in _VARIADIC and p.kind not in kinds for p in parameters):
        return False
    names = [p.name for p in parameters if p.kind not in _VARIADIC]
    least = sum(p.kind is Parameter.POSITIONAL_ONLY for p in parameters)
    fullest = (
        Shape(n, tuple(names[n:])) for n in range(least, len(positional_names(upstream)) + 1)
    )
    return not any(misfit(upstream, replacement, s) for s in (*fullest, *sparest_calls(upstream)))


def lacking(replacement: Signature, upstream: Signature) -> list[str]:
    """Upstream's parameters that the replacement takes neither by name nor by position."""
    kinds = {p.kind for p in replacement.parameters.values()}
    room = len(positional_names(replacement))
    return [
        p.name
        for index, p in enumerate(upstream.parameters.values())
        if p.kind not in _VARIADIC
        and p.name not in replacement.parameters
        and Parameter.VAR_KEYWORD not in kinds
        and not (p.kind in _POSITIONAL and (index < room or Parameter.VAR_POSITIONAL in kinds))
    ]
