"""The state of tracing one module, class body or function call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from vllm_compat._contacts.evaluator.catching import Handler
from vllm_compat._contacts.evaluator.values import (
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    Table,
    Value,
    cover,
    each,
    join,
    only,
)
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE
from vllm_compat._contacts.files import Place, PluginFile

if TYPE_CHECKING:
    from vllm_compat._contacts.evaluator.program import Program


class Branch(NamedTuple):
    names: dict[str, Value]
    worlds: int


@dataclass
class Loop:
    #: Its elements are known, and each is traced in turn.
    is_unrolled: bool
    breaks: list[Branch] = field(default_factory=list)
    continues: list[Branch] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    program: Program = field(repr=False)
    file: PluginFile
    #: The module or function whose trace this is part of. It stays the same in followed calls.
    unit: ast.AST
    #: The worlds in which this point is reached; none after a return.
    worlds: int
    #: The enclosing scope, and the frame that made the call.
    outer: Frame | None = field(default=None, repr=False)
    caller: Frame | None = field(default=None, repr=False)
    node: ast.AST | None = None
    names: dict[str, Value] = field(default_factory=dict, repr=False)
    line: int = 1
    #: The class whose body or method this is.
    cls: ClassValue | None = field(default=None, repr=False)
    handlers: tuple[Handler, ...] = ()
    #: The worlds in which a test of the release, which could not be evaluated, leads here.
    undecided: int = 0
    #: How many calls are being followed.
    depth: int = 0
    #: The code is being traced once for each row of a table. Nesting that would multiply the work.
    is_on_row: bool = False
    is_in_finally: bool = False
    loops: list[Loop] = field(default_factory=list)
    returns: list[Value] = field(default_factory=list, repr=False)
    yields: list[Value] = field(default_factory=list, repr=False)
    globals: set[str] = field(default_factory=set)
    stars: list[str] = field(default_factory=list)
    #: The names of vLLM's that a variable of unknown value is compared with or looked up among.
    expected: dict[str, list[Const]] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return Place(self.file.path, self.line)

    @property
    def marked(self) -> int:
        """The worlds, as the trace records them."""
        return self.program.worlds.marked(self.worlds, self.undecided)

    def marked_in(self, where: int) -> int:
        """The same, as far as this frame runs in these worlds."""
        return self.program.worlds.marked(self.worlds & where, self.undecided)

    @property
    def own_unit(self) -> ast.AST:
        """The function or module whose code this is, whoever has called it."""
        if self.cls_body and self.outer:
            return self.outer.own_unit
        return self.node or self.file.tree

    @property
    def is_on_data(self) -> bool:
        """Whether its values come from a call's arguments or a table's rows."""
        return bool(self.caller) or self.is_on_row or any(loop.is_unrolled for loop in self.loops)

    @property
    def doubts_its_state(self) -> bool:
        """A function's variables and objects can change out of sight: in a later round of a loop,
        in a callback or in another method. So only the release may turn its code off.
        """
        return self.outer is not None and not self.cls_body and not self.is_on_data

    @property
    def module(self) -> Frame:
        return self.outer.module if self.outer else self

    @property
    def cls_body(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller

    def catches(self, error: str) -> bool:
        return any(handler.catches(error) for handler in self.handlers)

    def bind(self, name: str, value: Value) -> None:
        for atom, _ in value:
            if type(atom) is Table:
                self.program.spend(len(atom.entries))
        if name in self.globals and self.outer:
            shared = self.module.names
            shared[name] = join(shared.get(name, ()), only(value, self.worlds))
        self.names[name] = value

    def visit(self, node: ast.AST) -> None:
        if self.caller is None:
            self.program.trace.visits[node] |= self.marked

    def connect(self, edges: dict[ast.AST, int], where: int = EVERYWHERE) -> None:
        """Note that this unit leads to another, as far as it runs in these worlds."""
        edges[self.unit] = edges.get(self.unit, 0) | self.marked_in(where)

    def note_value(self, node: ast.AST, value: Value) -> None:
        if self.caller is None:
            self.program.trace.tested[node].append((value, self.worlds))

    def each(self, value: Value, step: Callable[[Atom], Value]) -> Value:
        """Map a value's alternatives, for a step that acts: each acts only in its own worlds."""
        if len(value) == 1:
            return each(value, step)
        start, results, going = self.worlds, [], self.worlds & ~cover(value)
        for atom, where in value:
            self.worlds = start & where
            if self.worlds:
                results.append(only(step(atom), where))
                going |= self.worlds
        self.worlds = going
        return join(*results) or UNKNOWN

    def state(self) -> Branch:
        return Branch(self.names, self.worlds)

    def branch(self, start: Branch, worlds: int) -> None:
        self.names, self.worlds = dict(start.names), worlds

    def merge(self, states: list[Branch]) -> None:
        """Continue from wherever these branches ended."""
        live = [state for state in states if state.worlds]
        if not live:
            self.worlds = 0
            return
        names, worlds = live[0]
        for other in live[1:]:
            for name, value in other.names.items():
                mine = names.get(name)
                if mine is None:
                    names[name] = value
                elif mine is not value:
                    names[name] = join(only(mine, worlds), only(value, other.worlds)) or value
            worlds |= other.worlds
        self.names, self.worlds = names, worlds
