"""A patch: why it exists, what it changes on which releases, and when it can go."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Literal, TypeVar

from vllm_compat._declare.conditions import Condition
from vllm_compat._declare.gates import Gate
from vllm_compat._declare.kernels import KernelWatch
from vllm_compat._declare.sources import Diff, Edit, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, Range, canonical
from vllm_compat._errors import DeclarationError, shown

F = TypeVar("F", bound=Callable[..., Any])
Action = Literal["wrap", "replace", "add"]
_DECLARED = "__vllm_compat_patches__"
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True, eq=False)
class Variant:
    """One change to one target, on one range of releases."""

    action: Action
    target: Target
    #: A wrap's factory, or the new value: the object itself or, as a Target, where to import it.
    implementation: Any
    versions: Range
    #: The distribution that `versions` refers to.
    package: str
    #: Another package's function that patches `target` wrongly when its module is imported.
    repairs: Target | None = None
    #: The import package on top of whose changes to `target` this wrap stays.
    over: str | None = None
    #: The target is a Triton kernel, and the new value a plain function to launch in its place.
    kernel: bool = False


def declared_in(namespace: dict[str, Any]) -> list[Patch]:
    """The patches that were made while a module's body ran, whatever became of their names."""
    spec, patches = namespace.get(_DECLARED, (None, []))
    return patches if spec is namespace.get("__spec__") else []  # A reload has a new spec.


def _register(patch: Patch, frame: FrameType | None) -> None:
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is not None:
        patches = declared_in(frame.f_globals)
        patches.append(patch)
        frame.f_globals[_DECLARED] = frame.f_globals.get("__spec__"), patches


