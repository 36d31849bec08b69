"""What the tracer knows of a value: its alternatives, each with the worlds in which it holds."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from vllm_compat._contacts.evaluator.worlds import EVERYWHERE
from vllm_compat._contacts.files import Place

if TYPE_CHECKING:
    from vllm_compat._contacts.evaluator.frame import Frame

MAX_ALTERNATIVES = 40
MAX_ENTRIES = 2_000
MAX_TEXT = 500
_MAX_COMPUTED_TEXT = 4_000

FunctionNode: TypeAlias = "ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda"


@dataclass(frozen=True, slots=True)
class Unknown:
    #: A "namespace" is some module or class, so that writing to it looks like a patch. "loaded" is
    #: each module of ``sys.modules`` in turn.
    kind: Literal["", "namespace", "loaded"] = ""
    #: The attribute of a loaded module that this was read from.
    attribute: str = ""
    #: It depends on the release, in a way that could not be evaluated.
    is_undecided: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Const:
    value: Any
    #: The table entry or the call that handed this name to a helper. A site is reported there.
    origin: Place | None = None
    #: This is vLLM's version string.
    is_release: bool = False
    #: It is that string, or was computed from it.
    from_release: bool = False

    def holds(self, value: object) -> bool:
        """By type first: 1 is not True, and a `SpecifierSet` parses what it is compared with."""
        return type(self.value) is type(value) and bool(self.value == value)

    def listed_at(self, place: Place) -> Const:
        return Const(self.value, self.origin or place, self.is_release, self.from_release)

    def __eq__(self, other: object) -> bool:
        if type(other) is not Const or not self.holds(other.value):
            return False
        ours = self.origin, self.is_release, self.from_release
        return ours == (other.origin, other.is_release, other.from_release)

    def __hash__(self) -> int:
        return hash((repr(self.value), self.origin))


class Modelled:
    """A library's object, held as a constant, whose behaviour is written out in `library`."""

    def attribute(self, name: str) -> Value | None:
        """None for a method."""
        return None

    def call(self, name: str, call: Any) -> Value:
        return UNKNOWN

    def contains(self, frame: Frame, part: Atom) -> Value:
        return UNKNOWN

    def combine(self, operator: ast.operator, other: Const) -> Value:
        return UNKNOWN


@dataclass(frozen=True, slots=True)
class Ref:
    """Something outside the plugin, by the path through which the plugin reached it."""

    dotted: str


@dataclass(frozen=True, slots=True)
class ModuleValue:
    """A module of the plugin or, with `name`, a from-import of it that is looked up when used."""

    module: str
    name: str | None = None


@dataclass(frozen=True, slots=True)
class FunctionValue:
    node: FunctionNode
    scope: Frame
    #: What is around it: "staticmethod", "classmethod", "property", "partial" or nothing.
    kind: str = ""
    #: Arguments that are already supplied, by a method lookup or by `functools.partial`.
    bound: tuple[Value, ...] = field(default=(), repr=False)
    keywords: tuple[tuple[str, Value], ...] = field(default=(), repr=False)
    #: A decorator has made something else of it, such as a context manager.
    is_decorated: bool = False

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


@dataclass(eq=False, slots=True)
class ClassValue:
    name: str
    bases: list[Value]
    members: dict[str, Value]
    scope: Frame
    node: ast.ClassDef | None = None
    #: The line on which each member is defined.
    lines: dict[str, int] = field(default_factory=dict)
    subclasses: list[ClassValue] = field(default_factory=list, repr=False)

    def lineage(self) -> list[ClassValue]:
        """This class and its bases within the plugin, nearest first."""
        found = [self]
        for cls in found:
            bases = (atom for base in cls.bases for atom, _ in base if isinstance(atom, ClassValue))
            found.extend(base for base in bases if base not in found)
        return found

    def lookup(self, name: str) -> Value | None:
        return next((cls.members[name] for cls in self.lineage() if name in cls.members), None)


@dataclass(eq=False, slots=True)
class Instance:
    cls: ClassValue | None
    members: dict[str, Value] = field(default_factory=dict)
    #: The fields of a record, in order, so that it can be unpacked.
    fields: tuple[str, ...] = ()
    #: It was made from something that could be a target or a replacement.
    is_traced: bool = False


class TableItem(NamedTuple):
    key: Value | None
    value: Value


