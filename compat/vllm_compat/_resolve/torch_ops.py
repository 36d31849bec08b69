"""Functions that their own module hands to torch's dispatcher."""

from __future__ import annotations

import ast
import re

from vllm_compat._resolve.scopes import last_name

_REGISTRARS = {"direct_register_custom_op", "impl", "register_kernel", "custom_op"}


def _registers(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) in _REGISTRARS


def registers_op(text: str, name: str) -> bool:
    """Whether the module with this text registers its function `name` as an op."""
    # Parsing a module costs tens of milliseconds, so the text has to give cause first.
    after = (rest for word in _REGISTRARS for rest in text.split(f"{word}(")[1:])
    if not any(name in re.findall(r"\w+", rest[:1000].partition("\n\n")[0]) for rest in after):
        return False
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and _registers(node):
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            if any(isinstance(value, ast.Name) and value.id == name for value in values):
                return True
        is_it = isinstance(node, ast.FunctionDef) and node.name == name
        if is_it and any(map(_registers, getattr(node, "decorator_list", ()))):
            return True
    return False
