"""Attributes that the base's classes have and the target's do not."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from vllm_compat._contacts.feature_tests import demands
from vllm_compat._contacts.typed.checker import Fault
from vllm_compat._contacts.typed.differences import Difference, How, at
from vllm_compat._contacts.typed.model import CLASS
from vllm_compat._contacts.typed.origins import changed_origin
from vllm_compat._contacts.typed.shims import defines
from vllm_compat._contacts.typed.sides import Pair, VllmDefinition
from vllm_compat._contacts.typed.spans import end_of, start_of
from vllm_compat._declare.target import Target

_CLASS = re.compile(r"^class (\w+)(?:\(([^:]*?)\))?:", re.MULTILINE)
#: From a class's decorator on. Slots seal only a class whose bases have them too.
_SEALED = re.compile(
    r"\A@[^:]*(frozen=True|slots=True.*class \w+:)|\Aclass \w+:[\s\S]*\n    __slots__ = "
    r"|\Aclass \w+\(\s*(msgspec\.Struct|NamedTuple)"
)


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
    if before is None:
        return _newly_sealed(pair, node) if is_store else _lost_by_subclass(pair, node)
    if len(before.target.path) < 2:
        return None
    if pair.target.spots(draft, node):
        now = pair.target.upstream(draft, node)
        if now is None or ": InitVar[" not in now.lines[now.at.line - 1]:
            return None
    text = pair.target.text_of(before.module)
    if may_be_set_by_name(text, node.attr):
        return None
    # If its old class still has it, the receiver may be of another class now.
    is_kept = before.head in text
    if is_kept and (origin := changed_origin(pair, node.value, use, classes_count=True)):
        return at(node, origin.how, origin.symbol, origin.change, f"it has no `{node.attr}`")
    return at(node, How.UNREAD if is_store else How.GONE, before.target, "is gone")


def compare_default(pair: Pair, probe: ast.Attribute) -> Difference | None:
    """For ``getattr(a, "b", default)``, where the checker misses ``a.b`` on the target."""
    found = compare_attribute(pair, probe, is_store=False)
    return found._replace(how=How.DEFAULTED) if found and found.how is How.GONE else None


def compare_demanded(pair: Pair, test: ast.Call, probe: ast.Attribute) -> Difference | None:
    """For a ``hasattr`` that now fails, where the code raises unless this or another holds."""
    draft = pair.draft
    others = demands(draft.nodes_around(start_of(test), end_of(test)))
    probes = [draft.probes.get(other) if isinstance(other, ast.Call) else None for other in others]
    if not probes or not all(each and not pair.target.spots(draft, each[0]) for each in probes):
        return None
    found = compare_attribute(pair, probe, is_store=False)
    return found if found and found.how is How.GONE else None


def compare_forwarded(pair: Pair, node: ast.Attribute) -> Difference | None:
    """For ``current_platform.name``. The checker takes a ``__getattr__`` to supply any name."""
    draft = pair.draft
    if pair.target.spots(draft, node):
        return None
    holder = pair.target.type_of(draft, node.value)
    if not holder.present or holder.is_only(CLASS):
        return None
    return compare_attribute(pair, node, is_store=False)


def compare_narrowed(pair: Pair, node: ast.Attribute) -> Difference | None:
    """After ``isinstance``, the checker takes an object with no other type to have any name."""
    draft = pair.draft
    if pair.target.spots(draft, node) or not pair.target.type_of(draft, node.value).present:
        return None
    before = pair.base.upstream(draft, node)
    if before is None or len(before.target.path) < 2:
        return None
    if may_be_set_by_name(pair.target.text_of(before.module), node.attr):
        return None
    how = How.UNREAD if isinstance(node.ctx, ast.Store) else How.GONE
    return at(node, how, before.target, "is gone")._replace(is_narrowed=True)


def may_be_set_by_name(text: str, name: str) -> bool:
    setter = r"(?:setattr|register_buffer|register_parameter|add_module)"
    return bool(name in text and re.search(rf"{setter}\((?:\s*\w+,)?\s*['\"]{name}['\"]", text))


def _is_only_declared_more_widely(pair: Pair, node: ast.Attribute, before: VllmDefinition) -> bool:
    """Whether a subclass of the receiver's declared class has it, and may be what it holds."""
    if is_self(node.value):
        return False
    declared = [member.name for member in pair.target.type_of(pair.draft, node.value).present]
    heirs = _heirs_with(pair.target.text_of(before.module), declared, node.attr)
    # A field that is None unless it is given does not stand in for a value that was always there.
    unset = "" if "None" in before.head else rf"\n    {node.attr}:.* = None\n"
    return any(not (unset and re.search(unset, text)) for text in heirs.values())


def _lost_by_subclass(pair: Pair, node: ast.Attribute) -> Difference | None:
    """The declared class never had it. The code counts on a subclass, and none has it any more."""
    cls = (
        None if is_self(node.value) else pair.target.upstream(pair.draft, node.value, of_type=True)
    )
    if cls is None or cls.keyword != "class":
        return None
    declared = [cls.target.name]
    old, new = pair.base.text_of(cls.module), pair.target.text_of(cls.module)
    if _heirs_with(new, declared, node.attr) or may_be_set_by_name(new, node.attr):
        return None
    heirs = list(_heirs_with(old, declared, node.attr))
    if not heirs or not all(f"\nclass {heir}(" in new for heir in heirs):
        return None
    return at(node, How.GONE, Target(cls.module, (heirs[0], node.attr)), "is gone")


def _newly_sealed(pair: Pair, node: ast.Attribute) -> Difference | None:
    """For an attribute of the plugin's own, on an object that no longer takes others."""
    now = (
        None if is_self(node.value) else pair.target.upstream(pair.draft, node.value, of_type=True)
    )
    if now is None or now.keyword != "class" or not _SEALED.search(now.decorator + now.block):
        return None
    before = pair.base.upstream(pair.draft, node.value, of_type=True)
    if before is None or _SEALED.search(before.decorator + before.block):
        return None
    if pair.target.type_of(pair.draft, node.value).is_only(CLASS):
        return None
    detail = f"setting `{node.attr}` raises AttributeError"
    return at(node, How.RETYPED, before.target, "no longer takes other attributes", detail)


def _heirs_with(module: str, classes: Iterable[str], name: str) -> dict[str, str]:
    """In a module's text, the subclasses of these that define an attribute, with their own."""
    family, found = set(classes), {}
    written = list(_CLASS.finditer(module)) if family and name in module else []
    for index, cls in enumerate(written):
        if family.isdisjoint(re.findall(r"\w+", cls[2] or "")):
            continue
        family.add(cls[1])
        end = written[index + 1].start() if index + 1 < len(written) else len(module)
        if defines(module[cls.end() : end], name):
            found[cls[1]] = module[cls.end() : end]
    return found


def compare_store(pair: Pair, node: ast.Attribute) -> Difference | None:
    """For an assignment that the target refuses."""
    before = pair.base.upstream(pair.draft, node)
    if before is None:
        return None
    for complaint in pair.base.complaints(pair.draft):
        if complaint.fault is Fault.READ_ONLY and complaint.end == pair.draft.end(node):
            return None
    return at(node, How.READ_ONLY, before.target, "can no longer be assigned")
