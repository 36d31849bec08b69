"""Settings that always had a value, and that are now None unless the user gives one."""

from __future__ import annotations

import ast

from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release, fact

_CONFIG = "vllm.config"
#: The setter of an alias does not count.
_STORE = r"^[^#]*\.{} = (?!value$)"


@fact
def is_left_empty(release: Release, field: Target, base: Release) -> bool:
    if not field.module.startswith(_CONFIG) or not _starts_as_none(release, field):
        return False
    tables = release.code.search("vllm", field.name, r'^ +"{}": ')
    is_listed = any(module.name.startswith(_CONFIG) for module in tables)
    if is_listed or release.code.search("vllm", field.name, _STORE):
        return False
    was_none = _starts_as_none(base, field)
    if not was_none:
        return was_none is False
    asking = base.code.search("vllm", field.name, r"^ +if self\.(\w+\.)?{} is None:")
    return any(module in asking for module in base.code.search("vllm", field.name, _STORE))


def _starts_as_none(release: Release, field: Target) -> bool | None:
    """None for what is not a field with a default."""
    for _, _, node in release.code.resolve(field).definitions:
        if isinstance(node, ast.AnnAssign) and (value := node.value):
            given = (each.value for each in getattr(value, "keywords", ()) if each.arg == "default")
            value = next(given, value)
            return isinstance(value, ast.Constant) and value.value is None
    return None
