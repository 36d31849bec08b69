"""What a trace leaves behind."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vllm_compat._contacts.files import Place
from vllm_compat._declare.target import Target
from vllm_compat._scan.trace import objects
from vllm_compat._scan.trace.values import Ref, Value
from vllm_compat._scan.trace.worlds import EVERYWHERE

if TYPE_CHECKING:
    from vllm_compat._scan.trace.frame import Frame


@dataclass
class Write:
    """One time that the trace met a statement which changes something."""

    #: Where the target is named, which for a helper is the call or the table entry.
    place: Place
    #: The statement that writes, then the calls that led to it.
    stack: tuple[Place, ...]
    unit: ast.AST
    worlds: int
    idiom: str
    #: Each possible target with its worlds. Empty if the target is not known.
    targets: list[tuple[str, int]]
    value: Value
    #: The target as it is written.
    node: ast.expr | None
    #: For a table, the key that is set.
    key: str | None = None
    #: An error here would be caught.
    caught: bool = False


@dataclass
class Import:
    place: Place
    target: Target
    unit: ast.AST
    worlds: int
    #: It is inside a function, and fails only when that is called.
    lazy: bool


@dataclass
class Hint:
    """A call that is given something of vLLM's, and so may be to a patching helper."""

    frame: Frame
    place: Place
    worlds: int
    call: ast.Call
    target: str
    #: The call gave a dotted string, or an owner and a name, rather than a bare object.
    is_spelled: bool
    replacement: Value | None
    decorates: bool = False


@dataclass
class Log:
    writes: list[Write] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    #: The worlds in which a module or function reads a name of vLLM's with nothing to catch it.
    reads: dict[tuple[ast.AST, str], int] = field(default_factory=lambda: defaultdict(int))
    #: What a loop over all loaded modules compares each attribute with.
    swept: dict[tuple[ast.AST, str], Ref] = field(default_factory=dict)
    #: For each module and function, those that import or mention it, and in which worlds.
    users: dict[ast.AST, dict[ast.AST, int]] = field(default_factory=lambda: defaultdict(dict))
    #: For each function, the same for the code that defines it.
    makers: dict[ast.AST, dict[ast.AST, int]] = field(default_factory=lambda: defaultdict(dict))

    def read(self, frame: Frame, dotted: str) -> None:
        if not objects.require(frame, dotted, importing=False):
            self.reads[frame.unit, dotted] |= frame.worlds

    def reach(self) -> dict[ast.AST, int]:
        """The worlds in which each module is imported and each function can be called."""
        reach = dict.fromkeys((*self.users, *self.makers), 0)
        self._spread(reach)
        # What only a cycle of imports or calls leads to is entered from somewhere out of sight.
        for unit in reach:
            if not reach[unit]:
                reach[unit] = _through(self.makers.get(unit), reach) or EVERYWHERE
                self._spread(reach)
        return defaultdict(lambda: EVERYWHERE, reach)

    def _spread(self, reach: dict[ast.AST, int]) -> None:
        changed = True
        while changed:
            changed = False
            for unit, old in reach.items():
                used = _through(self.users.get(unit), reach)
                if new := used & _through(self.makers.get(unit), reach) & ~old:
                    reach[unit], changed = old | new, True


def _through(edges: dict[ast.AST, int] | None, reach: dict[ast.AST, int]) -> int:
    if not edges:
        return EVERYWHERE
    worlds = 0
    for unit, where in edges.items():
        worlds |= where & reach.get(unit, EVERYWHERE)
    return worlds
