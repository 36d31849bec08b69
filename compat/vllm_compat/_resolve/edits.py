"""Whether edits and diffs fit a release's source, and the text that results.

The runtime and the static tools both ask here, so they cannot disagree. Diffs go first, each on
the result of those before it. Edits then all match that one text, so their order has no say.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

from vllm_compat._declare.sources import Diff, Edit, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._errors import DeclarationError
from vllm_compat._resolve import hunks
from vllm_compat._resolve.bytecode import compile_text
from vllm_compat._resolve.codebase import Codebase
from vllm_compat._resolve.diffs import FileDiff, Hunk, read_diff
from vllm_compat._resolve.outline import Outline, Span
from vllm_compat._resolve.snippets import Occurrence, Snippet, Splice, excerpt, nearest

EditVerdict = Literal["applies", "upstream", "broken", "unknown"]
Compiler = Callable[[str, str], object]
#: Texts by path. None is a file that does not exist.
Texts = dict[str, str | None]
_ALIKE = 0.8


class Mismatch(NamedTuple):
    """One reason why a change does not apply."""

    change: SourceChange
    cause: str
    #: Upstream's nearest code, with line numbers.
    code: str = ""
    #: Upstream's file, from the package on.
    file: str = ""
    #: For a diff, the line of the diff file.
    line: int = 1
    #: The other patches that change the same lines.
    rivals: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.cause}. The nearest code:\n{self.code}" if self.code else self.cause


class EditOutcome(NamedTuple):
    verdict: EditVerdict
    mismatches: tuple[Mismatch, ...] = ()
    #: The files that it changes, if it applies.
    files: tuple[str, ...] = ()
    #: The functions and methods whose code it changes.
    functions: tuple[Target, ...] = ()

    @property
    def reason(self) -> str:
        if self.mismatches:
            return str(self.mismatches[0])
        return "applies" if self.verdict == "applies" else "the source already has this change"


class EditedFile(NamedTuple):
    path: str
    #: None for a file that is created, and for one that is deleted.
    before: str | None
    after: str | None

    @property
    def module(self) -> str:
        return module_of(self.path)

    def unified(self) -> str:
        from difflib import unified_diff

        source = "/dev/null" if self.before is None else f"a/{self.path}"
        target = "/dev/null" if self.after is None else f"b/{self.path}"
        lines = unified_diff(_lines(self.before), _lines(self.after), source, target, lineterm="")
        return "".join(f"{line}\n" for line in lines)


@dataclass(frozen=True)
class Rewritten:
    #: By patch. One that is `broken` or `unknown` has no part in `files`.
    outcomes: dict[str, EditOutcome]
    #: By path.
    files: dict[str, EditedFile]

    def unified(self) -> str:
        return "".join(file.unified() for file in self.files.values())


def module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def match_change(code: Codebase, change: SourceChange) -> EditOutcome:
    """What becomes of one edit or diff by itself."""
    return rewrite(code, {"": [change]}).outcomes[""]


def rewrite(
    code: Codebase,
    patches: Mapping[str, Sequence[SourceChange]],
    compiler: Compiler = compile_text,
    optional: Collection[str] = (),
) -> Rewritten:
    """Apply each patch's changes, whole or not at all. The result is compiled, and never run.

    Where patches overlap, the `optional` ones make way for the others.
    """
    source = _Source(code)
    outcomes: dict[str, EditOutcome] = {}
    while True:
        running = {name: changes for name, changes in patches.items() if name not in outcomes}
        draft = _Draft(source, running)
        failed = draft.failed or _not_compiling(draft, compiler)
        if not failed:
            break
        outcomes.update({name: failed[name] for name in failed if name in optional} or failed)
    for name in running:
        files = tuple(path for path, authors in draft.authors.items() if name in authors)
        functions = tuple(dict.fromkeys(draft.functions.get(name, ())))
        outcomes[name] = EditOutcome("applies" if files else "upstream", (), files, functions)
    edited = [EditedFile(path, source.text(path), text) for path, text in draft.texts.items()]
    return Rewritten(
        {name: outcomes[name] for name in patches},
        {file.path: file for file in edited if file.before != file.after},
    )


def _lines(text: str | None) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


class _Unfit(Exception):
    def __init__(self, *mismatches: Mismatch, verdict: EditVerdict = "broken") -> None:
        self.outcome = EditOutcome(verdict, mismatches)


class _Source:
    """The release's own files."""

    def __init__(self, code: Codebase) -> None:
        self.code = code
        self._outlines: dict[str, Outline] = {}

    def text(self, path: str) -> str | None:
        module = self.code.module(module_of(path))
        return module.text if module and module.path and module.file == path else None

    def outline(self, text: str) -> Outline:
        if text not in self._outlines:
            self._outlines[text] = Outline(text)
        return self._outlines[text]

    def require(self, change: SourceChange) -> None:
        root = change.root if isinstance(change, Diff) else change.target.root
        if self.code.has_module(root) is None:
            raise _Unfit(Mismatch(change, f"the source of {root} is not here"), verdict="unknown")


