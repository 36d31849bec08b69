"""One release of vLLM, asked about dotted names as a plugin writes them."""

from __future__ import annotations

import ast

from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source
from vllm_compat._resolve import Definition, Lookup
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._scan.upstream import Upstream
from vllm_compat._static.definitions import judge_presence
from vllm_compat._static.snapshot import release_in
from vllm_compat._static.verdicts import Judgement


class Release:
    def __init__(self, source: Source, base: Release | None = None) -> None:
        self.source, self.label, self._base = source, source.label, base
        self.version = source.version if release_in(source) else None
        self._presence: dict[Target, Judgement] = {}
        self.forget()
        if not self.code.module("vllm"):
            raise CompatError(
                f"{source.label} holds no vllm package. Give a release, a wheel or a checkout."
            )

    def forget(self) -> None:
        """Let go of what was parsed, so that memory does not grow with the number of releases."""
        self.code = Upstream(self.source)

    def split(self, dotted: str) -> Target:
        """Tell the module from the attributes. A module that is gone is known from the base."""
        parts = dotted.split(".")
        known = [self.code, self._base.code] if self._base else [self.code]
        cut = 1
        while cut < len(parts) - 1 and any(c.module(".".join(parts[: cut + 1])) for c in known):
            cut += 1
        return Target(".".join(parts[:cut]), tuple(parts[cut:]))

    def target(self, dotted: str) -> Target:
        """Like `split`, but an attribute of a shared instance counts as one of its class."""
        target = self.split(dotted)
        cls = self._class_of(target.owner) if len(target.path) == 2 else None
        return Target(cls.target.module, (*cls.target.path, target.name)) if cls else target

    def _class_of(self, variable: Target) -> Definition | None:
        for _, module, node in self.code.resolve(variable).definitions:
            if module is None or node is None or isinstance(node, DefNode | ast.ClassDef):
                continue
            declared = module.scope and module.scope.declared.get(variable.name)
            node = declared.bindings[-1].node if declared else node
            made_by = getattr(getattr(node, "value", None), "func", None)
            if hint := getattr(node, "annotation", made_by):
                found = self.code.evaluate(module, hint, None).definitions
                return next((d for d in found if isinstance(d.node, ast.ClassDef)), None)
        return None

    def find(self, dotted: str) -> Lookup:
        if dotted not in self.code.found:
            self.code.found[dotted] = self.code.resolve(self.target(dotted))
        return self.code.found[dotted]

    def presence(self, target: Target) -> Judgement:
        """With the new place of what is gone. That search is slow, and many sites need it."""
        if target not in self._presence:
            base = (self._base or self).code
            with self.code.skimming(), base.skimming():
                self._presence[target] = judge_presence(self.code, target, base)
        return self._presence[target]

    def has(self, dotted: str) -> bool | None:
        found = self.find(dotted)
        return None if found.exists is False and found.definitions else found.exists

    def is_module(self, dotted: str) -> bool:
        return self.code.module(dotted) is not None

    def home(self, dotted: str) -> str | None:
        return next((found.target.module for found in self.find(dotted).definitions), None)

    def is_instance(self, dotted: str) -> bool:
        """Whether it is a variable, or something inside one."""
        target = self.split(dotted)
        found = self.find(Target(target.module, target.path[:1]).dotted).definitions
        return bool(found) and all(isinstance(d.node, ast.Assign | ast.AnnAssign) for d in found)

    def defines(self, dotted: str) -> bool:
        found = self.find(dotted)
        return found.is_defined and all(
            d.is_module or isinstance(d.node, DefNode | ast.ClassDef) for d in found.definitions
        )
