"""Parameter lists, calls, and whether the one takes the other."""

from __future__ import annotations

import ast
from functools import lru_cache
from inspect import Parameter, Signature
from typing import NamedTuple

from vllm_compat._resolve.scopes import last_name

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
#: These call their first argument with the others, in another thread.
CALLS_LATER = ("submit", "to_thread")


class CallShape(NamedTuple):
    """The arguments of a call, without their values."""

    positionals: int
    keywords: tuple[str, ...] = ()
    #: Whether it passes more through ``*`` or ``**``.
    is_open: bool = False

    @classmethod
    def of(cls, call: ast.Call) -> CallShape:
        plain = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
        names = tuple(keyword.arg for keyword in call.keywords if keyword.arg)
        return cls(len(plain), names, len(plain) + len(names) < len(call.args) + len(call.keywords))


def called_by(call: ast.Call) -> tuple[ast.expr, CallShape]:
    """What gets the arguments: the callee, or what a ``partial`` or a pool is given."""
    name, shape = last_name(call.func), CallShape.of(call)
    if (
        name in ("partial", *CALLS_LATER)
        and call.args
        and not isinstance(call.args[0], ast.Starred)
    ):
        is_open = shape.is_open or name == "partial"
        return call.args[0], CallShape(shape.positionals - 1, shape.keywords, is_open)
    return call.func, shape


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


class PlainParameter(NamedTuple):
    """A `Parameter` as it is cached."""

    name: str
    kind: int
    has_default: bool


def to_plain(signature: Signature) -> tuple[PlainParameter, ...]:
    parameters = signature.parameters.values()
    return tuple(PlainParameter(p.name, int(p.kind), p.default is not p.empty) for p in parameters)


@lru_cache(maxsize=4096)
def from_plain(parameters: tuple[PlainParameter, ...]) -> Signature:
    kinds = {int(kind): kind for kind in (*_POSITIONAL, *_VARIADIC, Parameter.KEYWORD_ONLY)}
    return Signature(
        [
            Parameter(name, kinds[kind], default=... if has_default else Parameter.empty)
            for name, kind, has_default in parameters
        ]
    )


def written(signature: Signature) -> str:
    return str(signature).replace("=Ellipsis", "=...")


def implicit_arguments(function: ast.AST | None) -> int:
    """How many arguments a method gets without the caller writing them."""
    decorators = getattr(function, "decorator_list", ())
    return 0 if any(last_name(decorator) == "staticmethod" for decorator in decorators) else 1


def applied(signature: Signature, shape: CallShape) -> Signature:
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


def refusal(signature: Signature, shape: CallShape) -> str | None:
    """Python's complaint about this call, or None if it binds."""
    bind = signature.bind_partial if shape.is_open else signature.bind
    try:
        bind(*[None] * shape.positionals, **dict.fromkeys(shape.keywords))
    except TypeError as error:
        return str(error)
    return None


def positional_names(signature: Signature) -> list[str]:
    return [p.name for p in signature.parameters.values() if p.kind in _POSITIONAL]


def misfit(upstream: Signature, replacement: Signature, shape: CallShape) -> str | None:
    """Why the replacement cannot take a call that was written for upstream."""
    if complaint := refusal(replacement, shape):
        return complaint
    theirs, ours = positional_names(upstream), positional_names(replacement)
    for meant, got in zip(theirs[: shape.positionals], ours, strict=False):
        if meant != got and got in theirs:
            return f"the argument for '{meant}' would land in '{got}'"
    return None


def sparest_calls(signature: Signature) -> list[CallShape]:
    """The calls that pass only what is required: by position, and by name."""
    needed = [p for p in signature.parameters.values() if p.default is p.empty]
    needed = [p for p in needed if p.kind not in _VARIADIC]
    most = sum(p.kind in _POSITIONAL for p in needed)
    least = sum(p.kind is Parameter.POSITIONAL_ONLY for p in needed)
    return [CallShape(n, tuple(p.name for p in needed[n:])) for n in range(most, least - 1, -1)]


def covers(replacement: Signature, upstream: Signature) -> bool:
    """Whether every call that upstream accepts fits the replacement too."""
    parameters = upstream.parameters.values()
    kinds = {p.kind for p in replacement.parameters.values()}
    if any(p.kind in _VARIADIC and p.kind not in kinds for p in parameters):
        return False
    names = [p.name for p in parameters if p.kind not in _VARIADIC]
    least = sum(p.kind is Parameter.POSITIONAL_ONLY for p in parameters)
    fullest = (
        CallShape(n, tuple(names[n:])) for n in range(least, len(positional_names(upstream)) + 1)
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


def difference(old: Signature, new: Signature) -> str:
    """What happened to a parameter list, as in "gained `b`, lost `c`". Empty if nothing did."""
    before, after = old.parameters, new.parameters
    hardened = [
        name
        for name in after
        if name in before and after[name].default is Parameter.empty is not before[name].default
    ]
    changes = {
        "gained": [name for name in after if name not in before],
        "lost": [name for name in before if name not in after],
        "now requires": hardened,
    }
    phrases = []
    for verb, names in changes.items():
        if names:
            phrases.append(f"{verb} " + ", ".join(f"`{name}`" for name in names))
    if not phrases and to_plain(old) != to_plain(new):
        return "takes its parameters in another way"
    return " and ".join(phrases)
