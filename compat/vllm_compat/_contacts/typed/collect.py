"""Collect the calls and attributes that work on the base and not on a release."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from vllm_compat._contacts.contact import Contact, ContactKind
from vllm_compat._contacts.evaluator.catching import caught_names, recovering
from vllm_compat._contacts.evaluator.values import FunctionValue, atoms_of
from vllm_compat._contacts.evaluator.worlds import in_vllm
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.hierarchy import hierarchy_of
from vllm_compat._contacts.survey import Survey
from vllm_compat._contacts.typed.differences import Difference, How
from vllm_compat._contacts.typed.drafts import sets_a_switch
from vllm_compat._contacts.typed.guessing import Guesser
from vllm_compat._contacts.typed.hints import Advice, hints_for, known_classes
from vllm_compat._contacts.typed.outline import bound_by, names_read, statements
from vllm_compat._contacts.typed.rerouting import reroutes
from vllm_compat._contacts.typed.shims import OwnClasses
from vllm_compat._contacts.typed.spans import class_around, function_around, nodes_around
from vllm_compat._contacts.typed.upgrade import compare_plugin
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import is_lost

_OF_CALLS = (How.UNBOUND, How.SHIFTED, How.REFUSED, How.RETURNS)
_MAX_TRIED_STATEMENTS = 12
#: What the code raises at once. The other faults strike later, or are silent.
_RAISES = {How.GONE: "AttributeError", How.READ_ONLY: "AttributeError", How.UNBOUND: "TypeError"}


@dataclass(frozen=True, kw_only=True)
class TypedContact(Contact):
    difference: Difference


@dataclass(frozen=True, kw_only=True)
class TypedAttribute(TypedContact):
    kind = ContactKind.ATTRIBUTE


@dataclass(frozen=True, kw_only=True)
class TypedCall(TypedContact):
    kind = ContactKind.CALL


class Use(NamedTuple):
    """A difference, with the nodes that hold it, outermost first."""

    file: PluginFile
    difference: Difference
    path: list[ast.AST]

    @property
    def function(self) -> DefNode | None:
        return function_around(self.path)

    @property
    def cls(self) -> ast.ClassDef | None:
        return class_around(self.path)

    @property
    def named(self) -> ast.AST:
        """The expression, or what it calls."""
        return getattr(self.path[-1], "func", self.path[-1])

    @property
    def attribute(self) -> str:
        """The name that the object must have."""
        is_set = isinstance(getattr(self.named, "ctx", None), ast.Store)
        return last_name(self.named) if is_set else self.difference.symbol.name

    @property
    def holder(self) -> str:
        """The ``b`` of ``a.b.name``."""
        holder = getattr(getattr(self.named, "value", None), "attr", "")
        # Where the class itself builds the object, no other can be in its place.
        built = f"self.{holder} = {self.difference.receiver}("
        cls = self.cls if dotted(self.named)[:-2] == ["self"] else None
        return "" if cls and built in self.file.text_of(cls) else holder

    @property
    def is_upkeep(self) -> bool:
        """Whether a store only mirrors upstream's own, as a copied constructor's do."""
        if not sets_a_switch(self.path[-2]):
            return True
        function = self.function
        if function is None or "init" not in function.name:
            return False
        return ".__init__(" not in self.file.text_of(function)

    @property
    def is_of_mixin(self) -> bool:
        """A mixin's ``self`` is given vLLM's class, and so loses what the mixin defines."""
        is_gone = self.difference.how is How.GONE and dotted(self.named)[:-1] == ["self"]
        members = self.cls.body if is_gone and self.cls else ()
        return any(self.difference.symbol.name in bound_by(member) for member in members)

    @property
    def hands_over(self) -> bool:
        """Whether it puts a value on an object that it has been given, for other code to read."""
        return self.difference.how is How.UNREAD and self.difference.is_narrowed

    @property
    def sets_on_self(self) -> bool:
        return self.difference.how is How.UNREAD and dotted(self.path[-1])[:-1] == ["self"]


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    if release is base:
        return
    for use in _uses(survey, release, base):
        difference, node = use.difference, use.path[-1]
        if difference.side:
            node = nodes_around(use.file.tree, *difference.side)[-1]
        if not isinstance(node, ast.expr) or survey.supplies(release, difference.symbol.dotted):
            continue
        reach = survey.reach_of(use.file, node, release)
        error = _RAISES.get(difference.how)
        if not reach.may_run or (error and _is_expected(survey, use, node, error)):
            continue
        if not survey.reach_of(use.file, node, base).may_run:
            if difference.how is How.SHIFTED:  # It may have been written for the new order.
                continue
            difference = difference._replace(on_base=False)
        elif difference.is_for_later:
            continue
        contact = TypedContact(
            place=Place(use.file.path, difference.start.line),
            name=difference.symbol.dotted,
            target=difference.symbol,
            reach=reach,
            difference=difference,
        )
        if difference.how in _OF_CALLS:
            yield TypedCall(**vars(contact))
        else:
            yield TypedAttribute(**vars(contact))


def _is_expected(survey: Survey, use: Use, node: ast.expr, error: str) -> bool:
    """A catch-all around a whole job only reports that the job has failed."""
    if not survey.catches(use.file, node, error):
        return False
    tries = [outer for outer in use.path if isinstance(outer, ast.Try)]
    for outer in tries:
        is_short = sum(1 for _ in statements(outer, nested=False)) <= _MAX_TRIED_STATEMENTS
        if is_short or error in caught_names(recovering(outer), use.file.tree):
            return True
    return not tries


def _uses(survey: Survey, release: Release, base: Release) -> list[Use]:
    """Without those that the plugin itself makes good."""
    upgrade = compare_plugin(survey.plugin.files, _advice(survey, release, base), base, release)
    survey.plugin.gaps += [gap for gap in upgrade.gaps if gap not in survey.plugin.gaps]
    classes = OwnClasses(survey.plugin.files)
    patches = {site.place for site in survey.sites if site.targets}
    uses = []
    for path, differences in upgrade.differences.items():
        file = survey.files[path]
        for each in differences:
            use = Use(file, each, nodes_around(file.tree, each.start, each.end))
            is_a_patch = each.how is How.UNREAD and Place(path, each.start.line) in patches
            is_own = is_a_patch or use.is_of_mixin
            if each.is_narrowed and not is_lost(release, each.symbol):
                continue
            if not is_own and not classes.supply(use.attribute, each.receiver, use.holder):
                uses.append(use)
    return _without_own_attributes(uses, survey.plugin.files)


def _without_own_attributes(uses: list[Use], files: Sequence[PluginFile]) -> list[Use]:
    """An attribute that vLLM has dropped still works where the plugin sets it first."""
    firsts: dict[tuple[Target, DefNode | None], Use] = {}
    for use in uses:
        firsts.setdefault((use.difference.symbol, use.function), use)
    adopted = {
        use.difference.symbol for use in firsts.values() if use.sets_on_self or use.hands_over
    }
    read = cache(lambda: set[str]().union(*map(names_read, files)))
    kept = []
    for use in uses:
        how, lost = use.difference.how, use.difference.symbol
        if how in (How.GONE, How.DEFAULTED):
            is_own = lost in adopted or firsts[lost, use.function].difference.how is How.UNREAD
        else:
            is_own = use.sets_on_self and (use.is_upkeep or lost.name in read())
            is_own |= use.hands_over and lost.name in read()
        if not is_own:
            kept.append(use)
    return kept


def _advice(survey: Survey, release: Release, base: Release) -> dict[str, Advice]:
    classes, methods = known_classes(survey.plugin.files, base), _patched_methods(survey, base)
    moved = reroutes(survey, release, base)
    guesser = Guesser(survey.plugin.files, classes, base, release)
    return {
        path: Advice(hints_for(file, classes, methods), guesser.guesses(file), sorted(moved[path]))
        for path, file in survey.files.items()
    }


def _patched_methods(survey: Survey, base: Release) -> dict[Place, Target]:
    """The class that a function is patched onto or mixed into, by the place of its ``def``."""
    methods: dict[Place, Target] = {}
    for lineage in hierarchy_of(survey, base).subclasses.values():
        for mixin in lineage.ours:
            if set(mixin.order).isdisjoint(lineage.theirs):
                places = (Place(mixin.scope.file.path, n.lineno) for n in mixin.methods.values())
                methods |= dict.fromkeys(places, lineage.theirs[0].home)
    for name, value in survey.installed():
        owner = survey.worlds.written(base, name).owner
        for atom in atoms_of(value) if owner.path and in_vllm(name) else ():
            if isinstance(atom, FunctionValue):
                methods.setdefault(Place(atom.scope.file.path, atom.node.lineno), owner)
    return methods
