"""Calls, found in raw text. They tell which few files are worth parsing."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import CallShape

_BRACKETS = re.compile(rb"""[()]|#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_VARIABLE = re.compile(rb"_(?:cls|class)(?:\(\))?\(")
_LAST_WORD = re.compile(rb"(def |class )?(\w*)$")


class CallText(NamedTuple):
    module: str
    #: The last name before its brackets.
    callee: str
    shape: CallShape


@fact
def calls_named(release: Release, name: str, is_method: bool) -> frozenset[CallText]:
    """Every ``.name(...)``, or for a class every ``name(...)``, whatever that name stands for."""
    needle = f"{'.' * is_method}{name}(".encode()
    files, found = release.code.files("vllm"), set()
    for module in release.code.search("vllm", name, r"{}\("):
        data = files[module.name]
        for end in _ends(data, needle):
            shape = _shape(data, end - 1)
            if shape and _callee(data, end - 1) == name:
                found.add(CallText(module.name, name, shape))
    return frozenset(found)


@fact
def calls_of_chosen_classes(release: Release) -> frozenset[CallText]:
    """``impl_cls(...)`` and ``get_builder_cls()(...)``: how vLLM builds what a plugin names."""
    found = set()
    for module, data in release.code.files("vllm").items():
        for match in _VARIABLE.finditer(data):
            callee = _callee(data, match.start() + match[0].index(b"("))
            shape = _shape(data, match.end() - 1)
            is_getter = callee.startswith(("get_", "_get_")) and b"()" not in match[0]
            if callee and shape and not is_getter:
                found.add(CallText(module, callee, shape))
    return frozenset(found)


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
    depth = 0
    for token in _BRACKETS.finditer(data, bracket):
        depth += (token[0] == b"(") - (token[0] == b")")
        if not depth:
            return _parsed(b"f" + data[bracket : token.end()])
    return None


def _parsed(text: bytes) -> CallShape | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):  # It was prose.
        return None
    return CallShape.of(call) if isinstance(call, ast.Call) else None
