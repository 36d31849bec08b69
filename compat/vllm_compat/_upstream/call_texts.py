"""Calls, found in raw text. They tell which few files are worth parsing."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._resolve.scopes import last_name, strings
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import CALLS_LATER, CallShape

_BRACKETS = re.compile(rb"""[()]|#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_VARIABLE = re.compile(rb"_cl(?:s|ass)(?:(?:\(\))?\(|\n)")
_ASSIGNMENT = re.compile(rb"\s*(\w+) = ")
_LAST_WORD = re.compile(rb"(def |class )?(\w*)$")
#: How vLLM ends the name of what gives a pluggable class.
CLASS_HOOKS = ("_cls", "_class")


class CallText(NamedTuple):
    module: str
    #: The last name before its brackets.
    callee: str
    shape: CallShape


@fact
def calls_named(release: Release, name: str, is_method: bool) -> frozenset[CallText]:
    """Every ``.name(...)``, or for a class every ``name(...)``, whatever that name stands for."""
    needle, files = f"{'.' * is_method}{name}(", release.code.files("vllm")
    found: set[CallText] = set()
    for module in release.code.search("vllm", name, r"(?<!def ){}[(,]"):
        found.update(_calls_in(module.name, files[module.name], name, needle))
        found.update(_later_calls_in(module.name, files[module.name], name))
    return frozenset(found)


@fact
def calls_of_chosen_classes(release: Release) -> frozenset[CallText]:
    """``impl_cls(...)`` and ``get_builder_cls()(...)``: how vLLM builds what a plugin names."""
    found = set()
    for module, data in release.code.files("vllm").items():
        for match in _VARIABLE.finditer(data):
            is_call = match[0].endswith(b"(")
            callee = _callee(data, match.start() + match[0].index(b"(")) if is_call else ""
            is_getter = callee.startswith(("get_", "_get_")) and b"()" not in match[0]
            if is_call and not is_getter:
                if callee and (shape := _shape(data, match.end() - 1)):
                    found.add(CallText(module, callee, shape))
            elif variable := _assigned_to(data, match.start()):
                found.update(_calls_in(module, data, variable, f"{variable}("))
    return frozenset(found)


def _assigned_to(data: bytes, at: int) -> str:
    """``Scheduler``, within ``Scheduler = config.get_scheduler_cls()`` or ``….scheduler_cls``."""
    match = _ASSIGNMENT.match(data, data.rfind(b"\n", 0, at) + 1, at)
    return match[1].decode() if match else ""


def _calls_in(module: str, data: bytes, name: str, needle: str) -> Iterator[CallText]:
    for end in _ends(data, needle.encode()):
        shape = _callee(data, end - 1) == name and _shape(data, end - 1)
        if shape:
            yield CallText(module, name, shape)


def _later_calls_in(module: str, data: bytes, name: str) -> Iterator[CallText]:
    for function in CALLS_LATER:
        for end in _ends(data, f".{function}(".encode()):
            call = _call(data, end - 1)
            if call and call.args and last_name(call.args[0]) == name:
                shape = CallShape.of(call)
                yield CallText(module, name, shape._replace(positionals=shape.positionals - 1))


def calls_matching(text: str, callee: str) -> Iterator[tuple[re.Match[bytes], ast.Call]]:
    """The calls that start with a regular expression. This is far quicker than walking a tree."""
    data = text.encode(errors="replace")
    for match in re.finditer(callee.encode() + rb"\(", data):
        call = _call(data, match.end() - 1)
        if call:
            yield match, call


def _ends(data: bytes, needle: bytes) -> Iterator[int]:
    at = data.find(needle)
    while at >= 0:
        yield at + len(needle)
        at = data.find(needle, at + 1)


def _callee(data: bytes, bracket: int) -> str:
    """The name before a bracket, unless it is being defined there."""
    match = _LAST_WORD.search(data, data.rfind(b"\n", 0, bracket) + 1, bracket)
    return match[2].decode() if match and not match[1] else ""


def _shape(data: bytes, bracket: int) -> CallShape | None:
    call = _call(data, bracket)
    return shape_at(call, data, bracket) if call else None


def shape_at(call: ast.Call, data: bytes, at: int) -> CallShape:
    """With the keys of ``**options``, where the function has just written that dict out."""
    shape = CallShape.of(call)
    for name in (last_name(each.value) for each in call.keywords if each.arg is None):
        function = data[data.rfind(b"def ", 0, at) + 1 : at].decode(errors="replace")
        made = list(re.finditer(rf"(?m)^( +){name}(?::[^=\n]+)? = (dict\(|\{{)?", function))
        if len(made) != 1 or not made[0][2] or re.search(rf"{name}\.pop|del {name}", function):
            continue
        entries, indent = function[made[0].end() :], made[0][1]
        lines = re.match(rf"(?:\n{indent} .*)*", entries)
        keys = re.findall(
            rf"""\n{indent}    (?:(\w+)=|["'](\w+)["']:)""", lines[0] if lines else ""
        )
        shape = shape._replace(keywords=(*shape.keywords, *map("".join, keys)))
    return shape


def _call(data: bytes, bracket: int) -> ast.Call | None:
    depth = 0
    for token in _BRACKETS.finditer(data, bracket):
        depth += (token[0] == b"(") - (token[0] == b")")
        if not depth:
            return _parsed(b"f" + data[bracket : token.end()])
    return None


def _parsed(text: bytes) -> ast.Call | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):  # It was prose.
        return None
    return call if isinstance(call, ast.Call) else None


class RemoteCall(NamedTuple):
    method: str
    shape: CallShape
    place: str


@fact
def remote_calls(release: Release) -> tuple[RemoteCall, ...]:
    """``collective_rpc("name", args=(...), kwargs={...})``, which calls a method of each worker."""
    files, found = release.code.files("vllm"), []
    for module in release.code.search("vllm", "collective_rpc", r"\.{}\("):
        data = files[module.name]
        for end in _ends(data, b".collective_rpc("):
            match _call(data, end - 1):
                case ast.Call(_, [ast.Constant(str(method))], keywords):
                    line = data.count(b"\n", 0, end) + 1
                    place = f"{module.file}:{line}"
                    found.append(RemoteCall(method, _remote_shape(keywords), place))
    return tuple(found)


def _remote_shape(options: list[ast.keyword]) -> CallShape:
    shape = CallShape(0)
    for option in options:
        match option.arg, option.value:
            case "args", ast.Tuple(items):
                passed = CallShape.of(ast.Call(option.value, items, []))
                shape = CallShape(
                    passed.positionals, shape.keywords, shape.is_open | passed.is_open
                )
            case "kwargs", ast.Call(ast.Name("dict"), [], named) if all(k.arg for k in named):
                shape = shape._replace(keywords=tuple(str(k.arg) for k in named))
            case "kwargs", ast.Dict() if strings(option.value) is not None:
                shape = shape._replace(keywords=tuple(strings(option.value) or ()))
            case (("args" | "kwargs" | None), _):
                shape = shape._replace(is_open=True)
    return shape
