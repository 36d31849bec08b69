"""What one of upstream's classes defines in its own body, and what its methods use of ``self``."""

from __future__ import annotations

import ast
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Definition
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._upstream.call_texts import calls_matching
from vllm_compat._upstream.index import without_remarks
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import CallShape

MemberKind = Literal["method", "staticmethod", "classmethod", "property", "value"]
_KINDS: dict[str, MemberKind] = {
    "staticmethod": "staticmethod",
    "classmethod": "classmethod",
    "property": "property",
    "cached_property": "property",
    "setter": "property",
}
_CLASS = re.compile(rb"\nclass (\w+)")
_CLASS_LINE = re.compile(r"\nclass (\w+)")
#: It asks whether a method is overridden, and does not call it.
_COMPARED = re.compile(r"\.(\w+) is (?:not )?\w+\.\1\b")
_ASKED = re.compile(r"""(?:get|has)attr\(\s*\w+,\s*["'](\w+)""")
_ASKS_SELF = re.compile(r"attr\(\s*self,\s*$")
_OWN = re.compile(
    r"""(?:\bself\.|\bcls\.|super\(\)\.|self\)\.|(?:attr\(\s*self,|_buffer\()\s*["'])(\w+)"""
)


class Member(NamedTuple):
    kind: MemberKind
    is_abstract: bool = False
    #: The names of its parameters and how many have defaults. Equal ones take the same calls.
    parameters: str = ""
    #: Of its text. It only serves to skip what two releases share.
    checksum: int = 0
    is_deprecated: bool = False
    #: It only raises `NotImplementedError`.
    is_stub: bool = False


class ClassBody(NamedTuple):
    home: Target
    bases: tuple[Target, ...]
    members: dict[str, Member]
    metaclass: str


def member_of(function: DefNode, text: str = "") -> Member:
    decorators = [last_name(decorator) for decorator in function.decorator_list]
    kind: MemberKind = "method"
    for name in decorators:
        kind = _KINDS.get(name, kind)
    spec = function.args
    names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    names.append(f"{len(spec.defaults)}{'*' * bool(spec.vararg)}")
    for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        names.append(arg.arg + "=" * bool(default))
    names.append("**" * bool(spec.kwarg))
    checksum = zlib.crc32(text.encode(errors="replace"))
    is_deprecated = "deprecated" in decorators or "eprecated" in text
    # Upstream's bodies are parsed only when they are asked for.
    raising = sole_raise(function) if not text or "NotImplementedError" in text else None
    is_stub = raising is not None and last_name(raising.exc) == "NotImplementedError"
    is_abstract = "abstractmethod" in decorators
    return Member(kind, is_abstract, ",".join(names), checksum, is_deprecated, is_stub)


def sole_raise(function: DefNode) -> ast.Raise | None:
    """Its ``raise``, if that is all that the function does."""
    body = function.body[bool(ast.get_docstring(function, clean=False)) :]
    return body[0] if len(body) == 1 and isinstance(body[0], ast.Raise) else None


def class_named(release: Release, cls: Target) -> Definition | None:
    """For use within a fact."""
    found = release.code.resolve(cls).definitions
    return found[0] if len(found) == 1 and isinstance(found[0].node, ast.ClassDef) else None


def _statements(release: Release, cls: Definition) -> Iterator[tuple[str, ast.stmt]]:
    assert isinstance(cls.node, ast.ClassDef)
    for name, history in release.code.classes.scope(cls.node).names.items():
        yield name, history.bindings[0].node


def methods_of(release: Release, cls: Target) -> Iterator[tuple[str, DefNode, str]]:
    """Each with its text. For use within a fact."""
    found = class_named(release, cls)
    if found and found.module:
        lines = found.module.text.split("\n")
        for name, node in _statements(release, found):
            if isinstance(node, DefNode):
                yield name, node, "\n".join(lines[node.lineno - 1 : node.end_lineno])


