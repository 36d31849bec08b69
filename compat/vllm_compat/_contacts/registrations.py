"""The classes that a plugin has vLLM build in place of its own layers."""

from __future__ import annotations

import ast
from collections import defaultdict
from functools import lru_cache

from vllm_compat._contacts.files import PluginFile
from vllm_compat._resolve.scopes import last_name


@lru_cache(maxsize=64)
def registrations_in(file: PluginFile) -> dict[str, list[tuple[str, int]]]:
    """Each class that a file may pass to ``register_oot``, under which name, and on which line."""
    found = defaultdict(list)
    for node in ast.walk(file.tree):
        if isinstance(node, ast.ClassDef):
            for decorator in node.decorator_list:
                if last_name(decorator) == "register_oot":
                    found[node.name].append((_registered_name(decorator), decorator.lineno))
        elif isinstance(node, ast.Call) and last_name(node) == "register_oot":
            for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                found[last_name(argument)].append((_registered_name(node), node.lineno))
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    found[last_name(value)].append((key.value, key.lineno))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            key = node.targets[0].slice
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                found[last_name(node.value)].append((key.value, key.lineno))
    return found


def _registered_name(call: ast.expr) -> str:
    """Empty for ``Layer.register_oot``, which takes the name of the class that it is called on."""
    for node in ast.walk(call):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node.value
    return ""
