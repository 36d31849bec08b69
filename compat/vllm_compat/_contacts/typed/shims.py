"""What the plugin's own classes supply. An object of a vLLM type is often one of these."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.outline import statements
from vllm_compat._contacts.typed.spans import start_of
from vllm_compat._resolve.scopes import Scope, last_name, walk_at

_INDENT = re.compile(r"\n([ \t]+)\S")
_HOLDS = re.compile(r"self\.(\w+) = (\w+)\(")


class _OwnClass(NamedTuple):
    name: str
    bases: list[str]
    text: str


def defines(text: str, name: str, *, by_store: bool = True) -> bool:
    """Whether the text of a class has this method or field, or gives instances this attribute."""
    indent = _INDENT.search(text)
    if name not in text or indent is None:
        return False
    member = rf"\n{indent[1]}(?:(?:async )?def {name}\(|{name}(?::| =))"
    store = rf"|\bself\.{name} *(?::[^=\n]+)?=[^=]"
    return bool(re.search(member + store * by_store, text))


def provides(file: PluginFile, name: str) -> bool:
    """Whether a file gives any object this attribute, other than after it has read it."""
    text = file.text
    if f"def {name}(" in text or f"--{name.replace('_', '-')}" in text:  # The latter for argparse.
        return True
    if not re.search(rf"""{name}(?:["']| *(?::|=[^=]|,.* = ))""", text):
        return False
    lines = list(accumulate((part.count("\n") for part in text.split(name)[:-1]), initial=1))[1:]
    return any(_gives(node, name, lines) for node in walk_at(file.tree, lines))


def _gives(node: ast.AST, name: str, lines: Sequence[int]) -> bool:
    match node:
        case ast.ClassDef(body=body):
            scope = Scope(body)
            return name in scope.names or name in scope.declared
        case ast.Call(ast.Name("setattr"), [_, ast.Constant(key), _]):
            return key == name
        case ast.Call(keywords=keywords) if last_name(node).endswith("Namespace"):
            return any(keyword.arg == name for keyword in keywords)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Module():
            nodes = walk_at(node, lines)
            uses = [each for each in nodes if isinstance(each, ast.Attribute) and each.attr == name]
            return bool(uses) and isinstance(min(uses, key=start_of).ctx, ast.Store)
    return False


class OwnClasses:
    """By bare names, which is near enough for staying quiet."""

    def __init__(self, files: Sequence[PluginFile]) -> None:
        self._files = files

    @cached_property
    def _classes(self) -> list[_OwnClass]:
        classes = []
        for file in self._files:
            nodes = list(statements(file.tree, nested=False))
            originals = {}
            for node in nodes:
                if isinstance(node, ast.ImportFrom):
                    originals.update({alias.asname: alias.name for alias in node.names})
            for node in nodes:
                if isinstance(node, ast.ClassDef):
                    bases = [originals.get(base, base) for base in map(last_name, node.bases)]
                    classes.append(_OwnClass(node.name, bases, file.text_of(node)))
        return classes

    @cached_property
    def _holds(self) -> set[tuple[str, str]]:
        """Each attribute that is given a new instance, with the name of its class."""
        return {pair for cls in self._classes for pair in _HOLDS.findall(cls.text)}

    @cached_property
    def _standing_for(self) -> dict[str, list[_OwnClass]]:
        """By the name of a base, by ``.name`` of an attribute that holds it, and by ``=name``."""
        found = defaultdict(list)
        for cls in self._classes:
            for key in (*cls.bases, f"={cls.name}"):
                found[key].append(cls)
        for attribute, made in self._holds:
            found[f".{attribute}"] += found.get(f"={made}", ())
        return dict(found)

    def supply(self, name: str, declared: str, holder: str) -> bool:
        """Whether a class of the plugin defines the name, and may stand in for the declared one.

        It may if it is a subclass, or if the plugin puts it in the attribute `holder` instead.
        """
        if not declared:
            return False
        keys, seen = [declared], {declared}
        if (holder, declared) not in self._holds or f"={declared}" in self._standing_for:
            keys.append(f".{holder}")
        for key in keys:
            for cls in self._standing_for.get(key, ()):
                # vLLM builds its own configs, beside any subclass that mirrors one of their fields.
                if defines(cls.text, name, by_store=not declared.endswith("Config")):
                    return True
                if cls.name not in seen:
                    seen.add(cls.name)
                    keys.append(cls.name)
        return False
