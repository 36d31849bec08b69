"""Whether importing one of vLLM's modules needs more than every installation has."""

from __future__ import annotations

import ast
import sys

from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release, fact

#: vLLM cannot start without these, on any platform.
_ALWAYS_THERE = {
    *("msgspec", "numpy", "packaging", "psutil", "pydantic", "regex", "torch", "transformers"),
    *("typing_extensions", "vllm", "zmq", *sys.stdlib_module_names),
}


@fact
def may_fail_to_import(release: Release, target: Target) -> bool:
    """Whether its module is compiled, or itself imports a compiled one or an optional library."""
    module = release.code.module(target.dotted) or release.code.module(target.module)
    if module is None or module.tree is None:
        return True
    for node in module.tree.body:
        wanted = []
        if isinstance(node, ast.Import):
            wanted = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            wanted = [module.absolute(node.module, node.level)]
        for name in wanted:
            root = name.partition(".")[0]
            inner = release.code.module(name) if root == target.root else module
            if root not in _ALWAYS_THERE or inner is None or not (inner.path or inner.folders):
                return True
    return False