class Patch:
    """A named set of changes that apply together or not at all.

    Args:
        id: Unique among all packs, such as ``acme.fair-schedule``.
        why: The defect, in a sentence.
        remove_when: Once this holds the patch is obsolete and is not applied.
        upstream: A link to the fix or the issue.
        when: A gate. The patch applies only on machines where it is open.
        package: The distribution that ``versions`` and ``released`` refer to.
        order: Wraps of one target stack by ``(order, id)``, the lowest innermost.
        collective: All ranks need this patch or none, so start-up stops if they differ.
        parameters: Returns the settings that change the patch's behaviour, as plain data. They
            join the digest, and so the compile-cache key.
        variables: The environment variables that it reads. Ray workers are given them.
        required: Unless it is obsolete, disabled or gated off, the patch applies or fails. It is
            never skipped for being outside its ranges, and never superseded.
        optional: Where the patch would fail, it is skipped with a warning and the process goes on.
            Naming it in ``VCOMPAT_ENABLE`` makes it fail as any other does.
    """

    def __init__(
        self,
        id: str,
        *,
        why: str,
        remove_when: Condition,
        upstream: str | None = None,
        when: Gate | Callable[[], object] | None = None,
        package: str = VLLM,
        order: int = 0,
        collective: bool = False,
        parameters: Callable[[], object] | None = None,
        required: bool = False,
        optional: bool = False,
        variables: Iterable[str] = (),
    ) -> None:
        if not isinstance(id, str) or not _ID.fullmatch(id) or id == "all":
            raise DeclarationError(
                f"{shown(id)} is not a patch id. Use up to 100 letters, digits, '.', '-' and '_', "
                "as in 'acme.fair-schedule'; 'all' is reserved."
            )
        if not isinstance(why, str) or not why.strip():
            raise DeclarationError(f"Patch {id} needs why=, a sentence that names the defect.")
        if not isinstance(remove_when, Condition):
            raise DeclarationError(
                f"Patch {id} needs a condition as remove_when=, such as exists('module:name') or "
                f"released('>=0.36'), not {shown(remove_when)}."
            )
        if when is not None and not isinstance(when, Gate):
            if not callable(when):
                raise DeclarationError(f"Patch {id}: write when= as Gate('a sentence', test).")
            name = getattr(when, "__name__", "its test")
            when = Gate((when.__doc__ or f"{name}() is true").strip().splitlines()[0], when)
        if not isinstance(order, int) or not (parameters is None or callable(parameters)):
            raise DeclarationError(f"Patch {id}: order= is an integer, parameters= a function.")
        if required and optional:
            raise DeclarationError(f"Patch {id} cannot be both required and optional.")
        self.id = id
        self.why = why
        self.remove_when = remove_when
        self.upstream = upstream
        self.when: Gate | None = when
        self.package: str = canonical(package)
        self.order = order
        self.collective = collective
        self.parameters = parameters
        self.variables = (variables,) if isinstance(variables, str) else tuple(variables)
        self.required, self.optional = bool(required), bool(optional)
        #: What it does to objects, and what it does to source text.
        self.variants: list[Variant] = []
        self.edits: list[SourceChange] = []
        self.watched: list[KernelWatch] = []
        #: The probe, or where to import it.
        self.probe_function: Callable[[], object] | Target | None = None
        caller = sys._getframe(1)
        #: Where the patch is declared.
        self.module: str = caller.f_globals.get("__name__", "")
        self.file, self.line = caller.f_code.co_filename, caller.f_lineno
        _register(self, caller)

    def wrap(
        self,
        target: str,
        *,
        versions: str = "",
        package: str | None = None,
        repairs: str | None = None,
        over: str | None = None,
    ) -> Callable[[F], F]:
        """Decorate a factory that takes the original and returns what is installed in its place.

        The factory is called after the target's module has loaded, so heavy imports go inside it.
        `repairs` names another package's function that patches the same target when its module is
        imported. This patch then goes on top of that one, where it would otherwise stand down.
        `over` names an import package. The wrap goes on top of whatever that package puts in the
        target's place, before or after this patch applies.
        """
        Target.parse(target)
        if over is not None:
            over = over.replace("-", "_") if isinstance(over, str) else over
            if not isinstance(over, str) or not over.isidentifier():
                raise DeclarationError(
                    f"Patch {self.id}: over= names a top-level package, such as 'vllm_ascend', "
                    f"not {shown(over)}."
                )

        def declare(factory: F) -> F:
            if not callable(factory):
                raise DeclarationError(f"Patch {self.id}: wrap() decorates a function.")
            self._declare("wrap", target, factory, versions, package, repairs, over)
            return factory

        return declare

    def replace(
        self, target: str, replacement: object, *, versions: str = "", package: str | None = None
    ) -> None:
        """Put `replacement` (an object, or ``"module:name"`` to import late) in target's place."""
        self._declare("replace", target, replacement, versions, package)

    def add(
        self, target: str, value: object, *, versions: str = "", package: str | None = None
    ) -> None:
        """Create a name that upstream lacks, or has only as an inherited abstract method."""
        self._declare("add", target, value, versions, package)

    def replace_kernel(
        self, target: str, function: object, *, versions: str = "", package: str | None = None
    ) -> None:
        """Run a plain function (or ``"module:name"``) wherever the Triton kernel is launched.

        It names the kernel's parameters that it needs, with or without capitals and ``_ptr``, and
        may ask for ``grid``. A kernel that the platform has registered is left in place.
        """
        self._declare("replace", target, function, versions, package, kernel=True)

    def watch_kernels(
        self,
        module: str,
        *,
        versions: str = "",
        reproduced: Iterable[str] = (),
        uncovered: Iterable[str] = (),
    ) -> None:
        """Have `check` name each kernel of a module or package that the pack does not account for.

        The pack accounts for those that it replaces, those whose results it gives by other means
        (`reproduced`), and those that it is known to do without (`uncovered`).
        """
        self.watched.append(KernelWatch.parse(module, versions, reproduced, uncovered))

    def edit(
        self, target: str, *, old: str, new: str, versions: str = "", package: str | None = None
    ) -> None:
        """Put `new` for `old` in the source of a function, a class or a module, in memory.

        `old` is one or more lines, or part of a line. It has to match exactly once inside the
        target, at any indentation, and `new` takes that indentation.
        """
        where = Target.parse(target, allow_module=True)
        if not isinstance(old, str) or not isinstance(new, str) or not old.strip():
            raise DeclarationError(f"Patch {self.id}: old= is the code to find, and new= is text.")
        if old == new:
            raise DeclarationError(f"Patch {self.id}: old= and new= are the same in {where}.")
        self.edits.append(Edit(where, old, new, self._range(versions), self._package(package)))

    def diff(
        self, path: str | os.PathLike[str], *, versions: str = "", package: str | None = None
    ) -> None:
        """Apply a unified diff in memory. `path` is relative to the file that makes this call."""
        if not isinstance(path, str | os.PathLike) or "\n" in str(path):
            raise DeclarationError(f"Patch {self.id}: diff() takes a path, not {shown(path)}.")
        folder = Path(sys._getframe(1).f_code.co_filename).absolute().parent
        self.edits.append(Diff(folder / path, self._range(versions), self._package(package)))

    def probe(self, function: Any) -> Any:
        """Set the test that `vllm-compat verify` runs: a function, or ``"module:name"``.

        It takes no arguments, raises while the defect is present and returns once it is cured. It
        raises `CannotRun` where it cannot tell.
        """
        if not isinstance(function, str) and not callable(function):
            raise DeclarationError(f"Patch {self.id}: a probe is a function or 'module:name'.")
        self.probe_function = Target.parse(function) if isinstance(function, str) else function
        return function

    @property
    def targets(self) -> list[Target]:
        """The target of each variant, once, in the order declared."""
        return list(dict.fromkeys(variant.target for variant in self.variants))

    @property
    def changes(self) -> list[Variant | SourceChange]:
        """All that it declares. Each has `versions` and `package`."""
        return [*self.variants, *self.edits]

    @property
    def removal(self) -> str:
        """The removal condition as a sentence."""
        return self.remove_when.sentence(self.package)

    def _range(self, versions: str) -> Range:
        covered = Range(versions)
        if covered and covered.overlap(covered) is None:
            raise DeclarationError(f"Patch {self.id}: the range '{versions}' covers no release.")
        return covered

    def _package(self, package: str | None) -> str:
        return canonical(package) if package else self.package

    def _declare(
        self,
        action: Action,
        target: str,
        implementation: object,
        versions: str,
        package: str | None,
        repairs: str | None = None,
        over: str | None = None,
        kernel: bool = False,
    ) -> None:
        new = Variant(
            action,
            Target.parse(target),
            Target.parse(implementation) if isinstance(implementation, str) else implementation,
            self._range(versions),
            self._package(package),
            Target.parse(repairs) if repairs else None,
            over,
            kernel,
        )
        for old in self.variants:
            if old.target == new.target and (
                old.package != new.package or old.versions.overlap(new.versions) is not None
            ):
                raise DeclarationError(
                    f"Patch {self.id} has two variants of {new.target} whose ranges overlap: "
                    f"{old.package} '{old.versions}' and {new.package} '{new.versions}'. "
                    "Make them disjoint ranges of one package."
                )
        self.variants.append(new)

    def __repr__(self) -> str:
        return f"<Patch {self.id}>"
