"""A plugin that has been traced once, for all releases. The collectors read from it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from vllm_compat._contacts.contact import Reach
from vllm_compat._contacts.evaluator.catching import Handler, caught_names, recovering
from vllm_compat._contacts.evaluator.program import Program
from vllm_compat._contacts.evaluator.values import Value
from vllm_compat._contacts.evaluator.worlds import Worlds, by_version, decided, exact
from vllm_compat._contacts.files import Place, Plugin, PluginFile
from vllm_compat._contacts.sites import TracedSite, find_sites, supplied_names
from vllm_compat._declare.sources import Diff
from vllm_compat._resolve.scopes import DefNode, last_name
from vllm_compat._upstream.release import Release


class Survey:
    """The first release is the base."""

    def __init__(self, plugin: Plugin, releases: Sequence[Release]) -> None:
        self.plugin, self.worlds = plugin, Worlds(releases)
        self.files = {file.path: file for file in plugin.files}
        self.program = Program(plugin, self.worlds)
        self.trace = self.program.run()
        self._indexes = {release: index for index, release in enumerate(releases)}
        self._supplied: dict[Release, set[str]] = {}
        self.settle()

    def index(self, release: Release) -> int:
        return self._indexes[release]

    def settle(self) -> None:
        """Work out `units`, before reading values adds to the trace."""
        #: The worlds in which each module is imported and each function can be called.
        self.units: dict[ast.AST, int] = self.trace.reach()

    @cached_property
    def sites(self) -> list[TracedSite]:
        return find_sites(self.plugin, self.trace, self.units, self.worlds)

    def installed(self) -> Iterator[tuple[str, Value]]:
        """What each patch puts into vLLM, with the dotted name that it goes under."""
        for site in self.sites:
            if site.targets:
                yield site.name, site.value

    @cached_property
    def loose_diffs(self) -> dict[str, Diff]:
        """The plugin's diff files, by their path."""
        return {
            diff.path: Diff(self.plugin.locations[diff.path], python_only=True)
            for diff in self.plugin.diffs
        }

    def supplies(self, release: Release, dotted: str) -> bool:
        """Whether the plugin itself puts this name, or what holds it, into vLLM."""
        if release not in self._supplied:
            self._supplied[release] = supplied_names(self.sites, self.program, self.index(release))
        names = self._supplied[release]
        return any(dotted.rsplit(".", cut)[0] in names for cut in range(dotted.count(".")))

    def reach_in(self, worlds: int, release: Release) -> Reach:
        index = self.index(release)
        if worlds & exact(index):
            return Reach.RUNS if worlds & decided(index) else Reach.UNDECIDED
        return Reach.SKIPPED if worlds & by_version(index) else Reach.GUARDED

    def worlds_of(self, file: PluginFile, node: ast.stmt | ast.expr) -> int:
        """The worlds in which any statement or expression of the plugin is reached."""
        unit: ast.AST = file.tree
        worlds = 0
        for outer in _leading_to(file.tree, node):
            if isinstance(outer, ast.stmt) or outer in self.trace.visits:
                worlds = self.trace.visits.get(outer, 0) & self.units[unit]
            is_inside = isinstance(outer, DefNode) and node.lineno >= outer.body[0].lineno
            if is_inside and outer is not node:
                unit = outer
        return worlds

    def reach_of(self, file: PluginFile, node: ast.stmt | ast.expr, release: Release) -> Reach:
        return self.reach_in(self.worlds_of(file, node), release)

    def catches(self, file: PluginFile, node: ast.stmt | ast.expr, error: str) -> bool:
        """Whether a ``try`` or ``suppress`` of the same function recovers from this exception."""
        caught: list[ast.expr | None] = []
        path = list(_leading_to(file.tree, node))
        for outer, inner in pairwise(path):
            if isinstance(outer, DefNode | ast.Lambda):
                caught = []
            elif isinstance(outer, ast.Try) and inner in outer.body:
                caught += recovering(outer)
            elif isinstance(outer, ast.With):
                for item in outer.items:
                    if last_name(item.context_expr) == "suppress":
                        caught += getattr(item.context_expr, "args", ())
        return Handler(caught_names(caught, file.tree)).catches(error)

    def unit_at(self, place: Place) -> ast.AST | None:
        """The innermost function that holds this line, or else its module."""
        file = self.files.get(place.file)
        if file is None:
            return None
        around = reversed(file.statements_at(place.line))
        return next((node for node in around if node in self.program.functions), file.tree)


def _leading_to(tree: ast.AST, node: ast.stmt | ast.expr) -> Iterator[ast.AST]:
    """The nodes that hold this one, outermost first, and then the node itself."""
    start = node.lineno, node.col_offset
    children = list(ast.iter_child_nodes(tree))
    while children:
        child = children.pop()
        if not hasattr(child, "lineno"):  # A comprehension's clause, a case or a parameter list.
            children += ast.iter_child_nodes(child)
        elif _holds(child, start):
            yield child
            children = [] if child is node else list(ast.iter_child_nodes(child))


def _holds(node: Any, position: tuple[int, int]) -> bool:
    first = min([node, *getattr(node, "decorator_list", ())], key=lambda part: part.lineno)
    end = getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
    return (first.lineno, first.col_offset) <= position < end
