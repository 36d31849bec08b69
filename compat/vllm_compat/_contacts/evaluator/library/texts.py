"""Paths to vLLM's files, its source as text, and the edits that are made with ``str.replace``."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, replace
from itertools import product

from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.library.model import LibraryCall, models
from vllm_compat._contacts.evaluator.paths import KnownPath, as_path, joined
from vllm_compat._contacts.evaluator.trace import TracedAnchor
from vllm_compat._contacts.evaluator.values import (
    UNKNOWN,
    Atom,
    Const,
    Modelled,
    Ref,
    Value,
    const,
    each,
    fold,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE, exact, in_vllm
from vllm_compat._upstream.symbols import has_text

_REMEMBERED = 50


@dataclass(frozen=True)
class _UpstreamText(Modelled):
    """A module's file, or a definition as ``getsource`` gives it."""

    dotted: str
    is_file: bool
    is_dedented: bool = False
    #: What earlier edits have put in, where later ones can find their anchors.
    added: tuple[str, ...] = ()

    def call(self, name: str, c: LibraryCall) -> Value:
        if name in ("read", "decode", "strip", "rstrip"):
            return const(self)
        if name != "replace":
            return UNKNOWN
        added: list[str] = []
        for (old, where), (new, there) in product(c.arg(0), c.arg(1)):
            anchor, worlds = _text(old), c.frame.worlds & where & there
            added += filter(None, [_text(new)])
            if anchor and worlds and not any(anchor in earlier for earlier in self.added):
                place = (isinstance(old, Const) and old.origin) or c.frame.place
                edit = TracedAnchor(
                    place,
                    c.frame.unit,
                    self.dotted,
                    self.is_file,
                    self.is_dedented,
                    anchor,
                    _text(new),
                )
                marked = c.frame.program.worlds.marked(worlds, c.frame.undecided)
                c.frame.program.trace.anchors[edit] |= marked
        return const(replace(self, added=(*self.added, *added)[-_REMEMBERED:]))

    def contains(self, frame: Frame, part: Atom) -> Value:
        text, worlds = text_of(part), frame.program.worlds
        if text is None or any(text in earlier for earlier in self.added):
            return UNKNOWN
        true = false = EVERYWHERE
        for index, release in enumerate(worlds.releases):
            target = worlds.module_or_symbol(release, self.dotted, self.is_file)
            if has_text(release, target, self.is_dedented, text):
                false &= ~exact(index)
            else:
                true &= ~exact(index)
        return objects.either(true, false)


def _text(atom: Atom) -> str | None:
    if isinstance(atom, Const) and isinstance(atom.value, bytes):
        return atom.value.decode(errors="replace")
    return text_of(atom)


def _text_at(frame: Frame, path: KnownPath) -> Value:
    module = path.module(frame.program.worlds)
    return const(_UpstreamText(module, is_file=True)) if module else UNKNOWN


def call_on_path(path: KnownPath, name: str, c: LibraryCall) -> Value:
    if name in ("read_text", "read_bytes", "open"):
        return _text_at(c.frame, path)
    if name == "joinpath":
        return joined(const(path), *c.args)
    if name == "with_name":
        return joined(const(KnownPath(path.parts[:-1])), c.arg(0))
    return const(path) if name in ("resolve", "absolute", "expanduser") else UNKNOWN


@models("open", "io.open", "tokenize.open")
def _open(c: LibraryCall) -> Value:
    return each(c.arg(0, "file"), lambda atom: _text_at(c.frame, as_path(atom)))


@models("inspect.getsource")
def _getsource(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        if not (isinstance(atom, Ref) and in_vllm(atom.dotted)):
            return UNKNOWN
        return const(_UpstreamText(atom.dotted, c.frame.program.worlds.is_module(atom.dotted)))

    return each(c.arg(0), step)


@models("textwrap.dedent")
def _dedent(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        if isinstance(atom, Const) and isinstance(atom.value, _UpstreamText):
            return const(replace(atom.value, is_dedented=True))
        return fold(textwrap.dedent, ((atom, EVERYWHERE),))

    return each(c.arg(0), step)


@models("inspect.getfile", "inspect.getsourcefile")
def _getfile(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        home = c.frame.program.worlds.home(atom.dotted) if isinstance(atom, Ref) else None
        return objects.attribute(c.frame, Ref(home), "__file__") if home else UNKNOWN

    return each(c.arg(0), step)


@models("pathlib.Path", "pathlib.PurePath", "os.path.join", "os.fspath")
@models("os.path.abspath", "os.path.realpath", "os.path.normpath")
def _join(c: LibraryCall) -> Value:
    return joined(c.arg(0), *c.args[1:])


@models("os.path.dirname")
def _dirname(c: LibraryCall) -> Value:
    return each(c.arg(0), lambda atom: as_path(atom).attribute("parent") or UNKNOWN)
