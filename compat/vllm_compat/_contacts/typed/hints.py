"""Types for parameters that the plugin leaves unannotated.

A hint is safe: a finding needs the base release to have what the target lacks, and a wrong class
seldom does.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.typed.guessing import Guess, class_named
from vllm_compat._contacts.typed.outline import VLLM, statements
from vllm_compat._contacts.typed.rerouting import Reroute
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._upstream.members import sole_classes
from vllm_compat._upstream.release import Release


class Hint(NamedTuple):
    #: Where the parameter's name ends.
    line: int
    column: int
    cls: Target
    #: Whether it holds the class itself.
    is_class: bool = False


class Advice(NamedTuple):
    """All that the checker is told of one file, beyond its text."""

    hints: list[Hint]
    guesses: list[Guess]
    moved: list[Reroute]

    @property
    def lines(self) -> list[int]:
        return [hint.line for hint in self.hints] + [guess.line for guess in self.guesses]


def known_classes(files: Sequence[PluginFile], base: Release) -> dict[str, Target]:
    """vLLM's classes by their names in lower case. What the plugin imports or defines decides."""
    classes = {cls.name.lower(): cls for cls in sole_classes(base)}
    nodes = [node for file in files for node in statements(file.tree, nested=False)]
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            classes.pop(node.name.lower(), None)
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and _is_from_vllm(node):
            for alias in node.names:
                if alias.name[0].isupper():
                    classes[alias.name.lower()] = Target(node.module or "", (alias.name,))
    return classes


def _is_from_vllm(node: ast.ImportFrom) -> bool:
    return not node.level and (node.module or "").partition(".")[0] == VLLM


def hints_for(
    file: PluginFile, classes: Mapping[str, Target], methods: Mapping[Place, Target]
) -> list[Hint]:
    """`methods` has the class that a function is patched onto, by the place of its ``def``."""
    hints = []
    for node in statements(file.tree, nested=True):
        if not isinstance(node, DefNode):
            continue
        owner = methods.get(Place(file.path, node.lineno))
        for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
            name = parameter.arg
            cls = owner if name in ("self", "cls") else class_named(name, classes)
            if cls and parameter.annotation is None:
                end = parameter.end_col_offset or 0
                hints.append(Hint(parameter.lineno, end, cls, is_class=name == "cls"))
    return hints