class _Draft:
    """One attempt at applying all of some patches. It is of use only if none has `failed`."""

    def __init__(self, source: _Source, patches: Mapping[str, Sequence[SourceChange]]) -> None:
        self.source, self.patches = source, patches
        self.texts: Texts = {}
        #: For each file, the patches that change it, and with what.
        self.authors: dict[str, dict[str, SourceChange]] = {}
        self.functions: dict[str, list[Target]] = {}
        self.failed: dict[str, EditOutcome] = {}
        self._splices: dict[str, list[tuple[Splice, str, Edit]]] = {}
        changes = [(name, change) for name in patches for change in patches[name]]
        self._diffs = [change for _, change in changes if isinstance(change, Diff)]
        self._upstream: set[Diff] | None = None
        for name, change in sorted(changes, key=lambda item: isinstance(item[1], Edit)):
            try:
                source.require(change)
                if isinstance(change, Diff):
                    self._add_diff(name, change)
                else:
                    self._add_edit(name, change)
            except _Unfit as unfit:
                self._fail(name, self._with_rivals(name, change, unfit.outcome))
        for path in self._splices:
            self._splice(path)

    def text(self, path: str) -> str | None:
        return self.texts[path] if path in self.texts else self.source.text(path)

    def _fail(self, name: str, outcome: EditOutcome) -> None:
        earlier = self.failed.get(name, outcome._replace(mismatches=()))
        self.failed[name] = earlier._replace(mismatches=earlier.mismatches + outcome.mismatches)

    def _with_rivals(self, name: str, change: SourceChange, outcome: EditOutcome) -> EditOutcome:
        """Name the diffs that are in the way, if the change fits the release as it came."""
        first = outcome.mismatches[0]
        in_the_way = self.authors.get(first.file, {})
        rivals = tuple(other for other in in_the_way if other != name)
        if not rivals or _Draft(self.source, {name: [change]}).failed:
            return outcome
        cause = f"patch {', '.join(rivals)} changes the same lines of {first.file}. Merge the two"
        return EditOutcome("broken", (first._replace(cause=cause, code="", rivals=rivals),))

    def _add_diff(self, name: str, diff: Diff) -> None:
        changed: Texts = {}
        mismatches = []
        for file in _files_of(diff):
            mismatches += _step(diff, file, changed, self.text, undo=False)
        if not mismatches:
            for path, text in changed.items():
                before, after = self._functions_of(self.text(path)), self._functions_of(text)
                reworked = [at for at in before if after.get(at, before[at]) != before[at]]
                self._note(name, diff, path, reworked)
            self.texts.update(changed)
        elif diff not in self._diffs_upstream():
            raise _Unfit(*sorted(mismatches, key=lambda mismatch: not mismatch.code))

    def _functions_of(self, text: str | None) -> dict[tuple[str, ...], str]:
        texts: dict[tuple[str, ...], str] = {}
        if text:
            for at, (start, end) in self.source.outline(text).functions((0, len(text))):
                texts[at] = texts.get(at, "") + text[start:end].rstrip()
        return texts

    def _note(
        self, name: str, change: SourceChange, path: str, functions: list[tuple[str, ...]]
    ) -> None:
        self.authors.setdefault(path, {}).setdefault(name, change)
        self.functions.setdefault(name, []).extend(Target(module_of(path), at) for at in functions)

    def _diffs_upstream(self) -> set[Diff]:
        """Those that can be taken out again, last first: a later one may rework an earlier."""
        if self._upstream is None:
            self._upstream = set()
            undone: Texts = {}
            for diff in reversed(self._diffs):
                trial = dict(undone)
                if self._undo(diff, trial):
                    self._upstream.add(diff)
                    undone = trial
                elif undone and self._undo(diff, {}):  # A later one is the same fix.
                    self._upstream.add(diff)
        return self._upstream

    def _undo(self, diff: Diff, texts: Texts) -> bool:
        try:
            files = reversed(_files_of(diff))
        except _Unfit:
            return False
        return not any(_step(diff, file, texts, self.source.text, undo=True) for file in files)

    def _add_edit(self, name: str, edit: Edit) -> None:
        path, spans = self._locate(edit, edit.target)
        splice = _splice_for(edit, path, self.text(path) or "", spans)
        if splice:
            self._splices.setdefault(path, []).append((splice, name, edit))

    def _locate(self, edit: Edit, target: Target) -> tuple[str, list[Span]]:
        stem = target.module.replace(".", "/")
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            text = self.text(path)
            if text and not target.path:
                return path, [(0, len(text))]
            if text and (spans := self.source.outline(text).spans(target.path)):
                return path, spans
        found = self.source.code.resolve(target)
        homes = {d.target for d in found.definitions if d.module and d.target != target}
        if len(homes) == 1 and target == edit.target:
            home = homes.pop()
            owners = self.source.code.resolve(target.owner).definitions
            if len(target.path) == 1 or home.owner in [owner.target for owner in owners]:
                return self._locate(edit, home)  # It is imported from there.
            cause = f"it is inherited from {home}. Edit that, or wrap the method on this class"
        elif found.definitions:
            cause = f"{target} is no function, class or module with source. Edit what holds it"
        else:
            cause = found.reason or f"{target} has no source"
        raise _Unfit(Mismatch(edit, cause, file=f"{stem}.py"))

    def _splice(self, path: str) -> None:
        text = self.text(path) or ""
        splices = sorted(self._splices[path], key=lambda item: item[0])
        for one, other in combinations(splices, 2):
            if other[0].start < one[0].end:
                code = excerpt(_lines(text), text.count("\n", 0, other[0].start), 1)
                for (_, name, edit), (_, rival, _) in ((one, other), (other, one)):
                    whose = "another of its edits" if rival == name else f"patch {rival}"
                    cause = f"{whose} changes the same code of {path}. Merge the two"
                    mismatch = Mismatch(edit, cause, code, path, rivals=(rival,))
                    self._fail(name, EditOutcome("broken", (mismatch,)))
        outline = self.source.outline(text)
        for splice, name, edit in reversed(splices):
            text = text[: splice.start] + splice.text + text[splice.end :]
            around = outline.functions((splice.start, splice.end - 1))
            self._note(name, edit, path, [at for at, _ in around])
        self.texts[path] = text


