"""A contact: one place where a plugin or a pack touches vLLM, as it stands on one release."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from enum import Enum
from inspect import Signature
from typing import ClassVar, Literal

from vllm_compat._contacts.files import Place
from vllm_compat._declare.conditions import Condition
from vllm_compat._declare.kernels import KernelWatch
from vllm_compat._declare.target import Target
from vllm_compat._resolve.flavours import Flavour
from vllm_compat._upstream.signatures import CallShape


class Word(str, Enum):
    """An enum that reads as its value, as in JSON."""

    def __str__(self) -> str:
        return str(self.value)


class ContactKind(Word):
    IMPORT = "import"
    PATCH = "patch"
    CALL = "call"
    ATTRIBUTE = "attribute"
    OVERRIDE = "override"
    ABSTRACT = "abstract"
    COPY = "copy"
    EDIT = "edit"
    KERNEL = "kernel"


class Reach(Word):
    """Whether the code runs on a release, with the reason if it does not."""

    RUNS = ""
    UNDECIDED = "it lies behind a test of the release that could not be evaluated"
    GUARDED = "the plugin's version guard turns it off"
    SKIPPED = "a feature test or a constant turns it off"
    DIVERTED = "the plugin falls back to something else"

    @property
    def may_run(self) -> bool:
        return self in (Reach.RUNS, Reach.UNDECIDED)


class OnFailure(Enum):
    """What the code does where its target is gone."""

    RAISES = "raises"
    CAUGHT = "caught"
    SILENT = "silent"


class Idiom(Word):
    """How a patch is written. The last three are the actions of a declared `Patch`."""

    ASSIGN = "assign"
    SETATTR = "setattr"
    DICT = "__dict__"
    CLASS_SWAP = "class-swap"
    MODULE_SWAP = "module-swap"
    DELETE = "delete"
    TABLE = "table"
    FIELD = "field"
    MOCK = "mock"
    WRAPT = "wrapt"
    HELPER = "helper"
    SWEEP = "sweep"
    BASES = "__bases__"
    CODE = "__code__"
    DEFAULTS = "__defaults__"
    KEYWORD_DEFAULTS = "__kwdefaults__"
    WRAP = "wrap"
    REPLACE = "replace"
    ADD = "add"

    @property
    def is_declared(self) -> bool:
        return self in (Idiom.WRAP, Idiom.REPLACE, Idiom.ADD)


@dataclass(frozen=True, kw_only=True)
class Contact:
    kind: ClassVar[ContactKind]
    place: Place
    #: What reports call it: the dotted name as the plugin reaches it on the base.
    name: str
    #: What it touches on this release.
    target: Target
    reach: Reach = Reach.RUNS
    on_failure: OnFailure = OnFailure.RAISES

    @property
    def identity(self) -> object:
        """Equal for the same contact on another release."""
        return type(self), self.place, self.name


@dataclass(frozen=True, kw_only=True)
class ImportContact(Contact):
    kind = ContactKind.IMPORT
    #: It is inside a function, so the file itself still imports.
    is_lazy: bool


@dataclass(frozen=True, kw_only=True)
class ReadContact(Contact):
    """``module.name`` or ``Class.name``."""

    kind = ContactKind.ATTRIBUTE


@dataclass(frozen=True, kw_only=True)
class PinContact(Contact):
    """A test of the release that ends in ``raise`` here, and not on the base."""

    kind = ContactKind.ATTRIBUTE


@dataclass(frozen=True, kw_only=True)
class CallContact(Contact):
    """A call through a dotted name."""

    kind = ContactKind.CALL
    shape: CallShape

    @property
    def identity(self) -> object:
        return super().identity, self.shape


@dataclass(frozen=True)
class Part:
    """A function of a replacement: the whole of it, or one method of a class."""

    #: Its own, then those of the functions that it hands all its arguments to.
    signatures: tuple[Signature, ...]
    member: str | None = None
    binding: Literal["", "bound", "staticmethod", "classmethod", "property"] = ""
    #: None where a decorator decides it.
    flavour: Flavour | None = None
    #: These pass ``self`` explicitly.
    calls_to_original: tuple[tuple[Place, CallShape], ...] = ()
    builds_on_original: bool = False
    place: Place | None = None
    text: str = field(default="", repr=False)
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None = None


@dataclass(frozen=True)
class Replacement:
    """One thing that a patch may install. Without parts, it is the original or is no code."""

    parts: tuple[Part, ...] = ()
    is_class: bool = False
    #: False if the source does not show what it is.
    is_known: bool = True
    #: Where it can be imported from, if it is there just as it is installed.
    home: Target | None = None
    #: For what stands in for a module: all the names that it has, if those are known.
    names: frozenset[str] | None = None
    #: And the classes in it, by their names there.
    classes: tuple[tuple[str, Replacement], ...] = ()
    #: Why a replacement that is named does not load.
    problem: str = ""


@dataclass(frozen=True, kw_only=True)
class Site(Contact):
    """A patch, whether it is declared or is a plain assignment."""

    kind = ContactKind.PATCH
    idiom: Idiom
    #: The statement that does the writing, if that is in a helper.
    via: Place | None = None
    #: For a table, the keys that are set.
    keys: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StraySite(Site):
    """Its target is not known, or is not vLLM's."""

    is_foreign: bool
    why: str = ""


@dataclass(frozen=True, kw_only=True)
class PatchContact(Site):
    #: Several where the plugin chooses at run time.
    replacements: tuple[Replacement, ...] = ()
    #: It changes one of vLLM's shared objects, and `target` names the attribute on its class.
    is_on_instance: bool = False
    #: The copies that other modules hold are rebound too.
    sweeps: bool = False
    #: It stands in for a Triton kernel, and takes that one's arguments by name.
    is_kernel: bool = False
    #: For a pack's patch: all of its targets, and whether it installs a plain value and no code.
    fellows: tuple[Target, ...] | None = None
    installs_data: bool = False
    #: It puts back a name that upstream has dropped, for code that still uses it.
    is_shim: bool = False
    #: The ``if`` and ``try`` statements around it, by line, each with the arm that it is in.
    arms: frozenset[tuple[int, int]] = frozenset()

    def excludes(self, other: PatchContact) -> bool:
        """Whether the two are in different arms of one statement."""
        ours, theirs = dict(self.arms), dict(other.arms)
        differ = any(ours[line] != theirs[line] for line in ours.keys() & theirs.keys())
        return differ and self.place.file == other.place.file

    @property
    def parts(self) -> list[Part]:
        return [part for replacement in self.replacements for part in replacement.parts]


@dataclass(frozen=True, kw_only=True)
class DeclarationContact(Contact):
    """A declared `Patch` as a whole. Its name is the patch's id."""

    kind = ContactKind.PATCH
    condition: Condition
    package: str
    watched: tuple[KernelWatch, ...] = ()
    #: It is required, and neither obsolete nor covered by a range.
    is_unmet: bool = False