@dataclass(eq=False, slots=True)
class Table:
    kind: Literal["tuple", "list", "dict"]
    entries: list[TableItem]
    #: It may hold more than `entries`, or hold them in another order.
    open: bool = False
    _named: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        # Copying a value's alternatives into one table multiplies its size each time.
        if len(self.entries) > MAX_ENTRIES:
            *self.entries, last = self.entries[: MAX_ENTRIES + 1]
            self.add(*last)

    def add(self, key: Value | None, value: Value) -> None:
        name = text_of(key[0][0]) if key and len(key) == 1 else None
        if name and (index := self._named.setdefault(name, len(self.entries))) < len(self.entries):
            old_key, old = self.entries[index]
            keys = tuple((atom, where | cover(key or ())) for atom, where in old_key or ())
            self.entries[index] = TableItem(keys, join(old, value))
        elif len(self.entries) < MAX_ENTRIES:
            self.entries.append(TableItem(key, value))
        else:
            self.open = True
            self.entries[-1] = TableItem(key and UNKNOWN, UNKNOWN)


@dataclass(frozen=True, slots=True)
class View:
    """An owner's attributes as a mapping: ``__dict__`` or a class's fields; or one such field."""

    owner: Atom
    kind: Literal["__dict__", "field"]
    name: Const | None = None


@dataclass(frozen=True, slots=True)
class Method:
    """A built-in method, such as ``str.split`` or ``dict.items``, with its receiver."""

    receiver: Atom
    name: str


Atom: TypeAlias = (
    Unknown
    | Const
    | Ref
    | ModuleValue
    | FunctionValue
    | ClassValue
    | Instance
    | Table
    | View
    | Method
)
Value: TypeAlias = tuple[tuple[Atom, int], ...]


def one(atom: Atom) -> Value:
    return ((atom, EVERYWHERE),)


def const(value: object, origin: Place | None = None) -> Value:
    if origin is None and (value is None or isinstance(value, int | str)):
        return _shared(value)
    return one(Const(value, origin))


@lru_cache(maxsize=4096, typed=True)
def _shared(value: int | str | None) -> Value:
    return one(Const(value))


def sequence(values: Iterable[Value], kind: Literal["tuple", "list"] = "tuple") -> Value:
    table = Table(kind, [])
    for value in values:
        table.add(None, value)
    return one(table)


OPAQUE = Unknown()
UNKNOWN = one(OPAQUE)
UNDECIDED = one(Unknown(is_undecided=True))
NAMESPACE = one(Unknown("namespace"))
NONE, TRUE, FALSE = const(None), const(True), const(False)


def only(value: Value, worlds: int) -> Value:
    if len(value) == 1:
        atom, where = value[0]
        return ((atom, where & worlds),) if where & worlds else ()
    return tuple((atom, where & worlds) for atom, where in value if where & worlds)


def cover(value: Value) -> int:
    worlds = 0
    for _, where in value:
        worlds |= where
    return worlds


def join(*values: Value) -> Value:
    atoms: list[Atom] = []
    masks: list[int] = []
    versioned = 0
    for value in values:
        for atom, where in value:
            if isinstance(atom, Const) and atom.is_release:
                versioned |= where
            if len(atoms) >= MAX_ALTERNATIVES:
                atom = OPAQUE
            if atom in atoms:
                masks[atoms.index(atom)] |= where
            elif where:
                atoms.append(atom)
                masks.append(where)
    if versioned:
        # Version helpers also read an override from the environment, or have a fallback.
        for i, atom in enumerate(atoms):
            if not (isinstance(atom, Const) and atom.is_release):
                masks[i] &= ~versioned
    if atoms == [OPAQUE] and masks == [EVERYWHERE]:
        return UNKNOWN
    return tuple(pair for pair in zip(atoms, masks, strict=True) if pair[1])


def each(value: Value, step: Callable[[Atom], Value]) -> Value:
    if len(value) == 1 and value[0][1] == EVERYWHERE:
        return step(value[0][0])
    return join(*(only(step(atom), where) for atom, where in value)) or UNKNOWN


def atoms_of(value: Value) -> Iterator[Atom]:
    return (atom for atom, _ in value)


def text_of(atom: Atom) -> str | None:
    return atom.value if isinstance(atom, Const) and isinstance(atom.value, str) else None


