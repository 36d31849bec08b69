"""The plugin's classes on one release: what they derive from, and how they come to be used."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from vllm_compat._contacts.contact import Reach
from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.values import Atom, ClassValue, Ref, Value, atoms_of, only
from vllm_compat._contacts.evaluator.worlds import exact, in_vllm
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.lineage import Layer, Lineage, PluginLayer, UpstreamLayer
from vllm_compat._contacts.registrations import registrations_in
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode, assigned, dotted
from vllm_compat._upstream.members import Member, OutsideUse, class_body, member_of, metaclass_of
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.state import MADE

_NOT_KNOWN = Target("unknown", ("Base",))


class Holding(NamedTuple):
    """``self.attribute = Held(...)``, in a class of the plugin's."""

    holder: PluginLayer
    attribute: str
    held: PluginLayer
    place: Place


@lru_cache(maxsize=64)
def hierarchy_of(survey: Survey, release: Release) -> Hierarchy:
    return Hierarchy(survey, release)


class Hierarchy:
    def __init__(self, survey: Survey, release: Release) -> None:
        self.survey, self.release = survey, release
        self._here = exact(survey.index(release))
        self._layers: dict[object, Layer] = {}
        self._lineages: dict[Layer, Lineage] = {}
        self._holdings: dict[PluginLayer, list[Holding]] = {}
        self._keepers: dict[tuple[Layer, str], list[Lineage]] = {}
        self._worlds: dict[PluginLayer, int] = {}
        self._files: dict[str, list[PluginFile]] = {}

    def lineage(self, layer: Layer) -> Lineage:
        if layer not in self._lineages:
            self._lineages[layer] = Lineage(layer, self.release, partial(self._can_reach, layer))
        return self._lineages[layer]

    @cached_property
    def subclasses(self) -> dict[ast.ClassDef, Lineage]:
        """Each class of the plugin's that derives from one of vLLM's here, by its statement."""
        found = {}
        for cls in self.survey.program.classes:
            if cls.node and _has_vllm_base(cls):
                lineage = self.lineage(self.layer(cls))
                reach = self.survey.reach_of(cls.scope.file, cls.node, self.release)
                if lineage.theirs and reach.may_run:
                    found[cls.node] = lineage
        return found

    def reach_of(self, layer: PluginLayer, method: DefNode) -> Reach:
        if layer not in self._worlds:
            assert isinstance(layer.node, ast.ClassDef)
            self._worlds[layer] = self.survey.worlds_of(layer.scope.file, layer.node)
        worlds = self._worlds[layer] & self.survey.trace.visits[method]
        return self.survey.reach_in(worlds, self.release)

    def heirs(self, layer: Layer) -> list[Lineage]:
        """The plugin's subclasses of vLLM's that are this class, or derive from it."""
        return self._heirs.get(layer, [])

    @cached_property
    def _heirs(self) -> dict[Layer, list[Lineage]]:
        found = defaultdict(list)
        for lineage in self.subclasses.values():
            for layer in lineage.layers:
                found[layer].append(lineage)
        return found

    # Layers

    def layer(self, atom: Atom) -> Layer:
        if isinstance(atom, Ref):
            return self.layer_at(self._target(atom.dotted))
        if not isinstance(atom, ClassValue):
            return Layer(_NOT_KNOWN)
        if atom.node is None:  # It is subscripted, or made by type().
            is_alias = "__origin__" in atom.members
            return self._choose(atom.bases[0]) if is_alias else Layer(_NOT_KNOWN)
        if atom not in self._layers:
            self._layers[atom] = self._plugin_layer(atom, atom.node)
        return self._layers[atom]

    def layer_at(self, cls: Target) -> Layer:
        if cls not in self._layers:
            self._layers[cls] = Layer(cls)  # It also ends a cycle.
            body = class_body(self.release, cls) if in_vllm(cls.module) else None
            if body and body.home != cls:
                self._layers[cls] = self.layer_at(body.home)
            elif body:
                bases = _without_object([self.layer_at(base) for base in body.bases])
                self._layers[cls] = UpstreamLayer(
                    cls, body.members, bases, body.metaclass, release=self.release
                )
        return self._layers[cls]

    def named(self, scope: Frame, path: Sequence[str]) -> Layer:
        """The class that a dotted name means in the plugin's code."""
        return self._choose(_value_of(scope, path))

    def plugin_class(self, home: Target) -> Layer | None:
        scope = self.survey.program.scope_of(home.module)
        return self.named(scope, home.path) if scope else None

    def _target(self, name: str) -> Target:
        if in_vllm(name):
            return self.survey.worlds.followed(self.release, name)
        module, _, last = name.rpartition(".")
        return Target(module, (last,))

    def _choose(self, value: Value) -> Layer:
        for atom in atoms_of(only(value, self._here)):
            if isinstance(atom, Ref | ClassValue):
                return self.layer(atom)
        return Layer(_NOT_KNOWN)

    def _plugin_layer(self, cls: ClassValue, node: ast.ClassDef) -> PluginLayer:
        members: dict[str, Member] = {}
        methods: dict[str, DefNode] = {}
        for statement in self._statements(node):
            if isinstance(statement, DefNode):
                members[statement.name] = member_of(statement)
                methods[statement.name] = statement
            for name in _bound_by(statement):
                members[name] = Member("value")
                methods.pop(name, None)
        for name in cls.members.keys() - cls.lines.keys():  # Set on the class from outside it.
            members[name] = Member("value")
        bases = _without_object([self._choose(base) for base in _bases(cls)])
        home = Target(cls.scope.file.module, (cls.name,))
        return PluginLayer(
            home, members, bases, metaclass_of(node), scope=cls.scope, node=node, methods=methods
        )

    def _statements(self, node: ast.AST) -> Iterator[ast.stmt]:
        """Those of a class body that run here, through its branches."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.If | ast.Try | ast.ExceptHandler | ast.With):
                yield from self._statements(child)
            elif (
                isinstance(child, ast.stmt) and self.survey.trace.visits.get(child, 0) & self._here
            ):
                yield child

    # Uses. These search the plugin's text, so rules ask only once they suspect a break.

    def files_with(self, word: str) -> list[PluginFile]:
        if word not in self._files:
            self._files[word] = [file for file in self.survey.plugin.files if word in file.text]
        return self._files[word]

    def places(self, word: str, pattern: str) -> Iterator[Place]:
        """Where a regular expression matches in the plugin. `word` goes in place of ``{}``."""
        regex = re.compile(pattern.replace("{}", rf"\b{re.escape(word)}\b"))
        for file in self.files_with(word):
            for number, line in enumerate(file.lines, 1):
                if word in line and regex.search(line):
                    yield Place(file.path, number)

    def spells(self, word: str, pattern: str) -> bool:
        return any(self.places(word, pattern))

    def is_built_by_plugin(self, cls: Layer) -> bool:
        return self.spells(cls.home.name, r"^[^#]*(?<!class ){}\(")

    def is_named_by_string(self, cls: Layer) -> bool:
        """As a platform, a worker or a scheduler is handed to vLLM."""
        return self.spells(cls.home.dotted, r"""^[^#]*["']{}["']""")

    def registered_for(self, lineage: Lineage) -> UpstreamLayer | None:
        """The layer in whose place vLLM builds this class, after ``register_oot``."""
        return next((layer for layer, _ in self.registrations(lineage)), None)

    def registrations(self, lineage: Lineage) -> Iterator[tuple[UpstreamLayer, Place]]:
        for file in self.files_with("register_oot"):
            for key, line in registrations_in(file).get(lineage.cls.home.name, ()):
                layers = (layer for layer in lineage.theirs if key in ("", layer.home.name))
                if layer := next(layers, None):
                    yield layer, Place(file.path, line)

    def holdings(self, holder: PluginLayer) -> list[Holding]:
        if holder not in self._holdings:
            self._holdings[holder] = list(self._find_holdings(holder))
        return self._holdings[holder]

    def _find_holdings(self, holder: PluginLayer) -> Iterator[Holding]:
        file = holder.scope.file
        for match in MADE.finditer(holder.text):
            held = self._meant(holder, match[2].split("."))
            if not isinstance(held, PluginLayer):
                continue
            line = holder.span.start + holder.text.count("\n", 0, match.start())
            statement = file.statements_at(line)[-1]
            if not isinstance(statement, ast.Assign | ast.AnnAssign):
                continue  # It is in a comment or a docstring.
            if self.survey.reach_of(file, statement, self.release).may_run:
                yield Holding(holder, match[1], held, Place(file.path, line))

    def _meant(self, holder: PluginLayer, path: list[str]) -> Layer | None:
        if path[0] != "self":
            return self.named(holder.scope, path)
        for cls in self._classes_in[holder.scope.file]:
            if cls.node is holder.node and len(path) == 2:
                return self._choose(cls.lookup(path[1]) or ())
        return None

    def holders_of(self, cls: Layer) -> list[Holding]:
        """Where the plugin's classes keep an object of this very class."""
        found = []
        for file in self.files_with(cls.home.name):
            for other in self._classes_in[file]:
                holder = self.layer(other)
                if isinstance(holder, PluginLayer):
                    found += [holding for holding in self.holdings(holder) if holding.held is cls]
        return found

    def keepers(self, cls: Layer, attribute: str) -> list[Lineage]:
        """The plugin's classes that keep this class's objects, or its subclasses', so named."""
        if (cls, attribute) not in self._keepers:
            holdings = [h for heir in self.heirs(cls) for h in self.holders_of(heir.cls)]
            holders = [holding.holder for holding in holdings if holding.attribute == attribute]
            self._keepers[cls, attribute] = [self.lineage(holder) for holder in holders]
        return self._keepers[cls, attribute]

    def _can_reach(self, cls: Layer, name: str, use: OutsideUse) -> bool:
        """vLLM's worker calls ``self.model_runner.m()``, but not if another worker is run."""
        keepers = self.keepers(cls, use.through) if use.through else []
        if not keepers or any(keeper.layer_at(use.within) for keeper in keepers):
            return True
        return any(own.users(name) for keeper in keepers for own in keeper.ours)

    @cached_property
    def _classes_in(self) -> dict[PluginFile, list[ClassValue]]:
        found = defaultdict(list)
        for cls in self.survey.program.classes:
            found[cls.scope.file].append(cls)
        return found

    def run_in_place_of(self, cls: Target) -> list[Lineage]:
        """The subclasses that the plugin has vLLM run where it would run this class."""
        if not cls.path or not self.subclasses:
            return []
        found = []
        for lineage in self.heirs(self.layer_at(cls)):
            holders = (holding.holder for holding in self.holders_of(lineage.cls))
            is_named = any(map(self.is_named_by_string, (lineage.cls, *holders)))
            if is_named or self.registered_for(lineage) is self.layer_at(cls):
                found.append(lineage)
        return found


def _value_of(scope: Frame, path: Sequence[str]) -> Value:
    return objects.below(scope, objects.load(scope, path[0]), path[1:])


def _bases(cls: ClassValue) -> list[Value]:
    """``Base[T]`` is `Base` here. To the evaluator it is an item of something."""
    bases = list(cls.bases)
    for at, written in enumerate(cls.node.bases if cls.node else ()):
        if isinstance(written, ast.Subscript) and dotted(written.value):
            bases[at] = _value_of(cls.scope, dotted(written.value))
    return bases


def _has_vllm_base(cls: ClassValue) -> bool:
    for ancestor in cls.lineage():
        for base in _bases(ancestor):
            if any(isinstance(atom, Ref) and in_vllm(atom.dotted) for atom in atoms_of(base)):
                return True
    return False


def _without_object(bases: list[Layer]) -> list[Layer]:
    return [base for base in bases if base.home.dotted != "builtins.object"]


def _bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Assign(targets):
            return [name for target in targets for name in assigned(target)]
        case ast.AnnAssign(target, _, value) if value:
            return list(assigned(target))
    return []
