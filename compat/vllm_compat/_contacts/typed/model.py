"""Types and signatures, as far as they tell what a value can do at run time."""

from __future__ import annotations

from inspect import Parameter, Signature
from itertools import product
from typing import NamedTuple

FUNCTION, CLASS = "function", "class"
_SEQUENCES = {"list", "tuple", "set", "frozenset", "deque"}
_ANY_SEQUENCE = {"Sequence", "MutableSequence", "Iterable", "Collection", "Iterator", "AbstractSet"}
_MAPPINGS = {"dict", "defaultdict", "OrderedDict"}
_ANY_MAPPING = {"Mapping", "MutableMapping"}
_NUMBERS = {"int", "float", "bool"}
_OTHER_BUILTINS = {"str", "bytes", "None", "Tensor", "CoroutineType", FUNCTION, CLASS}
_BUILTINS = _SEQUENCES | _MAPPINGS | _NUMBERS | _OTHER_BUILTINS


class UnionMember(NamedTuple):
    """One member of a union."""

    #: The bare name of its class, or `FUNCTION` or `CLASS`.
    name: str
    #: None stands for the ``...`` of a tuple.
    arguments: tuple[Type | None, ...] = ()
    #: The only values that it can have, as they are written.
    values: tuple[str, ...] = ()
    signature: Signature | None = None

    @property
    def length(self) -> int | None:
        if self.name != "tuple" or not self.arguments or None in self.arguments:
            return None
        return len(self.arguments)

    @property
    def is_builtin(self) -> bool:
        return self.name in _BUILTINS or self.name in _ANY_SEQUENCE | _ANY_MAPPING


class Type(NamedTuple):
    text: str
    members: tuple[UnionMember, ...] = ()
    #: Whether it may also be something that is not known.
    is_open: bool = False

    @property
    def present(self) -> tuple[UnionMember, ...]:
        """Without an optional None, which code mostly rules out in ways that types do not show."""
        if self.text == "None":
            return self.members
        return tuple(member for member in self.members if member.name != "None")

    def is_only(self, name: str) -> bool:
        return bool(self.present) and all(member.name == name for member in self.present)


UNKNOWN = Type("", is_open=True)


def is_another_thing(old: Type, new: Type, *, classes_count: bool = False) -> bool:
    """Whether a value is now of a different kind, rather than merely annotated otherwise.

    One class in place of another may be its base or its double, and counts only on request.
    """
    if not old.present or not new.present:
        return False
    return all(_differ(a, b, classes_count) for a, b in product(old.present, new.present))


def _differ(old: UnionMember, new: UnionMember, classes_count: bool) -> bool:
    if old.name != new.name and not _may_be_one(old.name, new.name):
        return classes_count or old.is_builtin or new.is_builtin
    if old.length and new.length and old.length != new.length:
        return True
    for before, after in zip(old.arguments, new.arguments, strict=False):
        if before and after and is_another_thing(before, after, classes_count=classes_count):
            return True
    return False


def _may_be_one(first: str, second: str) -> bool:
    names = {first, second}
    if names <= _NUMBERS or names <= _MAPPINGS | _ANY_MAPPING:
        return True
    return bool(names & _ANY_SEQUENCE) and names <= _SEQUENCES | _ANY_SEQUENCE


def cannot_take(declared: Type, value: Type) -> bool:
    """Whether code written for the declared type would fail on the value, whichever member it is.

    Two classes are taken to fit: an annotation often names a class that the value only resembles.
    """
    if declared.is_open or not declared.members or not value.present:
        return False
    return not any(_fits(given, wanted) for given in value.present for wanted in declared.members)


def _fits(given: UnionMember, wanted: UnionMember) -> bool:
    if wanted.name == FUNCTION and not given.is_builtin:
        return True  # An instance may be callable.
    if not given.is_builtin and not wanted.is_builtin:
        return True
    if {given.name, wanted.name} <= {FUNCTION, CLASS}:
        return _takes_the_call(given.signature, wanted.signature)
    if given.name == wanted.name and wanted.values:
        return not given.values or not set(given.values).isdisjoint(wanted.values)
    if given.length and wanted.length and given.length != wanted.length:
        return False
    names = {given.name, wanted.name}
    if len(names) > 1 and not (names <= _SEQUENCES or _may_be_one(given.name, wanted.name)):
        return wanted.name in _ANY_SEQUENCE and given.name not in _NUMBERS | {"str", FUNCTION}
    pairs = zip(wanted.arguments, given.arguments, strict=False)
    return not any(declared and value and cannot_take(declared, value) for declared, value in pairs)


def _takes_the_call(given: Signature | None, wanted: Signature | None) -> bool:
    if given is None or wanted is None:
        return True
    kinds = [parameter.kind for parameter in wanted.parameters.values()]
    if any(kind is not Parameter.POSITIONAL_ONLY for kind in kinds):
        return True
    try:
        given.bind(*kinds)
    except TypeError:
        return False
    return True
