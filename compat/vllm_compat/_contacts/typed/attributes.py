"""Attributes that the base's classes have and the target's do not."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TypeGuard

from vllm_compat._contacts.typed.checker import Fault
from vllm_compat._contacts.typed.differences import Difference, How, at
from vllm_compat._contacts.typed.hints import Guess
from vllm_compat._contacts.typed.model import CLASS
from vllm_compat._contacts.typed.origins import changed_origin
from vllm_compat._contacts.typed.shims import defines
from vllm_compat._contacts.typed.sides import Pair, VllmDefinition
from vllm_compat._resolve.scopes import last_name

_CLASS = re.compile(r"^class (\w+)(?:\(([^:]*?)\))?:", re.MULTILINE)


def is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def compare_attribute(pair: Pair, node: ast.Attribute, *, is_store: bool) -> Difference | None:
    """For an attribute that the checker misses on the target."""
    draft = pair.draft
    before = pair.base.upstream(draft, node)
    if before and _is_only_declared_more_widely(pair, node, before):
        return None
    use = f"uses its `{node.attr}`"
    if origin := changed_origin(pair, node.value, use):
        return origin
    if before is None or len(before.target.path) < 2 or pair.target.spots(draft, node):
        return None
    text = pair.target.text_of(before.module)
    if _may_be_set_by_name(text, node.attr):
        return None
    # If its old class still has it, the receiver may be of another class now.
    is_kept = before.head in text
    if is_kept and (origin := changed_origin(pair, node.value, use, classes_count=True)):
        return at(node, origin.how, origin.symbol, origin.change, f"it has no `{node.attr}`")
    return at(node, How.UNREAD if is_store else How.GONE, before.target, "is gone")


def compare_forwarded(pair: Pair, node: ast.Attribute) -> Difference | None:
    """For ``current_platform.name``. The checker takes a ``__getattr__`` to supply any name."""
    draft = pair.draft
    if pair.target.spots(draft, node):
        return None
    holder = pair.target.type_of(draft, node.value)
    if not holder.present or holder.is_only(CLASS):
        return None
    return compare_attribute(pair, node, is_store=False)


def compare_guessed(pair: Pair, guess: Guess) -> Iterator[Difference]:
    """A guess counts only where the checker knows no better."""
    draft, attribute = pair.draft, guess.attribute
    if _may_be_set_by_name(pair.target.text_of(attribute.module), attribute.name):
        return
    for statement in draft.file.statements_at(guess.line)[-1:]:
        for node in ast.walk(statement):
            if _is_read(node, guess) and not pair.base.type_of(draft, node.value).present:
                found = at(node, How.GONE, attribute, "is gone")
                yield found._replace(receiver=attribute.owner.name)


def _is_read(node: ast.AST, guess: Guess) -> TypeGuard[ast.Attribute]:
    if not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return False
    is_named = (last_name(node.value), node.attr) == (guess.holder, guess.attribute.name)
    return is_named and node.end_lineno == guess.line


def _may_be_set_by_name(text: str, name: str) -> bool:
    setter = r"(?:setattr|register_buffer|register_parameter|add_module)"
    return bool(name in text and re.search(rf"{setter}\((?:\s*\w+,)?\s*['\"]{name}['\"]", text))


def _is_only_declared_more_widely(pair: Pair, node: ast.Attribute, before: VllmDefinition) -> bool:
    """Whether a subclass of the receiver's declared class has it, and may be what it holds."""
    if is_self(node.value):
        return False
    declared = pair.target.type_of(pair.draft, node.value).present
    family = {member.name for member in declared}
    text = pair.target.text_of(before.module)
    classes = list(_CLASS.finditer(text)) if family and node.attr in text else []
    for index, cls in enumerate(classes):
        if family.isdisjoint(re.findall(r"\w+", cls[2] or "")):
            continue
        family.add(cls[1])
        end = classes[index + 1].start() if index + 1 < len(classes) else len(text)
        if defines(text[cls.end() : end], node.attr):
            return True
    return False


def compare_store(pair: Pair, node: ast.Attribute) -> Difference | None:
    """For an assignment that the target refuses."""
    before = pair.base.upstream(pair.draft, node)
    if before is None:
        return None
    for complaint in pair.base.complaints(pair.draft):
        if complaint.fault is Fault.READ_ONLY and complaint.end == pair.draft.end(node):
            return None
    return at(node, How.READ_ONLY, before.target, "can no longer be assigned")
