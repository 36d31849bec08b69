"""Following a name to its definition, one module at a time."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Callable, Sequence

from vllm_compat._declare.target import Target
from vllm_compat._resolve import foreign, lazy, parameters
from vllm_compat._resolve.factories import FactoryClasses
from vllm_compat._resolve.lookup import Definition, Lookup, either
from vllm_compat._resolve.modules import Module, may_be_built
from vllm_compat._resolve.scopes import DefNode, NameBinding, NameHistory, Scope, dotted, strings

_MODULE_ATTRIBUTES = {"__dict__", "__doc__", "__file__", "__name__", "__package__", "__spec__"}
_CYCLE = Lookup(False, reason="it is defined only in terms of itself")


class Resolver:
    """Resolves names in the packages that `find_top` can find.

    `complete` says that a package which it cannot find does not exist. Otherwise it is unknown.
    """

    def __init__(self, find_top: Callable[[str], Module | None], *, complete: bool) -> None:
        self._find_top, self._complete = find_top, complete
        self._modules: dict[str, Module | None] = {}
        self._following: set[tuple[ast.AST, object]] = set()
        self._consulted: set[str] = set()
        self.classes = FactoryClasses(self.evaluate, self._follow)

    def module(self, name: str) -> Module | None:
        self._consulted.add(name)
        return self._find(name)

    def _find(self, name: str) -> Module | None:
        if name not in self._modules:
            parent, _, last = name.rpartition(".")
            if parent:
                package = self._find(parent)
                self._modules[name] = package and package.child(last)
            else:
                self._modules[name] = self._find_top(name) if name.isidentifier() else None
        return self._modules[name]

    def has_module(self, name: str) -> bool | None:
        if self.module(name):
            return True
        parent = name.rpartition(".")[0]
        if not parent:
            return False if self._complete else None
        if package := self._find(parent):
            # A plain module can have submodules only by registering them itself.
            is_opaque = not package.folders and (not package.path or "sys.modules[" in package.text)
            return None if is_opaque or (may_be_built(name) and not self._complete) else False
        return self.has_module(parent) and None

    def resolve(self, target: Target) -> Lookup:
        try:
            found = self._module_itself(target.module)
            for name in target.path:
                found = self.attribute(found, name)
        except RecursionError:
            return Lookup(None, reason=f"{target} is nested or re-exported too deeply")
        return found

    def attribute(self, owner: Lookup, name: str) -> Lookup:
        """``owner.name``"""
        if owner.exists is False and owner.definitions:
            return Lookup(None, reason=owner.reason)
        if not owner.definitions:
            return owner
        found = either([self._attribute(definition, name) for definition in owner.definitions])
        if owner.exists is None and found.exists:
            return found._replace(exists=None, reason=owner.reason)
        return found

    def evaluate(
        self, module: Module, node: ast.expr, line: int | None, cls: Definition | None = None
    ) -> Lookup:
        """What ``a.b.c`` means on a line of a module or class body, or (None) after import."""
        parts = dotted(node)
        if not parts:
            return Lookup(None, reason=f"{module.file}:{node.lineno} computes it")
        first = parts[0]
        body = self.classes.scope(cls.node) if cls and isinstance(cls.node, ast.ClassDef) else None
        if cls and body and (slot := body.get(first, line)):
            found = self._follow(module, Target(module.name, (*cls.target.path, first)), slot, cls)
        else:
            found = self._global(module, first, line)
            if not found.definitions and hasattr(builtins, first):
                found = Lookup(True, (Definition(Target("builtins", (first,))),))
        for name in parts[1:]:
            found = self.attribute(found, name)
        return found

    def meaning(self, module: Module, node: ast.expr, within: Sequence[ast.AST] = ()) -> Lookup:
        """What ``a.b.c`` means inside these nested functions (outermost first) after import."""
        parts = dotted(node)
        for function in reversed(within) if parts else ():
            if not isinstance(function, DefNode):
                continue
            if slot := self.classes.scope(function).get(parts[0]):
                found = self._follow(module, Target(module.name, (parts[0],)), slot, None)
                for name in parts[1:]:
                    found = self.attribute(found, name)
                return found
            if parts[0] in parameters.names(function.args):
                return Lookup(None, reason=f"'{parts[0]}' is a parameter")
        return self.evaluate(module, node, None)

    def _module_itself(self, name: str) -> Lookup:
        if module := self.module(name):
            return Lookup(True, (Definition(Target(name), module),))
        if self.has_module(name) is False:
            return Lookup(False, reason=f"there is no module {name}")
        root = name.partition(".")[0]
        return Lookup(
            None, reason=f"the source of {name if self._find(root) else root} is not here"
        )

    def _attribute(self, owner: Definition, name: str) -> Lookup:
        if owner.module is None:
            outside = Definition(Target(owner.target.module, (*owner.target.path, name)))
            return Lookup(None, (outside,), f"the source of {owner.target.root} is not here")
        if owner.is_module:
            return self._global(owner.module, name)
        if isinstance(owner.node, ast.ClassDef):
            return self.classes.member(owner, name)
        return Lookup(None, reason=f"the attributes of {owner.target} are known only at run time")

    def _global(self, module: Module, name: str, line: int | None = None) -> Lookup:
        self._consulted.add(module.name)
        scope, target = module.scope, Target(module.name, (name,))
        if scope is None:
            return self._submodule(module, name) or Lookup(None, reason=module.problem)
        found = self._bound(module, scope, target, line)
        if found and found.exists:
            return found
        if line is None and (submodule := self._submodule(module, name)):
            return submodule
        if found is None and line is None:
            found = self._from_hook(module, scope, target)
        if found:
            return found
        if name in _MODULE_ATTRIBUTES:
            return Lookup(True, (Definition(target),))
        if lazy.may_create(module, scope, name) or (module.folders and may_be_built(name)):
            return Lookup(None, reason=f"{module.name} may create '{name}' at run time")
        only = " outside type checking" if name in scope.declared else ""
        return Lookup(False, reason=f"{module.name} has no '{name}'{only}")

    def _submodule(self, module: Module, name: str) -> Lookup | None:
        found = self._module_itself(f"{module.name}.{name}") if module.folders else None
        return found if found and found.exists else None

    def _bound(
        self, module: Module, scope: Scope, target: Target, line: int | None
    ) -> Lookup | None:
        """A name that the module's own statements bind, star imports included."""
        slot, maybe = scope.get(target.name, line), []
        for star in reversed(scope.stars):
            node = star.bindings[0].node
            if slot and not slot.depends_on and slot.bindings[-1].node.lineno > node.lineno:
                break
            if isinstance(node, ast.ImportFrom) and (line is None or node.lineno < line):
                found = self._starred(module, node, target.name)
                if found.exists and not star.depends_on:
                    return found
                if found.exists is not False:
                    maybe.append(_conditional(found, module, star))
        if slot:
            return self._follow(module, target, slot, None)
        return either(maybe) if maybe else None

    def _starred(self, importer: Module, node: ast.ImportFrom, name: str) -> Lookup:
        origin = importer.absolute(node.module, node.level)
        module = self.module(origin)
        if module is None or module.scope is None:
            return Lookup(None, reason=f"'{name}' may come from 'from {origin} import *'")
        listed: bool | None = not name.startswith("_")
        if exports := module.scope.get("__all__"):
            lists = [strings(getattr(b.node, "value", None)) for b in exports.bindings]
            is_open = None in lists or lazy.is_extended(module, "__all__")
            listed = any(name in (names or ()) for names in lists) or (None if is_open else False)
        if listed is False or (node, name) in self._following:
            return Lookup(False)
        self._following.add((node, name))
        try:
            if exports:
                found = self._global(module, name)
            else:
                found = self._bound(module, module.scope, Target(origin, (name,)), None) or Lookup(
                    None if lazy.may_create(module, module.scope, name) else False,
                    reason=f"{origin} may create '{name}' at run time",
                )
        finally:
            self._following.discard((node, name))
        if listed is None and found.exists:
            return found._replace(exists=None, reason=f"{origin} computes its __all__")
        return found

    def _from_hook(self, module: Module, scope: Scope, target: Target) -> Lookup | None:
        slot = scope.get("__getattr__")
        if slot is None:
            return None
        function = slot.bindings[-1].node
        unknown = Lookup(None, reason=f"{module.name} makes names in its __getattr__")
        if len(slot.bindings) > 1 or not isinstance(function, DefNode):
            return unknown
        hook = lazy.Hook(module, scope, function, target.name)
        if hook.answers is False:
            return None
        declared = scope.declared.get(target.name)
        if declared and declared.bindings[-1].alias:
            options = [self._follow(module, target, declared, None)]
        else:
            options = [self.resolve(origin) for origin in hook.origins() if origin != target]
        if not hook.answers or slot.depends_on:
            return unknown._replace(definitions=tuple(d for o in options for d in o.definitions))
        if options and (found := either(options)).is_defined:
            return found
        if any(option.exists is False for option in options) and hook.entry is None:
            return either(options)
        place = (Definition(target, module, hook.entry or hook.branch),)
        return Lookup(None if options else True, place, unknown.reason if options else "")

    def _follow(
        self, module: Module, target: Target, slot: NameHistory, cls: Definition | None
    ) -> Lookup:
        options = []
        for binding in slot.bindings:
            key = (binding.node, binding.alias)
            if key in self._following:
                options.append(_CYCLE)
                continue
            self._following.add(key)
            try:
                options.append(self._value(module, target, binding, cls))
            finally:
                self._following.discard(key)
        # An import that fails cannot be the branch that bound the name.
        working = [option for option in options if option.exists is not False]
        return _conditional(either(working or options), module, slot)

    def _value(
        self, module: Module, target: Target, binding: NameBinding, cls: Definition | None
    ) -> Lookup:
        node, alias = binding.node, binding.alias
        if alias is None:
            value = getattr(node, "value", None)
            unpacks = any(isinstance(t, ast.Tuple | ast.List) for t in getattr(node, "targets", ()))
            if isinstance(node, ast.Assign | ast.AnnAssign) and value and not unpacks:
                found = self.evaluate(module, value, node.lineno, cls)
                if found.is_defined and all(map(_has_identity, found.definitions)):
                    return Lookup(True, found.definitions)
            return Lookup(True, (Definition(target, module, node),))
        if isinstance(node, ast.ImportFrom):
            origin = Target(module.absolute(node.module, node.level), (alias.name,))
        else:
            origin = Target(alias.name if alias.asname else alias.name.partition(".")[0])
        if self._is_outside(origin.root, module):
            return Lookup(True, (Definition(origin),))
        found = self.resolve(origin)
        if found.exists is False:
            reason = f"{module.file}:{node.lineno} imports it, but {found.reason}"
            return Lookup(False, reason=reason)
        # Had the import failed, there would be no module to ask.
        return Lookup(True, found.definitions or (Definition(origin),), found.reason)

    def _is_outside(self, root: str, importer: Module) -> bool:
        if root == importer.root:
            return False
        return root in sys.stdlib_module_names or root in _NOT_FOLLOWED or not self._find(root)


# Known by table, so that a class gets the same answers whether or not these are installed.
_NOT_FOLLOWED = {"typing_extensions", *(name.partition(".")[0] for name in foreign.MEMBERS)}


def _has_identity(definition: Definition) -> bool:
    """Whether ``a = b`` is another name for it, rather than a copy of a value."""
    return definition.node is None or isinstance(definition.node, DefNode | ast.ClassDef)


def _conditional(found: Lookup, module: Module, slot: NameHistory) -> Lookup:
    if not slot.depends_on or not found.exists:
        return found
    reason = f"it is defined only on one side of the branch at {module.file}:{slot.depends_on}"
    return Lookup(None, found.definitions, reason)