@fact
def class_body(release: Release, cls: Target) -> ClassBody | None:
    """None for what is not plainly one class whose source is at hand."""
    found = class_named(release, cls)
    if found is None or not isinstance(found.node, ast.ClassDef):
        return None
    members = {name: Member("value") for name, _ in _statements(release, found)}
    for name, node, text in methods_of(release, cls):
        members[name] = member_of(node, text)
    bases = tuple(base.target for base in release.code.classes.bases(found))
    return ClassBody(found.target, bases, members, metaclass_of(found.node))


@fact
def sole_classes(release: Release) -> tuple[Target, ...]:
    """The top-level classes whose name says which is meant: no other has it, or it is a config."""
    found = defaultdict(list)
    for module, data in release.code.files("vllm").items():
        for name in _CLASS.findall(b"\n" + data):
            found[name].append(Target(module, (name.decode(),)))
    sole = []
    for namesakes in found.values():
        meant = [cls for cls in namesakes if cls.module.startswith("vllm.config")] or namesakes
        sole += meant if len(meant) == 1 else []
    return tuple(sole)


@fact
def classes_with_field(release: Release, package: str, name: str) -> tuple[Target, ...]:
    """The top-level classes of a package whose own body declares this name."""
    found = []
    for module in release.code.search("vllm", name, r"^\s+{}:"):
        is_within = module.name.startswith(f"{package}.")
        for node in getattr(module.tree, "body", ()) if is_within else ():
            body = node.body if isinstance(node, ast.ClassDef) else []
            if any(last_name(getattr(each, "target", None)) == name for each in body):
                found.append(Target(module.name, (node.name,)))
    return tuple(found)


def metaclass_of(cls: ast.ClassDef) -> str:
    return next((last_name(k.value) for k in cls.keywords if k.arg == "metaclass"), "")


@fact
def users_within(release: Release, cls: Target) -> dict[str, list[str]]:
    """For each name, the methods that take it from ``self``, ``cls`` or ``super()``."""
    found = defaultdict(list)
    for method, _, text in methods_of(release, cls):
        for name in set(_OWN.findall(_COMPARED.sub("", without_remarks(text)))):
            found[name].append(method)
    return dict(found)


class AttributeUse(NamedTuple):
    """What one method does with the attributes of ``self``."""

    sets: frozenset[str]
    #: Those that it sets whichever way it goes.
    always_sets: frozenset[str]
    #: Those that it reads before it has set or tested for them, each with its line.
    needs: dict[str, int]


@fact
def attribute_use(release: Release, method: Target) -> AttributeUse:
    nodes = [definition.node for definition in release.code.resolve(method).definitions]
    if nodes and isinstance(nodes[0], DefNode):
        return attribute_use_of(nodes[0])
    return AttributeUse(frozenset(), frozenset(), {})


def attribute_use_of(function: DefNode) -> AttributeUse:
    sets: dict[str, int] = {}
    reads: dict[str, int] = {}
    tested = set()
    for node in ast.walk(function):
        match node:
            case ast.AugAssign(ast.Attribute(ast.Name("self"), name)):
                reads[name] = min(node.lineno, reads.get(name, node.lineno))
            case ast.Attribute(ast.Name("self"), name, context):
                first = sets if isinstance(context, ast.Store) else reads
                first[name] = min(node.lineno, first.get(name, node.lineno))
            case ast.Call(ast.Name("hasattr" | "getattr"), [_, ast.Constant(name), *_]):
                tested.add(name)
            case ast.Call(
                ast.Attribute(_, "register_buffer" | "register_parameter" | "add_module"),
                [ast.Constant(str(name)), *_],
            ):
                sets.setdefault(name, node.lineno)
    needs = {}
    for name, line in reads.items():
        if name not in tested and line <= sets.get(name, line):
            needs[name] = line
    return AttributeUse(frozenset(sets), frozenset(_always_set(function.body)), needs)


