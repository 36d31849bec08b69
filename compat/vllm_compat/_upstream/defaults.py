"""Settings that always had a value, and that are now None unless the user gives one."""

from __future__ import annotations

import ast
import re

from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release, fact

_CONFIG = "vllm.config"
#: The setter of an alias does not count.
_STORE = r"^[^#\n]*\.{} = (?!value$)"


@fact
def is_left_empty(release: Release, field: Target, base: Release) -> bool:
    if not field.module.startswith(_CONFIG) or not _starts_as_none(release, field):
        return False
    was_none = _starts_as_none(base, field)
    if was_none is None or (was_none and not _is_filled_in(base, field.name)):
        return False
    tables = release.code.search("vllm", field.name, r'^ +"{}": ')
    is_listed = any(module.name.startswith(_CONFIG) for module in tables)
    return not (is_listed or release.code.search("vllm", field.name, _STORE))


def _is_filled_in(release: Release, name: str) -> bool:
    asking = release.code.search("vllm", name, r"^ +if self\.(\w+\.)?{} is None:")
    return any(re.search(_STORE.format(name), module.text, re.MULTILINE) for module in asking)


def _starts_as_none(release: Release, field: Target) -> bool | None:
    """None for what is not a field with a default."""
    for _, _, node in release.code.resolve(field).definitions:
        if isinstance(node, ast.AnnAssign) and (value := node.value):
            given = (each.value for each in getattr(value, "keywords", ()) if each.arg == "default")
            value = next(given, value)
            return isinstance(value, ast.Constant) and value.value is None
    return None
