"""Comparing a whole plugin between two releases, and only as much of it as has changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import msgspec

from vllm_compat._contacts.files import Gap, Place, PluginFile
from vllm_compat._contacts.typed.checker import CheckerError
from vllm_compat._contacts.typed.compare import compare_file
from vllm_compat._contacts.typed.differences import Difference
from vllm_compat._contacts.typed.drafts import Draft
from vllm_compat._contacts.typed.forwarders import forwarding_names
from vllm_compat._contacts.typed.hints import Advice
from vllm_compat._contacts.typed.outline import VLLM, FileOutline, digest, spread
from vllm_compat._contacts.typed.sides import Pair, Side
from vllm_compat._contacts.typed.workspace import open_workspace
from vllm_compat._upstream.answers import Answers, source_digest
from vllm_compat._upstream.release import Release

#: The last state of the plugin, and the one before: `fix` and a change of branch go back to it.
_LAST, _EARLIER = "files", "earlier"


class Compared(NamedTuple):
    """What is kept of one file for the next scan."""

    digest: str
    interface: dict[str, str]
    differences: list[Difference]


class Comparison(NamedTuple):
    #: By the path of the file.
    differences: dict[str, list[Difference]]
    gaps: list[Gap]


def compare_plugin(
    files: Sequence[PluginFile], advice: Mapping[str, Advice], base: Release, release: Release
) -> Comparison:
    digests = {
        file.path: digest(file.module, repr(advice[file.path]), *file.lines) for file in files
    }
    memory = _memory(files, base, release)
    known, earlier = _recall(memory, _LAST), _recall(memory, _EARLIER)
    if digests == {path: compared.digest for path, compared in earlier.items()}:
        known = earlier
    gaps: list[Gap] = []
    if digests != {path: compared.digest for path, compared in known.items()}:
        memory.put(_EARLIER, known)
        outlines = [FileOutline(file, advice[file.path].lines) for file in files]
        known, stale = _sort_out(outlines, digests, known)
        for path, result in _compare(outlines, stale, advice, base, release).items():
            if isinstance(result, Gap):
                gaps.append(result)
                del known[path]
            else:
                known[path] = known[path]._replace(differences=result)
        memory.put(_LAST, known)
        memory.save()
    return Comparison({path: compared.differences for path, compared in known.items()}, gaps)


def _root(release: Release) -> Path:
    return (release.vllm or release.source).root


def _memory(files: Sequence[PluginFile], base: Release, release: Release) -> Answers:
    """One for each plugin and upgrade. Plugins of one name share it, at the cost of time only."""
    packages = sorted({file.module.partition(".")[0] for file in files if "." in file.module})
    try:
        checker = version("ty")
    except PackageNotFoundError:
        checker = ""
    return Answers(f"{source_digest('_contacts')} {checker} {base.key} {release.key} {packages!a}")


def _recall(memory: Answers, state: str) -> dict[str, Compared]:
    try:
        return msgspec.json.decode(memory.get(state) or b"{}", type=dict[str, Compared])
    except msgspec.DecodeError:
        return {}


def _sort_out(
    outlines: Sequence[FileOutline], digests: Mapping[str, str], earlier: Mapping[str, Compared]
) -> tuple[dict[str, Compared], set[str]]:
    """A record for each file, and the files whose differences must be found anew."""
    known, stale = {}, set()
    changed: set[str] = set()
    for path in earlier.keys() - digests.keys():
        changed.update(earlier[path].interface)
    for outline in outlines:
        path = outline.file.path
        before = earlier.get(path, Compared("", {}, []))
        if before.digest == digests[path]:
            known[path] = before
            continue
        known[path] = Compared(digests[path], outline.interface(), [])
        changed.update(name for name, _ in before.interface.items() ^ known[path].interface.items())
        stale.add(path)
    affected = spread(changed, outlines) if earlier else set()
    stale.update(outline.file.path for outline in outlines if outline.leans_on(affected))
    return known, stale


def _compare(
    outlines: Sequence[FileOutline],
    stale: set[str],
    advice: Mapping[str, Advice],
    base: Release,
    release: Release,
) -> dict[str, list[Difference] | Gap]:
    reached = spread([VLLM], outlines)
    results: dict[str, list[Difference] | Gap] = {path: [] for path in stale}
    checked = set()
    for outline in outlines:
        if outline.file.path in stale and outline.leans_on(reached):
            checked.add(outline.file.path)
    if not checked:
        return results
    forwarders = forwarding_names(outlines)
    moved = [each for one in advice.values() for each in one.moved]
    olds, news = {each.alias: each.old for each in moved}, {each.alias: each.new for each in moved}
    with open_workspace() as workspace:
        for outline in outlines:
            file = outline.file
            draft = Draft(outline, workspace.path_for(file), advice[file.path], reached)
            if file.path in checked:
                draft.prepare_questions()
            workspace.add(draft)
        drafts = [draft for draft in workspace.drafts.values() if draft.file.path in checked]
        for batch in workspace.batches(drafts):
            sides = Side(workspace, _root(base), olds), Side(workspace, _root(release), news)
            for draft in batch:
                results[draft.file.path] = _compare_or_explain(Pair(draft, *sides, forwarders))
    return results


def _compare_or_explain(pair: Pair) -> list[Difference] | Gap:
    try:
        return compare_file(pair)
    except CheckerError as error:
        return Gap(Place(pair.draft.file.path, 1), f"calls and attributes not checked: {error}.")