def _always_set(body: Sequence[ast.stmt]) -> set[str]:
    found = set()
    for node in body:
        if isinstance(node, ast.If):
            found |= _always_set(node.body) & _always_set(node.orelse)
        elif isinstance(node, ast.With):
            found |= _always_set(node.body)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if dotted(target)[:-1] == ["self"]:
                    found.add(last_name(target))
    return found


class OutsideUse(NamedTuple):
    #: The class that it is in, or else its module.
    within: Target
    #: For ``self.runner.name``, the attribute that holds the object.
    through: str


@fact
def outside_uses(release: Release, name: str, *classes: str) -> frozenset[OutsideUse]:
    """Where vLLM takes this name from any object but ``self``, or has it in a string.

    With the names of classes, only the modules that have one of them count.
    """
    use = rf"""(?:(?<!\bself)(?<!\bcls)(?<!super\(\))\.{name}\b(?!`)|["']{name}["'])"""
    regex, found = re.compile(rf"(?:\bself\.(\w+))?{use}"), set()
    for module in release.code.search("vllm", name):
        if classes and not any(cls in module.text for cls in classes):
            continue
        text = f"\n{module.text}\n"
        for word in re.finditer(rf"{name}.*", text):
            line = text[text.rfind("\n", 0, word.start()) + 1 : word.end()]
            if match := regex.search(_COMPARED.sub("", line.partition("#")[0])):
                top = max(text.rfind(opener, 0, word.end()) for opener in ("\nclass ", "\ndef "))
                cls = _CLASS_LINE.match(text, max(top, 0))
                found.add(
                    OutsideUse(Target(module.name, cls.groups() if cls else ()), match[1] or "")
                )
    return frozenset(found)


@fact
def asked_after(release: Release, name: str) -> frozenset[str]:
    """For each string that holds this name, as for ``getattr``, the name that is tried before it.

    That is the one which the function asked for last, or the method's own where it asks ``self``.
    It is empty where there is none.
    """
    found = set()
    for module in release.code.search("vllm", name, r"""^[^#]*["']{}["']"""):
        for match in re.finditer(rf"""(?m)^[^#\n]*(?=["']{name}["'])""", module.text):
            function = module.text[: match.end()].rpartition("def ")[2]
            if _ASKS_SELF.search(function):
                found.add(function.partition("(")[0])
            else:
                found.add(["", *_ASKED.findall(function)][-1])
    return frozenset(found)


@fact
def is_used_by_functions(release: Release, cls: Target, name: str) -> bool:
    """vLLM's custom ops are plain functions beside a layer's class, which call it ``self``."""
    found = class_named(release, cls)
    if not (found and found.module and found.module.tree):
        return False
    lines = found.module.text.split("\n")
    for node in found.module.tree.body:
        if isinstance(node, DefNode):
            text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
            if name in _OWN.findall(text):
                return True
    return False


class HeldCall(NamedTuple):
    """``self.attribute.name(...)``"""

    caller: str
    name: str
    shape: CallShape
    place: str


@fact
def calls_on_attribute(release: Release, cls: Target, attribute: str) -> tuple[HeldCall, ...]:
    """Not those of a method that asks what kind of object it holds."""
    asks = re.compile(rf"(isinstance|hasattr|getattr)\(\s*self\.{attribute}\b")
    found, owner = [], class_named(release, cls)
    for caller, function, text in methods_of(release, cls):
        if f"self.{attribute}." not in text or asks.search(text) or not (owner and owner.module):
            continue
        for match, call in calls_matching(text, rf"(?m)^[^#\n]*?self\.{attribute}\.(\w+)"):
            line = function.lineno + match.string.count(b"\n", 0, match.end())
            place = f"{owner.module.file}:{line}"
            found.append(HeldCall(caller, match[1].decode(), CallShape.of(call), place))
    return tuple(found)
