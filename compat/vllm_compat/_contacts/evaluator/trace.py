"""What a trace leaves behind. A *unit* is the node of a module or of a function."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator.values import Ref, Value
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._declare.conditions import Condition
from vllm_compat._declare.kernels import KernelWatch
from vllm_compat._declare.sources import SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._upstream.signatures import CallShape

#: Stands for whatever enters the plugin from outside: vLLM, or our own runtime.
OUTSIDE = ast.Pass()
Edges = dict[ast.AST, dict[ast.AST, int]]


@dataclass
class Write:
    """One time that the trace met a statement which changes something."""

    #: Where the target is named, which for a helper is the call or the table entry.
    place: Place
    #: The statement that writes, then the calls that led to it.
    stack: tuple[Place, ...]
    unit: ast.AST
    worlds: int
    idiom: Idiom
    #: Each possible target with its worlds. Empty if the target is not known.
    targets: list[tuple[str, int]]
    value: Value
    #: The target as it is written.
    node: ast.expr | None
    #: For a table, the key that is set.
    key: str | None = None
    #: An error here would be caught.
    caught: bool = False


class TracedImport(NamedTuple):
    place: Place
    target: Target
    unit: ast.AST


class TracedUse(NamedTuple):
    """A read of a dotted name of vLLM's or, with a shape, a call of it."""

    place: Place
    dotted: str
    unit: ast.AST
    shape: CallShape | None = None


class TracedCondition(NamedTuple):
    """The removal condition of a `Patch` that the plugin declares."""

    place: Place
    patch_id: str
    condition: Condition
    package: str
    #: The worlds in which it is required, and neither obsolete nor covered by a range.
    unmet: Callable[[], int]
    #: Filled by the calls that follow.
    watched: list[KernelWatch]


class TracedChange(NamedTuple):
    """A declared `edit` or `diff`."""

    place: Place
    patch_id: str
    change: SourceChange
    unit: ast.AST
    worlds: int


class TracedAnchor(NamedTuple):
    """``replace`` on the text of a module's file, or of a definition."""

    place: Place
    unit: ast.AST
    dotted: str
    is_file: bool
    is_dedented: bool
    anchor: str
    new: str | None


class TracedKernel(NamedTuple):
    """An entry of the table that ``register_kernels`` is given."""

    place: Place
    dotted: str
    unit: ast.AST
    worlds: int
    value: Value


def _edges() -> Edges:
    return defaultdict(dict)


@dataclass
class Trace:
    writes: list[Write] = field(default_factory=list)
    #: Each with the worlds in which it runs and nothing catches its failure.
    imports: dict[TracedImport, int] = field(default_factory=lambda: defaultdict(int))
    uses: dict[TracedUse, int] = field(default_factory=lambda: defaultdict(int))
    caught_imports: dict[TracedImport, int] = field(default_factory=lambda: defaultdict(int))
    #: Those under ``TYPE_CHECKING``, which never run.
    typing_imports: dict[TracedImport, int] = field(default_factory=lambda: defaultdict(int))
    #: For a unit, what it imports under no guard: from vLLM, and of the plugin's modules.
    always_imported: dict[ast.AST, list[Target | PluginFile]] = field(
        default_factory=lambda: defaultdict(list)
    )
    anchors: dict[TracedAnchor, int] = field(default_factory=lambda: defaultdict(int))
    #: For a test and its unit, the worlds in which it is sure to end in an error.
    pins: dict[tuple[Place, ast.AST], int] = field(default_factory=lambda: defaultdict(int))
    caught_pins: set[Place] = field(default_factory=set)
    kernels: list[TracedKernel] = field(default_factory=list)
    #: The targets of ``Patch.replace_kernel``.
    replaced_kernels: set[str] = field(default_factory=set)
    changes: list[TracedChange] = field(default_factory=list)
    conditions: list[TracedCondition] = field(default_factory=list)
    #: The worlds in which a statement, or one side of an expression, runs if its unit does.
    visits: dict[ast.AST, int] = field(default_factory=lambda: defaultdict(int))
    #: For a test or one side of an expression: each value that it had, with the worlds it ran in.
    tested: dict[ast.AST, list[tuple[Value, int]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    #: What a loop over all loaded modules compares each attribute with.
    swept: dict[tuple[ast.AST, str], Ref] = field(default_factory=dict)
    #: For each unit, those that import or mention it, and in which worlds.
    users: Edges = field(default_factory=_edges)
    #: For each function, the same for the code that defines it.
    makers: Edges = field(default_factory=_edges)
    #: The worlds in which a declared patch hands a function to the runtime.
    declared: dict[ast.AST, int] = field(default_factory=lambda: defaultdict(int))
    #: For each unit, the others that its own code cannot do without.
    needs: dict[ast.AST, set[ast.AST]] = field(default_factory=lambda: defaultdict(set))

    @cached_property
    def saved_as(self) -> dict[str, set[str]]:
        """For a name of vLLM's, the other attributes in which the plugin keeps its value."""
        found: dict[str, set[str]] = defaultdict(set)
        for write in self.writes:
            names = {dotted.rpartition(".")[2] for dotted, _ in write.targets}
            for atom, _ in write.value:
                if isinstance(atom, Ref):
                    found[atom.dotted] |= names - {atom.dotted.rpartition(".")[2]}
        return found

    def reach(self) -> dict[ast.AST, int]:
        """The worlds in which each module is imported and each function can be called."""
        for unit, worlds in self.declared.items():
            # A module mentions such a function only to declare it.
            users = self.users[unit].items()
            callers = {user: where for user, where in users if not isinstance(user, ast.Module)}
            self.users[unit] = {**callers, OUTSIDE: worlds}
        reach = dict.fromkeys((*self.users, *self.makers), 0)
        dependents = defaultdict(list)
        for unit in reach:
            for other in (*self.users.get(unit, ()), *self.makers.get(unit, ())):
                dependents[other].append(unit)
        self._spread(list(reach), reach, dependents)
        # What only a cycle of imports or calls leads to is entered from somewhere out of sight.
        for unit in reach:
            if not reach[unit]:
                reach[unit] = _through(self.makers.get(unit), reach) or EVERYWHERE
                self._spread(list(dependents[unit]), reach, dependents)
        return defaultdict(lambda: EVERYWHERE, reach)

    def _spread(
        self,
        todo: list[ast.AST],
        reach: dict[ast.AST, int],
        dependents: dict[ast.AST, list[ast.AST]],
    ) -> None:
        while todo:
            unit = todo.pop()
            worlds = _through(self.users.get(unit), reach) & _through(self.makers.get(unit), reach)
            if worlds & ~reach[unit]:
                reach[unit] |= worlds
                todo += dependents[unit]


def _through(edges: dict[ast.AST, int] | None, reach: dict[ast.AST, int]) -> int:
    if not edges:
        return EVERYWHERE
    worlds = 0
    for unit, where in edges.items():
        worlds |= where & reach.get(unit, EVERYWHERE)
    return worlds
