"""Types for parameters that the plugin leaves unannotated.

A guess is safe: a finding needs the base release to have what the target lacks, and a wrong class
seldom does.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.typed.outline import VLLM, statements
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode

_CONFIG = re.compile(r"\b[A-Z]\w+Config\b")


class Hint(NamedTuple):
    #: Where the parameter's name ends.
    line: int
    column: int
    cls: Target
    #: Whether it holds the class itself.
    is_class: bool = False


def known_classes(files: Sequence[PluginFile], config_source: str) -> dict[str, Target]:
    """vLLM's config classes and all that the plugin imports, by their names in lower case."""
    classes = {}
    for file in files:
        for node in statements(file.tree, nested=False):
            if isinstance(node, ast.ImportFrom) and _is_from_vllm(node):
                for alias in node.names:
                    if alias.name[0].isupper():
                        classes[alias.name.lower()] = Target(node.module or "", (alias.name,))
    for name in _CONFIG.findall(config_source):
        classes[name.lower()] = Target("vllm.config", (name,))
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
            name, cls = parameter.arg, None
            if name in ("self", "cls"):
                cls = owner
            elif "_" in name.strip("_"):  # One word, such as "request", says too little.
                cls = classes.get(name.replace("_", ""))
            if cls and parameter.annotation is None:
                end = parameter.end_col_offset or 0
                hints.append(Hint(parameter.lineno, end, cls, is_class=name == "cls"))
    return hints