def _files_of(diff: Diff) -> tuple[FileDiff, ...]:
    try:
        parsed = read_diff(diff)
    except DeclarationError as error:
        raise _Unfit(Mismatch(diff, str(error))) from None
    if parsed.refused and not diff.python_only:
        cause = (
            f"it changes {', '.join(parsed.refused[:3])}, and only Python files whose paths start "
            f"at {diff.root}/ can be changed in memory. C++, CUDA and data files need a new build"
        )
        raise _Unfit(Mismatch(diff, cause))
    if not parsed.files:
        raise _Unfit(Mismatch(diff, f"it changes no Python file under {diff.root}/"))
    return parsed.files


def _step(
    diff: Diff, file: FileDiff, texts: Texts, below: Callable[[str], str | None], *, undo: bool
) -> list[Mismatch]:
    """Apply or undo one file's hunks in `texts`, or say why not."""

    def read(path: str) -> str | None:
        return texts[path] if path in texts else below(path)

    def unfit(cause: str) -> list[Mismatch]:
        return [Mismatch(diff, cause, file=file.path, line=file.line)]

    source, target = (file.target, file.source) if undo else (file.source, file.target)
    if source and read(source) is None:
        return unfit(f"there is no {source}")
    if target and target != source and read(target) is not None:
        return unfit(f"it creates {target}, which exists")
    lines = _lines(read(source)) if source else []
    if lines or not file.hunks:
        placements = hunks.place_all(lines, file.hunks)
    else:
        placements = [hunks.Placement(file.hunks[0], 0, undo)]
        if source and (file.hunks[0].new if undo else file.hunks[0].old):
            return unfit(f"{source} is empty")
    fitting = [found for found in placements if found and found.is_done == undo]
    if len(fitting) < len(placements):
        if undo:
            return unfit("it is not upstream")
        return list(_hunk_mismatches(diff, file, lines, placements))
    lines = hunks.swapped(lines, fitting)
    if source:
        texts[source] = None
    if target:
        texts[target] = "".join(f"{line}\n" for line in lines)
    return []