def is_dull(value: Value, depth: int = 0, seen: set[tuple[Table, int]] | None = None) -> bool:
    """Whether this is data that names nothing. Most of a plugin's tables hold only such."""
    for atom, _ in value:
        if isinstance(atom, Table):
            seen = set() if seen is None else seen
            if depth < 3 and (atom, depth) not in seen:
                seen.add((atom, depth))
                parts = (part for entry in atom.entries for part in entry if part)
                if not all(is_dull(part, depth + 1, seen) for part in parts):
                    return False
        elif isinstance(atom, Instance):
            if atom.is_traced:
                return False
        elif isinstance(atom, Unknown):
            if atom.kind:
                return False
        elif not isinstance(atom, Const) or isinstance(atom.value, str | Modelled):
            return False
    return True


def release_worlds(value: Value) -> int:
    """The worlds in which this was computed from vLLM's version."""
    worlds = 0
    for atom, where in value:
        if isinstance(atom, Table) and atom.entries:
            atom = (atom.entries[0].value or UNKNOWN)[0][0]
        elif isinstance(atom, Method):
            atom = atom.receiver
        if isinstance(atom, Const) and atom.from_release:
            worlds |= where
    return worlds


def unknown_worlds(value: Value) -> int:
    return cover(tuple(pair for pair in value if isinstance(pair[0], Unknown | Method)))


def undecided_in(value: Value, worlds: int) -> Value:
    """Mark data as depending on a test of the release that could not be evaluated."""
    if worlds and all(isinstance(atom, Const | Unknown) for atom, _ in value):
        return (*value, *only(UNDECIDED, worlds))
    return value


def handed_over(value: Value, place: Place) -> Value:
    """Mark strings with the place that lists or passes them, unless they have one."""
    for atom, _ in value:
        if isinstance(atom, Const) and atom.origin is None and isinstance(atom.value, str):
            return tuple(
                (a.listed_at(place) if isinstance(a, Const) else a, where) for a, where in value
            )
    return value


def fold(operation: Callable[..., object], *values: Value) -> Value:
    """Compute with constants. `operation` is always one of ours, never the plugin's."""
    if UNKNOWN in values:
        return UNKNOWN
    results, from_release = [], any(map(release_worlds, values))
    for arguments, where, origin in _combinations(values, 0):
        result = UNKNOWN
        try:
            if arguments is not None:
                result = _lift(operation(*arguments), origin, from_release)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass
        results.append(only(result, where))
    return join(*results) or UNKNOWN


_Combination: TypeAlias = tuple[list[Any] | None, int, Place | None]


def _combinations(values: Iterable[Value], depth: int) -> list[_Combination]:
    """Each way to make all the values plain Python; None where one of them is not a constant."""
    found: list[_Combination] = [([], EVERYWHERE, None)]
    for value in values:
        options = []
        for atom, where in value or UNKNOWN:
            options += [(plain, where & w, origin) for plain, w, origin in _plain(atom, depth)]
        longer = []
        for (done, where, origin), (plain, there, own_origin) in product(found, options):
            if where & there:
                arguments = None if done is None or plain is None else done + plain
                longer.append((arguments, where & there, own_origin or origin))
        found = longer
        if len(found) > 4 * MAX_ALTERNATIVES:
            return [(None, EVERYWHERE, None)]
    return found


def _plain(atom: Atom, depth: int) -> list[_Combination]:
    if isinstance(atom, Const):
        return [([atom.value], EVERYWHERE, atom.origin)]
    # A list that starts empty is filled at run time, by code that may not have been traced yet.
    match atom:
        case Table("tuple" | "list", entries, False) if 0 < len(entries) <= MAX_ALTERNATIVES:
            items = _combinations((e.value if depth < 2 else UNKNOWN for e in entries), depth + 1)
            return [(p and [tuple(p)], where, origin) for p, where, origin in items]
    return [(None, EVERYWHERE, None)]


def _lift(result: object, origin: Place | None, from_release: bool) -> Value:
    if isinstance(result, tuple | list):
        return sequence(_lift(item, origin, from_release) for item in result)
    if isinstance(result, str | bytes) and len(result) > _MAX_COMPUTED_TEXT:
        return UNKNOWN
    if result is None or isinstance(result, bool):
        return const(result)
    return one(Const(result, origin if isinstance(result, str) else None, False, from_release))
