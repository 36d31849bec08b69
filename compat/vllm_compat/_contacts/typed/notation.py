"""Reading types and signatures as ty prints them. What is not understood counts as unknown."""

from __future__ import annotations

import re
from functools import lru_cache
from inspect import Parameter, Signature

from vllm_compat._contacts.typed.model import CLASS, FUNCTION, UNKNOWN, Type, UnionMember

_PUNCTUATION = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\[\](){},|&=]|->""")
_NAMED = re.compile(r"(?:\w+\.)*(\w+)\*?(?:\[(.*)\])?", re.DOTALL)
_PARAMETER = re.compile(r"(\*{0,2})(\w+)(?:: (.*))?", re.DOTALL)
_DEFINED = re.compile(r"(?:async )?(?:def|bound method) ")
_OPEN = {"Unknown", "Any", "object", "Never", "Divergent"}
_SYNONYMS = {"LiteralString": "str", "type": CLASS}
_CALLABLES = {"Overload", "partial", "_lru_cache_wrapper"}


def _split(text: str, separator: str) -> list[str]:
    """At each separator outside brackets and strings."""
    parts, start, depth = [], 0, 0
    for match in _PUNCTUATION.finditer(text):
        if match[0] in ("(", "[", "{"):
            depth += 1
        elif match[0] in (")", "]", "}"):
            depth -= 1
        elif match[0] == separator and not depth:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


@lru_cache(maxsize=4096)
def read_type(text: str) -> Type:
    if _DEFINED.match(text) or len(_split(text, "->")) > 1:
        return Type(text, (UnionMember(FUNCTION, signature=read_signature(text)),))
    members: list[UnionMember] = []
    is_open = False
    for option in _split(text, "|"):
        parts = [_read_option(part) for part in _split(option, "&")]
        members += next((part.members for part in parts if part.members), ())
        is_open |= parts[0].is_open
    return Type(text, tuple(members), is_open)


def _read_option(text: str) -> Type:
    if text.startswith("(") and text.endswith(")"):
        return read_type(text[1:-1])
    if text.startswith("<class "):
        return Type(text, (UnionMember(CLASS),))
    named = _NAMED.fullmatch(text)
    if not named or named[1] in _OPEN:
        return UNKNOWN
    written = _split(named[2], ",") if named[2] else []
    if named[1] == "Literal":
        return Type(text, _read_literal(written))
    if named[1] in _CALLABLES:
        return Type(text, (UnionMember(FUNCTION),))
    arguments = tuple(None if argument == "..." else read_type(argument) for argument in written)
    return Type(text, (UnionMember(_SYNONYMS.get(named[1], named[1]), arguments),))


def _read_literal(values: list[str]) -> tuple[UnionMember, ...]:
    members = []
    for value in values:
        if value.startswith('"'):
            members.append(UnionMember("str", values=(value,)))
        elif value.startswith('b"'):
            members.append(UnionMember("bytes"))
        elif value in ("True", "False"):
            members.append(UnionMember("bool"))
        elif "." in value:
            members.append(UnionMember(value.split(".")[-2]))
        elif value.startswith("..."):  # The rest of a long list is left out.
            members.append(UnionMember("str"))
        else:
            members.append(UnionMember("int"))
    return tuple(members)


@lru_cache(maxsize=4096)
def read_signature(text: str) -> Signature | None:
    """Its annotations are `Type` objects."""
    head, *returns = _split(text, "->")
    listed = head.partition("(")[2].removesuffix(")").strip()
    try:
        parameters = _read_parameters(listed)
        returned = read_type(" -> ".join(returns)) if returns else UNKNOWN
        return Signature(parameters, return_annotation=returned)
    except ValueError:
        return None


def _read_parameters(listed: str) -> list[Parameter]:
    if listed == "...":
        listed = "*args, **kwargs"
    items = _split(listed, ",") if listed else []
    only_by_position = items.index("/") if "/" in items else 0
    by_name = False
    parameters = []
    for index, item in enumerate(items):
        by_name |= item == "*"
        if item in ("/", "*"):
            continue
        declaration, *default = _split(item, "=")
        match = _PARAMETER.fullmatch(declaration)
        if index < only_by_position and not (match and match[3]):
            # Here a lone word may be a name or a type, and the name does not matter.
            stars, name, annotation = "", f"_{index}", None
        elif match:
            stars, name, annotation = match.groups()
        else:
            raise ValueError(item)
        parameter = Parameter(
            name, Parameter.POSITIONAL_OR_KEYWORD, annotation=read_type(annotation or "Unknown")
        )
        if stars:
            kind = Parameter.VAR_KEYWORD if stars == "**" else Parameter.VAR_POSITIONAL
            parameter = parameter.replace(kind=kind)
            by_name = True
        elif by_name:
            parameter = parameter.replace(kind=Parameter.KEYWORD_ONLY)
        elif index < only_by_position:
            parameter = parameter.replace(kind=Parameter.POSITIONAL_ONLY)
        parameters.append(parameter.replace(default=...) if default else parameter)
    return parameters


def read_hover(text: str) -> Type:
    """What the server shows for a name: its type, then a rule and its docstring."""
    shown = re.sub(r"\n *", " ", text.partition("\n-----")[0].strip())
    if shown.startswith("class "):
        return Type("a class", (UnionMember(CLASS),))
    if _DEFINED.match(shown):
        return Type("a function", (UnionMember(FUNCTION),))
    return read_type(shown.replace("( ", "(").replace(" )", ")"))