def _hunk_mismatches(
    diff: Diff, file: FileDiff, lines: list[str], placements: Sequence[hunks.Placement | None]
) -> Iterator[Mismatch]:
    for hunk, placement in zip(file.hunks, placements, strict=True):
        named = f"the hunk at line {hunk.line} of {diff}"
        if placement is None and not hunk.old:
            cause = f"{named} has no context. Make the diff with lines of context"
            yield Mismatch(diff, cause, "", file.path, hunk.line)
        elif placement is None:
            cause = f"{named} does not match {file.path}"
            yield Mismatch(diff, cause, _near_hunk(hunk, lines), file.path, hunk.line)
        elif placement.is_done:
            cause = f"{named} is already in {file.path}, but the rest is not. Take that hunk out"
            yield Mismatch(diff, cause, "", file.path, hunk.line)


def _near_hunk(hunk: Hunk, lines: list[str]) -> str:
    """The code most like the hunk's, from the first line that differs, and what was expected."""
    near = nearest(hunk.old, lines, range(len(lines)))
    first = near.first if near else 0
    for at, expected in enumerate(hunk.old):
        if lines[first + at : first + at + 1] != [expected]:
            above = min(at, 3)
            shown = excerpt(lines, first + at - above, above + 3)
            found = "".join(lines[first + at : first + at + 1])
            if found.split() == expected.split():  # Only the spaces differ, which do not show.
                expected = repr(expected)
            return f"{shown}\nwhere the diff has, for line {first + at + 1}:\n       | {expected}"
    return excerpt(lines, first, len(hunk.old))


def _splice_for(edit: Edit, path: str, text: str, spans: list[Span]) -> Splice | None:
    """What an edit does to a file. None if the file has the change already."""
    old, new = Snippet(edit.old), Snippet(edit.new)
    olds = old.find(text, spans)
    # What is left of `old` after a deletion was there before it too, and so shows nothing.
    is_telling = new.lines and not new.find(edit.old, [(0, len(edit.old))])
    news = new.find(text, spans) if is_telling else []
    if len(olds) == 1 and not _lies_in(olds[0], news):
        return new.in_place_of(old, text, olds[0])
    if olds and all(_lies_in(found, news) for found in olds):
        return None

    lines = _lines(text)

    def row(at: int) -> int:
        return text.count("\n", 0, at)

    if olds:
        code = "\n".join(excerpt(lines, row(found.start), 1) for found in olds[:5])
        cause = f"old= matches {len(olds)} times in {path}. Add a neighbouring line to it"
        raise _Unfit(Mismatch(edit, cause, code, path))
    rows = [at for start, end in spans for at in range(row(start), row(end - 1) + 1)]
    if len(news) == 1:
        changed = range(row(news[0].start) - len(old.lines) + 1, row(news[0].end) + 1)
        elsewhere = nearest(old.lines, lines, [at for at in rows if at not in changed])
        if elsewhere is None or elsewhere.likeness < _ALIKE:
            return None
    near = nearest(old.lines, lines, rows)
    code = excerpt(lines, near.first, near.length) if near else ""
    sought = old.lines[0].strip()[:80] + (" ..." if old.lines[1:] else "")
    raise _Unfit(Mismatch(edit, f"no match for `{sought}` in {path}", code, path))


def _lies_in(inner: Occurrence, others: Sequence[Occurrence]) -> bool:
    return any(other.start <= inner.start and inner.end <= other.end for other in others)


def _syntax_error(path: str, text: str | None, compiler: Compiler) -> SyntaxError | None:
    try:
        compiler(path, text or "")
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))
    return None


def _not_compiling(draft: _Draft, compiler: Compiler) -> dict[str, EditOutcome]:
    """For each file that no longer compiles, the first patch with which it does not."""
    failed = {}
    for path, text in draft.texts.items():
        if not _syntax_error(path, text, compiler):
            continue
        if _syntax_error(path, draft.source.text(path), compile_text):
            continue  # It is written for a newer Python than this one.
        so_far = {}
        for name, changes in draft.patches.items():
            so_far[name] = changes
            if name not in draft.authors[path]:
                continue
            partial = _Draft(draft.source, so_far).text(path)
            if error := _syntax_error(path, partial, compile_text):
                code = excerpt(_lines(partial), max((error.lineno or 1) - 2, 0), 3)
                cause = f"the edited {path} does not compile: {error.msg}"
                mismatch = Mismatch(draft.authors[path][name], cause, code, path)
                failed[name] = EditOutcome("broken", (mismatch,))
                break
    return failed
