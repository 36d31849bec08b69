"""One class with its ancestors, the plugin's and vLLM's, and which of their methods run."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._declare.target import Target
from vllm_compat._resolve import foreign
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.index import without_remarks
from vllm_compat._upstream.members import (
    Member,
    OutsideUse,
    is_used_by_functions,
    outside_uses,
    users_within,
)
from vllm_compat._upstream.release import Release

#: Whether the plugin has put other code in the place of one of vLLM's functions.
IsPatchedOut = Callable[[Target], bool]
_SETS_ANYTHING = re.compile(r"""self\.__dict__|vars\(self\)|setattr\(\s*self,\s*[^\s"']""")
#: vLLM's ops have a method for each platform. With one of `_DISPATCHES`, the plugin's runs instead.
_FOR_OTHER_PLATFORMS = {"forward_cpu", "forward_cuda", "forward_hip", "forward_tpu", "forward_xpu"}
_DISPATCHES = {"forward", "forward_oot"}
_SETTERS = {"setattr", "__setattr__", "add_module", "register_buffer", "register_parameter"}
_ATTRIBUTE = re.compile(r"\.(\w+)")


@dataclass(eq=False)
class Layer:
    """One class of a method resolution order. This plain kind is one whose source is not here."""

    home: Target
    members: Mapping[str, Member] = field(default_factory=dict)
    bases: Sequence[Layer] = ()
    metaclass: str = ""

    @cached_property
    def order(self) -> list[Layer]:
        """Itself and its ancestors, in Python's order."""
        chains = [*(base.order for base in self.bases), list(self.bases)]
        order = [self]
        while any(chains):
            heads = [chain[0] for chain in chains if chain]
            free = (head for head in heads if not any(head in chain[1:] for chain in chains))
            order.append(next(free, heads[0]))
            chains = [[layer for layer in chain if layer is not order[-1]] for chain in chains]
        return order

    def may_define(self, name: str) -> bool:
        return foreign.has_member(self.home, name) is not False

    def users(self, name: str) -> Sequence[str]:
        """Its methods that use an attribute of this name."""
        return ()

    def target(self, member: str) -> Target:
        return Target(self.home.module, (*self.home.path, member))


@dataclass(eq=False, kw_only=True)
class UpstreamLayer(Layer):
    release: Release

    def may_define(self, name: str) -> bool:
        return name in self.members

    def users(self, name: str) -> Sequence[str]:
        return users_within(self.release, self.home).get(name, ())


@dataclass(eq=False, kw_only=True)
class PluginLayer(Layer):
    #: Where its names are looked up.
    scope: Frame
    #: Its statement. What is patched onto a class of vLLM's has its whole module.
    node: ast.ClassDef | ast.Module
    #: Those that the plugin's guards leave it on this release.
    methods: Mapping[str, DefNode]

    def may_define(self, name: str) -> bool:
        return name in self.members

    def users(self, name: str) -> Sequence[str]:
        return self._users.get(name, ()) if f".{name}" in self.text else ()

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for method, node in self.methods.items():
            for name in set(_ATTRIBUTE.findall(without_remarks(self.scope.file.text_of(node)))):
                found[name].append(method)
        return found

    def may_set(self, name: str) -> bool:
        """Whether its code may give an object this attribute."""
        return name in self._set_names or "*" in self._set_names

    @cached_property
    def _set_names(self) -> set[str]:
        names = set()
        for node in ast.walk(self.node):
            match node:
                case ast.Attribute(_, name, ast.Store()):
                    names.add(name)
                case ast.Call(callee, arguments) if last_name(callee) in _SETTERS:
                    names.update(str(getattr(argument, "value", "")) for argument in arguments[:2])
        return names | {"*"} if _SETS_ANYTHING.search(self.text) else names

    @cached_property
    def text(self) -> str:
        return "\n".join(self.scope.file.lines[self.span.start - 1 : self.span.stop - 1])

    @property
    def span(self) -> range:
        """Its lines."""
        if isinstance(self.node, ast.Module):
            return range(1, len(self.scope.file.lines) + 1)
        return range(self.node.lineno, (self.node.end_lineno or 0) + 1)


class Lineage:
    """`can_reach` says whether a use in another of vLLM's classes can be of such an object."""

    def __init__(
        self, cls: Layer, release: Release, can_reach: Callable[[str, OutsideUse], bool]
    ) -> None:
        self.cls, self.release, self.layers = cls, release, cls.order
        self._can_reach = can_reach
        self.ours = [layer for layer in self.layers if isinstance(layer, PluginLayer)]
        self.theirs = [layer for layer in self.layers if isinstance(layer, UpstreamLayer)]

    @cached_property
    def checksums(self) -> list[int]:
        return [hash(tuple(layer.members.items())) for layer in self.theirs]

    @property
    def is_known(self) -> bool:
        """False with a base from another package, which may define and call anything."""
        return not any(layer.may_define("any_name") for layer in self.layers)

    def defining(self, name: str) -> list[Layer]:
        return [layer for layer in self.layers if name in layer.members]

    def upstream_defining(self, name: str) -> list[UpstreamLayer]:
        return [layer for layer in self.theirs if name in layer.members]

    def left_standing(self, is_wanted: Callable[[Layer, Member], bool]) -> dict[str, Layer]:
        """The members of some kind that no nearer class may override, each with its class."""
        found = {}
        for at, layer in enumerate(self.layers):
            for name, member in layer.members.items():
                if not is_wanted(layer, member):
                    continue
                if not any(nearer.may_define(name) for nearer in self.layers[:at]):
                    found[name] = layer
        return found

    def layer_at(self, home: Target) -> UpstreamLayer | None:
        return next((layer for layer in self.theirs if layer.home == home), None)

    def chain(self, name: str, is_patched_out: IsPatchedOut) -> Iterator[Layer]:
        """The definitions that a call of this name goes through: one, and those it hands on to."""
        for layer in self.defining(name):
            if isinstance(layer, UpstreamLayer) and is_patched_out(layer.target(name)):
                return
            yield layer
            if name not in layer.users(name):
                return

    def runs(self, method: Target, is_patched_out: IsPatchedOut) -> bool:
        """Whether this method of an ancestor's can run on an object of the class."""
        chain = self.chain(method.name, is_patched_out)
        is_in_place = any(layer.home == method.owner for layer in chain)
        return is_in_place and self._is_reached(method.name, is_patched_out, set())

    def upstream_users(self, name: str) -> list[Target]:
        """The ancestors' methods that take this name from ``self``."""
        return [
            layer.target(user)
            for layer in self.theirs
            for user in layer.users(name)
            if user != name
        ]

    def is_called_by_upstream(self, name: str, is_patched_out: IsPatchedOut) -> bool:
        return self.is_called_by_ancestors(name, is_patched_out) or self._is_entry(name)

    def is_called_by_ancestors(self, name: str, is_patched_out: IsPatchedOut) -> bool:
        return any(self.runs(user, is_patched_out) for user in self.upstream_users(name))

    def _is_reached(self, name: str, is_patched_out: IsPatchedOut, seen: set[str]) -> bool:
        seen.add(name)
        is_dispatched = any(own.members.keys() & _DISPATCHES for own in self.ours)
        for layer, caller in self._callers(name):
            if caller in seen or layer not in self.chain(caller, is_patched_out):
                continue
            if isinstance(layer, PluginLayer):
                return True
            is_for_others = is_dispatched and name in _FOR_OTHER_PLATFORMS
            if not is_for_others and self._is_reached(caller, is_patched_out, seen):
                return True
        if is_dispatched and name in _FOR_OTHER_PLATFORMS:
            return False
        # A public method that vLLM never calls is there for its users.
        is_api = not (name.startswith("_") or self._callers(name))
        return self._is_entry(name) or (is_api and not outside_uses(self.release, name))

    def _is_entry(self, name: str) -> bool:
        """Whether other code than the class's own may call it: Python, torch or vLLM."""
        if foreign.is_dunder(name) or name in foreign.MEMBERS["torch.nn.Module"]:
            return True
        # Many classes share a private name, and only code that knows this one would use it.
        definers = self.upstream_defining(name) if name.startswith("_") else []
        known_as = [cls.home.name for cls in self.theirs if set(definers) & set(cls.order)]
        uses = sorted(outside_uses(self.release, name, *known_as))
        return any(self._can_reach(name, use) for use in uses) or any(
            is_used_by_functions(self.release, layer.home, name)
            for layer in self.upstream_defining(name)
        )

    def _callers(self, name: str) -> list[tuple[Layer, str]]:
        return [
            (layer, user) for layer in self.layers for user in layer.users(name) if user != name
        ]
